"""Counting what `prepare` did, for the artifact and for the user."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from dpcli.io.columns import ELIGIBLE, UNFAMILIAR, quoted
from dpcli.preparation.assembly import Imputed, State
from dpcli.preparation.extract import Extract
from dpcli.preparation.ledger import FlowStep, Ledger
from dpcli.preparation.recipe import Recipe
from dpcli.runtime.arrays import Bools
from dpcli.runtime.progress import note

IRREGULAR = {
    "split_at_long_gaps": "trajectories were split at a long gap in time",
    "moved_to_grid": "steps of irregular length were taken as the nearest whole number of steps",
    "gaps": "gaps in time were filled",
    "added_rows": "empty rows fill them",
}
UNFAMILIAR_ROWS = "rows have a category, gap or stale value unseen in training, and get no advice"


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
    site_is_guessed: bool = False
    death_is_dated: bool = False  # the flag marks the row of the death, not just the stay
    implausible: dict[str, int] = field(default_factory=dict)  # column: values made missing
    irregular: dict[str, int] = field(default_factory=dict)  # what was done about gaps in time


def count(
    frame: pl.DataFrame,
    extract: Extract,
    is_imputed: Bools,
    state: State,
    recipe: Recipe,
    ledger: Ledger,
) -> PrepareSummary:
    trajectories = extract.cohort.trajectories
    return PrepareSummary(
        n_rows=len(frame),
        n_trajectories=int(trajectories.is_last.sum()),
        n_patients=trajectories.n_patients,
        n_test_patients=trajectories.count_patients(~extract.cohort.is_train),
        n_features=len(state.columns),
        n_actions=trajectories.n_actions,
        n_unknown_actions=frame["action"].null_count() if "action" in frame else 0,
        n_cut_off=int((trajectories.is_last & ~trajectories.terminal).sum()),
        n_imputed_rows=int(is_imputed.sum()),
        n_unfamiliar_rows=int(frame[UNFAMILIAR].sum()),
        imputed=state.imputed,
        left_out=ledger.left_out,
        dropped_rows=ledger.dropped_rows,
        n_sites=len(extract.cohort.site_labels),
        n_ineligible_rows=int((~frame[ELIGIBLE]).sum()),
        n_missing_outcomes=int((~trajectories.is_observed).sum()),
        flow=ledger.flow,
        next_step=recipe.settings.next_step,
        death_is_dated=ledger.death_is_dated,
        implausible=ledger.implausible,
        irregular=ledger.irregular,
    )


def tell(summary: PrepareSummary, recipe: Recipe) -> None:
    note(
        f"Prepared {summary.n_rows:,} rows: {summary.n_trajectories:,} trajectories of "
        f"{summary.n_patients:,} patients ({summary.n_test_patients:,} held out), "
        f"{summary.n_features} features, {summary.n_actions} actions"
    )
    for line in (*_readings(summary, recipe), *_counts(summary)):
        note(line)


def _readings(summary: PrepareSummary, recipe: Recipe) -> Iterator[str]:
    """How the extract was understood, where it could have been meant otherwise."""
    settings = recipe.settings
    if settings.time is None:
        yield "No --time was given, so each trajectory's rows were taken in the file's order"
    if summary.lag == "guessed":
        source = "the previous row" if settings.lag else "their own row"
        yield (
            f"Measurements are taken from {source}, which is a guess: give --lag 0 if they precede "
            "their row's action, or --lag 1 if they may follow it"
        )
    if summary.site_is_guessed:
        yield (
            f"Took {settings.site!r} as the site ({summary.n_sites:,} of them): effects are "
            "adjusted for it, and it is no feature (--site names another)"
        )
    has_steps = summary.n_rows > summary.n_trajectories
    if recipe.reward_is_final and has_steps and settings.reward not in (None, "reward"):
        yield f"{settings.reward!r} is one outcome per trajectory, and counts once, on its last row"
    for name, n_values in summary.implausible.items():
        codes = " and ".join(f"{code:g}" for code in recipe.missing_codes.get(name, []))
        why = f"{codes} stands for missing (--plausible sets limits instead)" if codes else ""
        yield f"Made {n_values:,} values of {name!r} missing: {why or 'outside --plausible'}"
    for reason, names in summary.left_out.items():
        yield f"Left out ({reason}): {quoted(names)}"
    if "identifiers" in summary.left_out and settings.patient is None:
        yield "If one of those identifiers names the patient, pass it to --patient"


def _counts(summary: PrepareSummary) -> Iterator[str]:
    for step in summary.flow if len(summary.flow) > 1 else []:
        yield f"{step.criterion}: {step.n_trajectories:,} trajectories"
    for reason, n_rows in summary.dropped_rows.items():
        if n_rows:
            yield f"Dropped {n_rows:,} rows: {reason.replace('_', ' ')}"
    if imputed := summary.imputed.values():
        yield (
            f"Imputed in {summary.n_imputed_rows:,} rows and {len(imputed)} columns: "
            f"{sum(n.carried_forward for n in imputed):,} values carried forward, "
            f"{sum(n.filled for n in imputed):,} filled in before any measurement"
        )
    counts = [(n, IRREGULAR[what]) for what, n in summary.irregular.items()]
    counts.append((summary.n_unfamiliar_rows, UNFAMILIAR_ROWS))
    if not summary.next_step:
        counts += [
            (summary.n_ineligible_rows, "rows are no decision: unseen state, or --decide-when"),
            (
                summary.n_unknown_actions,
                "rows have an unknown or rare action, and are no precedent",
            ),
            (summary.n_missing_outcomes, "trajectories are lost to follow-up or lack an outcome"),
            (summary.n_cut_off - summary.n_missing_outcomes, "trajectories are cut off"),
        ]
    yield from (f"{number:,} {what}" for number, what in counts if number)
