"""Fold each batch norm into the convolution before it."""

import collections
import dataclasses

from streetseg_jax.models.graph import Node, ordered


def fold(output: Node) -> Node:
    """An equal graph in which no convolution is read by an affine map alone."""
    nodes = ordered(output)
    readers = collections.Counter(source for node in nodes for source in node.inputs)
    new: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple(new[source] for source in node.inputs)
        if node.op == "affine" and inputs[0].op == "conv" and readers[node.inputs[0]] == 1:
            conv, scale, shift = (
                inputs[0].attributes,
                node.attributes["scale"],
                node.attributes["bias"],
            )
            bias = shift if conv["bias"] is None else conv["bias"] * scale + shift
            folded = conv | {"kernel": conv["kernel"] * scale, "bias": bias}
            new[node] = dataclasses.replace(inputs[0], attributes=folded)
        else:
            new[node] = dataclasses.replace(node, inputs=inputs)
    return new[output]
