"""Run a recorded graph in JAX, with its weights transformed once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.inference.batching import Batcher
from streetseg_jax.inference.tracing import jit_once
from streetseg_jax.kernels import convolution, pooling, winograd
from streetseg_jax.kernels.pooling import Size
from streetseg_jax.kernels.products import in_bfloat16, map_dtype
from streetseg_jax.kernels.winograd import Pair
from streetseg_jax.models import ops
from streetseg_jax.models.graph import Node, map_sizes, ordered, structure
from streetseg_jax.runtime import on_accelerator

_GEOMETRY = "stride", "dilation", "groups"
_convolve = jax.jit(winograd.convolve, static_argnums=(2, 3))  # equal layers are traced once


def _blank_outside(x: jax.Array, size: Size, fill: float) -> jax.Array:
    if all(isinstance(n, int) for n in size):
        return x
    inside = (jnp.arange(x.shape[1]) < size[0])[:, None] & (jnp.arange(x.shape[2]) < size[1])
    return jnp.where(inside[..., None], x, fill)


def _apply(
    node: Node,
    inputs: list[jax.Array],
    sizes: list[Size],
    weights: dict[str, Any],
    tile: Pair | None,
) -> jax.Array:
    x, settings = inputs[0], node.attributes | weights
    match node.op:
        case "conv":
            extent = node.attributes["kernel"].shape[:2]
            x = x if extent == (1, 1) else _blank_outside(x, sizes[0], 0)
            if tile is None:
                return ops.conv(x, **settings)
            y = _convolve(x, settings["kernel"], extent, tile)
            return y if settings["bias"] is None else y + settings["bias"]
        case "max_pool":
            return ops.max_pool(_blank_outside(x, sizes[0], -np.inf), **settings)
        case "adaptive_pool":
            return pooling.adaptive_pool(x, settings["cells"], sizes[0])
        case "resize_like":
            for axis in (2, 1):
                length, old, new = inputs[1].shape[axis], sizes[0][axis - 1], sizes[1][axis - 1]
                new = 2 * old if settings["doubling"] else new
                x = pooling.interpolate(x, axis, np.arange(length), old, new)
            return x
        case "add":
            return x + inputs[1]
        case "concatenate":
            return ops.concatenate(inputs)
    return getattr(ops, node.op)(x, **settings)


class GraphExecutor:
    """A network as a function from one frame to its logits.

    A frame smaller than its `canvas` runs in the program compiled for the canvas, with the rest
    masked at every layer. Its logits equal those of a program for its own size, up to rounding.
    """

    def __init__(self, output: Node, precision: str = "float32") -> None:
        self._nodes, self._dtype, self._precision = ordered(output), map_dtype(precision), precision
        self._weights: dict[tuple[Node, Pair | None], dict[str, jax.Array]] = {}
        self._programs: dict[tuple[Pair, bool, int], Callable[..., Any]] = {}
        # On a CPU, one frame at a time is fastest: each already uses every core.
        self._batcher = Batcher(self._run, 8 if on_accelerator() else 1)

    def _prepared(self, node: Node, tile: Pair | None) -> dict[str, jax.Array]:
        if (node, tile) not in self._weights:
            arrays: Any = {k: v for k, v in node.attributes.items() if isinstance(v, np.ndarray)}
            if tile:
                arrays["kernel"] = winograd.transform_kernel(arrays["kernel"], tile)
            elif "kernel" in arrays:
                arrays["kernel"] = arrays["kernel"].astype(self._dtype, copy=False)
            self._weights[node, tile] = jax.device_put(arrays)
        return self._weights[node, tile]

    def _tile(self, node: Node, size: Pair) -> Pair | None:
        if node.op != "conv" or not convolution.tuned_for(self._dtype):
            return None
        shape, geometry = node.attributes["kernel"].shape, [node.attributes[k] for k in _GEOMETRY]
        return convolution.choose_tile((1, *size), shape, *geometry, training=False)

    def _build(self, canvas: Pair, *inputs: Any) -> Callable[..., Any]:
        nodes, full = self._nodes, map_sizes(self._nodes, canvas)
        tiles = [self._tile(node, full[node]) for node in nodes]

        def network(
            weights: list[dict[str, Any]], frames: jax.Array, size: Size | None
        ) -> list[jax.Array]:
            sizes = full if size is None else map_sizes(nodes, size)
            maps = {nodes[0]: frames.astype(self._dtype)}
            for node, own, tile in zip(nodes[1:], weights[1:], tiles[1:], strict=True):
                inputs = [maps[source] for source in node.inputs]
                maps[node] = _apply(node, inputs, [sizes[s] for s in node.inputs], own, tile)
            return list(maps[nodes[-1]].astype(jnp.float32))

        weights = list(map(self._prepared, nodes, tiles, strict=False))
        program = jit_once(network, (structure(nodes[-1]), tiles, self._dtype), weights, *inputs)
        return functools.partial(program, weights)

    def _run(self, shapes: tuple[Pair, Pair], frames: list[np.ndarray]) -> list[Any]:
        """An accelerator's logits stay on it."""
        size, canvas = shapes
        padded = np.zeros((len(frames), *canvas, 3), frames[0].dtype)
        padded[:, : size[0], : size[1]] = frames
        key = canvas, size == canvas, len(frames)
        valid = None if size == canvas else [*map(np.int32, size)]
        if key not in self._programs:
            with in_bfloat16(self._precision == "bfloat16"):
                self._programs[key] = self._build(canvas, padded, valid)
        results = jax.block_until_ready(self._programs[key](padded, valid))
        height, width = map_sizes(self._nodes, size)[self._nodes[-1]]
        return [(x if on_accelerator() else np.asarray(x))[:height, :width] for x in results]

    def __call__(self, frame: np.ndarray, canvas: Pair | None = None) -> Any:
        size = frame.shape[0], frame.shape[1]
        return self._batcher((size, canvas or size), frame)
