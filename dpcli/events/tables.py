"""Finding a mapping's tables, and reading them a batch of rows at a time."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from dpcli.events.mapping import DataMap, Filter, Source, StaysMap, Test
from dpcli.events.units import SECONDS
from dpcli.io.cells import as_numbers, tidy
from dpcli.io.columns import as_text, find_name, name_key, quoted
from dpcli.io.decimals import with_decimal_points
from dpcli.io.times import as_times
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

BATCH_ROWS = 1_000_000
SUFFIXES = (".parquet", ".csv.gz", ".csv", ".tsv.gz", ".tsv")

Reader = TypeVar("Reader", bound=Source | StaysMap)
Use = TypeVar("Use")


@dataclass(frozen=True)
class EventTable:
    """A table that was found. It has no parts if it is optional and absent."""

    name: str
    parts: list[Path]
    mapping: DataMap

    def batches(self, readers: Sequence[Source | StaysMap]) -> Iterator["Batch"]:
        """Yield the rows that may concern the readers, with the columns that they name."""
        columns = list(dict.fromkeys(c for reader in readers for c in reader.columns()))
        filters = [where for r in readers for where in (r.where, *([r.ends] if r.ends else []))]
        for part in self.parts:
            with self._reading():
                rows, separator = _scan(part)
                names = rows.collect_schema().names()
                found = {column: find_name(column, names) for column in columns}
                rows = rows.select(pl.col(name).alias(c) for c, name in found.items() if name)
                for frame in rows.collect_batches(chunk_size=BATCH_ROWS):
                    blank = [pl.lit(None, pl.String).alias(c) for c in columns if not found[c]]
                    batch = Batch(frame, self, separator).narrowed(filters, blank)
                    if len(batch.frame):
                        yield batch

    def schemas(self) -> list[pl.Schema]:
        with self._reading():
            return [_scan(part)[0].collect_schema() for part in self.parts]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(
                f"cannot open the table {self.name!r} ({type(error).__name__}); with --scheduler, "
                "every worker must see the folder at the same path"
            ) from None
        except (
            pl.exceptions.ComputeError,
            pl.exceptions.NoDataError,
            pl.exceptions.SchemaError,
            OSError,
            EOFError,
            zlib.error,
        ):
            raise InputError(
                f"the table {self.name!r} cannot be read: it is empty, truncated or damaged, has "
                "rows with too many cells or stray quotation marks, or is not saved as UTF-8"
            ) from None


def find_tables(folder: Path, mapping: DataMap) -> dict[str, EventTable]:
    """Find every table that the mapping reads, and refuse a missing table or column by name."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the folder that holds the tables")
    tables, missing = {}, []
    for name in dict.fromkeys(reader.table for _, reader in mapping.readers()):
        path = Path(mapping.tables[name].path)
        parts = _parts(folder, path.parts) or _parts(folder, path.parts[-1:])
        tables[name] = EventTable(name, parts, mapping)
        if not parts and (name == mapping.stays.table or not mapping.tables[name].optional):
            missing.append(str(path))
    if missing:
        raise InputError(
            f"{folder} lacks the table{'s' * (len(missing) > 1)} {quoted(missing)}, as .parquet, "
            ".csv or .csv.gz, or as a folder of such files"
        )
    zoned: dict[bool, str] = {}
    for name, table in tables.items():
        for schema in table.schemas():
            _require_columns(table, schema.names())
            for column in mapping.time_columns(name):
                dtype = schema.get(find_name(column, schema.names()) or "")
                if isinstance(dtype, pl.Datetime):
                    zoned[dtype.time_zone is not None] = f"{column!r} of {name!r}"
    if len(zoned) > 1:
        raise InputError(
            f"column {zoned[True]} has a time zone and column {zoned[False]} has none, so their "
            "times cannot be compared; give both a zone"
        )
    return tables


def by_table(
    tables: dict[str, EventTable], readers: Sequence[tuple[Reader, Use]]
) -> Iterator[tuple[EventTable, list[tuple[Reader, Use]]]]:
    """Group readers so that each file is read once, although it may go by several names."""
    groups: dict[object, list[tuple[Reader, Use]]] = {}
    for reader, use in readers:
        table = tables[reader.table]
        if table.parts:
            offsets = table.mapping.tables[table.name].offsets
            groups.setdefault((offsets, *table.parts), []).append((reader, use))
    for group in groups.values():
        yield tables[group[0][0].table], group


def _require_columns(table: EventTable, present: list[str]) -> None:
    optional = table.mapping.tables[table.name].optional_columns
    for variable, reader in table.mapping.readers():
        needed = dict.fromkeys(reader.columns() if reader.table == table.name else [])
        if lacking := [c for c in needed if c not in optional and not find_name(c, present)]:
            raise InputError(
                f"the table {table.name!r} lacks the column{'s' * (len(lacking) > 1)} "
                f"{quoted(lacking)}, which the mapping names for {variable}"
            )


def _parts(folder: Path, steps: Sequence[str]) -> list[Path]:
    """Follow a relative path whatever its letter case, to a file or to a folder of files."""
    try:
        entries = {entry.name.lower(): entry for entry in sorted(folder.iterdir())}
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    if not steps:
        return _files_under(folder)
    name, *rest = steps
    for suffix in () if rest else (*SUFFIXES, ""):
        if entry := entries.get(name.lower() + suffix):
            return _files_under(entry) if entry.is_dir() else [entry.resolve()]
    entry = entries.get(name.lower())
    return _parts(entry, rest) if entry and entry.is_dir() else []


def _files_under(folder: Path) -> list[Path]:
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(step.startswith(("_", ".")) for step in path.relative_to(folder).parts)
    ]
    # One format only: a folder often keeps the same rows both as Parquet and as text.
    for kinds in (SUFFIXES[:1], SUFFIXES[1:]):
        if found := [path.resolve() for path in paths if path.name.lower().endswith(kinds)]:
            return found
    return []


def _scan(path: Path) -> tuple[pl.LazyFrame, str | None]:
    """Return the rows, and the separator if the file is text."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return pl.scan_parquet(path, glob=False), None
    with gzip.open(path) if magic.startswith(b"\x1f\x8b") else path.open("rb") as text:
        header = text.readline(1_000_000).decode(errors="replace")
    if "\0" in header:
        raise OSError
    separator = max(",;\t|", key=header.count)
    return pl.scan_csv(path, separator=separator, infer_schema=False, glob=False), separator


@dataclass(eq=False)
class Batch:
    """Some rows of a table. Each column is converted once, however many variables read it."""

    frame: pl.DataFrame
    table: EventTable
    separator: str | None
    _converted: dict[tuple[str, str], Any] = field(default_factory=dict)

    def narrowed(self, filters: list[Filter], blank: list[pl.Expr]) -> "Batch":
        """Keep the rows that meet the first test of any filter: most rows concern no variable."""
        frame = self.frame
        firsts = [next(iter(tests.items()), ("", Test())) for tests in filters]
        if all(column in frame.columns for column, _ in firsts):
            kept = []
            for column in dict(firsts):
                cells = frame[column].unique()
                text = _Cells(cells)
                passed = np.any([text.meets(t) for c, t in firsts if c == column], axis=0)
                wanted = cells.filter(passed).implode()
                kept.append(frame[column].is_in(wanted, nulls_equal=True))
            frame = frame.filter(pl.any_horizontal(kept))
        return Batch(frame.with_columns(blank), self.table, self.separator)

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

    def distinct(self, column: str) -> tuple[Ints, "_Cells"]:
        """Return each row's position among the column's distinct cells, and those cells."""

        def encode(cells: pl.Series) -> tuple[Ints, _Cells]:
            unique = cells.drop_nulls().unique()
            codes = cells.replace_strict(
                unique, np.arange(len(unique)), default=len(unique), return_dtype=pl.Int64
            )
            return codes.to_numpy(), _Cells(unique.extend_constant(None, 1))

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
        if unit := self.table.mapping.tables[self.table.name].offsets:
            numbers = self.numbers(column)
            if np.isnan(numbers).all() and self.text(column).count():
                raise self.refusal(column, "holds no numbers, but the mapping gives `offsets`")
            return numbers * SECONDS[unit]
        return self.once("seconds", column, lambda _: self._epoch(column))

    def is_date_only(self, column: str) -> bool:
        is_offsets = self.table.mapping.tables[self.table.name].offsets
        return not is_offsets and self.once("times", column, self._times).dtype == pl.Date

    def refusal(self, column: str, problem: str) -> InputError:
        return InputError(f"column {column!r} of the table {self.table.name!r} {problem}")

    def _with_points(self, text: pl.Series) -> pl.Series:
        mark = self.table.mapping.decimal
        try:
            return with_decimal_points(text.to_frame(), mark, self.separator or ",").to_series()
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
            return as_times(cells, self.table.mapping.date_order)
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


class _Cells:
    """A column's distinct cells, as tidy text."""

    def __init__(self, cells: pl.Series) -> None:
        self.text = tidy(as_text(cells)).cast(pl.String)
        self._keys: pl.Series | None = None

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
        if self._keys is None:
            self._keys = comparable(self.text)
        return self._keys.is_in([value_key(value) for value in values]).to_numpy()


def comparable(text: pl.Series) -> pl.Series:
    """Spell cells as `value_key` spells the mapping's values."""
    text = text.fill_null("").str.to_lowercase().str.replace_all(r"\s+", "_")
    return whole(text)


def value_key(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return name_key(f"{value:.0f}" if is_whole else str(value))


def whole(text: pl.Series) -> pl.Series:
    """pandas writes the id 7 as 7.0 in any column that has a blank."""
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")
