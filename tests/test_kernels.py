import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from streetseg_jax.kernels import pooling, winograd
from streetseg_jax.kernels.convolution import choose_tile, convolution
from streetseg_jax.kernels.normalization import batch_norm
from streetseg_jax.kernels.products import in_bfloat16
from tests.helpers import assert_close

WINOGRAD_TOLERANCE = 1e-3  # a 7x7 kernel on tiles of 6 errs by 4e-4 of the range


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_same_function(ours, reference, *inputs, tolerance=1e-5):
    """Equal values, and equal gradients for a random cotangent."""

    def with_gradients(function):
        def run(*inputs):
            value, pullback = jax.vjp(function, *inputs)
            return value, pullback(normal(*value.shape, seed=9))

        return jax.jit(run)(*inputs)

    assert_close(with_gradients(ours), with_gradients(reference), tolerance)


def lax_conv(x, kernel, stride=1, dilation=1, groups=1):
    padding = [(k // 2 * dilation,) * 2 for k in kernel.shape[:2]]
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, numbers, groups
    )


@pytest.mark.parametrize(
    ("shape", "kernel", "geometry", "tiled"),
    [
        ((2, 29, 37, 64), (3, 3, 64, 64), (1, 1, 1), True),
        ((1, 31, 26, 64), (5, 5, 64, 64), (1, 1, 1), True),
        ((2, 25, 23, 32), (7, 7, 32, 48), (1, 1, 1), True),
        ((2, 40, 33, 128), (3, 1, 128, 128), (1, 1, 1), True),
        ((1, 1, 1, 32), (3, 3, 32, 32), (1, 1, 1), False),
        ((2, 13, 10, 3), (7, 7, 3, 8), (2, 1, 1), False),
        ((2, 23, 21, 3), (11, 11, 3, 8), (4, 1, 1), False),
        ((2, 9, 10, 8), (3, 3, 8, 8), (2, 1, 1), False),
        ((2, 9, 10, 8), (1, 1, 8, 4), (2, 1, 1), False),
        ((2, 9, 10, 8), (1, 1, 8, 4), (1, 1, 1), False),
        ((2, 9, 5, 8), (1, 3, 8, 8), (1, 8, 1), False),
        ((2, 9, 10, 8), (3, 3, 1, 8), (2, 1, 8), False),
        ((2, 9, 10, 8), (5, 5, 4, 6), (1, 1, 2), False),
        ((2, 9, 10, 32), (3, 3, 32, 3), (1, 1, 1), False),
    ],
)
def test_convolution_equals_lax(shape, kernel, geometry, tiled):
    assert (choose_tile(shape, kernel, *geometry, training=True) is not None) == tiled
    assert_same_function(
        lambda x, w: convolution(x, w, *geometry),
        lambda x, w: lax_conv(x, w, *geometry),
        normal(*shape),
        normal(*kernel),
        tolerance=WINOGRAD_TOLERANCE,
    )


@pytest.mark.parametrize("seed", range(5))
def test_random_winograd_tiles_equal_lax(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.choice([3, 5, 7], 2).tolist())
    tile = tuple(int(rng.integers(k - 1, 7)) for k in size)
    assert_same_function(
        lambda x, w: winograd.convolve(x, winograd.transform_kernel(w, tile), size, tile),
        lax_conv,
        normal(2, *rng.integers(1, 20, 2), 4),
        normal(*size, 4, 5),
        tolerance=WINOGRAD_TOLERANCE,
    )


@pytest.mark.parametrize("shape", [(2, 9, 12, 4), (1, 1, 2, 4)])
def test_max_pool_equals_flax(shape):
    def reference(x):
        return nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])

    assert_same_function(pooling.max_pool, reference, normal(*shape))


def test_max_pool_gives_a_tie_one_gradient():
    gradient = jax.grad(lambda x: pooling.max_pool(x).sum())(jnp.ones((1, 6, 6, 1)))
    assert gradient.sum() == 9


@pytest.mark.parametrize("channels", [3, 40])
def test_resize_equals_jax(channels):
    assert_same_function(
        lambda x: pooling.resize(x, (11, 20)),
        lambda x: jax.image.resize(x, (2, 11, 20, channels), "bilinear"),
        normal(2, 6, 5, channels),
    )


@pytest.mark.parametrize("cells", [1, 4, 8])
def test_adaptive_pool_averages_overlapping_cells(cells):
    x = normal(1, 3, 11, 2)

    def span(i, n):
        return slice(i * n // cells, -(-(i + 1) * n // cells))

    expected = [
        [x[0, span(i, 3), span(j, 11)].mean((0, 1)) for j in range(cells)] for i in range(cells)
    ]
    assert_close(pooling.adaptive_pool(x, cells)[0], np.array(expected), 1e-5)


def test_batch_norm_equals_its_definition():
    def reference(x, scale, bias):
        return (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5) * scale + bias

    inputs = normal(3, 5, 4, 6) + 1, normal(6), normal(6, seed=1)
    assert_same_function(lambda *a: batch_norm(*a, None)[0], reference, *inputs)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (7, 1), (3, 2)])
def test_products_in_bfloat16_stay_close(side, stride):
    def halved(x, kernel):
        return convolution(x, kernel, stride)

    def total(*inputs):
        return halved(*inputs).sum()

    inputs = normal(2, 40, 40, 128), normal(side, side, 128, 128)
    with in_bfloat16():
        assert ("bf16" in jax.jit(jax.grad(total)).lower(*inputs).as_text()) == (side == 3)
        assert_same_function(halved, lambda *x: lax_conv(*x, stride), *inputs, tolerance=0.03)
    assert "bf16" not in jax.jit(jax.grad(total)).lower(*inputs).as_text()
