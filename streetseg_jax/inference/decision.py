"""Resize logits to the frame and pick the classes, fused so that no full-size scores exist."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.kernels.pooling import interpolate

_TILE = 256, 512  # frames of every size are decided in tiles of this one


class Candidates(NamedTuple):
    """For each pixel, the labels on either side of a bias on the protected classes."""

    protected: Any  # the best protected class
    other: Any  # the best other class
    margin: Any  # the bias above which `protected` wins

    def labels(self, bias: Any) -> Any:
        return self.other + (self.margin < bias) * (self.protected - self.other)


def _candidates(
    logits: jax.Array, sizes: jax.Array, origin: jax.Array, protected: tuple[int, ...]
) -> Candidates:
    rows, columns = (origin[axis] + jnp.arange(_TILE[axis]) for axis in (0, 1))
    barrier = jax.lax.optimization_barrier  # fused with the transposition, it is 7 times slower
    wide = barrier(interpolate(logits, 0, columns, sizes[0, 1], sizes[1, 1]))
    # [classes, h, tile width]. Flattening it makes XLA really lay it out so.
    wide = barrier(wide.transpose(1, 2, 0).ravel()).reshape(*logits.shape[1:], -1)

    def best(classes: Sequence[int]) -> tuple[jax.Array, jax.Array]:
        def challenge(leader: Any, index: Any) -> tuple[Any, None]:
            score = interpolate(wide[index], 0, rows, sizes[0, 0], sizes[1, 0])
            label = jnp.where(score > leader[1], jnp.asarray(index, jnp.float32), leader[0])
            return (label, jnp.maximum(score, leader[1])), None

        leader = jnp.zeros(_TILE), jnp.full(_TILE, -jnp.inf)
        if len(classes) > 32:
            leader = jax.lax.scan(challenge, leader, np.array(classes))[0]
        else:
            leader = functools.reduce(lambda a, index: challenge(a, index)[0], classes, leader)
        return leader[0].astype(jnp.uint8), leader[1]

    first, first_score = best(protected)
    other, other_score = best([i for i in range(len(wide)) if i not in protected])
    return Candidates(first, other, other_score - first_score)


_tile_candidates = jax.jit(_candidates, static_argnums=3)


@functools.partial(jax.jit, static_argnums=3)
def _tile_labels(logits: Any, sizes: Any, origin: Any, protected: Any, bias: Any) -> Any:
    return (_candidates(logits, sizes, origin, protected).labels(bias),)


def _in_tiles(
    function: Callable[..., Any], logits: np.ndarray, size: Sequence[int], *arguments: Any
) -> list[np.ndarray]:
    height, width, _ = logits.shape
    padding = [(0, -width % 128), (0, 0), (0, -height % 32)]
    padded = jax.device_put(np.pad(logits.transpose(1, 2, 0), padding))
    sizes = np.array([(height, width), size], np.int32)
    outputs: list[np.ndarray] = []
    for top in range(0, size[0], _TILE[0]):
        lefts = range(0, size[1], _TILE[1])
        row = [function(padded, sizes, np.array([top, x], np.int32), *arguments) for x in lefts]
        outputs = outputs or [np.empty(size, part.dtype) for part in row[0]]
        for left, parts in zip(lefts, row, strict=True):
            for output, part in zip(outputs, parts, strict=True):
                place = output[top : top + _TILE[0], left : left + _TILE[1]]
                place[:] = np.asarray(part)[: place.shape[0], : place.shape[1]]
    return outputs


def candidates(logits: np.ndarray, size: Sequence[int], protected: tuple[int, ...]) -> Candidates:
    """What every bias would decide, from logits [h,w,classes] resized to `size`."""
    return Candidates(*_in_tiles(_tile_candidates, logits, size, protected))


def decide(
    logits: np.ndarray, size: Sequence[int], protected: tuple[int, ...], bias: float
) -> np.ndarray:
    """uint8[H,W]: `candidates(...).labels(bias)`, without the arrays in between."""
    return _in_tiles(_tile_labels, logits, size, protected, np.float32(bias))[0]
