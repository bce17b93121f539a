"""Telling quotation marks that wrap a cell from those that someone typed in a note.

Many programs write TSV without any quoting. Two stray marks there look like one long cell, which
would swallow the rows between them.
"""

import re

import polars as pl

from dpcli.runtime.errors import InputError

# A note may happen to have as many commas in a line as the table has, but not in this many lines.
SWALLOWED_ROWS = 3


def with_regular_quotes(text: str, separator: str, width: int, name: str) -> str:
    """Return the rows with every quotation mark either wrapping a cell or doubled inside one."""
    if '"' not in text:
        return text
    mark = f"\\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{mark}\n]*)'
    lines = pl.Series(text.split("\n"))
    is_irregular = ~lines.str.contains(rf"^{cell}(?:{mark}{cell})*$")
    if not is_irregular.any():
        return text
    widths = lines.str.count_matches(separator, literal=True) + 1
    is_blank = lines.str.strip_chars() == ""
    # A mark that opens on the last line alone is more likely a file that was cut short.
    last = (~is_blank).arg_true()[-1]
    is_cut = is_irregular.arg_true()[0] == last and re.search(rf'{mark}"[^"]*$', lines[last])
    if ((widths >= width) | is_blank).all() and not is_cut:  # each line is a row
        rows = (lines.filter(is_irregular) + separator).str.extract_all(
            rf"(?:{cell}|[^{mark}]*){mark}"
        )
        cells = pl.element().str.head(-1)
        quoted = '"' + cells.str.replace_all('"', '""', literal=True) + '"'
        rows = rows.list.eval(
            pl.when(cells.str.contains(f"^{cell}$")).then(cells).otherwise(quoted)
        )
        mended = rows.list.join(separator)
        if (rows.list.len() == width).all():
            return lines.scatter(is_irregular.arg_true(), mended).str.join("\n").item()
    is_inside = lines.str.count_matches('"', literal=True).cum_sum() % 2 == 1
    runs = (is_inside & (widths == width)).rle().struct.unnest().filter("value")
    is_wellformed = pl.Series([text]).str.contains(rf"^{cell}(?:[{mark}\n]{cell})*$").item()
    if not is_wellformed or (runs["len"] > SWALLOWED_ROWS).any():
        raise InputError(
            f"{name} has a stray or unclosed quotation mark, at or below row "
            f"{is_irregular.arg_true()[0] + 1}; save it again with its text cells quoted"
        )
    return text
