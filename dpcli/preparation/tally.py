"""Counting what `prepare` did, for the artifact and for the user."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dpcli.io.columns import quoted
from dpcli.preparation.assembly import Imputed, State
from dpcli.preparation.extract import Extract
from dpcli.preparation.recipe import Recipe
from dpcli.runtime.progress import note


@dataclass(frozen=True)
class FlowStep:
    """One line of the cohort flow: a criterion in words, and who is left after it."""

    criterion: str
    n_trajectories: int
    n_patients: int


@dataclass(frozen=True, kw_only=True)
class PrepareSummary:
    n_rows: int
    n_trajectories: int
    n_patients: int
    n_test_patients: int
    n_features: int
    n_actions: int
    n_unknown_actions: int
    n_cut_off: int
    n_imputed_rows: int
    n_unfamiliar_rows: int
    imputed: dict[str, Imputed]  # by column
    left_out: dict[str, list[str]]  # reason: columns
    dropped_rows: dict[str, int]  # by reason
    n_sites: int = 0
    n_ineligible_rows: int = 0
    n_missing_outcomes: int = 0  # of the trajectories that are cut off
    flow: list[FlowStep] = field(default_factory=list)
    lag: Literal["stated", "guessed"] | None = None  # None: it cannot matter
    next_step: bool = False
    has_own_split: bool = False  # chosen by the user, and not just by default


def count(
    extract: Extract,
    state: State,
    recipe: Recipe,
    *,
    left_out: dict[str, list[str]],
    dropped_rows: dict[str, int],
    has_own_split: bool,
) -> PrepareSummary:
    trajectories, roles = extract.trajectories, extract.roles
    return PrepareSummary(
        n_rows=len(extract),
        n_trajectories=int(trajectories.is_last.sum()),
        n_patients=trajectories.n_patients,
        n_test_patients=len(np.unique(trajectories.patient[~extract.cohort.is_train])),
        n_features=len(state.columns),
        n_actions=trajectories.n_actions,
        n_unknown_actions=roles["action"].null_count() if "action" in roles else 0,
        n_cut_off=int((trajectories.is_last & ~trajectories.terminal).sum()),
        n_imputed_rows=int(state.is_imputed.sum()),
        n_unfamiliar_rows=int(state.is_unfamiliar.sum()),
        imputed=state.imputed,
        left_out=left_out,
        dropped_rows=dropped_rows,
        n_sites=len(extract.cohort.site_labels),
        n_missing_outcomes=int((~trajectories.is_observed).sum()),
        next_step=recipe.settings.next_step,
        has_own_split=has_own_split,
    )


def tell(summary: PrepareSummary, recipe: Recipe) -> None:
    settings = recipe.settings
    note(
        f"Prepared {summary.n_rows:,} rows: {summary.n_trajectories:,} trajectories of "
        f"{summary.n_patients:,} patients ({summary.n_test_patients:,} held out), "
        f"{summary.n_features} features, {summary.n_actions} actions"
    )
    if settings.time is None:
        note("No --time was given, so each trajectory's rows were taken in the file's order")
    if settings.lag:
        note("Measurements come from the previous row (--lag 0 if they precede their row's dose)")
    for reason, n_rows in summary.dropped_rows.items():
        if n_rows:
            note(f"Dropped {n_rows:,} rows: {reason.replace('_', ' ')}")
    for reason, names in summary.left_out.items():
        note(f"Left out ({reason}): {quoted(names)}")
    if "identifiers" in summary.left_out and settings.patient is None:
        note("If one of those identifiers names the patient, pass it to --patient")
    if imputed := summary.imputed.values():
        note(
            f"Imputed in {summary.n_imputed_rows:,} rows and {len(imputed)} columns: "
            f"{sum(n.carried_forward for n in imputed):,} values carried forward, "
            f"{sum(n.filled for n in imputed):,} filled in before any measurement"
        )
    if n_rows := summary.n_unfamiliar_rows:
        note(f"{n_rows:,} rows have a category or gap unseen in training, and get no advice")
    if summary.n_unknown_actions and not settings.next_step:
        note(f"{summary.n_unknown_actions:,} rows have an unknown action, and are no precedent")
    if summary.n_cut_off and not settings.next_step:
        note(f"{summary.n_cut_off:,} trajectories are cut off, with no known ending")
