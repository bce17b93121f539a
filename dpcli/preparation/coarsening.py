"""Merging an extract's rows into longer steps."""

import re

import numpy as np
import polars as pl

from dpcli.cohort.features import has_role
from dpcli.cohort.identifiers import name_words
from dpcli.cohort.selection import is_named
from dpcli.io.cells import as_numbers, tidy_labels
from dpcli.io.columns import ELIGIBLE, UNFAMILIAR
from dpcli.preparation.doses import UNKNOWN_AMOUNT, read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.grid import Grid, grid_times
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Ints

RATE_NAME = re.compile(r"(?:^|_)(?:rate|per)(?:_|$)|_(?:min|h|hr|hour)$")


def coarsened(extract: Extract, grid: Grid, settings: PrepareSettings) -> Extract:
    """Return one row per step of the grid that has any, aligned as the source's rows were.

    Doses and rewards add up over a step, rates are averaged, and a labelled action is the one
    that the step began with. A measurement is the latest by the step's end under a lag, and
    otherwise the latest by its first row, so that none is seen before it was made.
    """
    trajectories, roles = extract.trajectories, extract.roles
    step, begins = grid_times(extract, grid)
    starts = np.flatnonzero(trajectories.is_first | (np.diff(step, prepend=-1) != 0))
    ends = np.append(starts[1:], len(extract)) - 1
    since, until = starts, ends
    if not settings.lag:
        since = np.where(trajectories.is_first[starts], starts, np.roll(starts, 1) + 1)
        until = starts
    at_start = [settings.action or "", ELIGIBLE, UNFAMILIAR, *settings.carry]

    def merged(name: str) -> pl.Series | None:
        column = extract.column(name)
        if is_named(name, settings.dose):
            total = np.add.reduceat(read_amounts(column, settings.missing_dose), starts)
            if is_named(name, settings.rate) or RATE_NAME.search(name_words(name)):
                total /= ends - starts + 1
            return pl.Series(name, np.nan_to_num(total.round(10), nan=UNKNOWN_AMOUNT))
        if is_named(name, at_start):
            return column.gather(starts)
        if has_role(name, extract.source.columns):  # a propensity or next state no longer holds
            return None
        if is_named(name, settings.summed):
            return _sum_between(as_numbers(column), since, until)
        return _latest_between(tidy_labels(column), since, until)

    source = pl.DataFrame([c for c in map(merged, extract.source.columns) if c is not None])
    merged_roles = roles[starts].with_columns(roles["terminal"][ends], step=begins[starts])
    if "reward" in roles:
        reward = np.add.reduceat(roles["reward"].to_numpy(), starts)
        merged_roles = merged_roles.with_columns(pl.Series("reward", reward, nan_to_null=True))
    rows = pl.int_range(len(starts), dtype=pl.UInt32, eager=True)
    return Extract(source, rows, merged_roles, extract.trajectory[starts])


def _latest_between(column: pl.Series, since: Ints, until: Ints) -> pl.Series:
    present = np.where(column.is_not_null().to_numpy(), np.arange(len(column)), -1)
    latest = np.maximum.accumulate(present)[until]
    return column.gather(pl.Series(latest).set(pl.Series(latest < since), None))


def _sum_between(column: pl.Series, since: Ints, until: Ints) -> pl.Series:
    values = np.append(column.fill_null(0).to_numpy(), 0)
    total = np.add.reduceat(values, np.column_stack([since, until + 1]).ravel())[::2]
    is_blank = _latest_between(column, since, until).is_null()
    return pl.Series(column.name, total).set(is_blank, None)
