"""The time steps of some stays, and which stay each event belongs to."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dpcli.events.batch import Batch, whole
from dpcli.events.mapping import KEYS, Key, Source
from dpcli.events.summary import Counts
from dpcli.runtime.arrays import Bools, Floats, Ints

NO_STAY, OTHER_SHARD = -1, -2
UNCONVERTED = "unit cannot be converted"


def ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Join the ranges [start, start + length). Return each entry's range, and the entry."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(lengths) - lengths))[owner]


def none_of(event: Ints, n_events: int) -> Bools:
    is_absent = np.ones(n_events, bool)
    is_absent[event] = False
    return is_absent


@dataclass
class Tally:
    """Counts of one variable's events, as they are read."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # those that could not be converted

    def drop(self, alive: Bools, is_bad: Bools, reason: str) -> Bools:
        """Count the events that were alive and are bad. Return those that are still alive."""
        self.dropped[reason] += int(np.count_nonzero(alive & is_bad))
        return alive & ~is_bad

    def counts(self) -> Counts:
        return Counts() + Counts(self.read, self.dropped)


class Grid:
    """The stays of one shard of the patients. Times are seconds since the stay's start.

    A stay of n steps has n + 1 slots. Slot k stands for the moment k * step, and so also for the
    step that begins then. The last slot is the stay's end, and becomes no row.
    """

    def __init__(self, stays: pl.DataFrame, step: float, shard: int, is_dated: bool) -> None:
        own = stays.filter(pl.col("shard") == shard)
        self.step, self.is_dated, self.is_first_shard = step, is_dated, shard == 0
        self.start: Floats = own["start"].to_numpy()
        self.length: Floats = own["end"].to_numpy() - self.start
        self.is_open: Bools = own["is_open"].to_numpy()
        self.n_steps: Ints = np.ceil(self.length / step).astype(np.int64)
        self.first: Ints = np.cumsum(self.n_steps + 1) - (self.n_steps + 1)
        self.stay, self.position = ranges(np.zeros_like(self.first), self.n_steps + 1)
        self.is_row: Bools = self.position < self.n_steps[self.stay]
        self._keys = {key: _Index(stays[key], own[key]) for key in KEYS}

    @property
    def moments(self) -> Floats:
        return np.minimum(self.position * self.step, self.length[self.stay])

    def on_one_line(self, stay: Ints, time: Floats) -> Floats:
        """Lay the stays end to end, so that one search serves them all."""
        return self.first[stay] * self.step + time

    def select(
        self, batch: Batch, source: Source, is_chosen: Bools, tally: Tally
    ) -> tuple[Ints, Ints]:
        """Count the rows that are this shard's to count. Return the usable ones, and their keys."""
        rows = np.flatnonzero(is_chosen)
        keys = self._keys[source.key].find(batch, getattr(source, source.key), source.key)[rows]
        alive = (keys >= 0) | ((keys == NO_STAY) & self.is_first_shard)
        tally.read += int(np.count_nonzero(alive))
        alive = tally.drop(alive, keys == NO_STAY, "of no listed stay")
        if source.skip:
            alive = tally.drop(alive, batch.meets_any(source.skip)[rows], "marked to skip")
        return rows[alive], keys[alive]

    def stays_of(self, source: Source, keys: Ints) -> tuple[Ints, Ints]:
        """Pair each event with every stay of its key. Return the events' positions and stays."""
        index = self._keys[source.key]
        if index.is_one_to_one:
            return np.arange(len(keys)), index.stays[keys]
        event, entry = ranges(index.starts[keys], index.sizes[keys])
        return event, index.stays[entry]

    def origin(self, batch: Batch, stay: Ints) -> Floats:
        """Return the stays' starts on the clock of the batch's table."""
        is_relative = self.is_dated and batch.dialect.offsets
        return np.zeros(len(stay)) if is_relative else self.start[stay]


class _Index:
    """From the text of a stay's, admission's or patient's id to the shard's stays that have it."""

    def __init__(self, every: pl.Series, own: pl.Series) -> None:
        groups = own.alias("id").to_frame().with_row_index("stay").drop_nulls()
        groups = groups.group_by("id", maintain_order=True).agg("stay")
        self.sizes: Ints = groups["stay"].list.len().cast(pl.Int64).to_numpy()
        self.starts: Ints = np.cumsum(self.sizes) - self.sizes
        self.stays: Ints = groups["stay"].explode().cast(pl.Int64).to_numpy()
        self.is_one_to_one = len(self.stays) == len(self.sizes)
        self._codes = dict.fromkeys(every.drop_nulls(), OTHER_SHARD)
        self._codes.update(zip(groups["id"], range(len(groups)), strict=True))

    def find(self, batch: Batch, column: str, key: Key) -> Ints:
        def look_up(_: pl.Series) -> Ints:
            codes, cells = batch.distinct(column)
            return np.array([self._codes.get(id_, NO_STAY) for id_ in whole(cells.text).to_list()])[
                codes
            ]

        return batch.once(key, column, look_up)
