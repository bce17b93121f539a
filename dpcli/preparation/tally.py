"""Counting what `prepare` did, for the artifact and for the user."""

from typing import Any

import numpy as np

from dpcli.io.columns import quoted
from dpcli.preparation.assembly import State
from dpcli.preparation.extract import Extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.progress import note


def count(extract: Extract, state: State) -> dict[str, Any]:
    trajectories, roles = extract.trajectories, extract.roles
    ends = roles.filter(trajectories.is_last)
    return {
        "n_rows": len(extract),
        "n_trajectories": len(ends),
        "n_patients": trajectories.n_patients,
        "n_test_patients": len(np.unique(trajectories.patient[~extract.cohort.is_train])),
        "n_features": len(state.columns),
        "n_actions": trajectories.n_actions,
        "n_unknown_actions": roles["action"].null_count() if "action" in roles else 0,
        "n_cut_off": int((~ends["terminal"]).sum()),
        "n_imputed_rows": int(state.is_imputed.sum()),
        "n_unfamiliar_rows": int(state.is_unfamiliar.sum()),
        "imputed": state.imputed,
    }


def tell(summary: dict[str, Any], settings: PrepareSettings, *, is_like: bool) -> None:
    note(
        "Prepared {n_rows:,} rows: {n_trajectories:,} trajectories of {n_patients:,} patients "
        "({n_test_patients:,} held out), {n_features} features, {n_actions} actions".format(
            **summary
        )
    )
    if settings.time is None:
        note("No --time was given, so each trajectory's rows were taken in the file's order")
    if settings.lag:
        note("Measurements come from the previous row (--lag 0 if they precede their row's dose)")
    has_past = summary["n_rows"] > summary["n_trajectories"]
    if settings.dose and has_past and not (settings.previous_action or is_like):
        note("The state lacks the previous dose; for infusions, add --previous-action")
    for reason, n_rows in summary["dropped_rows"].items():
        if n_rows:
            note(f"Dropped {n_rows:,} rows: {reason.replace('_', ' ')}")
    for reason, names in summary["left_out"].items():
        note(f"Left out ({reason}): {quoted(names)}")
    if "identifiers" in summary["left_out"] and settings.patient is None:
        note("If one of those identifiers names the patient, pass it to --patient")
    if imputed := summary["imputed"].values():
        carried, filled = (sum(n[how] for n in imputed) for how in ("carried_forward", "filled"))
        note(
            f"Imputed in {summary['n_imputed_rows']:,} rows and {len(imputed)} columns: "
            f"{carried:,} values carried forward, {filled:,} filled in before any measurement"
        )
    for key, what in (
        ("n_unfamiliar_rows", "rows have a category or gap unseen in training, and get no advice"),
        ("n_unknown_actions", "rows have an unknown action, and are no precedent"),
        ("n_cut_off", "trajectories are cut off, with no known ending"),
    ):
        if summary[key] and not (settings.next_step and key != "n_unfamiliar_rows"):
            note(f"{summary[key]:,} {what}")
