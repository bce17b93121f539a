"""Finding a mapping's tables, and reading them a batch of rows at a time."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import polars as pl

from dpcli.events.batch import Batch, Dialect, Sieve
from dpcli.events.mapping import DataMap, Source, StaysMap
from dpcli.io.columns import find_name, quoted
from dpcli.runtime.errors import InputError

BATCH_ROWS = 500_000
SUFFIXES = (".parquet", ".csv.gz", ".csv", ".tsv.gz", ".tsv")

Reader = TypeVar("Reader", bound=Source | StaysMap)
Use = TypeVar("Use")


@dataclass(frozen=True)
class EventTable:
    """A table that was found. It has no parts if it is optional and absent."""

    name: str
    parts: list[Path]
    mapping: DataMap

    def batches(self, readers: Sequence[Source | StaysMap]) -> Iterator[Batch]:
        """Yield the rows that may concern the readers, with the columns that they name.

        Few rows of a large table may be wanted, so those are gathered until they fill a batch.
        """
        columns = list(dict.fromkeys(c for reader in readers for c in reader.columns()))
        sieve = Sieve([where for r in readers for where in (r.where, *filter(None, [r.ends]))])
        frames = (
            (sieve.sifted(frame), separator)
            for part in self.parts
            for frame, separator in self._frames(part, columns)
        )
        for (_, separator), alike in groupby(frames, lambda pair: (pair[0].schema, pair[1])):
            offsets = self.mapping.tables[self.name].offsets
            dialect = Dialect(
                self.name, offsets, separator, self.mapping.decimal, self.mapping.date_order
            )
            held: list[pl.DataFrame] = []
            for frame, _ in alike:
                held.append(frame)
                if sum(map(len, held)) >= BATCH_ROWS:
                    yield Batch(pl.concat(held, rechunk=True), dialect)
                    held = []
            if any(map(len, held)):
                yield Batch(pl.concat(held, rechunk=True), dialect)

    def _frames(self, part: Path, columns: list[str]) -> Iterator[tuple[pl.DataFrame, str | None]]:
        with self._reading():
            rows, separator = _scan(part)
            names = rows.collect_schema().names()
            found = {column: find_name(column, names) for column in columns}
            blank = pl.lit(None, pl.String)
            rows = rows.select(**{c: pl.col(name) if name else blank for c, name in found.items()})
            for frame in rows.collect_batches(chunk_size=BATCH_ROWS):
                yield frame, separator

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
