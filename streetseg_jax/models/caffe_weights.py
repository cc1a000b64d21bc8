"""AlexNet weights from an ONNX file or a `.caffemodel`. Neither format can run code."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.errors import UserError, require

_LAYERS = "conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7"
Layers = dict[str, list[np.ndarray]]  # each layer's weight and bias


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("an integer is too long")


def _messages(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The length-delimited fields of a protocol buffer, with their numbers."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == 0:
            at = _varint(data, at)[1]
        elif tag & 7 == 2:
            length, at = _varint(data, at)
            if at + length > len(data):
                raise ValueError("it is cut short")
            yield tag >> 3, data[at : at + length]
            at += length
        elif tag & 7 in (1, 5):
            at += 8 if tag & 7 == 1 else 4
        else:
            raise ValueError("it is no protocol buffer")


def _read_caffemodel(path: Path) -> Layers:
    """Blobs come flat: AlexNet's shapes are known, and old and new files state them differently."""
    fields = {100: (1, 7), 2: (4, 6)}  # a layer's field: those of its name and blobs
    layers = {}
    for number, layer in _messages(memoryview(path.read_bytes())):
        if number in fields:
            name_field, blob_field = fields[number]
            parts = list(_messages(layer))
            name = b"".join(part for n, part in parts if n == name_field).decode()
            layers[name] = [
                np.frombuffer(b"".join(data for n, data in _messages(blob) if n == 5), "<f4")
                for field, blob in parts
                if field == blob_field
            ]
    return layers


def _read_onnx(path: Path) -> Layers:
    onnx = require("onnx", "onnx", "Reading ONNX weights")
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load_model_from_string(path.read_bytes()).graph
    except DecodeError as error:
        raise ValueError("it is cut short or no ONNX file") from error
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    layers: Layers = {}
    # The names of tensors differ between exporters, but the order of the layers does not.
    nodes = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    for name, node in zip(_LAYERS, nodes, strict=False):
        layers[name] = [onnx.numpy_helper.to_array(tensors[key]) for key in node.input[1:]]
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        if node.op_type == "Gemm" and not transposed:
            layers[name][0] = layers[name][0].T
    for key in sorted(tensors, reverse=True) if not nodes else []:  # _w_ before _b_
        if match := re.fullmatch(r"(\w+)_[wb]_0", key):
            layers.setdefault(match[1], []).append(onnx.numpy_helper.to_array(tensors[key]))
    return layers


def read_alexnet(path: Path) -> Arrays:
    """conv1 to fc7 as `<layer>/kernel` in HWIO, for RGB input, and `<layer>/bias`."""
    readers = {".onnx": _read_onnx, ".caffemodel": _read_caffemodel}
    if path.suffix not in readers:
        raise UserError(f"AlexNet's weights must be an .onnx or .caffemodel file, not '{path}'.")
    try:
        layers = readers[path.suffix](path)
        if missing := [name for name in _LAYERS if len(layers.get(name, [])) != 2]:
            raise ValueError(f"it has no weight and bias for {', '.join(missing)}")
        inputs = (
            (3, 11),
            (48, 5),
            (256, 3),
            (192, 3),
            (192, 3),
            (256, 6),
            (layers["fc6"][1].size, 1),
        )
        weights = {}
        for name, (channels, k) in zip(_LAYERS, inputs, strict=True):
            kernel, bias = layers[name]
            if kernel.size != bias.size * channels * k * k:
                raise ValueError(f"its {name} does not have the shape of Caffe's AlexNet")
            kernel = kernel.reshape(-1, channels, k, k).transpose(2, 3, 1, 0)
            kernel = kernel[:, :, ::-1] if name == "conv1" else kernel
            weights[f"{name}/kernel"] = np.ascontiguousarray(kernel, np.float32)
            weights[f"{name}/bias"] = bias.astype(np.float32).ravel()
    except (OSError, ValueError, IndexError, KeyError) as error:
        raise UserError(f"Cannot read AlexNet's weights from {path}: {error}.") from error
    return weights
