"""Settling whether "1,234" is a little over one or a little over a thousand."""

import polars as pl

from dpcli.io.cells import per_distinct
from dpcli.io.columns import quoted
from dpcli.runtime.errors import InputError

_SPACES = "' \u00a0\u202f"
_NUMBER = (
    r"^\s*(?:[<>]=?|[≤≥~])?\s*[-+−]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)"
    r"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?\s*%?\s*$"
)
_GROUP = {"point": "," + _SPACES, "comma": "." + _SPACES}
_PATTERN = {
    "point": _NUMBER.format(group=_GROUP["point"], mark="."),
    "comma": _NUMBER.format(group=_GROUP["comma"], mark=","),
}


def with_decimal_points(frame: pl.DataFrame, decimal: str | None, separator: str) -> pl.DataFrame:
    """Respell the numbers in a frame of text with a decimal point and no thousands separator.

    A column's own cells settle its mark ("1,5" can only be a decimal comma), or else the other
    columns do. A file in which nothing settles it is refused.
    """
    # Semicolons are what spreadsheets write where "1.234" may be a thousand.
    point_is_plain = decimal == "point" or (decimal is None and separator != ";")
    doubtful = rf",|\d[{_SPACES}]\d{{3}}" + ("" if point_is_plain else r"|\.")
    if not any(column.str.contains(doubtful).any() for column in frame):
        return frame
    cells = {column.name: column.drop_nulls().unique() for column in frame}
    marks = {name: _marks_shown(distinct) for name, distinct in cells.items()}
    shown = {mark for found in marks.values() if len(found) == 1 for mark in found}
    chosen = {}
    for name, distinct in cells.items():
        if distinct.str.contains(r"[,.]|" + doubtful).any() and _holds_numbers(distinct):
            chosen[name] = {decimal} if decimal else marks[name] or shown
    if unsettled := [name for name, found in chosen.items() if len(found) != 1]:
        raise InputError(
            f"in {quoted(unsettled)} a comma or point could mark decimals or thousands; "
            "name the decimal mark with `dpcli prepare --decimal point` or `--decimal comma`"
        )
    return frame.with_columns(_respell(frame[name], *found) for name, found in chosen.items())


def _holds_numbers(cells: pl.Series) -> bool:
    cells = cells.filter(cells.str.contains(r"\d"))
    n_numbers = cells.str.contains("|".join(_PATTERN.values())).sum()
    return n_numbers > len(cells) / 2


def _marks_shown(cells: pl.Series) -> set[str]:
    """Return the decimal marks that some cell leaves no doubt about."""
    if not _holds_numbers(cells):
        return set()
    point, comma = (cells.str.contains(pattern) for pattern in _PATTERN.values())
    only = {"point": point & ~comma, "comma": comma & ~point}
    return {mark for mark, is_only in only.items() if is_only.any()}


def _respell(column: pl.Series, mark: str) -> pl.Series:
    def respell_distinct(cells: pl.Series) -> pl.Series:
        plain = cells.str.replace_all(f"[{_GROUP[mark]}]", "").str.replace(",", ".", literal=True)
        return plain.zip_with(cells.str.contains(_PATTERN[mark]), cells)

    return per_distinct(column, respell_distinct)
