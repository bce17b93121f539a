"""Reading other programs' Parquet and Arrow files, whose types polars does not all know."""

import re
from collections.abc import Sequence
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dpcli.io.inputs import refusing, require_distinct_names, require_room

TEXT = (pa.string(), pa.large_string(), pa.string_view())
NAMED_ZONE = re.compile(r"UTC|[A-Z][A-Za-z]+(/[\w+-]+)+")
DAY_MS = 86_400_000
INTERVAL_MS = np.array([30 * DAY_MS, DAY_MS, 1])  # months of 30 days, as in PostgreSQL and DuckDB


def read_parquet(file: IO[bytes]) -> pl.DataFrame:
    stored = pq.ParquetFile(file)
    names = stored.schema_arrow.names
    require_distinct_names(names)
    require_room(stored.metadata.num_rows, len(names))
    intervals = {leaf.path for leaf in stored.schema if leaf.converted_type == "INTERVAL"}
    # A column at a time, so as not to hold the table twice.
    columns = (_series(name, stored.read([name], use_threads=False)) for name in names)
    return pl.DataFrame([_duration(c) if c.name in intervals else c for c in columns])


def from_arrow(table: pa.Table) -> pl.DataFrame:
    names: Sequence[str] = table.column_names
    require_distinct_names(names)
    return pl.DataFrame([_series(name, table) for name in names])


def _series(name: str, table: pa.Table) -> pl.Series:
    with refusing(f"column {name!r} has a type that is not read; save the table without it"):
        return _converted(name, table)


def _converted(name: str, table: pa.Table) -> pl.Series:
    column = table[name]
    if pa.types.is_dictionary(column.type) and column.type.value_type in TEXT:
        return pl.DataFrame(table.select([name])).to_series()
    if column.type == pa.month_day_nano_interval():
        spans = [
            span and INTERVAL_MS @ (*span[:2], span[2] // 10**6) for span in column.to_pylist()
        ]
        return pl.Series(name, spans, pl.Int64).cast(pl.Duration("ms"))
    if pa.types.is_dictionary(column.type):
        chunks = [chunk.dictionary_decode() for chunk in column.chunks]
        column = pa.chunked_array(chunks, column.type.value_type)
    if (plain := _plain(column.type)) != column.type:
        column = column.cast(plain)
    return pl.Series(name, column).rechunk()


def _plain(kind: pa.DataType) -> pa.DataType:
    """Return the nearest type that polars computes with. R's labelled columns give their codes."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_decimal256(kind) or (pa.types.is_decimal(kind) and kind.scale < 0):
        return pa.float64() if kind.scale else pa.decimal128(38, 0)  # ids keep every digit
    if pa.types.is_timestamp(kind) and kind.tz and not NAMED_ZONE.fullmatch(kind.tz):
        return pa.timestamp(kind.unit, "UTC")
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_list_view(kind):
        return pa.large_list(_plain(kind.value_type))
    return kind


def _duration(interval: pl.Series) -> pl.Series:
    """Read Parquet's INTERVAL: three little-endian counts, of months, days and milliseconds."""
    counts = interval.fill_null(bytes(12)).bin.reinterpret(dtype=pl.Array(pl.Int32, 3)).to_numpy()
    spans = pl.Series(interval.name, counts @ INTERVAL_MS).set(interval.is_null(), None)
    return spans.cast(pl.Duration("ms"))
