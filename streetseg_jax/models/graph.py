"""A size-free record of a network, from which its folded, int8 and ONNX forms derive.

Applying a Flax network to a `Node` instead of an array records each operation of `ops`.
"""

from __future__ import annotations

import dataclasses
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
