"""Alpha-beta swap: the only use of PyMaxflow, which is GPL and so imported only when it runs.

The pair costs break the triangle inequality, so alpha expansion would not be valid.
"""

import itertools

import numpy as np

from streetseg_jax.errors import UserError
from streetseg_jax.superpixels.energy import Energy


def best_swap(energy: Energy, labels: np.ndarray, alpha: int, beta: int) -> np.ndarray:
    """The lowest labelling that differs only by exchanges between `alpha` and `beta`."""
    try:
        import maxflow
    except ImportError as error:
        raise UserError(
            "The MRF needs PyMaxflow: install the 'mrf' extra, or pass --mrf-lambda 0."
        ) from error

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
    graph = maxflow.GraphFloat()
    ids = graph.add_nodes(len(nodes))
    inner = ends[:, 0] & ends[:, 1]
    if inner.any():
        capacity = energy.weights[inner] * energy.pairs[alpha, beta]
        graph.add_edges(*place[energy.edges[inner]].T, capacity, capacity)
    graph.add_grid_tedges(ids, beta_cost, alpha_cost)
    graph.maxflow()
    swapped = labels.copy()
    swapped[nodes] = np.where(graph.get_grid_segments(ids), beta, alpha)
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
