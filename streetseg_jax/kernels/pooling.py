"""Max pooling, adaptive average pooling and bilinear resizing.

Where a function takes `valid`, only that top-left part of the input is real. The sizes may then be
traced, so one compiled program serves frames of many sizes.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from streetseg_jax.data.media.images import linear_taps
from streetseg_jax.kernels.convolution import shifted, tuned_for, unshift

Size = Sequence[Any]  # height and width, as integers or traced scalars


def _reduce_max(x: jax.Array, window: int) -> jax.Array:
    before = (window - 1) // 2
    padding = [(0, 0), (before, 1), (before, 1), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, window, window, 1), (1, 2, 2, 1), padding)


@jax.custom_vjp
def _max_of_nine(x: jax.Array) -> jax.Array:
    return functools.reduce(jnp.maximum, shifted(x, (3, 3), 2, fill=-np.inf))


def _max_forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    best, *others = shifted(x, (3, 3), 2, fill=-np.inf)
    winner = jnp.zeros_like(best)
    for index, other in enumerate(others, 1):
        winner, best = jnp.where(other > best, index, winner), jnp.maximum(other, best)
    best, winner = lax.optimization_barrier((best, winner))
    return best, (x, winner)


def _max_backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array]:
    x, winner = saved
    parts = [jnp.where(winner == index, dy, 0) for index in range(9)]
    return (unshift(parts, x.shape, (3, 3), 2, 1),)


_max_of_nine.defvjp(_max_forward, _max_backward)


def max_pool(x: jax.Array, window: int = 3) -> jax.Array:
    """Stride-2 max pooling over windows of 2 or 3. Each side becomes half of itself, rounded up."""
    return _max_of_nine(x) if window == 3 and tuned_for(x.dtype) else _reduce_max(x, window)


def _backend(*values: Any) -> Any:
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def adaptive_pool(x: jax.Array, cells: int, valid: Size | None = None) -> jax.Array:
    """Average [B,H,W,C] into cells x cells. Cells overlap where the input is smaller."""
    matrices = []
    for length, real in zip(x.shape[1:3], valid or x.shape[1:3], strict=True):
        xp, cell, index = _backend(real), np.arange(cells)[:, None], np.arange(length)
        inside = (index >= cell * real // cells) & (index < -(-(cell + 1) * real // cells))
        matrices.append((inside / xp.sum(inside, 1, keepdims=True)).astype(x.dtype))
    return jnp.einsum("ih,jw,bhwc->bijc", *matrices, x)


def interpolate(x: jax.Array, axis: int, positions: Any, source: Any, target: Any) -> jax.Array:
    """Some `positions` of a linear resize of one axis, by gathers: time is linear in the output."""
    low, high, weight = linear_taps(_backend(source, target).asarray(positions), source, target)
    weight = weight.reshape(-1, *[1] * (x.ndim - axis - 1)).astype(x.dtype)
    first, second = (jnp.take(x, index, axis, mode="clip") for index in (low, high))
    return first + (second - first) * weight


def _interpolation_matrix(source: int, target: int) -> np.ndarray:
    low, high, weight = linear_taps(np.arange(target)[:, None], source, target)
    return (np.arange(source) == low) * (1 - weight) + (np.arange(source) == high) * weight


def resize(x: jax.Array, size: Sequence[int]) -> jax.Array:
    """Bilinear resize of [B,H,W,C] by two matrix products, whose gradients are as cheap."""
    rows, columns = (
        _interpolation_matrix(old, new).astype(x.dtype)
        for new, old in zip(size, x.shape[1:3], strict=True)
    )
    if x.shape[-1] < 32:  # Class scores: too few channels to fill a vector, so the width goes last.
        wide = jnp.moveaxis(x, -1, 0) @ columns.T
        return jnp.moveaxis(_each(rows, wide), 0, -1)
    wide = _each(columns, x)
    return _each(rows, wide.reshape(*wide.shape[:2], -1)).reshape(len(x), *size, -1)


def _each(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """matrix @ x as a batched product, which needs no transposition."""
    return jnp.broadcast_to(matrix, (*x.shape[:-2], *matrix.shape)) @ x
