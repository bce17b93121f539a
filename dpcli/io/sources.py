"""Reading a table from wherever it was saved: a file, a folder of parts, or a pipe."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from dpcli.io.cells import as_ids, as_labels, parse_numbers, tidy, unread_cells
from dpcli.io.columns import ADDED_BY_STEPS, ROLES, as_text, find_name, require_plain_names
from dpcli.io.containers import Header, Table
from dpcli.io.decimals import with_decimal_points
from dpcli.io.delimited import TextCells
from dpcli.io.formats import read_file
from dpcli.io.inputs import opened, require_room
from dpcli.io.parts import DELTA_LOG, find_parts, partition, read_delta
from dpcli.io.settings import ReadingSettings
from dpcli.io.times import as_times
from dpcli.runtime.errors import InputError

CSV_SUMMARY = "csv"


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
    if os.path.isdir(path / DELTA_LOG):  # noqa: PTH112  (Path.is_dir raises in a closed folder)
        table = read_delta(path)
    elif os.path.isdir(path):  # noqa: PTH112
        table = _read_parts(path, settings)
    else:
        table = _read_file(path, settings)
    table.frame = plain_columns(table.frame)
    return table


def plain_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Undo what other tools add: an index column, dictionaries, and odd spellings of names."""
    require_plain_names(name.strip() for name in frame.columns)
    frame = frame.drop(pl.selectors.matches(r"^__index_level_\d+__$"))
    frame = frame.with_columns(c.ext.storage() for c in frame if isinstance(c.dtype, pl.Extension))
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
    with opened(path) as source:
        found = read_file(source, path, settings)
    table = _from_text(found, settings) if isinstance(found, TextCells) else found
    table.origins, table.digest = table.origins or (source.origin,), source.digest
    return table


def _from_text(cells: TextCells, settings: ReadingSettings) -> Table:
    frame = with_decimal_points(cells.frame, settings.decimal, cells.separator)
    return Table(frame, header=Header(summary={CSV_SUMMARY: {"blank_rows": cells.n_blank}}))


def _read_parts(folder: Path, settings: ReadingSettings) -> Table:
    """Read a folder's files as one table, with the columns of its `column=value` subfolders."""
    paths, origins = find_parts(folder)
    digest, parts, n_rows = hashlib.sha256(), [], 0
    keys: set[str] = set()
    for path in paths:
        with opened(path, f"a file in the folder {folder}") as source:
            part = read_file(source, path, settings)
        relative = path.relative_to(folder)
        added = {key: value for key, value in partition(relative).items() if key not in part.frame}
        part.frame = part.frame.with_columns(
            pl.repeat(value, len(part.frame), dtype=pl.String).alias(key)
            for key, value in added.items()
        )
        require_room(n_rows := n_rows + len(part.frame), 0)
        parts.append(part)
        keys.update(added)
        origins.append(source.origin)
        digest.update(f"{relative.parent.as_posix()}:{source.digest}".encode())
    texts = [part for part in parts if isinstance(part, TextCells)]
    if 0 < len(texts) < len(parts):
        raise InputError(f"the folder {folder} mixes text files with others; keep one table in it")
    frame = _joined([part.frame for part in parts], folder)
    for part in parts:
        part.frame = part.frame.clear()
    # Whole columns are quicker to gather from. One at a time, so as not to hold the table twice.
    frame = pl.DataFrame([frame.drop_in_place(name).rechunk() for name in frame.columns])
    if texts:  # the whole table settles the decimal mark, which one part may leave open
        n_blank = sum(text.n_blank for text in texts)
        table = _from_text(TextCells(frame, texts[0].separator, n_blank), settings)
    else:
        table = Table(frame.with_columns(as_ids(frame[key]) for key in keys))
    table.origins, table.digest = tuple(origins), digest.hexdigest()
    return table


def _joined(frames: Sequence[pl.DataFrame], folder: Path) -> pl.DataFrame:
    if len({frozenset(frame.columns) for frame in frames}) > 1:
        raise InputError(f"the files in {folder} have different columns; keep one table in it")
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise InputError(f"the files in {folder} have different column types") from None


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
