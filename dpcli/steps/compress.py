"""Condense clustered trajectories into a summary MDP."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer
from pydantic import Field
from threadpoolctl import threadpool_limits

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import ROLES, as_text, is_usable
from dpcli.io.containers import Archive, Table, provenance
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note, stage
from dpcli.runtime.settings import DiscountedSettings
from dpcli.steps.find_dps import safe_mask
from dpcli.steps.options import Output, TableArgument
from dpcli.summary.actions import (
    SummaryAction,
    SummaryActions,
    raw_actions,
    summarise,
    treatment_actions,
)
from dpcli.summary.model import Openings, estimate_model
from dpcli.summary.settings import MAX_CLUSTERS
from dpcli.summary.tally import describe_visits
from dpcli.summary.visits import CUT_OFF, START, Nodes, Visits, find_visits


class CompressSettings(DiscountedSettings):
    summary_action: SummaryAction | None = Field(
        default=None,
        description="How a visit's actions become one. By default treatments (which were given "
        "at all) where actions came from doses, and otherwise first.",
    )
    balance: bool = Field(
        default=True,
        description="For planning, weight the visits so that the actions of a cluster are "
        "compared on like patients.",
    )
    resamples: int = Field(
        default=200, ge=20, le=2000, description="Resamples of the patients to keep for `plan`."
    )


MAX_OUTCOMES = 20


@dataclass(frozen=True, eq=False)
class _Compressed:
    """The training trajectories of a table, as visits."""

    cohort: Cohort
    nodes: Nodes
    end: Ints  # each trajectory's, among the end states
    gamma: float
    rule: SummaryAction
    actions: SummaryActions
    row_action: Ints
    visits: Visits

    def cluster_visits(self) -> tuple[Visits, Ints]:
        """Return the visits to clusters, and the summary action of each."""
        visits = self.visits.subset(self.visits.node != START)
        return visits, summarise(visits, self.row_action, len(self.actions.labels), self.rule)


def compress(clusters: Table, settings: CompressSettings | None = None) -> Archive:
    """Estimate the summary MDP from the training rows of a table with a `cluster` column."""
    settings = settings or CompressSettings()
    with stage("Compressing trajectories"):
        compressed = _compress(clusters, settings)
        cohort, actions = compressed.cohort, compressed.actions
        visits, action = compressed.cluster_visits()
        first = compressed.row_action[visits.row]
        shape = compressed.nodes.n_clusters, len(actions.labels), len(compressed.nodes.states)
        arrays = describe_visits(visits, action, first, compressed.end, shape)
        arrays |= {"states": np.array(compressed.nodes.states), "actions": np.array(actions.labels)}
        if "reward" in cohort:
            arrays |= _planning_arrays(compressed, settings)
        else:
            del arrays["rewards"]
    summary = {
        "n_clusters": compressed.nodes.n_clusters,
        "n_visits": len(visits),
        "n_trajectories": len(compressed.end),
        "n_patients": cohort.trajectories.n_patients,
        "n_cut_off": int(np.sum(compressed.visits.next_node == compressed.nodes.cut_off)),
        "n_unknown_action": int((action == UNKNOWN_ACTION).sum()),
        "rule": compressed.rule,
        "gamma": compressed.gamma,
        "balanced": "reward" in cohort and _balances(clusters, settings),
        "features": _identifying_features(cohort),
    }
    arrays["trained_on"] = np.sort(cohort.fingerprints(_identifying_features(cohort)))
    _report(summary, arrays["observed"])
    inputs = {"clusters": clusters}
    return Archive(arrays, **provenance("mdp", settings, inputs, step="compress", summary=summary))


def visit_table(clusters: Table, settings: CompressSettings | None = None) -> Table:
    """Return the compressed training trajectories, a row per visit."""
    settings = settings or CompressSettings()
    compressed = _compress(clusters, settings)
    cohort, labels = compressed.cohort, pl.Series(compressed.actions.labels)
    visits, action = compressed.cluster_visits()

    def labelled(codes: Ints) -> pl.Series:
        return labels.gather(pl.Series(codes).replace(UNKNOWN_ACTION, None))

    keys = [name for name in ("trajectory_id", "patient_id", "step") if name in cohort]
    frame = pl.DataFrame([cohort.column(name).gather(visits.row) for name in keys]).with_columns(
        visit=np.arange(len(visits)) - np.searchsorted(visits.trajectory, visits.trajectory),
        cluster=visits.node,
        action=labelled(action),
        first_action=labelled(compressed.row_action[visits.row]),
        length=visits.length,
        elapsed=visits.elapsed,
        next_state=pl.Series(compressed.nodes.states).gather(visits.next_node - 1),
    )
    if "reward" in cohort:
        frame = frame.with_columns(reward=visits.reward)
    summary = {"n_visits": len(visits), "rule": compressed.rule, "gamma": compressed.gamma}
    inputs = {"clusters": clusters}
    return Table(frame, **provenance("visits", settings, inputs, step="compress", summary=summary))


def edge_table(mdp: Archive, settings: CompressSettings | None = None) -> Table:
    """Return the observed transitions, a row per cluster, action and next state."""
    mdp.require("mdp")
    arrays, summary = mdp.arrays, mdp.header.summary["compress"]
    cluster, action, state = edges = np.nonzero(arrays["counts"])
    frame = pl.DataFrame(
        {
            "cluster": cluster + 1,
            "action": arrays["actions"][action],
            "next_state": arrays["states"][state],
            "count": arrays["counts"][edges],
            "patients": arrays["transitions_patients"][edges],
            "probability": arrays["transitions"][edges],
            "probability_lower": arrays["transitions_lower"][edges],
            "probability_upper": arrays["transitions_upper"][edges],
        }
    )
    settings = settings or CompressSettings()
    origin = provenance("edges", settings, {"mdp": mdp}, step="compress", summary=summary)
    return Table(frame, **origin)


def cluster_numbers(cohort: Cohort) -> Ints:
    """Read and check the `cluster` column."""
    if "cluster" not in cohort:
        raise InputError("the table has no column 'cluster'; run `dpcli cluster` first")
    numbers = as_text(cohort.column("cluster")).cast(pl.Int64, strict=False)
    if n_bad := (~numbers.is_between(0, MAX_CLUSTERS).fill_null(False)).sum():
        raise InputError(
            f"column 'cluster' is not a whole number from 0 to {MAX_CLUSTERS} in {n_bad} of "
            f"{len(numbers)} rows; number the clusters from 1, with 0 outside decision points"
        )
    return numbers.to_numpy()


def _compress(clusters: Table, settings: CompressSettings) -> _Compressed:
    whole = read_cohort(clusters)
    cohort, cluster = whole.train, cluster_numbers(whole)
    cohort.require("action", *(["reward"] if "reward" in cohort else []))
    trajectories = cohort.trajectories
    end_states, end = _end_states(cohort)
    doses = clusters.header.fitted.get("doses")
    rule = settings.summary_action or ("treatments" if doses else "first")
    actions = raw_actions(cohort.labels)
    if rule == "treatments":
        if not doses:
            raise InputError(
                "--summary-action treatments needs actions made by `dpcli prepare --dose`; "
                "choose first, last or most-common"
            )
        bins = np.array([doses["levels"][label] for label in cohort.labels])
        actions = treatment_actions(doses["names"], bins)
    n_fitted = len(clusters.header.fitted.get("clusters", {}).get("names", []))
    nodes = Nodes(max(int(cluster.max()), n_fitted), end_states)
    gamma = settings.gamma or trajectories.default_gamma
    visits = find_visits(trajectories, cluster[whole.is_train], nodes.first_end + end, gamma)
    row_action = actions.of(trajectories.action)
    return _Compressed(cohort, nodes, end, gamma, rule, actions, row_action, visits)


def _end_states(cohort: Cohort) -> tuple[list[str], Ints]:
    """Name the end states, with any cut-off state last, and index each trajectory's."""
    last = cohort.trajectories.is_last
    if "outcome" in cohort:
        outcome = as_text(cohort.column("outcome").filter(last))
    elif "reward" in cohort:
        sign = np.sign(cohort.trajectories.reward[last]).astype(int)
        outcome = pl.Series(["negative", "zero", "positive"]).gather(sign + 1)
    else:
        raise InputError("the table needs a column 'outcome' or 'reward' to say how stays ended")
    cut_off = np.flatnonzero(~cohort.trajectories.terminal[last])
    outcome = outcome.fill_null("unknown").scatter(cut_off, CUT_OFF)
    names = sorted(outcome.unique(), key=lambda name: (name == CUT_OFF, name))
    if len(names) > MAX_OUTCOMES:
        raise InputError(
            f"column 'outcome' has {len(names)} distinct values and the limit is {MAX_OUTCOMES}; "
            "group them into a few end states"
        )
    return names, outcome.replace_strict(names, range(len(names))).to_numpy()


def _balances(clusters: Table, settings: CompressSettings) -> bool:
    return settings.balance and "kernel" in clusters.header.fitted


def _planning_arrays(compressed: _Compressed, settings: CompressSettings) -> dict[str, np.ndarray]:
    cohort, end = compressed.cohort, compressed.end
    with threadpool_limits(1, "blas"):  # its sums depend on the number of threads
        model = estimate_model(
            compressed.visits,
            _openings(compressed, settings),
            compressed.nodes,
            gamma=compressed.gamma,
            n_resamples=settings.resamples,
            rng=np.random.default_rng(settings.seed),
        )
    last_reward = cohort.trajectories.reward[cohort.trajectories.is_last]
    return {f"model_{name}": array for name, array in vars(model).items()} | {
        "end_rewards": np.bincount(end, last_reward) / np.bincount(end),
        "raw_actions": np.array(cohort.labels),
        "raw_to_summary": compressed.actions.of_raw,
    }


def _openings(compressed: _Compressed, settings: CompressSettings) -> Openings:
    cohort, actions, row = compressed.cohort, compressed.actions, compressed.visits.row
    safe = np.ones((len(row), len(cohort.labels)), bool)
    if "safe_actions" in cohort:
        safe = safe_mask(cohort, cohort.labels)[row]
    points: Floats = np.zeros((len(row), 0))
    if _balances(cohort.table, settings):
        kernel = Kernel.from_json(cohort.table.header.fitted["kernel"])
        points = kernel.embed(cohort.states(kernel.features)[row])
    return Openings(
        action=compressed.row_action[row],
        was_safe=safe[np.arange(len(row)), cohort.trajectories.action[row]],
        safe=np.column_stack(
            [safe[:, actions.of_raw == action].any(axis=1) for action in range(len(actions.labels))]
        ),
        points=points,
    )


def _identifying_features(cohort: Cohort) -> list[str]:
    """Name the columns by which `evaluate` will recognise these trajectories."""
    if "features" in cohort.table.header.fitted:
        return list(cohort.table.header.fitted["features"]["names"])
    numeric = cohort.table.frame.select(pl.selectors.numeric() | pl.selectors.boolean())
    return sorted(c.name for c in numeric if c.name not in ROLES and is_usable(c).all())


def _report(summary: dict[str, Any], observed: Bools) -> None:
    note(
        f"{summary['n_trajectories']:,} training trajectories make {summary['n_visits']:,} visits "
        f"to {summary['n_clusters']} clusters; {observed.sum()} of {observed.size} pairs of "
        f"cluster and action were observed (summary action: {summary['rule']})."
    )
    if summary["n_cut_off"]:
        note(f"{summary['n_cut_off']:,} trajectories end in the state '{CUT_OFF}'.")
    if summary["n_unknown_action"]:
        note(f"{summary['n_unknown_action']:,} visits have an unknown action and are not counted.")


def command(
    table: TableArgument,
    output: Output,
    settings: CompressSettings,
    visits: Annotated[
        Path | None, typer.Option(help="Also write the compressed trajectories, as Parquet.")
    ] = None,
    edges: Annotated[
        Path | None, typer.Option(help="Also write the edge list, as Parquet.")
    ] = None,
) -> None:
    """Example: dpcli compress clusters.parquet -o mdp.npz"""

    targets = [path.resolve() for path in (output, visits, edges) if path]
    if len(set(targets)) < len(targets):
        raise InputError("-o, --visits and --edges must name different files")
    clusters = read_table(table)
    mdp = compress(clusters, settings)
    if visits:
        storage.write(visit_table(clusters, settings), visits)
    if edges:
        storage.write(edge_table(mdp, settings), edges)
    storage.write(mdp, output)  # last, so that Make never sees it newer than a missing table
