"""Writing a table as CSV or TSV that a spreadsheet shows as it is, and never runs."""

import polars as pl

# A spreadsheet takes these for the start of a formula, unless the cell is just a number.
FORMULA = r"^\s*[-+=@]|^[\t\r]"


def as_delimited(frame: pl.DataFrame, separator: str = ",") -> bytes:
    """Spell a list as JSON, and put an apostrophe before text that could be a formula."""
    names = _inert(pl.Series(frame.columns, dtype=pl.String))
    cells = pl.DataFrame([_cells(c).alias(name) for c, name in zip(frame, names, strict=True)])
    return cells.write_csv(separator=separator).encode()


def _cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        record = column.to_frame("v").to_struct().struct.json_encode()
        return record.str.slice(len('{"v":')).str.head(-1).set(column.is_null(), None)
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _inert(column.cast(pl.String))
    return column


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    return text.zip_with(~is_formula.fill_null(False), "'" + text)
