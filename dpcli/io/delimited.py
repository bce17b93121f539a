"""Reading CSV and TSV as R, spreadsheets and SQL clients save them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import IO

import polars as pl

from dpcli.io.columns import require_plain_names
from dpcli.io.inputs import require_distinct_names, require_room
from dpcli.io.quotes import with_regular_quotes
from dpcli.runtime.errors import InputError

SEPARATORS = "\t;,|"
SAMPLE_ROWS, SAMPLE_CHARACTERS = 200, 2_000_000
SQL_FOOTER = re.compile(
    r"(?:\n\(\d+ row(?:s|\(s\))?(?: affected)?\)\s*?|\n\d+ rows? selected\.\s*?"
    r"|\nCompletion time: \S+\s*?)+$"
)


@dataclass
class TextCells:
    frame: pl.DataFrame
    separator: str
    n_blank: int  # blank or decorative rows that were dropped


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    header_lines: int  # the header and whatever is above it
    agreement: float  # share of the sampled rows that are as wide as the table


def decode(file: IO[bytes], name: str, encoding: str) -> str:
    try:
        with io.TextIOWrapper(file, encoding) as text:
            return text.read().removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is not a text encoding") from None
    except UnicodeError:
        raise InputError(
            f"{name} is neither Parquet nor text in {encoding}; name its encoding with "
            "`dpcli prepare --encoding` (Excel on Windows writes cp1252 or utf-16), or give it "
            "the suffix of its format"
        ) from None


def split_text(text: str, name: str) -> TextCells:
    if footer := SQL_FOOTER.search(text, max(len(text) - 200, 0)):
        text = text[: footer.start()]
    require_room(text.count("\n") - 1, 0)
    layout = _find_layout(text[:SAMPLE_CHARACTERS], name)
    text = "".join(text.split("\n", layout.header_lines)[layout.header_lines :])
    body = with_regular_quotes(text, layout.separator, len(layout.names), name).encode()
    del text
    cells = _split_cells(body, layout, name)
    is_filler = _is_filler(cells, layout.names)
    frame = cells.filter(~is_filler)
    if frame[:, -1].has_nulls():  # polars pads short rows silently
        _require_whole_rows(body, layout, name)
    # A column without a name holds row numbers, or nothing.
    named = {old: new for old, new in zip(frame.columns, layout.names, strict=True) if new}
    frame = frame.select(list(named)).rename(named)
    return TextCells(frame, layout.separator, int(is_filler.sum()))


def _find_layout(sample: str, name: str) -> _Layout:
    csv.field_size_limit(max(csv.field_size_limit(), SAMPLE_CHARACTERS))
    layouts = [layout for mark in SEPARATORS if (layout := _layout_with(sample, mark))]
    if not layouts:
        raise InputError(
            f"{name} is neither Parquet nor a table with a row of column names separated by "
            "commas, semicolons, tabs or bars"
        )
    layout = max(layouts, key=lambda layout: (round(layout.agreement, 1), len(layout.names)))
    require_distinct_names(layout.names)
    require_plain_names(layout.names)
    return layout


def _layout_with(sample: str, separator: str) -> _Layout | None:
    """Find the header: the first row that is as wide as the table and names most of it."""
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    try:
        rows = [
            ([cell.strip() for cell in row], reader.line_num) for row in islice(reader, SAMPLE_ROWS)
        ]
    except csv.Error:
        return None
    rows = [(row, line) for row, line in rows if any(row)]
    widths = Counter(len(row) for row, _ in rows if len(row) > 1)
    if not widths:
        return None
    width = max(widths, key=lambda width: (widths[width], width))
    n_used = len({i for row, _ in rows if len(row) == width for i, cell in enumerate(row) if cell})
    for position, (row, line) in enumerate(rows):
        if abs(len(row) - width) > 1 or sum(map(bool, row)) < max(n_used - 1, 2):
            continue
        if _is_data(row):
            return None  # it must not be quoted in a message as column names
        below = [other for other, _ in rows[position + 1 :]]
        if len(row) != width and below and len(below[0]) == width and not _numbers(below[0]):
            continue  # a title that happens to hold separators
        if len(row) < width:  # a separator ends each data row, or R has left out its row names
            ends_empty = not any(other[-1] for other in below if len(other) == width)
            row = [*row, ""] if ends_empty else ["", *row]
        return _Layout(separator, row if row[-1] else row[:width], line, widths[width] / len(rows))
    return None


def _numbers(row: list[str]) -> list[str]:
    return [cell for cell in row if re.fullmatch(r"[-+]?\d[\d.,:/ -]*", cell)]


def _is_data(row: list[str]) -> bool:
    """Later columns may be named 0, 1, 2, but no header holds other numbers or dates."""
    numbers = _numbers(row)
    is_numbering = len(set(numbers)) == len(numbers) and all(map(str.isdigit, numbers))
    return bool(_numbers(row[:2])) or not is_numbering


def _split_cells(body: bytes, layout: _Layout, name: str) -> pl.DataFrame:
    # With a header of our own, the first row need not be a full one.
    header = layout.separator.join(f"c{i}" for i in range(len(layout.names))) + "\n"
    try:
        return pl.read_csv(header.encode() + body, separator=layout.separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        _require_whole_rows(body, layout, name)
        raise InputError(f"{name} has a stray or unclosed quotation mark") from None


def _is_filler(cells: pl.DataFrame, names: list[str]) -> pl.Series:
    """Mark blank rows, rules of dashes, and the header repeated where files were joined."""
    rows = cells.with_row_index().lazy()
    for column, name in zip(cells.columns, names, strict=True):
        cell = pl.col(column).fill_null("").str.strip_chars(" \t\ufeff")
        rows = rows.filter(cell.str.contains("^-*$") | (cell == name)).collect().lazy()
    return pl.int_range(len(cells), eager=True).is_in(rows.collect()["index"].to_list())


def _require_whole_rows(body: bytes, layout: _Layout, name: str) -> None:
    lines = pl.Series(re.sub(rb'"[^"]*"', b"q", body).decode().split("\n"))
    widths = lines.str.count_matches(layout.separator, literal=True) + 1
    is_blank = lines.str.strip_chars(" \t" + layout.separator) == ""
    is_ragged = (widths > len(layout.names)) | ((widths < len(layout.names)) & ~is_blank)
    if is_ragged.any():
        raise InputError(
            f"{name} has {is_ragged.sum()} rows with more or fewer cells than its "
            f"{len(layout.names)} columns, the first being row {is_ragged.arg_true()[0] + 1} below "
            "the header; it may be truncated, end with a note, or hold an unquoted separator"
        )
