"""A plan as a policy over raw states and raw actions."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.features import Features
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io.containers import Archive, Table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError
from dpcli.steps.cluster import assign_clusters
from dpcli.steps.find_dps import safe_mask, training_precedents
from dpcli.summary.compression import cluster_numbers
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets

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
    labels = plan.arrays["raw_actions"].tolist()
    precedents = cache(lambda table: _precedents(plan, table))

    def advise(cohort: Cohort) -> Advice:
        cluster, safe = _place(plan, cohort, lambda: precedents(reference or cohort.table))
        planned, ordered = _raw_choices(plan)
        chosen = planned[cluster] if safe is None else planned[cluster] & safe
        chosen = np.where(chosen.any(axis=1, keepdims=True), chosen, ordered[cluster])
        return Advice(labels, chosen, safe)

    summary = plan.header.summary["compress"]
    return Adviser(advise, summary["gamma"], summary["features"], plan.arrays["trained_on"])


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
    plan: Archive, cohort: Cohort, precedents: Callable[[], Precedents]
) -> tuple[Ints, Bools | None]:
    """Return each state's cluster, and its safe actions where they are known."""
    fitted, own = plan.header.fitted, cohort.table.header.fitted
    if "clusters" not in fitted:
        return _numbered(plan, cohort), _stated_safe_sets(plan, cohort)
    Features.from_json(fitted["features"]).check(cohort)
    if "is_decision_point" in cohort and all(
        own.get(k) == fitted[k] for k in ("kernel", "support")
    ):
        is_decision_point = _padded(cohort.column("is_decision_point").to_numpy(), cohort)
        return assign_clusters(cohort, is_decision_point, fitted), _stated_safe_sets(plan, cohort)
    if "cluster" in cohort and "safe_actions" in cohort and "kernel" not in own:
        return _numbered(plan, cohort), _stated_safe_sets(plan, cohort)  # its header was lost
    kernel = Kernel.from_json(fitted["kernel"])
    points = kernel.embed(cohort.states(kernel.features))
    safe, is_supported = safe_sets(precedents(), points, SupportRule.from_json(fitted["support"]))
    return assign_clusters(cohort, is_supported & (safe.sum(axis=1) > 1), fitted), safe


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


def _precedents(plan: Archive, table: Table) -> Precedents:
    """Rebuild the precedents, if the table's training rows are those that the plan came from."""
    cohort, summary = read_cohort(table), plan.header.summary
    features = summary["compress"]["features"]
    if not (
        summary.get("find_dps", {}).get("own_precedents")
        and cohort.is_train.any()
        and all(name in cohort for name in ["action", *features])
        and cohort.train.labels == plan.arrays["raw_actions"].tolist()
        and np.array_equal(np.sort(cohort.train.fingerprints(features)), plan.arrays["trained_on"])
    ):
        raise InputError(NO_PRECEDENTS)
    return training_precedents(cohort.train, Kernel.from_json(plan.header.fitted["kernel"]))
