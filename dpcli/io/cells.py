"""Reading numbers, flags and labels out of text, as people and databases spell them."""

from collections.abc import Callable

import polars as pl

from dpcli.io.columns import as_text, is_numeric, is_usable

# "None" is absent on purpose: it is a good label for an action or a category.
MISSING = ("", "na", "n/a", "<na>", "nan", "nat", "null", "(null)", "[null]", "\\n", ".")
SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
PADDING = " \t\r\n\u00a0\0"
FLAGS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(
    ("false", "f", "no", "n"), 0.0
)
# A result beyond an assay's range, such as "<0.01", is read as the limit.
DECORATION = r"^(?:[<>]=?|[≤≥~])\s*|\s*%$"
WIDE_DIGITS = [chr(ord(plain) + 0xFEE0) for plain in "0123456789.-"]


def per_distinct(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert each distinct cell once: columns repeat themselves, and text is slow."""
    distinct = column.drop_nulls().unique()
    converted = convert(distinct)
    return column.replace_strict(distinct, converted, default=None, return_dtype=converted.dtype)


def tidy(text: pl.Series) -> pl.Series:
    """Trim spaces, and turn every spelling of a missing value into null."""

    def tidy_distinct(cells: pl.Series) -> pl.Series:
        cells = cells.str.strip_chars(PADDING)
        return cells.set(cells.str.to_lowercase().is_in(MISSING + SPREADSHEET_ERRORS), None)

    return per_distinct(text, tidy_distinct)


def parse_numbers(text: pl.Series) -> pl.Series:
    """Read numbers, limits such as "> 89", and yes or no. Any other cell becomes null."""
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count():
        return plain

    def parse_distinct(cells: pl.Series) -> pl.Series:
        cells = cells.str.strip_chars(PADDING).str.to_lowercase().str.replace("−", "-")
        # Only full-width digits: normalising everything would read 10³ as 103.
        cells = cells.str.replace_many(WIDE_DIGITS, list("0123456789.-"))
        numbers = cells.str.replace_all(DECORATION, "").cast(pl.Float64, strict=False)
        flags = cells.replace_strict(FLAGS, default=None, return_dtype=pl.Float64)
        return numbers.zip_with(numbers.is_not_null(), flags)

    return per_distinct(text, parse_distinct)


def unread_cells(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return the cells that hold something, but from which no number was read."""
    return tidy(text.filter(numbers.is_null())).drop_nulls()


def as_numbers(column: pl.Series) -> pl.Series:
    """Return floats, with null for whatever is not a believable number."""
    if not is_numeric(column):
        column = parse_numbers(as_text(column))
    if column.dtype != pl.Float32:
        column = column.cast(pl.Float64)
    usable = is_usable(column)
    return column if usable.all() else column.set(~usable, None)


def tidy_labels(column: pl.Series) -> pl.Series:
    """Keep the type of ids or labels, but give missing ones a single spelling."""
    if column.dtype == pl.String:
        return tidy(column)
    return column.fill_nan(None) if column.dtype.is_float() else column


def as_ids(text: pl.Series) -> pl.Series:
    """Read text ids as integers only if nothing is lost: "007" and "1.10" stay text."""
    text = tidy(text)
    # pandas writes 7 as 7.0 when another row is missing, and R writes 100000 as 1e+05.
    whole = r"^(?:-?[1-9]\d{0,17}|0)(?:\.0)?$|^[1-9](?:\.\d{1,4})?e\+(?:0[5-9]|1[0-4])$"
    if not text.unique().str.contains(whole).all():
        return text
    integers = text.str.strip_suffix(".0").cast(pl.Int64, strict=False)
    return integers.zip_with(integers.is_not_null(), text.cast(pl.Float64).cast(pl.Int64))


def as_labels(text: pl.Series) -> pl.Series:
    """Read action labels: integers, decimals, true and false, or else the text itself."""
    column = as_ids(text)
    if column.dtype != pl.String:
        return column
    if column.str.to_lowercase().is_in(["true", "false"]).all():
        return column.str.to_lowercase() == "true"
    if column.unique().str.contains(r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?$").all():
        numbers = column.cast(pl.Float64)
        return numbers if numbers.n_unique() == column.n_unique() else column
    return column
