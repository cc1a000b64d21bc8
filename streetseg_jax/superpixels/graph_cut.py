"""Alpha-beta swap.

The pair costs break the triangle inequality, so alpha expansion would not be valid.
"""

import itertools

import numpy as np

from streetseg_jax.superpixels.energy import Energy
from streetseg_jax.superpixels.min_cut import min_cut


def best_swap(energy: Energy, labels: np.ndarray, alpha: int, beta: int) -> np.ndarray:
    """The lowest labelling that differs only by exchanges between `alpha` and `beta`."""
    free = (labels == alpha) | (labels == beta)
    nodes = np.flatnonzero(free)
    if not len(nodes):
        return labels
    place, ends = np.cumsum(free) - 1, free[energy.edges]
    # An edge to a fixed neighbour adds to the free end's own costs.
    edge, side = np.nonzero(ends & ~ends[:, ::-1])
    own, fixed = place[energy.edges[edge, side]], labels[energy.edges[edge, 1 - side]]
    alpha_cost, beta_cost = (
        energy.unary[nodes, label]
        + np.bincount(own, energy.weights[edge] * energy.pairs[label, fixed], len(nodes))
        for label in (alpha, beta)
    )
    inner = ends[:, 0] & ends[:, 1]
    edges, capacity = place[energy.edges[inner]], energy.weights[inner] * energy.pairs[alpha, beta]
    # Most swaps need no cut: no node could repay its change, even by mending all its borders.
    is_beta, extra = labels[nodes] == beta, beta_cost - alpha_cost
    borders = capacity * np.not_equal(*is_beta[edges.T])
    gain = np.bincount(edges.ravel(), borders.repeat(2), len(nodes))
    if (np.where(is_beta, -extra, extra) >= gain).all():
        return labels
    swapped = labels.copy()
    swapped[nodes] = np.where(min_cut(extra, edges, capacity), beta, alpha)
    return swapped


def minimize(energy: Energy) -> np.ndarray:
    """Start from each node's best label, and swap until no pair of labels lowers the energy."""
    labels = energy.unary.argmin(1)
    if not energy.weights.any():
        return labels
    pairs = list(itertools.combinations(range(len(energy.pairs)), 2))
    lowest, failures = energy(labels), 0
    for alpha, beta in itertools.cycle(pairs):
        failures += 1
        proposal = best_swap(energy, labels, alpha, beta)
        if (proposal != labels).any() and (value := energy(proposal)) < lowest - 1e-12:
            labels, lowest, failures = proposal, value, 1
        if failures >= len(pairs):
            break
    return labels
