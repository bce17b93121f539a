"""The reserved column names, and the checks that single columns must pass."""

from collections.abc import Collection, Iterable, Sequence

import polars as pl

from dpcli.runtime.arrays import Ints
from dpcli.runtime.errors import InputError

UNFAMILIAR, ELIGIBLE, SITE = "is_unfamiliar", "is_eligible", "site_id"
LAST_STATE = "last_state"
ROLES = (
    "trajectory_id",
    "step",
    "action",
    "reward",
    "terminal",
    "outcome",
    "patient_id",
    SITE,
    "split",
    "propensity",
    ELIGIBLE,
    LAST_STATE,
    UNFAMILIAR,
)
ADDED_BY_STEPS = ("safe_actions", "is_decision_point", "is_supported", "disagreement", "cluster")
NEXT_PREFIX = "next_"
# No measurement is this large, so it is a missing-value code; its square also fits a float32.
LARGEST_VALUE = 1e15
MEASURED_SUFFIX = "_measured"
MAX_ROWS, MAX_FEATURES, MAX_ACTIONS = 100_000_000, 5_000, 500
MAX_FRACTIONAL_ACTIONS = 50

Label = int | float | bool | str


def name_key(name: str) -> str:
    """Spell a column name so that letter case and stray spaces do not matter."""
    return "_".join(name.split()).casefold()


def find_name(name: str, among: Collection[str]) -> str | None:
    """Return the column that `name` means: itself, or else its only other spelling."""
    if name in among:
        return name
    alike = [other for other in among if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def quoted(names: Iterable[str], at_most: int = 10) -> str:
    """List column names for a message."""
    listed = [repr(name) for name in names]
    rest = f" and {len(listed) - at_most} more" if len(listed) > at_most else ""
    return ", ".join(listed[:at_most]) + rest


def as_text(column: pl.Series) -> pl.Series:
    """Spell ids or labels so that their type does not matter: 7, 7.0 and "7" are one."""
    if column.dtype.is_nested():
        raise InputError(f"column {column.name!r} holds lists or records, not single values")
    if column.dtype == pl.Binary:
        try:  # older Parquet writers do not mark their text as text
            return column.cast(pl.String)
        except pl.exceptions.ComputeError:
            return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype.is_float() or column.dtype.is_decimal():
        column = column.fill_nan(None) if column.dtype.is_float() else column
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    return column.cast(pl.String)


def label_texts(labels: Sequence[Label]) -> list[str]:
    return as_text(pl.Series(labels)).to_list()


def id_codes(ids: pl.Series) -> Ints:
    """Number ids from 0 in the order of their text."""
    distinct = ids.unique()
    codes = as_text(distinct).rank("dense").cast(pl.Int64) - 1
    return ids.replace_strict(distinct, codes).to_numpy(writable=True)


def is_numeric(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Boolean


def is_usable(column: pl.Series) -> pl.Series:
    """Mark the values that are present, finite and of a believable size."""
    return (column.cast(pl.Float64).abs() <= LARGEST_VALUE).fill_null(False)


def require_numbers(column: pl.Series, remedy: str) -> None:
    if not (is_numeric(column) or column.dtype == pl.Null):
        raise InputError(f"column {column.name!r} is not numeric; {remedy}")
    if n_bad := (~is_usable(column)).sum():
        raise InputError(
            f"column {column.name!r} is missing, not finite or absurdly large in {n_bad} of "
            f"{len(column)} rows; {remedy}"
        )


def require_plain_names(names: Iterable[str]) -> None:
    """Refuse the names that polars would take for patterns."""
    if patterns := [n for n in names if n == "*" or (n.startswith("^") and n.endswith("$"))]:
        raise InputError(f"a column may not be named {quoted(patterns)}; rename it")


def require_complete(column: pl.Series) -> None:
    missing = (column.fill_nan(None) if column.dtype.is_float() else column).is_null().arg_true()
    if len(missing):
        is_edge = missing.is_in([0, len(column) - 1]).all()
        hint = " (a row of units or totals?)" if is_edge and len(column) > 2 else ""
        raise InputError(
            f"column {column.name!r} is missing in {len(missing)} of {len(column)} rows, first in "
            f"row {missing[0] + 1}{hint}; fill in or remove those rows"
        )


def require_at_most(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {what} and the limit is {limit:,}; {remedy}")


def require_discrete(action: pl.Series) -> None:
    """Refuse an action column that is really a continuous dose."""
    seen = action.unique().drop_nulls()
    fractional = seen.dtype.is_float() and (seen != seen.round()).any()
    limit = MAX_FRACTIONAL_ACTIONS if fractional else MAX_ACTIONS
    if len(seen) > limit:
        raise InputError(
            f"column {action.name!r} has {len(seen)} distinct values and the limit for "
            f"{'fractional ' if fractional else ''}actions is {limit}; "
            "bin a continuous dose with `dpcli prepare --dose`"
        )
