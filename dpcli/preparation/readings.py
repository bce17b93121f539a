"""What each source column holds, numbers or categories, and how to read it again."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dpcli.cohort.identifiers import is_baseline
from dpcli.cohort.ranges import MANY_PATIENTS, Range
from dpcli.cohort.trajectories import Trajectories
from dpcli.io.cells import as_numbers, parse_numbers, per_distinct, tidy, unread_cells
from dpcli.io.columns import as_text, is_numeric
from dpcli.io.containers import MIN_PATIENTS
from dpcli.io.times import DATE_LIKE
from dpcli.preparation.timeline import carried_forward, steps_since
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError

FEW_LEVELS, MAX_LEVELS = 12, 20
ROUTINE_SHARE = 0.5  # of the rows: what is charted this often is missed when it stops
WITH_UNIT = r"^[-+]?[\d.,]+\s*(?:/\s*\d+|[A-Za-zµ°][A-Za-z/]*)$"


@dataclass(frozen=True)
class Reading:
    """One source column, as the training rows showed it."""

    name: str
    is_static: bool  # fixed for the stay, so known before its first action
    first_row_share: float  # how often a trajectory starts with a value
    has_gaps: bool
    median: float | None = None  # for numbers
    range: Range | None = None
    levels: list[str] | None = None  # for categories
    has_rare_levels: bool = False
    patience: int | None = None  # if routine: the most steps that it goes without a new value
    onset: list[float] | None = None  # the quartiles of each stay's first value

    def values(self, column: pl.Series) -> Floats:
        """Return numbers, or indices into `levels` (one past them for any other); NaN if empty."""
        if self.levels is None:
            return read_numbers(column).to_numpy()
        keys = _level_keys(pl.Series(self.levels))
        known = {key: float(code) for code, key in enumerate(keys)}

        def codes(cells: pl.Series) -> pl.Series:
            return _level_keys(cells).replace_strict(known, default=float(len(known)))

        return per_distinct(tidy(as_text(column)), codes).cast(pl.Float32).to_numpy()


def read_numbers(column: pl.Series) -> pl.Series:
    """Read a measurement. A word such as "haemolysed" is a missing value; "1.2.3" is refused."""
    if column.dtype == pl.String:
        numbers = parse_numbers(column)
        if n_garbled := unread_cells(column, numbers).str.contains(r"\d").sum():
            raise InputError(
                f"column {column.name!r} has digits that are not a plain number in {n_garbled} "
                "rows; correct them, or pass the column to --category or --exclude"
            )
        column = numbers
    return as_numbers(column)


def kind_of(column: pl.Series) -> str:
    """Return "number", "category", "date" or "other"."""
    if is_numeric(column) or column.dtype == pl.Null:
        return "number"
    if column.dtype != pl.String:
        return "date" if column.dtype.is_temporal() else "other"
    numbers = parse_numbers(column)
    unread = unread_cells(column, numbers)
    if unread.is_empty():
        return "number"
    n_filled = numbers.count() + len(unread)
    if unread.str.contains(DATE_LIKE).sum() > n_filled / 2:
        return "date"
    n_numbers = int(column.filter(numbers.is_not_null()).str.contains(r"\d").sum())
    if column.n_unique() <= FEW_LEVELS:  # such as grades 1, 2, 3 and 4+
        is_number = n_numbers > n_filled / 2 and not unread.str.contains(r"\d").any()
    else:
        n_numbers += int(unread.str.contains(WITH_UNIT).sum())
        is_number = n_numbers > n_filled / 2 or numbers.n_unique() > unread.n_unique() + MAX_LEVELS
    return "number" if is_number else "category"


def fit_reading(column: pl.Series, trajectories: Trajectories) -> Reading | None:
    """Fit on a tidy training column of floats or text. Return None if no level is common."""
    is_text, present = column.dtype == pl.String, column.is_not_null().to_numpy()
    compared = per_distinct(column, _level_keys).alias(column.name) if is_text else column
    is_static = is_baseline(compared, trajectories)
    at_start = present[trajectories.is_first]
    reading = Reading(
        column.name,
        is_static,
        first_row_share=float(at_start.mean()),
        has_gaps=not (at_start if is_static else present).all(),
        patience=None if is_static else _patience(present, trajectories),
    )
    if is_text:
        levels, n_levels = _common_levels(column, trajectories)
        return (
            replace(reading, levels=levels, has_rare_levels=n_levels > len(levels))
            if levels
            else None
        )
    values = column.to_numpy()
    values = carried_forward(values, trajectories) if is_static else values
    usual = values[~np.isnan(values) & trajectories.is_representative]
    onset = first_values(values, trajectories)
    has_many = trajectories.count_patients(present) >= MANY_PATIENTS
    return replace(
        reading,
        median=float(np.median(usual if len(usual) else onset)),
        range=Range.fit(values, trajectories),
        onset=[float(f"{q:.3g}") for q in np.quantile(onset, [0.25, 0.5, 0.75])]
        if has_many
        else None,
    )


def first_values(values: Floats, trajectories: Trajectories) -> Floats:
    """Return the first measurement of each trajectory that has any."""
    rows = np.flatnonzero(~np.isnan(values))
    return values[rows[np.diff(trajectories.trajectory[rows], prepend=-1) != 0]]


def _patience(present: Bools, trajectories: Trajectories) -> int | None:
    usual = trajectories.is_representative
    if present[usual].mean() < ROUTINE_SHARE:
        return None
    waits = steps_since(present, trajectories)[usual]
    return int(np.quantile(waits[waits >= 0], 0.999, method="higher")) + 1


def _common_levels(text: pl.Series, trajectories: Trajectories) -> tuple[list[str], int]:
    """Return the levels that enough patients share, and the number of all levels."""
    pairs = pl.DataFrame({"level": text, "patient": trajectories.patient}).drop_nulls().unique()
    counts = (
        pairs.group_by(key=_level_keys(pairs["level"]))
        .agg(pl.col("level").min(), pl.col("patient").n_unique())
        .sort("patient", "key", descending=[True, False])
    )
    # A level becomes a column's name in every result. A tiny cohort's results are all protected.
    least = MIN_PATIENTS if trajectories.n_patients >= MIN_PATIENTS else 2
    common = counts.filter(pl.col("patient") >= least).head(MAX_LEVELS)
    return common.sort("key")["level"].to_list(), len(counts)


def _level_keys(levels: pl.Series) -> pl.Series:
    """Spell categories so that "Male" is "male", and a code 2 is the same when saved as 2.0."""
    words = levels.str.normalize("NFKC").str.replace_all(r"\s+", " ")
    return words.str.to_lowercase().str.replace(r"^(\d+)\.0$", "${1}")
