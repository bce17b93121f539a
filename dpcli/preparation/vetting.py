"""Deciding which of an extract's columns may describe the state."""

from collections import defaultdict

import numpy as np
import polars as pl

from dpcli.cohort.features import has_role
from dpcli.cohort.identifiers import is_identifier, is_identifier_name
from dpcli.cohort.leaks import (
    final_outcomes,
    flags_outcome_at_end,
    gives_away_length,
    gives_away_outcome,
    refuse_leaks,
    restates_dose,
)
from dpcli.cohort.selection import is_named, is_vouched_for, is_wanted, matches, require_matches
from dpcli.io.cells import tidy
from dpcli.io.columns import MAX_FEATURES, as_text, name_key, require_at_most
from dpcli.preparation.doses import read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.readings import Reading, fit_reading, kind_of, read_numbers
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Floats

LEFT_OUT_KINDS = {"date": "dates", "other": "neither numbers nor text"}


def choose_readings(
    train: Extract, everyone: Extract, settings: PrepareSettings
) -> tuple[list[Reading], dict[str, list[str]]]:
    """Return the columns to use, and those left out by reason. Refuse any that leak.

    Only `train` decides what is used and how. Leaks are looked for in `everyone`, since finding
    one fits nothing: it stops the command.
    """
    readings, left_out = [], defaultdict(list)
    for name in _candidates(train.source, settings):
        column = train.column(name)
        kind = "category" if matches(name, settings.category) else kind_of(column)
        is_asked_for = is_vouched_for(name, settings) or is_named(name, settings.category)
        if kind in LEFT_OUT_KINDS:
            left_out[LEFT_OUT_KINDS[kind]].append(name)
        elif not is_asked_for and _is_identifier(column, kind, train):
            left_out["identifiers"].append(name)
        elif reading := fit_reading(tidied := _tidied(column, kind), train.trajectories):
            readings.append(reading)
        else:
            left_out["too varied" if tidied.count() else "empty"].append(name)
    _refuse_leaks([r for r in readings if not matches(r.name, settings.keep)], everyone, settings)
    return readings, dict(left_out)


def _candidates(source: pl.DataFrame, settings: PrepareSettings) -> list[str]:
    columns = source.columns
    require_matches(
        settings.model_dump(include={"features", "exclude", "keep", "category"}), columns
    )
    roles = (settings.id, settings.time, settings.patient, settings.site, settings.action)
    taken = {*roles, *settings.dose, settings.reward, settings.death, *settings.carry}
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


def _refuse_leaks(readings: list[Reading], extract: Extract, settings: PrepareSettings) -> None:
    trajectories, outcomes = extract.trajectories, final_outcomes(extract.cohort)
    treatments = _treatments(extract, settings)
    leaks = {}
    for reading in readings:
        column = _tidied(extract.column(reading.name), "category" if reading.levels else "number")
        if gives_away_outcome(column, trajectories, outcomes):
            leaks[reading.name] = "gives away the outcome"
        elif treatments or settings.death:  # in a simulated world, these may be honest states
            values = _is_special(column) if reading.levels else column.to_numpy()
            if not settings.lag and flags_outcome_at_end(values, trajectories, outcomes):
                leaks[reading.name] = "gives away the outcome"
            if gives_away_length(values, trajectories):
                leaks[reading.name] = "gives away the length of the stay"
            for name, amounts in treatments.items():
                if restates_dose(values, amounts, trajectories, lagged=bool(settings.lag)):
                    leaks[reading.name] = f"restates the same row's {name!r}"
    refuse_leaks(leaks)


def _treatments(extract: Extract, settings: PrepareSettings) -> dict[str, Floats]:
    """Return what must not be restated. A table with `action` has already declared its state."""
    if settings.action not in (None, "action"):
        action = extract.roles["action"]
        return {settings.action: np.where(action.is_null(), np.nan, _is_special(action))}
    return {n: read_amounts(extract.column(n), settings.missing_dose) for n in settings.dose}


def _is_special(labels: pl.Series) -> Floats:
    """Return 0 for the commonest label, which may be null and stands for no treatment, else 1."""
    return labels.ne_missing(labels.mode().sort()[0]).cast(pl.Float64).to_numpy()
