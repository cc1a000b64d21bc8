"""The ONNX model file: scaling, the network and the decision rule, with the card as metadata."""

import base64
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from streetseg_jax.errors import UserError
from streetseg_jax.export.onnx_graph import (
    FLOAT,
    FRAME,
    NETWORK,
    PLANES,
    SCORES,
    UINT8,
    Builder,
    onnx,
    to_planes,
)
from streetseg_jax.inference.frames import MAX_ASPECT, working_size
from streetseg_jax.inference.onnx_runtime import OnnxNetwork
from streetseg_jax.recall import rules
from streetseg_jax.storage.card import Card, StoredModel


@dataclasses.dataclass(frozen=True)
class Rule:
    """What surrounds the network."""

    height: int
    likelihood_bias: np.ndarray | None  # [h,w,classes]
    protected: tuple[int, ...]
    bias: float | None
    spread: str
    multiple: int  # of the sides of the network's frame


def _scale(add: Builder, height: int, multiple: float) -> str:
    """Make the network's frame as `frames.working_size` does, and return the image's size."""
    image = add("Transpose", "image", perm=[0, 3, 1, 2])
    size = add.size_of(image)
    sides = add("Cast", size, to=onnx.TensorProto.FLOAT)
    scale = add("ReduceMin", add("Div", [float(height), float(MAX_ASPECT * height)], sides))
    cells = add("Floor", add("Add", add("Div", add("Mul", sides, scale), multiple), 0.5))
    scaled = add("Mul", add("Max", cells, 1.0), multiple)
    frame = add.resize(
        add("Cast", image, to=FLOAT), add("Cast", scaled, to=onnx.TensorProto.INT64), antialias=1
    )
    add("Transpose", add("Cast", add("Round", frame), to=UINT8), perm=[0, 2, 3, 1], output=FRAME)
    return size


def _scale_fixed(add: Builder, size: tuple[int, int], rule: Rule) -> str:
    """As `_scale`, with no bytes inside and no `antialias`: each axis is a sum over its taps."""
    planes = add("Transpose", add("Cast", "image", to=FLOAT), perm=[0, 3, 1, 2])
    working = working_size(size, rule.height, rule.multiple)
    for axis in (3, 2):
        old, new = size[axis - 2], working[axis - 2]
        if old != new:
            centres, reach = (np.arange(new) + 0.5) * old / new - 0.5, max(old / new, 1)
            taps = np.ceil(centres - reach).astype(int) + np.arange(int(2 * reach) + 1)[:, None]
            weights = (1 - np.abs(taps - centres) / reach).clip(0) * (taps >= 0) * (taps < old)
            weights = (weights / weights.sum(0)).reshape(*taps.shape, *[1] * (3 - axis))
            terms = add("Mul", add("Gather", planes, taps.clip(0, old - 1), axis=axis), weights)
            planes = add("Floor", add("Add", add("ReduceSum", terms, [axis], keepdims=0), 0.5))
    add("Identity", planes, output=PLANES)
    return add.constant(size)


def _bias(add: Builder, logits: str, rule: Rule, classes: int, rows: int) -> str:
    """As `rules.hold_back`, and then the bias."""
    is_protected = np.isin(np.arange(classes), rule.protected)
    shift = add.constant(float(rule.bias or 0))
    if focus := rules.FOCUS.get(rule.spread):
        inside, outside = (
            add("ReduceMax", add("Gather", logits, np.flatnonzero(which), axis=1), [1])
            for which in (is_protected, ~is_protected)
        )
        windows: list[dict[str, Any]] = [
            {"kernel_shape": [2 * r + 1 for r in radii], "pads": radii * 2}
            for radii in focus.radii(rows)
        ]
        lead = add("Sub", inside, outside)
        best = add("Min", add("MaxPool", add("AveragePool", lead, **windows[0]), **windows[1]), 0.0)
        behind = add("Min", add("Add", add("Sub", lead, best), focus.margin), 0.0)
        shift = add(
            "Add", shift, add("Add", add("Mul", best, focus.doubt), add("Mul", behind, focus.halo))
        )
    return add("Add", logits, add("Mul", shift, is_protected.astype(np.float32)[:, None, None]))


def to_bytes(model: StoredModel, rule: Rule) -> bytes:
    """`image` uint8[N,H,W,3] to `labels` uint8[N,H,W] and coarse `logits` [N,classes,h,w]."""
    assert model.onnx is not None
    labels, network, add = (
        model.card.labels,
        onnx.load_model_from_string(model.onnx).graph,
        Builder("rule/"),
    )
    fixed, logits = model.onnx_size, SCORES
    size = (
        _scale_fixed(add, fixed, rule) if fixed else _scale(add, rule.height, 1.0 * rule.multiple)
    )
    add.nodes += network.node[2 if fixed else 0 :]  # the first two make the planes
    add.constants += network.initializer
    if rule.likelihood_bias is not None:
        planes = add.constant(rule.likelihood_bias.transpose(2, 0, 1)[None])
        logits = add("Add", logits, add.resize(planes, add.size_of(logits)))
    logits = add("Identity", logits, output="logits")
    if rule.bias is not None:
        rows = len(OnnxNetwork(model.onnx)(np.zeros((rule.height, 32, 3), np.uint8)))
        logits = _bias(add, logits, rule, len(labels), rows)
    best = add("ArgMax", add.resize(logits, size), axis=1, keepdims=0)
    # TensorRT makes bytes only from floats.
    add("Cast", add("Cast", best, to=FLOAT) if fixed else best, to=UINT8, output="labels")
    shape = [1, *fixed] if fixed else ["batch", "height", "width"]
    whole = add.model(
        [("image", UINT8, [*shape, 3])],
        [("labels", UINT8, shape), ("logits", FLOAT, [shape[0], len(labels), "rows", "columns"])],
    )
    metadata = {
        "classes": json.dumps(labels.names),
        "palette": json.dumps(labels.colours),
        "streetseg": json.dumps(model.card.to_json()),
        "streetseg_assets": base64.b64encode(safetensors.numpy.save(model.assets)).decode(),
    }
    onnx.helper.set_model_props(whole, metadata)
    return whole.SerializeToString()


def read(path: Path) -> StoredModel:
    """The model with its network alone, so that any height and rule can be chosen again."""
    from google.protobuf.message import DecodeError

    try:
        whole = onnx.load_model_from_string(path.read_bytes())
        metadata = {entry.key: entry.value for entry in whole.metadata_props}
        fields = json.loads(metadata["streetseg"])
        assets = safetensors.numpy.load(base64.b64decode(metadata["streetseg_assets"]))
    except (DecodeError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is not a streetseg model, or is damaged: {error!r}") from error
    add = Builder(NETWORK)
    _, height, width, _ = (d.dim_value for d in whole.graph.input[0].type.tensor_type.shape.dim)
    if height:
        to_planes(add)
    add.nodes += [node for node in whole.graph.node if node.name.startswith(NETWORK)]
    add.constants = [
        tensor for tensor in whole.graph.initializer if tensor.name.startswith(NETWORK)
    ]
    network, size = add.network().SerializeToString(), (height, width) if height else None
    return StoredModel(Card.from_json(fields, path), {}, assets, network, size)
