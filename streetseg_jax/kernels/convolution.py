"""One convolution that picks its algorithm by platform and shape."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from streetseg_jax.kernels import winograd
from streetseg_jax.kernels.products import are_halved, operand, product
from streetseg_jax.kernels.winograd import HALF_POINTS, Pair


def tuned_for(dtype: jax.typing.DTypeLike) -> bool:
    """Whether the CPU forms apply. Accelerators keep XLA's own routines."""
    return jax.default_backend() == "cpu" and dtype == jnp.float32


def odd_kernel(kernel: Any) -> Any:
    """The kernel with a centre. An even side gets zeros in front, which matches Flax's `SAME`."""
    widths = [(1 - k % 2, 0) for k in kernel.shape[:2]]
    return jnp.pad(kernel, [*widths, (0, 0), (0, 0)]) if any(map(any, widths)) else kernel


def plain_convolution(
    x: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1, groups: int = 1
) -> jax.Array:
    """XLA's convolution, padded by half the kernel on every side as PyTorch and Caffe do."""
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(k // 2 * dilation,) * 2 for k in kernel.shape[:2]],
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def choose_tile(
    shape: Sequence[int],
    kernel_shape: Sequence[int],
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    *,
    training: bool,
) -> Pair | None:
    """The cheapest Winograd tile for an input [B,H,W,...], or None where direct is cheaper.

    Costs are in multiply-adds. Moving a transformed value through memory counts as 100 of them,
    and a transformed weight as 40 when it is only read and 70 when it is made at every step.
    """
    *size, inputs, outputs = kernel_shape
    if (stride, dilation, groups) != (1, 1, 1) or not 1 < max(size) <= 7 or inputs < 16:
        return None
    if _is_narrow(kernel_shape):
        return None

    def cost(tile: Pair) -> float:
        points = (tile[0] + size[0] - 1) * (tile[1] + size[1] - 1)
        tiles = shape[0] * -(-shape[1] // tile[0]) * -(-shape[2] // tile[1])
        weights = inputs * outputs * (70 if training else 40)
        total = points * (tiles * (inputs * outputs + 50 * (inputs + outputs)) + weights)
        is_half = are_halved() and max(map(sum, zip(tile, size, strict=True))) <= HALF_POINTS + 1
        return total - is_half * points * tiles * (inputs * outputs / 2 + 20 * inputs)

    # Rounding grows with the points of an axis, tile + k - 1, so those stay at 12 or fewer.
    largest = 8 if not training else 7 if max(shape[1:3]) == 13 else 6  # AlexNet's maps are 13 wide
    rows, columns = ([1] if k == 1 else range(k - 1, min(largest, 13 - k) + 1) for k in size)
    best = min(((r, c) for r in rows for c in columns), key=cost)
    direct = math.prod(shape[:3]) * math.prod(size) * inputs * (outputs + 30)
    return best if cost(best) < direct / (1 + are_halved()) else None


def shifted(
    x: jax.Array, size: Sequence[int], stride: int, dilation: int = 1, fill: float = 0.0
) -> list[jax.Array]:
    """What each kernel position reads of the padded input, row by row."""
    spans = [(n - 1) // stride * stride + 1 for n in x.shape[1:3]]
    margins = [(k // 2 * dilation,) * 2 for k in size]
    x = jnp.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (x.shape[0], i + spans[0], j + spans[1], x.shape[3]),
            (1, stride, stride, 1),
        )
        for i in range(0, size[0] * dilation, dilation)
        for j in range(0, size[1] * dilation, dilation)
    ]


def unshift(
    parts: Sequence[jax.Array],
    shape: Sequence[int],
    size: Sequence[int],
    stride: int,
    dilation: int,
) -> jax.Array:
    """The transpose of `shifted`, as dense sums per phase of the stride instead of scatters."""
    phases = [[jnp.zeros_like(parts[0])] * stride for _ in range(stride)]
    for index, part in enumerate(parts):
        (down, row), (right, column) = (
            divmod((i - k // 2) * dilation, stride)
            for i, k in zip(divmod(index, size[1]), size, strict=True)
        )
        widths = [(0, 0, 0), (down, -down, 0), (right, -right, 0), (0, 0, 0)]
        phases[row][column] += lax.pad(part, jnp.zeros((), part.dtype), widths)
    whole = jnp.stack([jnp.stack(row, 3) for row in phases], 2)
    whole = whole.reshape(shape[0], whole.shape[1] * stride, -1, shape[3])
    return whole[:, : shape[1], : shape[2]]


def _patches(x: jax.Array, size: Sequence[int], stride: int, dilation: int) -> jax.Array:
    """[B,H',W',kh*kw*C]. Each axis is gathered in turn, so copies are long even for 3 channels."""
    for axis, k in ((2, size[1]), (1, size[0])):
        widths = [(0, 0)] * 4
        widths[axis] = (k // 2 * dilation,) * 2
        span = (x.shape[axis] - 1) // stride * stride + 1
        x = lax.optimization_barrier(jnp.pad(x, widths))
        starts = range(0, k * dilation, dilation)
        x = jnp.concatenate([lax.slice_in_dim(x, i, i + span, stride, axis) for i in starts], -1)
        x = lax.optimization_barrier(x)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _direct(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    """XLA's forward pass, with gradients as matrix products, which are 2 to 5 times faster."""
    return plain_convolution(x, kernel, stride, dilation)


def _direct_forward(
    x: jax.Array, kernel: jax.Array, stride: int, dilation: int
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    patches = _patches(operand(x), kernel.shape[:2], stride, dilation)
    matrix = operand(kernel.reshape(-1, kernel.shape[-1]))
    return product("bhwi,io->bhwo", patches, matrix), (x, patches, kernel)


def _direct_backward(
    stride: int, dilation: int, saved: tuple[jax.Array, ...], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, patches, kernel = saved
    dy, matrix = operand(dy), operand(kernel.reshape(-1, dy.shape[-1]))
    parts = jnp.split(product("bhwo,io->bhwi", dy, matrix), math.prod(kernel.shape[:2]), -1)
    d_kernel = product("ni,no->io", *(a.reshape(-1, a.shape[-1]) for a in (patches, dy)))
    dx = unshift(parts, x.shape, kernel.shape[:2], stride, dilation)
    return dx, d_kernel.reshape(kernel.shape)


_direct.defvjp(_direct_forward, _direct_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    taps = kernel.reshape(-1, kernel.shape[-1])
    parts = shifted(x, kernel.shape[:2], stride)
    return functools.reduce(jnp.add, [part * tap for part, tap in zip(parts, taps, strict=True)])


def _depthwise_backward(
    stride: int, saved: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size, taps = kernel.shape[:2], kernel.reshape(-1, kernel.shape[-1])
    d_taps = jnp.stack([(part * dy).sum((0, 1, 2)) for part in shifted(x, size, stride)])
    return unshift([dy * t for t in taps], x.shape, size, stride, 1), d_taps.reshape(kernel.shape)


_depthwise.defvjp(lambda x, w, stride: (_depthwise(x, w, stride), (x, w)), _depthwise_backward)


def _pointwise(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """x @ matrix. With x flattened first, the weights' gradient needs no transposed copy of it."""
    flat = lax.optimization_barrier(x.reshape(-1, x.shape[-1]))
    return (flat @ matrix).reshape(*x.shape[:-1], -1)


def _narrow(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """For a few output channels: multiply first, then add up the shifted products."""
    size, outputs = kernel.shape[:2], kernel.shape[3]
    products = _pointwise(x, kernel[::-1, ::-1].transpose(2, 0, 1, 3).reshape(x.shape[-1], -1))
    return unshift(jnp.split(products, math.prod(size), -1), (*x.shape[:3], outputs), size, 1, 1)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolution(
    x: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1, groups: int = 1
) -> jax.Array:
    """`plain_convolution` of [B,H,W,I] with [kh,kw,I/groups,O], by the fastest way."""
    kernel = odd_kernel(kernel)
    size = kernel.shape[0], kernel.shape[1]
    if not tuned_for(x.dtype):
        return plain_convolution(x, kernel, stride, dilation, groups)
    if groups == x.shape[-1] == kernel.shape[-1] and dilation == 1:
        return _depthwise(x, kernel, stride)
    if groups > 1:
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([convolution(*pair, stride, dilation) for pair in pairs], -1)
    if size == (1, 1) and stride == 1:
        return _pointwise(x, kernel[0, 0])
    if _is_narrow(kernel.shape) and (stride, dilation) == (1, 1):
        return _narrow(x, kernel)
    if tile := choose_tile(x.shape, kernel.shape, stride, dilation, training=True):
        return winograd.convolve(x, winograd.transform_kernel(kernel, tile), size, tile)
    return _direct(x, kernel, stride, dilation)


def _is_narrow(kernel_shape: Sequence[int]) -> bool:
    """Whether all products of a pixel take less room than the pixel's own channels."""
    height, width, inputs, outputs = kernel_shape
    return height * width * outputs <= inputs
