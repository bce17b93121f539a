"""Reading the column that orders a trajectory's rows: numbers, dates or times."""

import polars as pl

from dpcli.io.cells import as_ids, per_distinct, tidy
from dpcli.runtime.errors import InputError

DATE_LIKE = (
    r"^(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:[T ]|$)|\d{1,2}:\d\d(?::\d\d)?$"
    r"|\d{1,2}[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}|[A-Za-z]{3,9} \d{1,2},? \d{4})"
)
_CLOCKS = (
    "",
    " %H:%M:%S%.f",
    " %H:%M",
    " %H:%M:%S%.f%#z",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
)
_SHORT_YEAR = r"^\d{1,2}(?:[-/.]\d{1,2}[-/.]|[- ]?[A-Za-z]+[- ]?)\d\d\b"
# As 26:30, or as pandas and Python write it: 1 days 02:30:00.
_DURATION = r"^(?:(-?\d+) days?,?)? ?\+?(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?$"
_YEAR_FIRST = ("%Y-%m-%d",)
_NAMED_MONTH = ("%d-%B-%Y", "%d %B %Y", "%B %d %Y", "%d%B%Y")


def as_times(column: pl.Series, date_order: str | None = None) -> pl.Series:
    """Return the column as numbers, dates or times. `date_order` is "dmy", "mdy" or "ymd"."""
    if column.dtype.is_float():
        return column.set(~column.is_finite().fill_null(False), None)
    if column.dtype.is_decimal():
        return column.cast(pl.Float64 if column.dtype.scale else pl.Int64)  # type: ignore[attr-defined]
    if column.dtype.is_integer() or column.dtype.is_temporal():
        return column
    if column.dtype != pl.String:
        raise InputError(f"column {column.name!r} must hold numbers, dates or times")
    text = tidy(column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        whole = as_ids(text)
        return whole if whole.dtype.is_integer() else as_times(numbers)
    return per_distinct(text, lambda cells: _parse(cells, date_order))


def past_midnight(times: pl.Series, stays: pl.Series) -> pl.Series:
    """Count on from the first day where times of day, in the file's order, pass midnight.

    Refuse clock times that may pass it, if the file's order does not say where.
    """
    is_clock = times.dtype in (pl.Time, pl.Duration)
    if not (is_clock or times.dtype.is_integer()):
        return times
    elapsed = times.cast(pl.Duration("us")) if is_clock else times
    value, day = elapsed.cast(pl.Int64), 86_400_000_000 if is_clock else 24
    if not value.is_between(0, day, closed="left").all():
        return times
    frame, time = pl.DataFrame({"stay": stays, "time": value}), pl.col("time")
    change = frame.select(time.diff().over("stay")).to_series()
    onward, is_back = change % day, change < 0
    if is_back.any():
        # Whole numbers may be anything, so they are hours of the day only if they plainly wrap.
        is_plain = (onward.filter(is_back) == onward.drop_nulls().mode().min()).all()
        if (is_clock or is_plain) and (onward <= (day // 2 if is_clock else day // 3)).all():
            days = frame.select((time.diff() < 0).fill_null(False).cum_sum().over("stay"))
            return (value + day * days.to_series().cast(pl.Int64)).cast(
                elapsed.dtype if is_clock else pl.Int64
            )
    if is_clock:
        spans = frame.group_by("stay").agg(
            start=time.min(),
            wraps=time.sort().diff().max() > day - (time.max() - time.min()),
        )
        if spans["start"].max() and (n_unclear := spans["wraps"].sum()):
            raise InputError(
                f"the clock times in column {times.name!r} seem to pass midnight in {n_unclear} "
                "trajectories, whose rows are not in order of time; add the date"
            )
    return times


def _parse(cells: pl.Series, date_order: str | None) -> pl.Series:
    if cells.str.contains(_DURATION).all():  # elapsed time may pass 24:00
        parts = cells.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64)
        seconds = parts.fill_null(0).to_numpy() @ (86_400, 3600, 60, 1)
        return pl.Series(cells.name, (seconds * 1e6).round()).cast(pl.Int64).cast(pl.Duration("us"))
    readings = [_parse_dates(cells, formats) for formats in _date_formats(cells, date_order)]
    complete = [reading for reading in readings if not reading.has_nulls()]
    if not complete:
        raise InputError(
            f"column {cells.name!r} has {min(r.null_count() for r in readings)} distinct values "
            "that are not numbers, dates or times in the form of the rest; write them as "
            "2024-01-31 14:00" + (", or check --date-order" if date_order else "")
        )
    if not all(complete[0].equals(rival) for rival in complete[1:]):
        raise InputError(
            f"the dates in column {cells.name!r} can be read with the day or the month first; "
            "say which with `dpcli prepare --date-order dmy` or `mdy` (or `ymd`)"
        )
    return complete[0] if cells.str.contains(":", literal=True).any() else complete[0].dt.date()


def _date_formats(cells: pl.Series, date_order: str | None) -> list[tuple[str, ...]]:
    """Return the rival ways to read these dates, each as the formats that it allows."""
    if cells.str.contains(r"^\d{4}[-/.]").any():
        return [_YEAR_FIRST]
    years = ("%y", "%Y") if cells.str.contains(_SHORT_YEAR).any() else ("%Y",)
    if not cells.str.contains(r"^\d{1,2}[-/.]\d").any():
        return [tuple(date.replace("%Y", year) for year in years for date in _NAMED_MONTH)]
    orders = {
        order: tuple(start + year for year in years)
        for order, start in (("dmy", "%d-%m-"), ("mdy", "%m-%d-"))
    }
    if date_order == "ymd" or cells.str.contains(r"^\d\d[-/]\d\d[-/]\d\d\b").all():
        orders["ymd"] = ("%y-%m-%d",)
    return [formats for order, formats in orders.items() if date_order in (None, order)]


def _parse_dates(cells: pl.Series, dates: tuple[str, ...]) -> pl.Series:
    """Read each cell with any clock; one with an offset is converted to UTC."""
    cells = (
        cells.str.replace(r"^(\d+)[/.](\d+)[/.](\d+)", "${1}-${2}-${3}")
        .str.replace(r"^(\d{4})[-/](\d\d)$", "${1}-${2}-01")
        .str.replace(r"(\d)T(\d)", "${1} ${2}")
        .str.replace(r"(\d[A-Za-z]{3}\d+):", "${1} ")  # SAS: 31JAN2024:14:00:00
        .str.replace(r" ?(?:Z|UTC)$", "+00:00")
        .str.replace(r" ([-+]\d\d:?\d\d)$", "${1}")
        .str.replace_all(",", "", literal=True)
    )
    parsed = pl.repeat(None, len(cells), dtype=pl.Datetime("us"), eager=True).alias(cells.name)
    for layout in (date + clock for date in dates for clock in _CLOCKS):
        if parsed.has_nulls():
            attempt = cells.str.to_datetime(layout, time_unit="us", strict=False)
            attempt = attempt.dt.replace_time_zone(None)
            is_read = attempt.dt.year().fill_null(0) >= 1000  # %Y would read "24" as the year 24
            parsed = attempt.zip_with(is_read & parsed.is_null(), parsed)
    return parsed
