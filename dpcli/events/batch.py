"""Reading codes, numbers and times out of a batch of a table's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import and_
from typing import Any

import numpy as np
import polars as pl

from dpcli.events.mapping import Filter, Source, Test
from dpcli.events.units import SECONDS
from dpcli.io.cells import as_numbers, tidy
from dpcli.io.columns import as_text, name_key
from dpcli.io.decimals import with_decimal_points
from dpcli.io.times import as_times
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError


@dataclass(frozen=True)
class Dialect:
    """How one table writes its times and numbers."""

    table: str
    offsets: str | None
    separator: str | None
    decimal: str | None
    date_order: str | None


@dataclass(eq=False)
class Batch:
    """Some rows of a table. Each column is converted once, however many variables read it."""

    frame: pl.DataFrame
    dialect: Dialect
    _converted: dict[tuple[str, str], Any] = field(default_factory=dict)

    def subset(self, rows: Ints) -> "Batch":
        return Batch(self.frame[rows], self.dialect)

    def chosen(self, source: Source) -> Bools:
        """Mark the source's events. With no `where`, as in a wide table, a blank is no event."""
        assert source.value
        if source.where:
            return self.meets(source.where)
        if self.frame[source.value].dtype.is_numeric():
            return ~np.isnan(self.values(source))
        return self.meets({source.value: Test.model_validate({"not": ""})})

    def meets(self, tests: Filter) -> Bools:
        mask = np.ones(len(self.frame), bool)
        for column, test in tests.items():
            codes, cells = self.distinct(column)
            mask &= cells.meets(test).take(codes)
        return mask

    def meets_any(self, tests: Filter) -> Bools:
        mask = np.zeros(len(self.frame), bool)
        for column, test in tests.items():
            mask |= self.meets({column: test})
        return mask

    def distinct(self, column: str) -> tuple[Ints, "Cells"]:
        """Return each row's position among the column's distinct cells, and those cells."""

        def encode(cells: pl.Series) -> tuple[Ints, Cells]:
            cells = cells if cells.dtype.is_integer() else as_text(cells)
            unique = cells.unique().drop_nulls().sort()
            if cells.dtype == pl.String:
                positions = cells.cast(pl.Enum(unique)).to_physical().cast(pl.Int64)
                codes = positions.fill_null(len(unique)).to_numpy()
            else:
                codes = np.searchsorted(unique.to_numpy(), cells.fill_null(0).to_numpy())
                codes[cells.is_null().to_numpy()] = len(unique)
            return codes, Cells(unique.extend_constant(None, 1))

        return self.once("distinct", column, encode)

    def text(self, column: str, pattern: str | None = None) -> pl.Series:
        codes, cells = self.distinct(column)
        return cells.part(pattern).gather(codes)

    def numbers(self, column: str) -> Floats:
        """Return the numbers, with NaN for any other cell."""

        def convert(cells: pl.Series) -> Floats:
            if cells.dtype == pl.String:
                cells = self._with_points(cells)
            numbers = as_numbers(cells).cast(pl.Float64)
            # A 32-bit 2.2 would otherwise be above the threshold 2.2.
            return (numbers.round_sig_figs(7) if cells.dtype == pl.Float32 else numbers).to_numpy()

        return self.once("numbers", column, convert)

    def values(self, source: Source) -> Floats:
        assert source.value
        values = self.numbers(source.value)
        if source.else_value and np.isnan(values).any():
            return np.where(np.isnan(values), self.numbers(source.else_value), values)
        return values

    def units(self, source: Source, rows: Ints, blank: str) -> tuple[Ints, list[str]]:
        """Return the rows' positions among their units, and those units."""
        if not source.unit_column:
            return np.zeros(len(rows), np.int64), [blank]
        codes, cells = self.distinct(source.unit_column)
        is_present = np.bincount(codes[rows], minlength=len(cells.text)) > 0
        units = cells.part(source.unit_pattern).filter(is_present)
        return (np.cumsum(is_present) - 1)[codes[rows]], [unit or blank for unit in units]

    def seconds(self, column: str) -> Floats:
        """Return times in seconds since 1970, or offsets in seconds, with NaN for a blank."""
        if unit := self.dialect.offsets:
            numbers = self.numbers(column)
            if np.isnan(numbers).all() and self.text(column).count():
                raise self.refusal(column, "holds no numbers, but the mapping gives `offsets`")
            return numbers * SECONDS[unit]
        return self.once("seconds", column, lambda _: self._epoch(column))

    def is_date_only(self, column: str) -> bool:
        return not self.dialect.offsets and self.once("times", column, self._times).dtype == pl.Date

    def refusal(self, column: str, problem: str) -> InputError:
        return InputError(f"column {column!r} of the table {self.dialect.table!r} {problem}")

    def _with_points(self, text: pl.Series) -> pl.Series:
        mark = self.dialect.decimal
        try:
            return with_decimal_points(
                text.to_frame(), mark, self.dialect.separator or ","
            ).to_series()
        except InputError:
            raise self.refusal(
                text.name,
                "has commas or points that could mark decimals or thousands; give the mapping "
                '`decimal = "point"` or "comma"',
            ) from None

    def _epoch(self, column: str) -> Floats:
        times = self.once("times", column, self._times)
        if times.count() and not isinstance(times.dtype, pl.Datetime | pl.Date):
            raise self.refusal(
                column, 'holds no dates; if it counts time, give the table `offsets = "minutes"`'
            )
        micros = times.dt.epoch("us") if times.count() else times.cast(pl.Int64)
        return micros.to_numpy() / 1e6

    def _times(self, cells: pl.Series) -> pl.Series:
        if not cells.count():
            return cells
        if cells.dtype == pl.String:  # most databases write this form, and it is quick to read
            times = cells.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False, time_unit="us")
            if times.count() == cells.count() and (times.dt.year() > 1000).all():
                return times
        try:
            return as_times(cells, self.dialect.date_order)
        except InputError:
            raise self.refusal(
                cells.name,
                "holds text that is not a time, or dates whose day and month could be swapped; "
                'write them as 2024-01-31 14:00, or give the mapping `date_order = "dmy"` or "mdy"',
            ) from None

    def once(self, kind: str, column: str, convert: Callable[[pl.Series], Any]) -> Any:
        if (kind, column) not in self._converted:
            cells = self.frame[column]
            if not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
                cells = as_text(cells)
            self._converted[kind, column] = convert(cells)
        return self._converted[kind, column]


class Cells:
    """A column's distinct cells, as tidy text."""

    def __init__(self, cells: pl.Series) -> None:
        text = as_text(cells)
        self.text = text if cells.dtype.is_numeric() else tidy(text).cast(pl.String)

    @cached_property
    def keys(self) -> list[str]:
        return [value_key(cell) for cell in self.text.to_list()]

    def part(self, pattern: str | None) -> pl.Series:
        return self.text.str.extract(pattern) if pattern else self.text

    def meets(self, test: Test) -> Bools:
        passed = np.ones(len(self.text), bool)
        if test.one_of is not None:
            passed &= self.is_among(test.one_of)
        if test.other_than is not None:
            passed &= ~self.is_among(test.other_than)
        if test.matches is not None:
            passed &= self.text.str.contains(f"(?i){test.matches}").fill_null(False).to_numpy()
        if test.above is not None:
            passed &= as_numbers(self.text).to_numpy() > test.above
        if test.below is not None:
            passed &= as_numbers(self.text).to_numpy() < test.below
        return passed

    def is_among(self, values: Sequence[object]) -> Bools:
        wanted = set(map(value_key, values))
        return np.array([key in wanted for key in self.keys], bool)


class Sieve:
    """Keeps the rows that meet the first test of any filter."""

    def __init__(self, filters: list[Filter]) -> None:
        self._tests: dict[str, list[Test]] = {}
        for where in filters if all(filters) else ():
            column, test = next(iter(where.items()))
            self._tests.setdefault(column, []).append(test)
        # By column and type, since a table's files may differ in that.
        self._judged: dict[tuple[str, pl.DataType], pl.Series] = {}
        self._rejected: dict[tuple[str, pl.DataType], pl.Series] = {}

    def sifted(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Most rows go on codes that were rejected before, and each code is judged only once."""
        if not self._tests:
            return frame
        frame, has_learned = self._without_rejected(frame), False
        for column, tests in self._tests.items():
            key, codes = (column, frame[column].dtype), frame[column].unique()
            if len(new := codes.filter(~_is_in(codes, self._judged))):
                cells, has_learned = Cells(new), True
                is_wanted = np.any([cells.meets(test) for test in tests], axis=0)
                for known, more in ((self._judged, new), (self._rejected, new.filter(~is_wanted))):
                    known[key] = pl.concat(
                        [known.get(key, more.clear()), _copied(more)], rechunk=True
                    )
        return pl.DataFrame(map(_copied, self._without_rejected(frame) if has_learned else frame))

    def _without_rejected(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(~reduce(and_, (_is_in(frame[c], self._rejected) for c in self._tests)))


def _copied(cells: pl.Series) -> pl.Series:
    """Filtered text is a view, which would keep all the rejected rows in memory."""
    return cells + "" if cells.dtype == pl.String else cells


def _is_in(codes: pl.Series, known: dict[tuple[str, pl.DataType], pl.Series]) -> pl.Series:
    among = known.get((codes.name, codes.dtype), codes.clear())
    return codes.is_in(among.implode(), nulls_equal=True)


def value_key(value: object) -> str:
    """Spell a cell, or a value in the mapping, so that case, spaces and type do not matter."""
    key = "" if value is None else name_key(str(value))
    return key[:-2] if key.endswith(".0") and key[:-2].lstrip("-").isdigit() else key


def whole(text: pl.Series) -> pl.Series:
    """pandas writes the id 7 as 7.0 in any column that has a blank."""
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")
