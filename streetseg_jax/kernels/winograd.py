"""Stride-1 convolution by Toom-Cook (Winograd) tiles.

With output tiles of m and a kernel of k, each axis uses n = m + k - 1 products instead of m * k:
y = A [(G w) * (B x)]. Over channels the products are one batched matrix product.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from streetseg_jax.kernels.products import operand, product

Pair = tuple[int, int]

# Small points and their reciprocals keep the transforms well conditioned in float32.
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 2, -3 / 2, 2 / 3, -2 / 3)
_FEW_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # for 5 or 6, these halve the error of bfloat16
HALF_POINTS = 6  # With more on an axis, rounding the operands to bfloat16 would show.


@functools.cache
def matrices(tile: int, kernel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The output, kernel and input transforms A[m,n], G[n,k] and B[n,n] of one axis."""
    n = tile + kernel - 1
    points = _FEW_POINTS if n in (5, 6) else _POINTS

    def evaluate(terms: int) -> np.ndarray:
        values = np.zeros((n, terms))
        values[:-1] = np.array(points[: n - 1], float)[:, None] ** np.arange(terms)
        values[-1, -1] = 1  # the point at infinity
        return values

    a, g, b = evaluate(tile).T, evaluate(kernel), np.linalg.inv(evaluate(n)).T.round(12)
    scale = np.abs(b).max(1, keepdims=True)
    return a.astype(np.float32), (g * scale).astype(np.float32), (b / scale).astype(np.float32)


def _combine(matrix: np.ndarray, terms: Sequence[jax.Array], axis: int) -> jax.Array:
    """out[i] = sum_j matrix[i,j] * terms[j], with i as a new axis, in one fused pass."""
    shape = (-1,) + (1,) * (terms[0].ndim - axis)
    products = [
        lax.expand_dims(term, [axis]) * column.reshape(shape)
        for term, column in zip(terms, matrix.T, strict=True)
    ]
    return functools.reduce(lax.add, products)


def _windows(x: jax.Array, size: int, step: int, axis: int) -> list[jax.Array]:
    """Element i of every window along an axis, for each i."""
    last = x.shape[axis] - size
    return [lax.slice_in_dim(x, i, i + last + 1, step, axis) for i in range(size)]


def _cut(x: jax.Array, rows: np.ndarray, columns: np.ndarray, tile: Pair) -> jax.Array:
    """Cut [B,H,W,C] into windows and transform each along both axes: [n,n,B,tiles,tiles,C]."""
    barrier = lax.optimization_barrier  # fused into one pass, the work would be repeated n times
    x = barrier(_combine(rows, _windows(barrier(x), rows.shape[1], tile[0], 1), 0))
    x = _combine(columns, _windows(x, columns.shape[1], tile[1], 3), 1)
    return barrier(operand(x, max(x.shape[:2]) <= HALF_POINTS))


def _overlap_add(x: jax.Array, tile: int, tiles_axis: int, within_axis: int) -> jax.Array:
    """Add the end of each window to the start of the next, leaving windows of `tile`."""
    size = x.shape[within_axis]
    if size == tile:
        return x

    def part(start: int, stop: int, shift: Pair) -> jax.Array:
        widths = [(0, 0)] * x.ndim
        widths[tiles_axis], widths[within_axis] = shift, (0, tile - stop + start)
        return jnp.pad(lax.slice_in_dim(x, start, stop, axis=within_axis), widths)

    return part(0, tile, (0, 1)) + part(tile, size, (1, 0))


def _join(x: jax.Array, rows: np.ndarray, columns: np.ndarray, tile: Pair) -> jax.Array:
    """The transpose of `_cut`: transform windows back and add them up into [B,H,W,C]."""
    x = jnp.tensordot(rows.T, x, 1)
    x = _combine(columns.T, [x[:, i] for i in range(x.shape[1])], 4)
    if (rows.shape[1], columns.shape[1]) != tile:
        x = lax.optimization_barrier(x)
    x = _overlap_add(_overlap_add(x, tile[0], 2, 0), tile[1], 3, 4).transpose(1, 2, 0, 3, 4, 5)
    x = lax.optimization_barrier(x)
    return x.reshape(x.shape[0], x.shape[1] * tile[0], -1, x.shape[-1])


def transform_kernel(kernel: jax.Array | np.ndarray, tile: Pair) -> jax.Array | np.ndarray:
    """[kh,kw,I,O] to [n*n,I,O]. Inference does this once, with NumPy."""
    height, width, inputs, outputs = kernel.shape
    both = np.kron(matrices(tile[0], height)[1], matrices(tile[1], width)[1])
    return (both @ kernel.reshape(height * width, -1)).reshape(-1, inputs, outputs)


def _transforms(size: Pair, tile: Pair) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
    (a_rows, _, b_rows), (a_columns, _, b_columns) = map(matrices, tile, size, strict=False)
    return (a_rows, a_columns), (b_rows, b_columns)


def _pad(x: jax.Array, tile: Pair, margin: Pair) -> jax.Array:
    spatial = [(p, p + -n % m) for n, m, p in zip(x.shape[1:3], tile, margin, strict=True)]
    # Whatever XLA fuses into a pad is no longer vectorised.
    return jnp.pad(lax.optimization_barrier(x), [(0, 0), *spatial, (0, 0)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: jax.Array, transformed: jax.Array, size: Pair, tile: Pair) -> jax.Array:
    """Same-size convolution of [B,H,W,I] with a transformed kernel of odd `size` <= tile + 1."""
    return _forward(x, transformed, size, tile)[0]


def _forward(
    x: jax.Array, transformed: jax.Array, size: Pair, tile: Pair
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    a, b = _transforms(size, tile)
    windows = _cut(_pad(x, tile, (size[0] // 2, size[1] // 2)), b[0], b[1], tile)
    flat = windows.reshape(len(transformed), -1, x.shape[-1])
    transformed = transformed.astype(flat.dtype)
    products = product("pti,pio->pto", flat, transformed).reshape(*windows.shape[:-1], -1)
    y = _join(products, a[0].T, a[1].T, tile)
    return y[:, : x.shape[1], : x.shape[2]], (flat, transformed)


def _backward(
    size: Pair, tile: Pair, saved: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Both gradients share one transform of `dy`, and reuse the forward pass's operands."""
    flat, transformed = saved
    a, b = _transforms(size, tile)
    windows = _cut(_pad(dy, tile, (0, 0)), a[0].T, a[1].T, tile)
    d_products = windows.reshape(len(transformed), -1, dy.shape[-1])
    d_flat = product("pto,pio->pti", d_products, transformed)
    dx = _join(d_flat.reshape(*windows.shape[:-1], -1), b[0], b[1], tile)
    top, left = size[0] // 2, size[1] // 2
    dx = dx[:, top : top + dy.shape[1], left : left + dy.shape[2]]
    return dx, product("pti,pto->pio", flat, d_products)


convolve.defvjp(_forward, _backward)
