"""Who is nearest to a state, and what keeps a state from being near to anyone."""

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.io.containers import MIN_PATIENTS
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.support.precedents import Precedents, n_distinct

MOST_CANDIDATES = 2_000_000  # rows listed at once, over all queries
EXPLAINED_STATES, COMPARED_ROWS = 200, 20_000
NO_ROW = -1
WORTH_SAYING = 0.05


def nearest_patients(
    points: Floats, patient: Ints, queries: Floats, own_patient: Ints, n_patients: int
) -> Ints:
    """Return for each query the nearest row of each of its `n_patients` nearest patients.

    The result is (n_queries, n_patients), nearest first, and NO_ROW where patients run out. A
    query's `own_patient` is passed over.
    """
    from scipy.spatial import KDTree

    found = np.full((len(queries), n_patients), NO_ROW)
    tree, pending, n_rows = KDTree(points), np.arange(len(queries)), n_patients + 1
    while len(pending) and len(points):
        n_rows = min(4 * n_rows, len(points))
        for block in np.array_split(pending, len(pending) * n_rows // MOST_CANDIDATES + 1):
            rows = tree.query(queries[block], n_rows)[1].reshape(len(block), n_rows)
            who = patient[rows]
            order = np.argsort(who, axis=1, kind="stable")
            is_new = np.empty(who.shape, bool)
            firsts = np.diff(np.take_along_axis(who, order, 1), prepend=-1) != 0
            np.put_along_axis(is_new, order, firsts, 1)
            is_new &= who != own_patient[block, None]
            rank = is_new.cumsum(1) - 1
            query, place = np.nonzero(is_new & (rank < n_patients))
            found[block[query], rank[query, place]] = rows[query, place]
        pending = pending[(found[pending, -1] == NO_ROW) & (n_rows < len(points))]
    return found


def outside_features(
    cohort: Cohort, rows: Ints, is_supported: Bools, kernel: Kernel, precedents: Precedents
) -> dict[str, float]:
    """Explain the unsupported among `rows`, unless they are few: that would describe a patient."""
    outside = rows[~is_supported]
    is_few = n_distinct(cohort.trajectories.patient[outside]) < MIN_PATIENTS
    if is_few or len(outside) < WORTH_SAYING * len(rows):
        return {}
    states = cohort.states(kernel.features)[outside]
    shares = what_sets_apart(states, kernel, precedents, np.random.default_rng(0))
    return {name: share for name, share in shares.items() if share >= WORTH_SAYING}


def outside_note(shares: dict[str, float]) -> str:
    listed = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
    return f"What most sets them apart: {listed}. Check the units and definitions of these."


def what_sets_apart(
    states: Floats, kernel: Kernel, precedents: Precedents, rng: Rng
) -> dict[str, float]:
    """Return by feature the share of states that it, more than any other, keeps from precedent.

    A feature is blamed by how much nearer the nearest row comes when it alone is made typical.
    That needs no coordinate of a point to be a feature, so it serves a network too.
    """
    from sklearn.metrics import pairwise_distances_argmin_min

    states = states[rng.permutation(len(states))[:EXPLAINED_STATES]]
    known = precedents.points[
        rng.permutation(np.flatnonzero(precedents.action >= 0))[:COMPARED_ROWS]
    ]
    is_replaced = np.eye(len(kernel.features) + 1, len(kernel.features), dtype=bool)
    variants = np.where(is_replaced[:, None], kernel.center, states).reshape(-1, states.shape[1])
    _, distance = pairwise_distances_argmin_min(kernel.embed(variants), known)
    # The last variant is the state itself, so a state that no change helps blames nothing.
    distance = distance.reshape(len(is_replaced), len(states))
    blamed = distance[:-1].argmin(0)[distance[:-1].min(0) < distance[-1]]
    shares = np.bincount(blamed, minlength=len(kernel.features)) / len(states)
    order = np.argsort(-shares, kind="stable")
    return {kernel.features[i]: float(shares[i]) for i in order if shares[i]}
