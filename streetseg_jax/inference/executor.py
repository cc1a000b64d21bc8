"""Run a recorded graph in JAX, with its weights transformed once."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.inference.tracing import jit_once
from streetseg_jax.kernels import convolution, pooling, winograd
from streetseg_jax.kernels.pooling import Size
from streetseg_jax.kernels.winograd import Pair
from streetseg_jax.models import ops
from streetseg_jax.models.graph import Node, ordered

_GEOMETRY = "stride", "dilation", "groups"
_convolve = jax.jit(winograd.convolve, static_argnums=(2, 3))  # equal layers are traced once


def map_sizes(nodes: Sequence[Node], frame: Size) -> dict[Node, Any]:
    """Each map's height and width, for a frame of a fixed or a traced size."""
    sizes: dict[Node, Any] = {}
    for node in nodes:
        size = sizes[node.inputs[-1]] if node.inputs else tuple(frame)
        stride = 2 if node.op == "max_pool" else node.attributes.get("stride", 1)
        if node.op == "adaptive_pool":
            size = (node.attributes["cells"],) * 2
        sizes[node] = size if stride == 1 else tuple((n + stride - 1) // stride for n in size)
    return sizes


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


def _brief(attribute: Any) -> Any:
    return attribute.shape if isinstance(attribute, np.ndarray) else attribute


class GraphExecutor:
    """A network as a function from one frame to its logits.

    A frame smaller than its `canvas` runs in the program compiled for the canvas, with the rest
    masked at every layer. Its logits equal those of a program for its own size, up to rounding.
    """

    def __init__(self, output: Node, dtype: Any = np.float32) -> None:
        self._nodes, self._dtype = ordered(output), dtype
        self._weights: dict[tuple[Node, Pair | None], dict[str, jax.Array]] = {}
        self._programs: dict[tuple[Pair, bool], Callable[..., jax.Array]] = {}
        self._lock = threading.Lock()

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

    def _build(self, canvas: Pair, *inputs: Any) -> Callable[..., jax.Array]:
        nodes, full = self._nodes, map_sizes(self._nodes, canvas)
        tiles = [self._tile(node, full[node]) for node in nodes]

        def network(
            weights: list[dict[str, Any]], frame: jax.Array, size: Size | None
        ) -> jax.Array:
            sizes = full if size is None else map_sizes(nodes, size)
            maps = {nodes[0]: frame[None].astype(self._dtype)}
            for node, own, tile in zip(nodes[1:], weights[1:], tiles[1:], strict=True):
                inputs = [maps[source] for source in node.inputs]
                maps[node] = _apply(node, inputs, [sizes[s] for s in node.inputs], own, tile)
            return maps[nodes[-1]][0].astype(jnp.float32)

        weights = list(map(self._prepared, nodes, tiles))
        structure = [
            (node.op, [*map(nodes.index, node.inputs)], jax.tree.map(_brief, node.attributes))
            for node in nodes
        ]
        program = jit_once(network, (structure, tiles, self._dtype), weights, *inputs)
        return functools.partial(program, weights)

    def __call__(self, frame: np.ndarray, canvas: Pair | None = None) -> np.ndarray:
        size = frame.shape[0], frame.shape[1]
        canvas = canvas or size
        padded = np.pad(frame, [(0, canvas[0] - size[0]), (0, canvas[1] - size[1]), (0, 0)])
        key, valid = (canvas, size == canvas), None if size == canvas else [*map(np.int32, size)]
        with self._lock:  # one frame at a time is fastest: each already uses every core
            if key not in self._programs:
                self._programs[key] = self._build(canvas, padded, valid)
            logits = np.asarray(self._programs[key](padded, valid))
        height, width = map_sizes(self._nodes, size)[self._nodes[-1]]
        return logits[:height, :width]
