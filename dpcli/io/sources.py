"""Reading a table from wherever it was saved: Parquet, a folder of parts, CSV or TSV."""

import hashlib
import os
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from dpcli.io import storage
from dpcli.io.cells import as_ids, as_labels, parse_numbers, tidy, unread_cells
from dpcli.io.columns import ADDED_BY_STEPS, ROLES, as_text, find_name, require_plain_names
from dpcli.io.containers import TRANSITION_KINDS, Header, Table
from dpcli.io.delimited import parse_delimited
from dpcli.io.settings import ReadingSettings
from dpcli.io.times import as_times
from dpcli.runtime.errors import InputError

CSV_SUMMARY = "csv"
SPARK_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_table(source: str | os.PathLike[str]) -> Table:
    """Read a transition table from a file or folder, or from standard input if `source` is `-`.

    A CSV file's columns are given their types, and a `step` written as text is read.
    """
    table = read_extract(source)
    table.frame = table.frame.with_columns(
        _typed(column)
        for column in table.frame
        if column.dtype == pl.String and (is_from_csv(table) or column.name == "step")
    )
    return table


def is_from_csv(table: Table) -> bool:
    """Say whether text in this table is text only because the file had no types."""
    return CSV_SUMMARY in table.header.summary and table.header.kind == "table"


def read_extract(source: str | os.PathLike[str], settings: ReadingSettings | None = None) -> Table:
    """Read a table for `prepare`, which knows the columns' roles: text is left as text."""
    path, settings = Path(source), settings or ReadingSettings()
    table = _read_parts(path) if path.is_dir() else _read_file(path, settings)
    table.frame = plain_columns(table.frame)
    return table


def plain_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Undo what other tools add: an index column, dictionaries, and odd spellings of names."""
    require_plain_names(name.strip() for name in frame.columns)
    frame = frame.drop(pl.selectors.matches(r"^__index_level_\d+__$"))
    frame = frame.cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})
    frame = frame.with_columns(as_text(column) for column in frame if column.dtype == pl.Binary)
    names = {name: name.strip() for name in frame.columns}
    for reserved in ROLES + ADDED_BY_STEPS:
        if spelling := find_name(reserved, names):
            names[spelling] = reserved
    if len(set(names.values())) < len(names):
        raise InputError("some column names differ only in stray spaces; rename them")
    return frame.rename(names)


def _read_file(path: Path, settings: ReadingSettings) -> Table:
    name = storage.describe(path)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{name} is a workbook; save its sheet as CSV")
    payload, origin = storage.read_bytes(path)
    if payload.startswith((storage.PARQUET_MAGIC, storage.ZIP_MAGIC)):
        return _parse_parquet(payload, origin, name, *TRANSITION_KINDS)
    frame, n_blank = parse_delimited(payload, name, settings)
    header = Header(summary={CSV_SUMMARY: {"blank_rows": n_blank}})
    digest = hashlib.sha256(payload).hexdigest()
    return Table(frame, header=header, origins=(origin,), digest=digest)


def _parse_parquet(payload: bytes, origin: os.stat_result, name: str, *kinds: str) -> Table:
    table = storage.parse(payload, origin, name)
    table.require(*kinds)
    assert isinstance(table, Table)
    return table


def _read_parts(folder: Path) -> Table:
    """Read what Spark, DuckDB or Arrow wrote as a folder, with its `column=value` subfolders."""
    paths = [
        path
        for path in sorted(folder.rglob("*.parquet"))
        if path.is_file()
        and not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"the folder {folder} holds no Parquet file")
    digest, frames, origins = hashlib.sha256(), [], []
    for path in paths:
        payload, origin = storage.read_bytes(path)
        # A partition's folder name can be a patient's id, so messages do not show it.
        part = _parse_parquet(payload, origin, f"a part of {folder}", *TRANSITION_KINDS)
        frames.append(_with_partition(part.frame, path.relative_to(folder)))
        digest.update(f"{path.parent.relative_to(folder)}:{part.digest}".encode())
        origins.append(origin)
    if len({frozenset(frame.columns) for frame in frames}) > 1:
        raise InputError(f"the Parquet files in {folder} have different columns")
    try:
        frame = pl.concat(frames, how="diagonal_relaxed").rechunk()
    except pl.exceptions.PolarsError:
        raise InputError(f"the Parquet files in {folder} have different column types") from None
    keys = [name for name in frame.columns if name not in part.frame.columns]
    frame = frame.with_columns(as_ids(frame[name]) for name in keys)
    return Table(frame, origins=tuple(origins), digest=digest.hexdigest())


def _with_partition(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return frame.with_columns(
        pl.lit(None if value == SPARK_NULL else value, pl.String).alias(name)
        for name, value in pairs
        if name not in frame.columns
    )


def _typed(text: pl.Series) -> pl.Series:
    if text.name in ("trajectory_id", "patient_id"):
        return as_ids(text)
    if text.name in ("action", "outcome", "cluster"):
        return as_labels(text)
    if text.name == "step":
        return as_times(text)
    numbers = parse_numbers(text)
    n_unread = len(unread_cells(text, numbers))
    # A few stray words become nulls, which steps refuse; as text the column would go unused.
    is_numbers = text.str.contains(r"\d").any() and numbers.count() > n_unread
    return numbers if is_numbers or (numbers.count() and not n_unread) else tidy(text)
