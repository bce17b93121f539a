"""Recognising columns that name a patient, place or row, and so say nothing of the state."""

import re

import numpy as np
import polars as pl

from dpcli.cohort.trajectories import Trajectories

# A bare "id" ending would catch fluid, opioid and steroid.
_ID_NAME = re.compile(
    r"(?:^|_)(?:id|ids|mrn|ssn|uuid|guid|csn|nhs_number)(?:_\d*)?$|^id_|^unnamed_\d+$|^rownames?$"
    r"|(?:patient|unique?p|subject|person|stay|adm|admission|encounter|visit|case|record|hospital"
    r"|ward|unit|site|provider|row)(?:id|_?key)$"
    r"|(?:patient|subject|admission|encounter|case|record|account)_?(?:no|nbr|num|number|name)$"
)
_ROW_NUMBER_NAME = re.compile(r"index|level_0|row|row_?(?:no|nr|num|number)|column_?0|1")
# The share of stays in which a column may change, by a correction or a slip, and still be fixed.
MOST_EXCEPTIONS = 0.05
ENOUGH_STAYS = 20


def is_identifier_name(name: str) -> bool:
    return _ID_NAME.search(name_words(name)) is not None


def is_identifier(column: pl.Series, trajectories: Trajectories) -> bool:
    """Judge by the name, or by long whole numbers that differ for nearly every patient."""
    if is_identifier_name(column.name):
        return True
    if not column.dtype.is_numeric():
        return False
    if _ROW_NUMBER_NAME.fullmatch(name_words(column.name)) or column.name == "X":  # "X" is R's
        return _is_whole(column) and column.n_unique() == len(column)
    first = column.filter(trajectories.is_first).drop_nulls()
    return (
        trajectories.n_patients >= 20
        and first.n_unique() >= 0.95 * trajectories.n_patients
        and _is_whole(first)
        and bool((first.cast(pl.Float64) >= 1000).all())
        and not trajectories.is_first.all()
        and is_constant_within(column, trajectories)
    )


def is_constant_within(column: pl.Series, trajectories: Trajectories) -> bool:
    """Say whether every row repeats its trajectory's first, missing or not."""
    changes = column.ne_missing(column.shift()).to_numpy()
    return not np.any(changes & ~trajectories.is_first)


def is_baseline(column: pl.Series, trajectories: Trajectories) -> bool:
    """Say whether a column describes the patient on admission, as age or a diagnosis does.

    It is on the first row, and later rows repeat it or are blank, in nearly every stay. An age
    may grow.
    """
    if is_constant_within(column, trajectories):
        return True
    if (trajectories.is_last & ~trajectories.is_first).sum() < ENOUGH_STAYS:
        return False
    present, values = column.is_not_null().to_numpy(), column.drop_nulls()
    stay = trajectories.trajectory[present]
    repeats = np.diff(stay, prepend=-1) == 0
    if present[trajectories.is_first].sum() < (1 - MOST_EXCEPTIONS) * (~repeats).sum():
        return False
    changes = repeats & values.ne_missing(values.shift()).to_numpy()
    if values.dtype.is_numeric() and "age" in name_words(column.name).split("_"):
        changes &= ~values.diff().is_between(0, 1).fill_null(False).to_numpy()
    n_changing, n_repeating = (np.count_nonzero(np.bincount(stay[r])) for r in (changes, repeats))
    return bool(n_changing <= max(MOST_EXCEPTIONS * n_repeating, 1))


def _is_whole(column: pl.Series) -> bool:
    return bool((column.cast(pl.Float64) % 1 == 0).all())


def name_words(name: str) -> str:
    """Spell a column's name as lower-case words joined by underscores."""
    return re.sub(r"(?<=[a-z])(?=I[Dd]$)|[\W_]+", "_", name).strip("_").lower()
