"""Putting each measurement in the first row whose step begins once it was known."""

import numpy as np

from dpcli.events.batch import Batch
from dpcli.events.grid import UNCONVERTED, Grid, Tally, none_of
from dpcli.events.mapping import MAX_SOURCES, Measurement, Source
from dpcli.events.units import measurement_conversion
from dpcli.runtime.arrays import Bools, Floats, Ints

NEVER = np.iinfo(np.int32).min
EXACT = 2.0**20  # multiples of its inverse add up to the same total in any order


class News:
    """For each slot, when its first measurement became known, and when its last was taken."""

    def __init__(self, grid: Grid) -> None:
        self.earliest = np.full(len(grid.stay), np.inf)
        self.latest = np.full(len(grid.stay), -np.inf)


class Readings:
    """One measurement's value in each slot, updated batch by batch.

    A slot holds the most recently taken of the values that became known since the slot before.
    At the same second the mapping's earlier source wins, and then the lower value, so that the
    order of the events does not matter.
    """

    def __init__(self, measurement: Measurement, grid: Grid, news: News, keep: bool) -> None:
        self.measurement, self.grid, self.news, self.tally = measurement, grid, news, Tally()
        self._value = np.full(len(grid.stay), 0.0 if measurement.total else np.inf)
        self._rank = np.full(len(grid.stay), NEVER, np.int32)
        self._keep = keep
        self.kept: list[tuple[Ints, Floats, Floats]] = []  # stay, when known, value

    def add(self, batch: Batch, number: int) -> None:
        """Take in a batch's events from the measurement's source of that number."""
        measurement, grid, tally = self.measurement, self.grid, self.tally
        source = measurement.sources[number]
        rows, keys = grid.select(batch, source, batch.chosen(source), tally)
        if not len(rows):
            return
        values = batch.values(source)
        alive = tally.drop(np.ones(len(rows), bool), np.isnan(values[rows]), "no number")
        values = self._converted(batch, source, rows, values[rows], alive)
        alive = tally.drop(alive, np.isnan(values), UNCONVERTED)
        low, high = measurement.limits
        alive = tally.drop(alive, (values < low) | (values > high), "outside the limits")
        taken, known = _times(batch, source, rows)
        alive = tally.drop(alive, np.isnan(taken), "no time")
        alive = tally.drop(alive, np.isnan(known), "no time of result")

        event, stay = grid.stays_of(source, keys)
        origin = grid.origin(batch, stay) if source.time else 0.0
        taken, known = taken[event] - origin, known[event] - origin
        is_recent = taken > -grid.step if measurement.total else taken >= -measurement.lookback
        is_inside = alive[event] & is_recent & (known <= grid.length[stay])
        event, stay = event[is_inside], stay[is_inside]
        taken, known = taken[is_inside], known[is_inside]
        slot = grid.first[stay] + np.ceil(np.maximum(known, 0) / grid.step).astype(np.int64)
        alive = tally.drop(alive, none_of(event, len(rows)), "outside the stay")
        is_unused = none_of(event[grid.is_row[slot]], len(rows))
        tally.drop(alive, is_unused, "in the last step")

        values = -values[event] if source.subtract else values[event]
        np.minimum.at(self.news.earliest, slot, known)
        np.maximum.at(self.news.latest, slot, taken)
        self._update(slot, taken, values, number)
        if self._keep:
            self.kept.append((stay, known, values))

    def column(self) -> Floats:
        """Return each row's value, or NaN if nothing new was known when its step began."""
        is_new = self._rank > NEVER
        if not self.measurement.total:  # a slow result does not replace that of a later sample
            rank = self._rank + (self.grid.stay << 32)
            is_new &= rank >= np.maximum.accumulate(rank) - (MAX_SOURCES - 1)
        values = np.where(is_new, self._value, np.nan)[self.grid.is_row]
        return values.round(4) if self.measurement.total else values

    def _update(self, slot: Ints, taken: Floats, values: Floats, number: int) -> None:
        if self.measurement.total:
            np.add.at(self._value, slot, np.rint(values * EXACT) / EXACT)
            self._rank[slot] = 0
            return
        rank = np.floor(taken) * MAX_SOURCES + (MAX_SOURCES - 1 - number)
        rank = np.maximum(rank, NEVER + 1).astype(np.int32)
        self._value[slot[rank > self._rank[slot]]] = np.inf
        np.maximum.at(self._rank, slot, rank)
        is_best = rank == self._rank[slot]
        np.minimum.at(self._value, slot[is_best], values[is_best])

    def _converted(
        self, batch: Batch, source: Source, rows: Ints, values: Floats, alive: Bools
    ) -> Floats:
        """A value with no unit is taken to be in the source's unit, or else the variable's."""
        wanted = self.measurement.unit
        codes, units = batch.units(source, rows, source.unit or wanted)
        lines = [measurement_conversion(u, wanted, self.measurement.convert) for u in units]
        for code in (code for code, line in enumerate(lines) if line is None):
            self.tally.units[units[code]] += int(np.count_nonzero(alive & (codes == code)))
        if all(line == (1, 0) for line in lines):
            return values
        slope, intercept = np.array([line or (np.nan, np.nan) for line in lines])[codes].T
        return np.where(slope == 1, values, (slope * values + intercept).round(6))


def _times(batch: Batch, source: Source, rows: Ints) -> tuple[Floats, Floats]:
    """Return when each value was taken and when it was known. A bare date means its end."""

    def at_latest(column: str) -> Floats:
        return batch.seconds(column)[rows] + 86400 * batch.is_date_only(column)

    if not source.time:
        return np.zeros(len(rows)), np.zeros(len(rows))
    taken = batch.seconds(source.time)[rows]
    if not source.known:
        return taken, at_latest(source.time) + (source.delay or 0)
    known = at_latest(source.known)
    taken = np.where(np.isnan(taken), known, taken)
    known = np.maximum(taken, known)
    if source.delay is not None:
        known = np.where(np.isnan(known), at_latest(source.time) + source.delay, known)
    return taken, known
