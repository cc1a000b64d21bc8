"""A graph convolution network over the classes, whose output is the classifier's weights."""

import flax.linen as nn
import jax
import numpy as np

ClassGraph = tuple[tuple[float, ...], ...]  # row i weighs the classes that class i reads from


def normalized_adjacency(graph: ClassGraph) -> np.ndarray:
    """The identity plus the row-normalised graph without self-loops.

    Normalising with self-loops would give all classes of one importance group the same vector.
    """
    identity = np.eye(len(graph), dtype=np.float32)
    edges = np.array(graph, np.float32) * (1 - identity)
    return identity + edges / np.maximum(edges.sum(1, keepdims=True), np.float32(1e-12))


class GraphClassifier(nn.Module):
    """Class vectors [classes, features] from one-hot classes: three of LeakyReLU(A H W + b)."""

    graph: ClassGraph
    features: int

    @nn.compact
    def __call__(self) -> jax.Array:
        adjacency = normalized_adjacency(self.graph)
        vectors = jax.numpy.eye(len(self.graph))
        for width in (256, 256, self.features):
            vectors = nn.leaky_relu(nn.Dense(width)(adjacency @ vectors), 0.2)
        return vectors
