"""Leaf means drawn towards their ancestors', so that one deep forest serves any smoothness."""

import numpy as np

from dpcli.runtime.arrays import Floats
from dpcli.runtime.compiled import compiled
from dpcli.stats.trees import LEAF, Forest


def shrunk_means(forest: Forest, sums: Floats, mass: Floats, prior: float) -> Floats:
    """Return (n_cells, n_columns) means from the leaves' `sums` and their (n_cells,) `mass`.

    A node's mean is (sum + prior · parent's mean) / (mass + prior), and a root's is its own.
    """
    is_leaf = forest.feature == LEAF
    nodes = np.zeros((len(is_leaf), sums.shape[1] + 1))
    nodes[is_leaf] = np.column_stack([sums, mass])[forest.child[is_leaf]]
    _shrink(np.where(is_leaf, LEAF, forest.child), nodes, float(prior))
    means = np.empty(sums.shape)
    means[forest.child[is_leaf]] = nodes[is_leaf, :-1]
    return means


@compiled()
def _shrink(left: np.ndarray, nodes: Floats, prior: float) -> None:
    """Sum `nodes` (sums, then mass) upwards and turn them into means downwards."""
    n_columns = nodes.shape[1] - 1
    parent = np.full(len(left), LEAF)
    for node in range(len(left) - 1, -1, -1):  # children come after their parent
        if left[node] != LEAF:
            parent[left[node]] = parent[left[node] + 1] = node
            for column in range(n_columns + 1):
                nodes[node, column] = nodes[left[node], column] + nodes[left[node] + 1, column]
    for node in range(len(left)):
        mass = nodes[node, n_columns]
        for column in range(n_columns):
            if parent[node] == LEAF:
                nodes[node, column] /= max(mass, 1e-12)
            else:
                pulled = nodes[node, column] + prior * nodes[parent[node], column]
                nodes[node, column] = pulled / (mass + prior)
