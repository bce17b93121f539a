"""The reserved column names, and the checks that single columns must pass."""

from collections.abc import Sequence

import polars as pl

from dpcli.errors import InputError

ROLES = (
    "trajectory_id",
    "step",
    "action",
    "reward",
    "terminal",
    "outcome",
    "patient_id",
    "split",
    "propensity",
)
ADDED_BY_STEPS = ("safe_actions", "is_decision_point", "is_supported", "cluster")
NEXT_PREFIX = "next_"
# No measurement is this large, so it is a missing-value code; its square also fits a float32.
LARGEST_VALUE = 1e15

Label = int | float | bool | str


def as_text(column: pl.Series) -> pl.Series:
    """Spell ids or labels so that their type does not matter: 7, 7.0 and "7" are one."""
    if column.dtype.is_float() or column.dtype.is_decimal():
        column = column.fill_nan(None) if column.dtype.is_float() else column
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    return column.cast(pl.String)


def label_texts(labels: Sequence[Label]) -> list[str]:
    return as_text(pl.Series(labels)).to_list()


def is_usable(column: pl.Series) -> pl.Series:
    """Mark the values that are present, finite and of a believable size."""
    return (column.cast(pl.Float64).abs() <= LARGEST_VALUE).fill_null(False)


def require_numbers(column: pl.Series, remedy: str) -> None:
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise InputError(f"column {column.name!r} is not numeric; {remedy}")
    if n_bad := (~is_usable(column)).sum():
        raise InputError(
            f"column {column.name!r} is missing, not finite or absurdly large in {n_bad} of "
            f"{len(column)} rows; {remedy}"
        )


def require_complete(column: pl.Series) -> None:
    if n_missing := (column.fill_nan(None) if column.dtype.is_float() else column).null_count():
        raise InputError(
            f"column {column.name!r} is missing in {n_missing} of {len(column)} rows; "
            "fill in or remove those rows"
        )
