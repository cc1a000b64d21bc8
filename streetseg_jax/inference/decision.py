"""Resize logits to the frame and pick the classes, fused so that no full-size scores exist."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.inference import borders
from streetseg_jax.kernels.pooling import interpolate

_TILE = 256, 512  # on the host, frames of every size take tiles of this one


class Candidates(NamedTuple):
    """For each pixel, the labels on either side of a bias on the protected classes."""

    protected: Any  # the best protected class
    other: Any  # the best other class
    margin: Any  # the bias above which `protected` wins

    def labels(self, bias: Any) -> Any:
        return self.other + (self.margin < bias) * (self.protected - self.other)


def _candidates(
    logits: jax.Array, sizes: Any, origin: Any, protected: tuple[int, ...], tile: tuple[int, ...]
) -> Candidates:
    """For one tile, from logits [w,classes,h]. `sizes` are those of the logits and of the frame."""
    rows, columns = (origin[axis] + jnp.arange(tile[axis]) for axis in (0, 1))
    barrier = jax.lax.optimization_barrier  # fused with the transposition, it is 7 times slower
    wide = barrier(interpolate(logits, 0, columns, sizes[0, 1], sizes[1, 1]))
    # [classes, h, tile width]. Flattening it makes XLA really lay it out so.
    wide = barrier(wide.transpose(1, 2, 0).ravel()).reshape(*logits.shape[1:], -1)

    def best(classes: Sequence[int]) -> tuple[jax.Array, jax.Array]:
        def challenge(leader: Any, index: Any) -> tuple[Any, None]:
            score = interpolate(wide[index], 0, rows, sizes[0, 0], sizes[1, 0])
            label = jnp.where(score > leader[1], jnp.asarray(index, jnp.float32), leader[0])
            return (label, jnp.maximum(score, leader[1])), None

        leader = jnp.zeros(tile), jnp.full(tile, -jnp.inf)
        if len(classes) > 32:
            leader = jax.lax.scan(challenge, leader, np.array(classes))[0]
        else:
            leader = functools.reduce(lambda a, index: challenge(a, index)[0], classes, leader)
        return leader[0].astype(jnp.uint8), leader[1]

    first, first_score = best(protected)
    other, other_score = best([i for i in range(len(wide)) if i not in protected])
    return Candidates(first, other, other_score - first_score)


_tile_candidates = jax.jit(_candidates, static_argnums=(3, 4))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _on_device(
    logits: jax.Array, size: tuple[int, ...], protected: tuple[int, ...], bias: Any = None
) -> Any:
    """The whole frame at once, so that only the result travels."""
    sizes = jnp.array([logits.shape[:2], size])
    found = _candidates(logits.transpose(1, 2, 0), sizes, (0, 0), protected, size)
    return found if bias is None else found.labels(bias)


def candidates(logits: Any, size: Sequence[int], protected: tuple[int, ...]) -> Candidates:
    """What every bias would decide, from logits [h,w,classes] resized to `size`."""
    if isinstance(logits, jax.Array):
        return Candidates(*map(np.array, _on_device(logits, tuple(size), protected)))
    height, width, _ = logits.shape
    padding = [(0, -width % 128), (0, 0), (0, -height % 32)]
    padded = jax.device_put(np.pad(logits.transpose(1, 2, 0), padding))
    sizes = np.array([(height, width), size], np.int32)
    outputs = Candidates(*(np.empty(size, kind) for kind in (np.uint8, np.uint8, np.float32)))
    for top in range(0, size[0], _TILE[0]):
        origins = [np.array([top, left], np.int32) for left in range(0, size[1], _TILE[1])]
        row = [_tile_candidates(padded, sizes, origin, protected, _TILE) for origin in origins]
        for (_, left), parts in zip(origins, row, strict=True):
            for output, part in zip(outputs, parts, strict=True):
                place = output[top : top + _TILE[0], left : left + _TILE[1]]
                place[:] = np.asarray(part)[: place.shape[0], : place.shape[1]]
    return outputs


def decide(logits: Any, size: Sequence[int], protected: tuple[int, ...], bias: float) -> np.ndarray:
    """uint8[H,W]: `candidates(...).labels(bias)`, made where the logits lie."""
    if isinstance(logits, jax.Array):
        return np.array(_on_device(logits, tuple(size), protected, np.float32(bias)))
    return borders.decide(logits, size, protected, bias)
