"""A recorded graph as an int8 ONNX network, in the QuantizeLinear / DequantizeLinear form.

Every map is uint8. Batch norms that could not be folded become depthwise convolutions, so that no
large map returns to float. Weights use 7 bits: with 8, sums overflow on CPUs without VNNI.
"""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from streetseg_jax.export import onnx_graph
from streetseg_jax.export.onnx_graph import FRAME, NETWORK, SCORES, Builder, onnx
from streetseg_jax.inference.onnx_runtime import open_session
from streetseg_jax.models.graph import Node, ordered


def measure_ranges(output: Node, frames: Iterable[np.ndarray]) -> np.ndarray:
    """[maps,2]: each one's lowest and highest value, averaged so that outliers cost little."""
    model, names = onnx_graph.float_network(output)
    add = Builder("range/")
    ends = [
        add(op, name, keepdims=0) for name in names.values() for op in ("ReduceMin", "ReduceMax")
    ]
    model.graph.node.extend(add.nodes)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, ends))
    session = open_session(model.SerializeToString())
    return np.mean([session.run(ends, {FRAME: frame[None]}) for frame in frames], 0).reshape(-1, 2)


@dataclasses.dataclass(frozen=True)
class _Map:
    """A uint8 tensor that stands for (value - zero) * scale."""

    name: str
    scale: np.float32
    zero: np.uint8

    def real(self, add: Builder) -> str:
        return add("DequantizeLinear", self.name, self.scale, self.zero)


def _quantize(add: Builder, name: str, span: np.ndarray) -> _Map:
    low, high = min(span[0], 0), max(span[1], 0)
    scale = np.float32(max(high - low, 1e-6) / 255)
    zero = np.uint8(round(-low / scale))
    return _Map(add("QuantizeLinear", name, scale, zero), scale, zero)


def _kernel(add: Builder, kernel: np.ndarray, scale: np.ndarray) -> str:
    whole = np.rint(kernel / scale).astype(np.int8).transpose(3, 2, 0, 1)
    return add("DequantizeLinear", whole, scale, np.zeros(len(scale), np.int8), axis=0)


def _conv(add: Builder, x: _Map, kernel: np.ndarray, bias: Any, **geometry: Any) -> str:
    bias = np.zeros(kernel.shape[-1]) if bias is None else bias
    # The second term keeps the bias of a dead channel within int32.
    scale = np.maximum(np.abs(kernel).max((0, 1, 2)) / 63, np.abs(bias) / x.scale / 2**24 + 1e-12)
    scale = scale.astype(np.float32)
    weights = _kernel(add, kernel, scale)
    offsets = np.rint(bias / (scale * x.scale)).astype(np.int32)
    return add(
        "Conv",
        x.real(add),
        weights,
        add("DequantizeLinear", offsets, scale * x.scale, axis=0),
        **geometry,
    )


def _on_bytes(
    add: Builder, frame: _Map, normalise: Node, conv: Node
) -> tuple[_Map, dict[str, Any]]:
    """The first convolution with the normalisation inside. It pads with the mean's grey."""
    scale, shift = (
        np.asarray(normalise.attributes[name], np.float32) for name in ("scale", "bias")
    )
    zero, kernel = np.uint8(np.clip(np.mean(-shift / scale), 0, 255)), conv.attributes["kernel"]
    bias = np.einsum("hwio,i->o", kernel, scale * zero + shift)
    bias += 0 if conv.attributes["bias"] is None else conv.attributes["bias"]
    # This changes no value, but without it OpenVINO runs the convolution in float32.
    centred = dataclasses.replace(frame, zero=zero).real(add)
    name = add("QuantizeLinear", centred, frame.scale, zero)
    return _Map(name, frame.scale, zero), {"kernel": kernel * scale[:, None], "bias": bias}


def int8_network(output: Node, spans: np.ndarray) -> Any:
    add, (source, *nodes) = Builder(NETWORK), ordered(output)
    ranges = dict(zip([source, *nodes], spans, strict=True))
    readers = collections.defaultdict(list)
    for node in nodes:
        for x in node.inputs[: 1 if node.op == "resize_like" else None]:
            readers[x].append(node)

    def rectifier(node: Node) -> Node | None:
        """The ReLU that alone reads a map. Quantising to that one's range does its work."""
        reader = readers[node][0] if len(readers[node]) == 1 else None
        if reader is not None and reader.op == "max_pool":
            return rectifier(reader)
        return reader if reader is not None and reader.op == "relu" else None

    maps = {source: _Map(add("Transpose", FRAME, perm=[0, 3, 1, 2]), np.float32(1), np.uint8(0))}
    joins_conv = nodes[0].op == "affine" and [reader.op for reader in readers[nodes[0]]] == ["conv"]
    done = {nodes[0]} if joins_conv else set()
    for node in nodes:
        inputs, settings = [maps[x] for x in node.inputs], node.attributes
        if joins_conv and node in readers[nodes[0]]:
            inputs[0], settings = _on_bytes(add, inputs[0], nodes[0], node)
        if node in done:
            maps[node] = inputs[0]
            continue
        if node.op in ("max_pool", "resize_like"):  # these work on the integers themselves
            name = onnx_graph.emit(add, node, [x.name for x in inputs])
            maps[node] = dataclasses.replace(inputs[0], name=name)
            continue
        if node.op == "conv":
            geometry = onnx_graph.conv_geometry(node)
            name = _conv(add, inputs[0], settings["kernel"], settings["bias"], **geometry)
        elif node.op in ("affine", "relu"):
            kernel = settings.get("scale", np.ones(node.channels)).reshape(1, 1, 1, -1)
            name = _conv(add, inputs[0], kernel, settings.get("bias"), group=node.channels)
        else:
            name = onnx_graph.emit(add, node, [x.real(add) for x in inputs])
        if node is output and node.op == "conv" and settings["kernel"].shape[:2] == (1, 1):
            add("Identity", name, output=SCORES)  # so small a layer can keep its logits unrounded
            return add.network()
        last = rectifier(node) or node
        done.add(last)
        maps[node] = _quantize(add, name, ranges[last])
    add("Identity", maps[output].real(add), output=SCORES)
    return add.network()


def symmetric_network(output: Node, spans: np.ndarray) -> Any:
    """The form that TensorRT takes: signed bytes around 0, on each convolution's operands."""
    reach = dict(zip(ordered(output), np.abs(spans).max(1), strict=True))

    def emit(add: Builder, node: Node, inputs: list[str]) -> str:
        if node.op != "conv":
            return onnx_graph.emit(add, node, inputs)
        kernel, bias = node.attributes["kernel"], node.attributes["bias"]
        grid = np.float32(max(reach[node.inputs[0]], 1e-6) / 127), np.int8(0)
        x = add("DequantizeLinear", add("QuantizeLinear", inputs[0], *grid), *grid)
        weights = _kernel(add, kernel, np.abs(kernel).max((0, 1, 2)) / 63 + np.float32(1e-12))
        offsets = [] if bias is None else [bias]
        return add("Conv", x, weights, *offsets, **onnx_graph.conv_geometry(node))

    return onnx_graph.float_network(output, emit)[0]
