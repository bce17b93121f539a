"""Giving a CSV file's columns the types that a Parquet file would have had."""

from collections.abc import Sequence

import polars as pl

from dpcli.cohort.features import has_role
from dpcli.cohort.selection import is_named, matches
from dpcli.io.cells import as_ids, as_labels, parse_numbers, unread_cells
from dpcli.preparation.readings import Reading
from dpcli.preparation.settings import PrepareSettings


def with_types(
    source: pl.DataFrame, settings: PrepareSettings, readings: Sequence[Reading]
) -> pl.DataFrame:
    """Read ids, labels and plain numbers. Whatever needs judging stays text until it is judged."""
    ids = [name for name in (settings.id, settings.patient) if name]
    labels = [name for name in (settings.action, *settings.carry) if name]
    text = [name for name in (settings.time, settings.death, *settings.dose) if name]
    text += [reading.name for reading in readings if reading.levels]
    columns = source.columns

    def typed(column: pl.Series) -> pl.Series:
        name = column.name
        if is_named(name, ids):
            return as_ids(column)
        if is_named(name, labels):
            return as_labels(column)
        if is_named(name, text) or has_role(name, columns) or matches(name, settings.category):
            return column
        numbers = parse_numbers(column)
        return numbers if unread_cells(column, numbers).is_empty() else column

    return source.with_columns(typed(column) for column in source if column.dtype == pl.String)
