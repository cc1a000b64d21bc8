"""A recorded graph or an ONNX network, in whichever engine is fastest."""

import functools
import math
from collections.abc import Callable

from streetseg_jax.inference.choice import Choice
from streetseg_jax.inference.engines import EXACT, Engine, jax_engines, onnx_engines
from streetseg_jax.inference.frames import Network
from streetseg_jax.models.graph import Node, map_sizes, ordered, structure
from streetseg_jax.runtime import on_accelerator
from streetseg_jax.storage.card import StoredModel

_SMALL = 2e9  # operations a frame. Below it, no engine gains what a race costs.


def operations(output: Node, size: tuple[int, int]) -> float:
    """Twice the multiply-adds of the convolutions on one frame."""
    sizes = map_sizes(ordered(output), size)
    convolutions = (node for node in sizes if node.op == "conv")
    return 2.0 * sum(math.prod(sizes[n]) * n.attributes["kernel"].size for n in convolutions)


def is_small(output: Node, height: int) -> bool:
    return operations(output, (height, 2 * height)) < _SMALL


def ranges_key(output: Node) -> str:
    """The asset that holds the int8 ranges of this graph's maps."""
    return f"ranges/{structure(output)}"


def graph_engines(output: Node, model: StoredModel) -> list[Engine]:
    """The most promising come first."""
    if on_accelerator():
        return jax_engines()
    coarse = ["int8"] * (ranges_key(output) in model.assets) + ["bfloat16"]
    return [*onnx_engines(coarse), EXACT, *onnx_engines(["float32"])]


def file_engines(model: StoredModel) -> list[Engine]:
    from streetseg_jax.export.onnx_graph import is_quantised

    assert model.onnx is not None
    precisions = ["int8"] if is_quantised(model.onnx) else ["bfloat16", "float32"]
    own = Engine("onnxruntime", precisions[-1])
    return [own] if on_accelerator() else list(dict.fromkeys([*onnx_engines(precisions), own]))


def _onnx_network(engine: Engine, content: bytes) -> Network:
    from streetseg_jax.inference.onnx_runtime import OnnxNetwork
    from streetseg_jax.inference.openvino_runtime import OpenVinoNetwork

    if engine.name == "openvino":
        return OpenVinoNetwork(content, engine.precision)
    return OnnxNetwork(content)


def graph_network(
    output: Node, merged: Callable[[], Node], model: StoredModel, choice: Choice, height: int
) -> Network:
    """`merged` records the graph with the larger kernels that suit our CPU forms."""

    @functools.cache
    def content(is_int8: bool) -> bytes:
        from streetseg_jax.export import onnx_graph, quantization

        if is_int8:
            return quantization.int8_network(
                output, model.assets[ranges_key(output)]
            ).SerializeToString()
        return onnx_graph.float_network(output)[0].SerializeToString()

    def make(engine: Engine) -> Network:
        if engine.name != "jax":
            return _onnx_network(engine, content(engine.precision == "int8"))
        from streetseg_jax.inference.executor import GraphExecutor

        return GraphExecutor(output if on_accelerator() else merged(), engine.precision)

    if on_accelerator():
        return make(choice.engine)
    return choice.fastest(make, (structure(output), height), functools.partial(operations, output))


def file_network(model: StoredModel, choice: Choice, height: int) -> Network:
    content = model.onnx
    assert content is not None
    identity = model.card.config.model, len(model.card.labels), height
    return choice.fastest(lambda engine: _onnx_network(engine, content), identity, lambda _: 0)
