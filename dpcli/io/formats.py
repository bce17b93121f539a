"""The formats that a table can be read from, each by its own library."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import IO

import polars as pl

from dpcli.io import storage
from dpcli.io.columns import quoted
from dpcli.io.containers import SOURCE_KINDS, Table
from dpcli.io.delimited import TextCells, decode, split_text
from dpcli.io.inputs import Input, refusing
from dpcli.io.settings import ReadingSettings
from dpcli.io.suffixes import ARROW, COMPRESSED, STATISTICAL, UNREAD, WORKBOOKS
from dpcli.runtime.errors import InputError

XLS_MAGIC = b"\xd0\xcf\x11\xe0"
XPT_RECORD = 80  # bytes
EXCEL_DAY_ZERO = "1899-12-31 "


def _with_arrow(codec: str) -> Callable[[IO[bytes]], IO[bytes]]:
    def decompressing(file: IO[bytes]) -> IO[bytes]:
        import pyarrow as pa

        return pa.input_stream(file, compression=codec)

    return decompressing


# By their first bytes, so that they are also read from a pipe.
DECOMPRESSORS: dict[bytes | tuple[bytes, ...], Callable[..., io.BufferedIOBase | IO[bytes]]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": _with_arrow("zstd"),
    b"\x04\x22\x4d\x18": _with_arrow("lz4"),
}


def read_file(source: Input, path: PurePath, settings: ReadingSettings) -> Table | TextCells:
    """Read the table in a file whose name is `path`. Any unknown suffix means delimited text."""
    source, suffix = _unpacked(source, path)
    name = source.name
    if suffix in UNREAD:
        raise InputError(f"{name} is a {suffix} file, which is not read; save it as Parquet or CSV")
    with refusing(f"{name} is truncated, damaged or encrypted, or is no {suffix or 'text'} file"):
        if source.starts_with(storage.PARQUET_MAGIC):
            table = storage.parse(source)
            table.require(*SOURCE_KINDS)
            assert isinstance(table, Table)
            return table
        # Reporting systems give text the suffix .xls so that Excel opens it.
        if suffix in WORKBOOKS and source.starts_with((storage.ZIP_MAGIC, XLS_MAGIC)):
            return split_text(_sheet_as_text(source, settings.sheet), name)
        if suffix == ".xpt" and source.size % XPT_RECORD:  # it has no count of rows
            raise InputError(f"{name} is a truncated SAS transport file")
        if suffix in STATISTICAL:
            return Table(_read_statistical(source.file, STATISTICAL[suffix], settings.encoding))
        if suffix in ARROW or source.starts_with(b"ARROW1"):
            return Table(_read_arrow(source))
        if source.starts_with(storage.ZIP_MAGIC):
            if f"{storage.HEADER_KEY}.npy" not in zipfile.ZipFile(source.file).namelist():
                raise InputError(
                    f"{name} is a workbook or zip file; give it a name with its suffix"
                )
            source.file.seek(0)
            storage.parse(source).require(*SOURCE_KINDS)
        return split_text(decode(source.file, name, settings.encoding), name)


def _unpacked(source: Input, path: PurePath) -> tuple[Input, str]:
    """Return the file without its compression, and the suffix that it had before."""
    inner = PurePath(path.stem) if path.suffix.lower() in COMPRESSED else path
    with refusing(f"{source.name} is a truncated, damaged or encrypted compressed file"):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(source.file) as archive:
                files = [n for n in archive.namelist() if n[-1] != "/" and "__MACOSX" not in n]
                if len(files) != 1:
                    raise InputError(f"{source.name} holds {len(files)} files; unzip it first")
                inner, source = PurePath(files[0]), _holding(source, archive.read(files[0]))
        for magic, decompressing in DECOMPRESSORS.items():
            if source.starts_with(magic):
                source = _holding(source, decompressing(source.file).read())
    return source, inner.suffix.lower()


def _holding(source: Input, content: bytes) -> Input:
    return replace(source, file=io.BytesIO(content))


def _sheet_as_text(source: Input, sheet: str | None) -> str:
    """Spell a sheet as TSV, so that titles, blank rows and words among numbers read as in text."""
    import fastexcel

    book = fastexcel.read_excel(source.file.read())
    if sheet is None:
        sheets = (book.load_sheet(name, header_row=None) for name in book.sheet_names)
        filled = [found.name for found in sheets if found.visible == "visible" and found.height]
        if not filled:
            raise InputError(f"{source.name} is empty")
        sheet = filled[0] if len(filled) == 1 else None
    if sheet is None or sheet not in book.sheet_names:
        raise InputError(
            f"{source.name} has the sheets {quoted(book.sheet_names)}; "
            "choose one with `dpcli prepare --sheet`"
        )
    text = book.load_sheet(sheet, header_row=None, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, dtypes="float").to_polars()
    return pl.DataFrame(list(map(_exact_cells, text, numbers))).write_csv(
        separator="\t", include_header=False
    )


def _exact_cells(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undo fastexcel's rounding to nine decimals, and the day that it gives to clock times."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    text = text.zip_with(~is_rounded, numbers.cast(pl.String))
    times = text.filter(text.str.contains(r"^\d{4}-\d\d-\d\d "))
    is_clock = times.str.starts_with(EXCEL_DAY_ZERO).all()
    return text.str.strip_prefix(EXCEL_DAY_ZERO) if is_clock else text


def _read_statistical(file: IO[bytes], reader: str, encoding: str) -> pl.DataFrame:
    """Read SAS, Stata or SPSS. A column gives its labels if every code has one, unless a flag."""
    import pyreadstat

    given = {} if encoding == "utf-8" else {"encoding": encoding}  # most files name their own
    frame, about = getattr(pyreadstat, reader)(file, output_format="polars", **given)
    for name, labels in about.variable_value_labels.items():
        codes = set(frame[name].drop_nulls().unique())
        if codes <= labels.keys() and not codes <= {0, 1}:
            frame = frame.with_columns(
                frame[name].replace_strict({code: labels[code] for code in codes}, default=None)
            )
    return frame


def _read_arrow(source: Input) -> pl.DataFrame:
    from pyarrow import feather, ipc

    from dpcli.io.arrow import from_arrow

    if source.starts_with(b"\xff\xff\xff\xff"):  # Arrow's other layout, for streams
        return from_arrow(ipc.open_stream(source.file).read_all())
    return from_arrow(feather.read_table(source.file))
