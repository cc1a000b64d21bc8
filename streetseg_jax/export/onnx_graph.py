"""A recorded graph as an ONNX network with free batch, height and width."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streetseg_jax.errors import require
from streetseg_jax.models.graph import Node, ordered

onnx = require("onnx", "onnx", "An ONNX file")

NETWORK = "network/"  # the prefix of the network's nodes and constants, within a whole file
FRAME, SCORES = "frame", "scores"  # uint8[N,H,W,3] at the working size, and float32[N,classes,h,w]
PLANES = "planes"  # the frame as float32[N,3,H,W]
FLOAT, UINT8, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8, onnx.TensorProto.INT64


class Builder:
    """Collects nodes. An input is a tensor's name, or a value that becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"{self.prefix}constant{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        name = f"{self.prefix}{op}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(onnx.helper.make_node(op, names, [output or name], name, **attributes))
        return output or name

    def size_of(self, x: str) -> str:
        return self("Shape", x, start=2)

    def resize(self, x: str, size: str, **attributes: Any) -> str:
        sizes = self("Concat", self("Shape", x, end=2), size, axis=0)
        return self("Resize", x, "", "", sizes, mode="linear", **attributes)

    def model(self, inputs: list[Any], outputs: list[Any]) -> Any:
        """Inputs and outputs are (name, type, shape)."""
        ends = (
            [onnx.helper.make_tensor_value_info(*end) for end in ends] for ends in (inputs, outputs)
        )
        graph = onnx.helper.make_graph(self.nodes, "streetseg", *ends, self.constants)
        # Opset 18 is the first with an antialiased resize.
        opsets = [onnx.helper.make_opsetid("", 18)]
        return onnx.helper.make_model(
            graph, ir_version=8, opset_imports=opsets, producer_name="streetseg-jax"
        )

    def network(self) -> Any:
        return self.model(
            [(FRAME, UINT8, ["n", "h", "w", 3])], [(SCORES, FLOAT, ["n", None, None, None])]
        )


def conv_geometry(node: Node) -> dict[str, Any]:
    settings = node.attributes
    return {
        "strides": [settings["stride"]] * 2,
        "dilations": [settings["dilation"]] * 2,
        "pads": [k // 2 * settings["dilation"] for k in settings["kernel"].shape[:2]] * 2,
        "group": settings["groups"],
    }


def _adaptive_pool(add: Builder, x: str, cells: int) -> str:
    """Two matrix products, since ONNX's pooling has no window that depends on the size."""
    for _ in range(2):
        length, cell = add("Gather", add("Shape", x), 3), np.arange(cells)
        index = add("Unsqueeze", add("Range", 0, length, 1), [1])
        start = add("Div", add("Mul", cell, length), cells)
        stop = add("Div", add("Add", add("Mul", cell + 1, length), cells - 1), cells)
        inside = add(
            "Cast",
            add("And", add("GreaterOrEqual", index, start), add("Less", index, stop)),
            to=FLOAT,
        )
        x = add(
            "Transpose",
            add("MatMul", x, add("Div", inside, add("ReduceSum", inside, [0]))),
            perm=[0, 1, 3, 2],
        )
    return x


def emit(add: Builder, node: Node, inputs: list[str]) -> str:
    """One operation, on maps [N,C,H,W]."""
    settings, x = node.attributes, inputs[0]
    match node.op:
        case "conv":
            bias = [] if settings["bias"] is None else [settings["bias"]]
            return add(
                "Conv", x, settings["kernel"].transpose(3, 2, 0, 1), *bias, **conv_geometry(node)
            )
        case "affine":
            zeros = np.zeros(node.channels)
            return add(
                "BatchNormalization",
                x,
                settings["scale"],
                settings["bias"],
                zeros,
                zeros + 1,
                epsilon=0.0,
            )
        case "relu":
            return (
                add("Relu", x)
                if settings["ceiling"] is None
                else add("Clip", x, 0.0, settings["ceiling"])
            )
        case "max_pool":
            pads = [(settings["window"] - 1) // 2] * 2 + [1, 1]
            return add(
                "MaxPool", x, kernel_shape=[settings["window"]] * 2, strides=[2, 2], pads=pads
            )
        case "adaptive_pool":
            return _adaptive_pool(add, x, settings["cells"])
        case "resize_like" if settings["doubling"]:
            doubled = add("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
            return add("Slice", doubled, [0, 0], add.size_of(inputs[1]), [2, 3])
        case "resize_like":
            return add.resize(x, add.size_of(inputs[1]))
        case "concatenate":
            return add("Concat", *inputs, axis=1)
        case "local_response_norm":
            return add("LRN", x, size=5, alpha=1e-4, beta=0.75)
    assert node.op == "add", node.op
    return add("Add", *inputs)


def to_planes(add: Builder) -> str:
    return add("Cast", add("Transpose", FRAME, perm=[0, 3, 1, 2]), to=FLOAT, output=PLANES)


def float_network(
    output: Node, emit: Callable[[Builder, Node, list[str]], str] = emit
) -> tuple[Any, dict[Node, str]]:
    """The ONNX model, and the name of each node's tensor."""
    add, (source, *nodes) = Builder(NETWORK), ordered(output)
    names = {source: to_planes(add)}
    for node in nodes:
        names[node] = emit(add, node, [names[x] for x in node.inputs])
    add("Identity", names[output], output=SCORES)
    return add.network(), names


def is_quantised(network: bytes) -> bool:
    nodes = onnx.load_model_from_string(network).graph.node
    return any(node.op_type == "QuantizeLinear" for node in nodes)
