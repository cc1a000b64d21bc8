"""A size-free record of a network, from which its folded, int8 and ONNX forms derive.

Applying a Flax network to a `Node` instead of an array records each operation of `ops`.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(eq=False)
class Node:
    """One operation and the feature map that it makes."""

    op: str
    inputs: tuple[Node, ...]
    channels: int
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    merge_kernels: bool = False  # whether the target prefers one k x k kernel to four thin ones

    @property
    def shape(self) -> tuple[int, ...]:
        return -1, -1, -1, self.channels

    def then(self, op: str, *others: Node, channels: int | None = None, **attributes: Any) -> Node:
        """Record an operation whose first input is this node."""
        return Node(op, (self, *others), channels or self.channels, attributes, self.merge_kernels)

    def __add__(self, other: Node) -> Node:
        return self.then("add", other)


def ordered(output: Node) -> list[Node]:
    """All nodes that lead to `output`, each after its inputs."""
    done: dict[Node, None] = {}
    stack = [output]
    while stack:
        waiting = [node for node in stack[-1].inputs if node not in done]
        if waiting:
            stack.append(waiting[0])
        else:
            done[stack.pop()] = None
    return list(done)


def map_sizes(nodes: Sequence[Node], frame: Sequence[Any]) -> dict[Node, Any]:
    """Each map's height and width, for a frame of a fixed or a traced size."""
    sizes: dict[Node, Any] = {}
    for node in nodes:
        size = sizes[node.inputs[-1]] if node.inputs else tuple(frame)
        stride = 2 if node.op == "max_pool" else node.attributes.get("stride", 1)
        if node.op == "adaptive_pool":
            size = (node.attributes["cells"],) * 2
        sizes[node] = size if stride == 1 else tuple((n + stride - 1) // stride for n in size)
    return sizes


def structure(output: Node) -> str:
    """A digest of the graph without its weights."""
    places = {node: place for place, node in enumerate(ordered(output))}
    rows = [
        (
            node.op,
            [places[source] for source in node.inputs],
            {name: getattr(value, "shape", value) for name, value in node.attributes.items()},
        )
        for node in places
    ]
    return hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:16]
