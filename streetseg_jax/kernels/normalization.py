"""Batch normalisation with a two-pass gradient."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

EPSILON = 1e-5


def _means(first: jax.Array, second: jax.Array, axis_name: str | None) -> jax.Array:
    """Per-channel means of two arrays over all other axes and all devices: [2,C]."""
    means = jnp.stack([x.reshape(-1, x.shape[-1]).mean(0) for x in (first, second)])
    return lax.pmean(means, axis_name) if axis_name else means


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def batch_norm(
    x: jax.Array, scale: jax.Array, bias: jax.Array, axis_name: str | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Normalise [...,C] by its own statistics. The mean and variance returned have no gradient."""
    return _forward(x, scale, bias, axis_name)[0]


def _forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, axis_name: str | None
) -> tuple[tuple[jax.Array, jax.Array, jax.Array], tuple[jax.Array, ...]]:
    x = lax.optimization_barrier(x)
    wide = x.astype(jnp.float32)
    mean, square = _means(wide, wide * wide, axis_name)
    variance = jnp.maximum(square - mean * mean, 0)
    inverse = lax.rsqrt(variance + EPSILON)
    y = ((wide - mean) * (inverse * scale) + bias).astype(x.dtype)
    return (y, mean, variance), (x, mean, inverse, scale)


def _backward(
    axis_name: str | None, saved: tuple[jax.Array, ...], cotangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    x, mean, inverse, scale = saved
    dy = lax.optimization_barrier(cotangents[0]).astype(jnp.float32)
    centred = x.astype(jnp.float32) - mean
    local = _means(dy, dy * centred, None)
    shift, slope = lax.pmean(local, axis_name) if axis_name else local
    dx = (dy - shift - centred * (slope * inverse * inverse)) * (inverse * scale)
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), local[1] * inverse * count, local[0] * count


batch_norm.defvjp(_forward, _backward)
