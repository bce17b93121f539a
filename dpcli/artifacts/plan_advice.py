"""A plan as a policy over raw states and raw actions."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.mdp import Compressed
from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io.containers import Archive, Table
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError
from dpcli.summary.compression import cluster_numbers
from dpcli.support.columns import safe_mask
from dpcli.support.marks import Marker

NO_PRECEDENTS = (
    "a plan holds no patient rows to find decision points with. With --simulator, also give the "
    "table that the plan was made from; for new rows, run `dpcli find-dps --like` on them first"
)


def plan_adviser(plan: Archive, reference: Table | None = None) -> Adviser:
    """Advise the plan's action on every row of its cluster at which that action is safe.

    Rows are placed by the columns that `find-dps` or `cluster` gave them. Without those, their
    decision points are found from the training rows, which `reference` or else their own table
    must then hold.
    """
    plan.require("plan")
    mdp, labels = Compressed.of(plan), plan.arrays["raw_actions"].tolist()
    planned, ordered = _raw_choices(plan)
    marker = cache(lambda table: _marker(plan, mdp, read_cohort(table)))

    def advise(cohort: Cohort) -> Advice:
        cluster, safe = _place(plan, mdp, cohort, lambda: marker(reference or cohort.table))
        cluster = cluster * _padded(cohort.trajectories.is_eligible, cohort)
        chosen = planned[cluster] if safe is None else planned[cluster] & safe
        chosen = np.where(chosen.any(axis=1, keepdims=True), chosen, ordered[cluster])
        return Advice(labels, chosen, safe)

    return Adviser(advise, mdp.summary.gamma, mdp.summary.features, plan.arrays["trained_on"])


def _raw_choices(plan: Archive) -> tuple[Bools, Bools]:
    """Return by cluster, from 0, the raw actions advised where safe, and those ordered anyway."""
    arrays = plan.arrays
    advised = arrays["choice"][:, None] == arrays["raw_to_summary"]
    forbidden = arrays["forbidden"][:, arrays["raw_to_summary"]]
    forced = arrays["forced"][:, None]
    ordered = np.where(forced, advised, ~forbidden & forbidden.any(axis=1, keepdims=True))
    outside = np.zeros((1, advised.shape[1]), bool)
    return np.vstack([outside, advised]), np.vstack([outside, ordered])


def _place(
    plan: Archive, mdp: Compressed, cohort: Cohort, marker: Callable[[], Marker]
) -> tuple[Ints, Bools | None]:
    """Return each state's cluster, and its safe actions where they are known."""
    fitted, own = mdp.clustered, DecisionPoints.carried_by(cohort.table)
    if fitted is None:
        return _numbered(plan, cohort), _stated_safe_sets(plan, cohort)
    fitted.dps.features.check(cohort)
    if "is_decision_point" in cohort and own and own.marks_like(fitted.dps):
        is_decision_point = _padded(cohort.column("is_decision_point").to_numpy(), cohort)
        return fitted.assign(cohort, is_decision_point), _stated_safe_sets(plan, cohort)
    if "cluster" in cohort and "safe_actions" in cohort and not own:  # its header was lost
        return _numbered(plan, cohort), _stated_safe_sets(plan, cohort)
    marks = marker().mark(cohort)
    return fitted.assign(cohort, marks.is_decision_point), marks.safe


def _padded(by_row: np.ndarray, cohort: Cohort) -> np.ndarray:
    """An explicit next state is in no row, so no column places it and the plan defers there."""
    extra = np.zeros((cohort.trajectories.n_states - len(cohort), *by_row.shape[1:]), by_row.dtype)
    return np.concatenate([by_row, extra])


def _numbered(plan: Archive, cohort: Cohort) -> Ints:
    cluster, k = cluster_numbers(cohort), len(plan.arrays["choice"])
    if n_unknown := (cluster > k).sum():
        raise InputError(
            f"column 'cluster' is above the plan's {k} clusters in {n_unknown} rows; "
            "number the clusters as in the table that the plan was made from"
        )
    return _padded(cluster, cohort)


def _stated_safe_sets(plan: Archive, cohort: Cohort) -> Bools | None:
    if "safe_actions" not in cohort:
        return None
    return _padded(safe_mask(cohort, plan.arrays["raw_actions"].tolist()), cohort)


def _marker(plan: Archive, mdp: Compressed, cohort: Cohort) -> Marker:
    """Rebuild the precedents, if the table's training rows are those that the plan came from."""
    features = mdp.summary.features
    if not (
        mdp.dps
        and mdp.dps.summary.own_precedents
        and cohort.is_train.any()
        and all(name in cohort for name in ["action", *features])
        and cohort.train.labels == plan.arrays["raw_actions"].tolist()
        and np.array_equal(np.sort(cohort.train.fingerprints(features)), plan.arrays["trained_on"])
    ):
        raise InputError(NO_PRECEDENTS)
    return mdp.dps.marker(cohort)
