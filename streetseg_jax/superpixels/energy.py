"""The soft restricted MRF's energy."""

import dataclasses

import numpy as np

_PSEUDO_COUNT = 0.1


def count_pairs(labels: np.ndarray, edges: np.ndarray, classes: int) -> np.ndarray:
    """[classes,classes], symmetric: how often two labels are adjacent. Void is left out."""
    first, second = labels[edges[(labels[edges] < classes).all(1)]].T
    counts = np.bincount(first * classes + second, minlength=classes**2).reshape(classes, classes)
    return counts + counts.T


def pair_costs(counts: np.ndarray) -> np.ndarray:
    """-log((P(a|b) + P(b|a)) / 2) for different labels, and 0 for equal ones. A semi-metric."""
    conditional = (counts + _PSEUDO_COUNT) / (counts + _PSEUDO_COUNT).sum(0)
    return -np.log((conditional + conditional.T) / 2) * (1 - np.eye(len(counts)))


def edge_weights(scores: np.ndarray, edges: np.ndarray, kind: str) -> np.ndarray:
    """From the squared distance d of two neighbours' scores, which is at most 2.

    The paper's formula is `literal`, d. Its text asks for the reverse, which `decreasing` gives
    as 1 - d / 2. `hard` is 1.
    """
    distance = np.square(scores[edges[:, 0]] - scores[edges[:, 1]]).sum(1)
    kinds = {"literal": distance, "decreasing": 1 - distance / 2, "hard": np.ones(len(edges))}
    return np.maximum(kinds[kind], 0)


@dataclasses.dataclass(frozen=True)
class Energy:
    """sum_i unary[i, l_i] + sum_(i,j) weights[ij] * pairs[l_i, l_j]."""

    unary: np.ndarray  # [nodes,classes]
    edges: np.ndarray  # [edges,2]
    weights: np.ndarray  # [edges], none negative
    pairs: np.ndarray  # [classes,classes]

    def __call__(self, labels: np.ndarray) -> float:
        smoothness = self.weights @ self.pairs[tuple(labels[self.edges].T)]
        return float(self.unary[np.arange(len(labels)), labels].sum() + smoothness)


def soft_restricted(
    scores: np.ndarray, edges: np.ndarray, counts: np.ndarray, smoothing: float, edge_weight: str
) -> Energy:
    """The paper's energy. A label's cost is the squared distance of the scores from its one-hot."""
    scores = scores.astype(np.float64)
    unary = np.square(scores).sum(1, keepdims=True) - 2 * scores + 1
    weights = smoothing * edge_weights(scores, edges, edge_weight)
    return Energy(unary, edges, weights, pair_costs(counts))
