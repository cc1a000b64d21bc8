"""A minimum cut, by PyMaxflow where it is installed, and else by SciPy, which is slower.

PyMaxflow is optional because it needs a compiler. It is GPL, and so imported only when it runs.
"""

import functools
import importlib.util

import numpy as np


@functools.cache
def has_maxflow() -> bool:
    return importlib.util.find_spec("maxflow") is not None


def min_cut(costs: np.ndarray, edges: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """bool[nodes]: the set with the lowest sum of its `costs` and of the edges that leave it."""
    return (_by_maxflow if has_maxflow() else _by_scipy)(costs, edges, capacities)


def _by_maxflow(costs: np.ndarray, edges: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    import maxflow

    graph = maxflow.GraphFloat()
    ids = graph.add_nodes(len(costs))
    if len(edges):
        graph.add_edges(*edges.T, capacities, capacities)
    graph.add_grid_tedges(ids, costs.clip(0), (-costs).clip(0))
    graph.maxflow()
    return graph.get_grid_segments(ids)


def _by_scipy(costs: np.ndarray, edges: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    from scipy.sparse import csgraph, csr_array

    source, sink, nodes = len(costs), len(costs) + 1, np.arange(len(costs))
    terminals = np.where(costs < 0, [np.full_like(nodes, source), nodes], [nodes, 0 * nodes + sink])
    ends = np.concatenate([edges.T, edges.T[::-1], terminals], 1).astype(np.int32)
    values = np.concatenate([capacities, capacities, np.abs(costs)])
    # SciPy's flows are 32-bit integers.
    whole = np.rint(values * (2**30 / (values.sum() or 1))).astype(np.int32)
    graph = csr_array((whole, tuple(ends)), (sink + 1, sink + 1))
    residual = graph - csgraph.maximum_flow(graph, source, sink).flow
    reached = csgraph.breadth_first_order(residual > 0, source, return_predecessors=False)
    return np.isin(nodes, reached)
