"""Cutting each feature into a few bins, so that a tree finds its best split by counting."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpcli.runtime.arrays import Floats, Ints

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


def bin_states(states: Floats) -> Binned:
    """Bin a (n_states, n_features) matrix."""
    sample = states[:: len(states) // MOST_ROWS_FOR_EDGES + 1]
    edges = np.full((states.shape[1], N_BINS - 1), np.finfo(np.float32).max, np.float32)
    codes = np.empty(states.shape[::-1], np.uint8)
    for feature, column in enumerate(states.T):
        cuts = _cuts(np.sort(sample[:, feature])).astype(np.float32)
        edges[feature, : len(cuts)] = cuts
        codes[feature] = np.searchsorted(cuts, column)
    return Binned(np.ascontiguousarray(codes.T), edges, codes.max(1).astype(np.int64) + 1)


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
