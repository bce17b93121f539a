"""Cutting each feature into a few bins, so that a tree finds its best split by counting."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.compiled import compiled

N_BINS = 64
MOST_ROWS_FOR_EDGES = 50_000


@dataclass(frozen=True, eq=False)
class Binned:
    """A value's code is at most b exactly when the value is at most `edges[feature, b]`."""

    codes: NDArray[np.uint8]  # (n_states, n_features)
    edges: Floats  # (n_features, N_BINS - 1)
    n_bins: Ints  # (n_features,)

    def beside(self, more: "Binned") -> "Binned":
        """Add further features of the same states."""
        edges, n_bins = np.vstack([self.edges, more.edges]), np.append(self.n_bins, more.n_bins)
        return Binned(np.hstack([self.codes, more.codes]), edges, n_bins)


def bin_states(states: Floats, most_rows: int = MOST_ROWS_FOR_EDGES) -> Binned:
    """Bin a (n_states, n_features) matrix, at edges that at most `most_rows` rows set."""
    sample = states[:: len(states) // most_rows + 1]
    edges = np.full((states.shape[1], N_BINS - 1), np.finfo(np.float32).max, np.float32)
    for feature, column in enumerate(sample.T):
        cuts = _cuts(np.sort(column))
        edges[feature, : len(cuts)] = cuts
    codes = np.empty(states.shape, np.uint8)
    _encode(np.ascontiguousarray(states, np.float32), edges, codes)
    return Binned(codes, edges, codes.max(0).astype(np.int64) + 1)


@compiled()
def _encode(states: Floats, edges: Floats, codes: Ints) -> None:
    """Count the edges below each value: with so few, that is quicker than a binary search."""
    for row in range(len(states)):
        for feature in range(states.shape[1]):
            value, code = states[row, feature], np.int32(0)
            for edge in range(edges.shape[1]):
                code += np.int32(edges[feature, edge] < value)
            codes[row, feature] = code


def _cuts(ordered: Floats) -> Floats:
    distinct = np.unique(ordered)
    between = distinct[:-1] + np.diff(distinct) / 2
    if len(distinct) <= N_BINS:
        return between
    # Quantiles resolve the bulk; even steps find the tails, and the gaps between modes.
    quantiles = ordered[np.arange(1, N_BINS // 2) * len(ordered) // (N_BINS // 2)]
    trim = len(ordered) // 500
    steps = np.linspace(ordered[trim], ordered[-trim - 1], N_BINS // 2)
    below = np.searchsorted(distinct, np.concatenate([quantiles, steps]), side="right") - 1
    return between[np.unique(below.clip(0, len(between) - 1))]
