"""A plan as a policy over raw states and raw actions."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dpcli.api.cluster import assign_clusters
from dpcli.api.compress import cluster_numbers
from dpcli.api.find_dps import safe_mask, training_precedents
from dpcli.arrays import Bools, Ints
from dpcli.data.advice import Advice, Adviser
from dpcli.data.artifacts import Archive, Table
from dpcli.data.cohort import Cohort, read_cohort
from dpcli.data.features import Features
from dpcli.errors import InputError
from dpcli.kernel.similarity import Kernel
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets

REMEDY = (
    "a plan holds no patient rows to find decision points with; pass the table through "
    "`dpcli find-dps --like` and `dpcli cluster --like` with the clustered training table"
)


def plan_adviser(plan: Archive, reference: Table | None = None) -> Adviser:
    """Advise the plan's action on every row of its cluster at which that action is safe.

    Rows are placed by their `cluster` column. Without one that belongs to this plan, their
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
    fitted, labels = plan.header.fitted, plan.arrays["raw_actions"].tolist()
    own = cohort.table.header.fitted.get("clusters")
    is_fitted = "clusters" in fitted
    if is_fitted:
        Features.from_json(fitted["features"]).check(cohort)
    if "cluster" in cohort and (own is None or not is_fitted or _same(own, fitted["clusters"])):
        return _from_columns(cohort, len(plan.arrays["choice"]), labels)
    if not is_fitted:
        raise InputError("the table needs a column 'cluster', numbered as the plan's table was")
    kernel = Kernel.from_json(fitted["kernel"])
    points = kernel.embed(cohort.states(kernel.features))
    safe, is_supported = safe_sets(precedents(), points, SupportRule.from_json(fitted["support"]))
    return assign_clusters(cohort, is_supported & (safe.sum(axis=1) > 1), fitted), safe


def _same(clusters: dict, others: dict) -> bool:
    return all(clusters[key] == others[key] for key in ("centres", "numbers"))


def _from_columns(cohort: Cohort, n_clusters: int, labels: list) -> tuple[Ints, Bools | None]:
    """An explicit next state is in no row, so it has no cluster and the plan defers there."""
    n_extra = cohort.episodes.n_states - len(cohort)
    cluster = np.pad(cluster_numbers(cohort), (0, n_extra))
    if n_unknown := (cluster > n_clusters).sum():
        raise InputError(
            f"column 'cluster' is above the plan's {n_clusters} clusters in {n_unknown} rows; "
            "number the clusters as in the table that the plan was made from"
        )
    if "safe_actions" not in cohort:
        return cluster, None
    return cluster, np.pad(safe_mask(cohort, labels), ((0, n_extra), (0, 0)))


def _precedents(plan: Archive, table: Table) -> Precedents:
    """Rebuild the precedents, if the table's training rows are those that the plan came from."""
    cohort, summary = read_cohort(table), plan.header.summary["compress"]
    if not cohort.is_train.any() or any(name not in cohort for name in summary["features"]):
        raise InputError(REMEDY)
    fingerprints = np.sort(cohort.train.fingerprints(summary["features"]))
    if not np.array_equal(fingerprints, plan.arrays["trained_on"]):
        raise InputError(REMEDY)
    return training_precedents(cohort.train, Kernel.from_json(plan.header.fitted["kernel"]))
