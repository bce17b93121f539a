"""Deciding which of an extract's columns may describe the state."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from dpcli.cohort.features import has_role
from dpcli.cohort.foresight import made_of_the_future
from dpcli.cohort.identifiers import is_identifier, is_identifier_name
from dpcli.cohort.leaks import (
    final_outcomes,
    flags_outcome_at_end,
    gives_away_length,
    gives_away_outcome,
    names_an_ending,
    refuse_leaks,
    restates_dose,
)
from dpcli.cohort.selection import is_named, is_vouched_for, is_wanted, matches, require_matches
from dpcli.io.cells import as_numbers, tidy
from dpcli.io.columns import MAX_FEATURES, as_text, name_key, require_at_most
from dpcli.io.containers import MIN_PATIENTS
from dpcli.preparation.actions import read_labels
from dpcli.preparation.doses import read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.readings import Reading, fit_reading, kind_of, read_numbers
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError

LEFT_OUT_KINDS = {"date": "dates", "other": "neither numbers nor text"}


def choose_readings(train: Extract, settings: PrepareSettings, ledger: Ledger) -> list[Reading]:
    """Return the columns to use, and note those that are left out."""
    readings, trajectories = [], train.trajectories
    if is_tiny := trajectories.n_patients < MIN_PATIENTS:
        ledger.rare.append("the medians, ranges and levels of a very small cohort")
    for name in _candidates(train.source, settings):
        column = train.column(name)
        kind = "category" if matches(name, settings.category) else kind_of(column)
        is_asked_for = is_vouched_for(name, settings) or is_named(name, settings.category)
        if kind in LEFT_OUT_KINDS:
            ledger.leave_out(LEFT_OUT_KINDS[kind], name)
        elif not is_asked_for and _is_identifier(column, kind, train):
            ledger.leave_out("identifiers", name)
        elif not (tidied := _tidied(column, kind)).count():
            ledger.leave_out("empty", name)
        elif (
            not is_tiny
            and trajectories.count_patients(tidied.is_not_null().to_numpy()) < MIN_PATIENTS
        ):
            ledger.leave_out(f"known for fewer than {MIN_PATIENTS} patients", name)
        elif reading := fit_reading(tidied, trajectories):
            readings.append(reading)
        else:
            ledger.leave_out("too varied", name)
    return readings


def _candidates(source: pl.DataFrame, settings: PrepareSettings) -> list[str]:
    columns = source.columns
    options = {"features", "exclude", "keep", "category", "rate", "summed"}
    require_matches(settings.model_dump(include=options), [*columns, *settings.role_columns])
    taken = set(settings.role_columns)
    names = [
        name
        for name in columns
        if name not in taken and not has_role(name, columns) and is_wanted(name, settings)
    ]
    require_at_most(MAX_FEATURES, len(names), "features", "narrow them with --features")
    return sorted(names, key=lambda name: (name_key(name), name))


def _is_identifier(column: pl.Series, kind: str, train: Extract) -> bool:
    # The name comes first, because ids such as "12-345" would be refused as garbled numbers.
    return is_identifier_name(column.name) or is_identifier(
        _tidied(column, kind), train.trajectories
    )


def _tidied(column: pl.Series, kind: str) -> pl.Series:
    return read_numbers(column) if kind == "number" else tidy(as_text(column))


def refuse_leaks_among(
    raw: Extract, readings: Sequence[Reading], given: PrepareSettings, settings: PrepareSettings
) -> None:
    """Look in every patient's whole stay: finding a leak fits nothing, it stops the command."""
    kinds = {reading.name: "category" if reading.levels else "number" for reading in readings}
    refuse_leaks(_leaks(raw, kinds, given, settings))


def refuse_looking_ahead(
    raw: Extract, criteria: Sequence[str], given: PrepareSettings, settings: PrepareSettings
) -> None:
    """Refuse a study whose conditions read a column that was not known at the time."""
    if not criteria:
        return
    kinds = {name: kind_of(raw.column(name)) for name in criteria}
    for name, reason in _leaks(raw, kinds, given, settings).items():
        raise InputError(
            f"column {name!r} {reason}, so a condition on it would choose patients by their "
            f"future; if it is known before each action is chosen, use --keep {name}"
        )


def _leaks(
    raw: Extract, kinds: dict[str, str], given: PrepareSettings, settings: PrepareSettings
) -> dict[str, str]:
    kinds = {name: kind for name, kind in kinds.items() if not matches(name, settings.keep)}
    trajectories, outcomes = raw.trajectories, final_outcomes(raw.cohort)
    treatments = _treatments(raw, settings)
    # A table with its own actions and rewards has declared its state, as a simulated world does.
    is_declared = not (treatments or settings.death or given.reward or given.in_range)
    is_lagged = given.lag == 1  # a guess is no protection: `evaluate` tries the other alignment
    leaks = {}
    for name, kind in kinds.items():
        column = _tidied(raw.column(name), kind)
        if gives_away_outcome(column, trajectories, outcomes):
            leaks[name] = "gives away the outcome"
        elif names_an_ending(column, trajectories):
            leaks[name] = "seems to say how the stay ended"
        if name in leaks or is_declared:
            continue
        values = column.to_numpy() if kind == "number" else _is_special(column)
        if not is_lagged and flags_outcome_at_end(values, trajectories, outcomes):
            leaks[name] = "gives away the outcome"
        if gives_away_length(values, trajectories):
            leaks[name] = "gives away the length of the stay"
        for dose, amounts in treatments.items():
            if restates_dose(values, amounts, trajectories, lagged=bool(settings.lag)):
                leaks[name] = f"restates the same row's {dose!r}"
    suspects = [name for name, kind in kinds.items() if kind == "number" and name not in leaks]
    if is_declared or not suspects:
        return leaks
    # A leak's source need not be a feature itself.
    others = [n for n in raw.source.columns if n not in settings.role_columns and n not in leaks]
    sources = {*suspects, *(name for name in others if raw.source[name].dtype.is_numeric())}

    def read(name: str) -> Floats:
        return treatments[name] if name in treatments else as_numbers(raw.column(name)).to_numpy()

    names = sorted(name for name in sources if not has_role(name, raw.source.columns))
    found = made_of_the_future(read, names, [*treatments], trajectories, is_lagged=is_lagged)
    return leaks | {name: reason for name, reason in found.items() if name in suspects}


def _treatments(extract: Extract, settings: PrepareSettings) -> dict[str, Floats]:
    """Return what must not be restated. A table with `action` has already declared its state."""
    if settings.action and settings.action != "action":
        action = read_labels(extract, settings.action)
        return {settings.action: np.where(action.is_null(), np.nan, _is_special(action))}
    return {n: read_amounts(extract.column(n), settings.missing_dose) for n in settings.dose}


def _is_special(labels: pl.Series) -> Floats:
    """Return 0 for the commonest label, which may be null and stands for no treatment, else 1."""
    return labels.ne_missing(labels.mode().sort()[0]).cast(pl.Float64).to_numpy()
