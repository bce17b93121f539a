"""Condense clustered trajectories into a summary MDP."""

from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.cohort import Prepared, source_of
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.mdp import (
    SMALL_CELLS,
    Compressed,
    CompressSummary,
    Edges,
    Visited,
    VisitSummary,
)
from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import ROLES, is_usable
from dpcli.io.containers import MIN_PATIENTS, Archive, Table
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note, stage
from dpcli.runtime.settings import DiscountedSettings
from dpcli.steps.options import Output, TableArgument
from dpcli.summary.actions import SummaryAction, raw_actions, treatment_actions
from dpcli.summary.compression import Compression, cluster_numbers, compress_trajectories
from dpcli.summary.tally import tally
from dpcli.summary.visits import CUT_OFF
from dpcli.support.columns import safe_mask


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


def compress(clusters: Table, settings: CompressSettings | None = None) -> Archive:
    """Estimate the summary MDP from the training rows of a table with a `cluster` column."""
    settings = settings or CompressSettings()
    with stage("Compressing trajectories"):
        compression, record = _compress(clusters, settings)
        cohort, dps, arrays = compression.cohort, record.dps, compression.descriptive_arrays()
        kernel = dps.kernel if dps and settings.balance else None
        if "reward" in cohort:
            rng, first = np.random.default_rng(settings.seed), _at_first_rows(compression, kernel)
            arrays |= compression.planning_arrays(*first, settings.resamples, rng)
    summary = CompressSummary(
        **vars(record.summary),
        n_clusters=compression.nodes.n_clusters,
        n_trajectories=len(compression.end),
        n_patients=cohort.trajectories.n_patients,
        n_cut_off=int(np.sum(compression.with_starts.next_node == compression.nodes.cut_off)),
        n_unknown_action=int((compression.action == UNKNOWN_ACTION).sum()),
        balanced="reward" in cohort and kernel is not None,
        features=dps.features.names if dps else _numeric_columns(cohort),
    )
    arrays["trained_on"] = np.sort(cohort.fingerprints(summary.features))
    _tell(summary, arrays["observed"])
    mdp = Compressed(source=record.source, dps=dps, clustered=record.clustered, summary=summary)
    return mdp.archive(arrays, settings, {"clusters": clusters}, _rare(compression, mdp, arrays))


def visit_table(clusters: Table, settings: CompressSettings | None = None) -> Table:
    """Return the compressed training trajectories, a row per visit."""
    settings = settings or CompressSettings()
    compression, record = _compress(clusters, settings)
    return record.table(compression.frame(), settings, {"clusters": clusters})


def edge_table(mdp: Archive, settings: CompressSettings | None = None) -> Table:
    """Return the observed transitions, a row per cluster, action and next state."""
    mdp.require("mdp")
    arrays = mdp.arrays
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
    return Edges.of(mdp).table(frame, settings or CompressSettings(), {"mdp": mdp})


def _compress(clusters: Table, settings: CompressSettings) -> tuple[Compression, Visited]:
    whole, clustered = read_cohort(clusters), Clustered.carried_by(clusters)
    cohort, cluster = whole.train, cluster_numbers(whole) * whole.trajectories.is_eligible
    cohort.require("action", *(["reward"] if "reward" in cohort else []))
    doses = cohort.doses
    rule = settings.summary_action or ("treatments" if doses else "first")
    actions = raw_actions(cohort.labels)
    if rule == "treatments":
        if not doses:
            raise InputError(
                "--summary-action treatments needs actions made by `dpcli prepare --dose`; "
                "choose first, last or most-common"
            )
        bins = np.array([doses.levels[str(label)] for label in cohort.labels])
        actions = treatment_actions(doses.names, bins)
    k = max(int(cluster.max()), len(clustered.clusters) if clustered else 0)
    gamma = settings.gamma or cohort.trajectories.default_gamma
    compression = compress_trajectories(cohort, cluster[whole.is_train], k, actions, rule, gamma)
    return compression, Visited(
        source=source_of(clusters),
        dps=DecisionPoints.carried_by(clusters),
        clustered=clustered,
        summary=VisitSummary(len(compression.visits), rule, gamma),
    )


def _at_first_rows(compression: Compression, kernel: Kernel | None) -> tuple[Bools, Floats]:
    """Return the safe actions where each visit opens, and its point under the kernel."""
    cohort, row = compression.cohort, compression.with_starts.row
    safe = np.ones((len(row), len(cohort.labels)), bool)
    if "safe_actions" in cohort:
        safe = safe_mask(cohort, cohort.labels)[row]
    return safe, kernel.embed(cohort.states(kernel.features)[row]) if kernel else safe[:, :0]


def _rare(compression: Compression, mdp: Compressed, arrays: dict[str, np.ndarray]) -> list[str]:
    """Name what the file holds from too few patients. Labels that dpcli made are no secret."""
    logged, names = compression.cohort.trajectories, compression.nodes.end_states
    known = logged.action != UNKNOWN_ACTION
    is_mortality = isinstance(mdp.source, Prepared) and mdp.source.mortality
    ends = tally((compression.end,), logged.patient[logged.is_last], (len(names),)).patients
    actions = tally((logged.action[known],), logged.patient[known], (logged.n_actions,)).patients
    counts = {
        SMALL_CELLS: [
            a for name, a in arrays.items() if name.endswith("_patients") and a.dtype.kind == "i"
        ],
        "an action's label": [] if compression.cohort.doses else [actions],
        "an outcome": [] if is_mortality else [ends[np.not_equal(names, CUT_OFF)]],
    }
    return [
        reason
        for reason, tables in counts.items()
        if any(((table > 0) & (table < MIN_PATIENTS)).any() for table in tables)
    ]


def _numeric_columns(cohort: Cohort) -> list[str]:
    numeric = cohort.table.frame.select(pl.selectors.numeric() | pl.selectors.boolean())
    return sorted(c.name for c in numeric if c.name not in ROLES and is_usable(c).all())


def _tell(summary: CompressSummary, observed: Bools) -> None:
    note(
        f"{summary.n_trajectories:,} training trajectories make {summary.n_visits:,} visits "
        f"to {summary.n_clusters} clusters; {observed.sum()} of {observed.size} pairs of "
        f"cluster and action were observed (summary action: {summary.rule})."
    )
    if summary.n_cut_off:
        note(f"{summary.n_cut_off:,} trajectories end in the state '{CUT_OFF}'.")
    if summary.n_unknown_action:
        note(f"{summary.n_unknown_action:,} visits have an unknown action and are not counted.")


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
