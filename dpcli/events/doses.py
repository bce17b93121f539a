"""Turning a treatment's records into amounts over intervals, and sharing those among steps.

Whatever the source, a record becomes a piece: an amount given evenly from a start to an end, which
may be the same instant. An amount of NaN is a dose that was given but is unknown.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.events.batch import Batch
from dpcli.events.grid import UNCONVERTED, Grid, Tally, none_of, ranges
from dpcli.events.mapping import Source, Treatment
from dpcli.events.units import dose_conversion
from dpcli.runtime.arrays import Bools, Floats, Ints

# Of several rows of one order at one instant, the last in this order holds.
CHECK, STOP, CHANGE = range(3)
_QUANTITY = ("value", "factor", "power", "is_rate", "unit")
_ORDER = ("stay", "order")
PLAUSIBLE_WEIGHT = (0.2, 700.0)  # kg, where the mapping has no `weight` with limits of its own


@dataclass(frozen=True)
class Pieces:
    stay: Ints
    start: Floats
    end: Floats
    amount: Floats
    is_change: Bools  # a single amount, or a rate above 0 that differs from the one before


@dataclass(frozen=True)
class Weights:
    """The weights that were measured: `stay`, `known` and `measured`, in order of `known`."""

    frame: pl.DataFrame
    limits: tuple[float, float] = PLAUSIBLE_WEIGHT

    def at(self, records: pl.DataFrame, step: float) -> Floats:
        """Return each record's own weight, or else the latest known when it starts, or else the
        first that became known before that step ended."""
        asked = records.select("stay", "weight", time=pl.col("start").clip(0)).with_row_index()
        asked = asked.sort("time")
        before, after = (
            asked.join_asof(
                self.frame,
                left_on="time",
                right_on="known",
                by="stay",
                strategy=strategy,
                check_sortedness=False,
            )
            for strategy in ("backward", "forward")
        )
        is_in_time = pl.col("known") <= (pl.col("time") // step + 1) * step
        weight = pl.coalesce(
            pl.when(pl.col("weight").is_between(*self.limits)).then("weight"),
            before["measured"],
            pl.when(is_in_time).then("measured"),
        )
        return after.select("index", weight).sort("index")["weight"].to_numpy()


class Doses:
    """One treatment's records, gathered batch by batch."""

    def __init__(self, treatment: Treatment, grid: Grid) -> None:
        self.treatment, self.grid, self.tally = treatment, grid, Tally()
        self._records: list[list[pl.DataFrame]] = [[] for _ in treatment.sources]
        self._n_events = 0
        self.stays: Ints = np.zeros(0, np.int64)  # those with any record, even a rate of 0
        self.n_run_out = 0  # rates that ended only because they had held for the longest time

    def add(self, batch: Batch, number: int) -> None:
        """Take in a batch's records from the treatment's source of that number."""
        source, grid = self.treatment.sources[number], self.grid
        assert source.time
        is_chosen = batch.chosen(source)
        is_stop = np.zeros(len(is_chosen), bool)
        if source.ends:
            is_chosen |= (is_stop := batch.meets(source.ends))
        elif source.stops:
            is_stop = batch.meets_any(source.stops)
            is_chosen |= is_stop & (not source.where)
        rows, keys = grid.select(batch, source, is_chosen, self.tally)
        if not len(rows):
            return
        batch, is_stop = batch.subset(rows), is_stop[rows]
        if batch.is_date_only(source.time) and grid.step < 86400:
            raise batch.refusal(source.time, "has dates but no times of day; use --step 1d")
        start, value = batch.seconds(source.time), batch.values(source)
        kind = np.where(is_stop, STOP, np.where(batch.meets_any(source.checks), CHECK, CHANGE))
        alive = self.tally.drop(np.ones(len(rows), bool), np.isnan(start), "no time")
        alive = self.tally.drop(alive, (kind == CHECK) & np.isnan(value), "no rate of its own")

        codes, units = batch.units(source, np.arange(len(rows)), source.unit or "")
        wanted, factors = self.treatment.dose_unit, self.treatment.convert
        conversions = [dose_conversion(u, wanted, factors) or (np.nan, 0, False) for u in units]
        factor, power, is_rate = np.array(conversions, float)[codes].T
        end = batch.seconds(source.end) if source.end else start
        if not (source.end or source.given_over):
            end = np.full(len(rows), np.nan)
        events = pl.DataFrame(
            {
                "event": self._n_events + np.arange(len(rows)),
                "start": start - (source.given_over or 0),
                "end": end,
                "kind": kind.astype(np.int8),
                "value": value,
                "factor": factor,
                "power": power.astype(np.int8),
                "is_rate": is_rate > 0,
                "unit": pl.Series(units).gather(codes),
                "weight": batch.numbers(source.weight) if source.weight else value * np.nan,
                "order": batch.text(source.order) if source.order else "",
            },
            nan_to_null=True,
        )
        self._n_events += len(rows)
        event, stay = grid.stays_of(source, keys[alive])
        origin = pl.Series(grid.origin(batch, stay))
        records = events.filter(alive)[event].with_columns(
            pl.col("start", "end") - origin, pl.col("order").fill_null(""), stay=stay
        )
        self._records[number].append(records)

    def pieces(self, weights: Weights) -> Pieces:
        """Return what was given within the stays, and count what became of each record."""
        grid, sources = self.grid, self.treatment.sources
        found = [
            _intervals(pl.concat(parts), source)
            for source, parts in zip(sources, self._records, strict=True)
            if parts
        ]
        self._records = []
        if not found:
            nothing = np.zeros(0)
            return Pieces(nothing.astype(int), nothing, nothing, nothing, nothing.astype(bool))
        # Sorted on every column that counts, so that sums do not depend on the files' order.
        records = pl.concat(found).sort("stay", "start", "end", *_QUANTITY, "weight")
        stay, start = records["stay"].to_numpy(), records["start"].to_numpy()
        end, length = records["end"].to_numpy(), grid.length[stay]
        # A rate with no end is still running if its stay is open. If not, nobody knows how long
        # it ran, and the dose is unknown for the rest of the stay.
        is_given = records["value"].to_numpy() != 0
        is_endless = np.isnan(end) & records["is_rate"].to_numpy() & is_given
        is_unpaired = records["is_unpaired"].to_numpy()
        faults = {
            "no start or no end": np.where(is_endless, ~grid.is_open[stay], is_unpaired),
            "ends before it starts": end < start,
        }
        end = np.fmax(start, np.where(is_endless, length, end))
        amount, problems = self._amounts(records, end - start, weights, faults)
        is_inside = (start < length) & ((end > 0) | (start >= 0))
        self.stays = np.unique(stay[is_inside])
        self._count(records, is_inside, problems)
        self.n_run_out = int(np.sum(records["has_run_out"].to_numpy() & is_inside & (end < length)))

        inner_start, inner_end = np.maximum(start, 0), np.minimum(end, length)
        share = _share(inner_end - inner_start, end - start)
        is_same = (pl.col("start") == pl.col("end").shift()) & (pl.col("value").diff() == 0)
        is_change = ~records.select(is_same.fill_null(False)).to_series().to_numpy() & (start >= 0)
        keep = is_inside & (amount != 0)
        return Pieces(*(x[keep] for x in (stay, inner_start, inner_end, amount * share, is_change)))

    def _amounts(
        self, records: pl.DataFrame, duration: Floats, weights: Weights, faults: dict[str, Bools]
    ) -> tuple[Floats, dict[str, Bools]]:
        """Return each record's amount, and which records are unknown for each reason."""
        value, factor, power, is_rate = (records[name].to_numpy() for name in _QUANTITY[:4])
        weight = weights.at(records, self.grid.step) if power.any() else np.ones(len(value))
        each_second = value * factor * weight**power
        level = amount = np.where(is_rate, each_second * duration, each_second)
        if seconds := self.treatment.dose_unit.seconds:  # the limits of a rate are on rates
            level = np.where(is_rate, each_second * seconds, np.nan)
        is_given, (low, high) = value != 0, self.treatment.limits
        is_implausible = (value < 0) | (level < low) | (level > high * (1 + 1e-9))
        problems = faults | {
            "no number": np.isnan(value),
            UNCONVERTED: is_given & np.isnan(factor),
            "no weight": is_given & np.isnan(each_second),
            "outside the limits": is_given & is_implausible,
        }
        is_unknown = np.any(list(problems.values()), axis=0)
        return np.where(is_unknown, np.nan, np.where(is_given, amount, 0.0)), problems

    def _count(self, records: pl.DataFrame, is_inside: Bools, problems: dict[str, Bools]) -> None:
        """A record counts once, although it may meet several stays or pair with another."""
        event, other = records["event"].to_numpy(), records["other"].to_numpy()

        def lacks(mask: Bools) -> Bools:
            return none_of(np.concatenate([event[mask], other[mask]]), self._n_events)

        alive = ~lacks(np.ones(len(event), bool))
        alive = self.tally.drop(alive, lacks(is_inside), "outside the stay")
        for reason, is_bad in problems.items():
            if reason == UNCONVERTED:
                self.tally.units.update(records["unit"].filter(is_inside & is_bad & alive[event]))
            alive = self.tally.drop(alive, ~lacks(is_inside & is_bad), f"{reason} (dose unknown)")


def _intervals(records: pl.DataFrame, source: Source) -> pl.DataFrame:
    """Give every record its end."""
    records = records.with_columns(other="event", is_unpaired=False, has_run_out=False)
    if source.hold:
        return _held(records, source.hold)
    return _paired(records) if source.ends else records


def _held(records: pl.DataFrame, hold: float) -> pl.DataFrame:
    """A rate holds until its order's next record, or if there is none, another order's."""
    is_stop, limit = pl.col("kind") == STOP, pl.col("start") + hold
    records = records.sort("start")
    others = records.filter(~is_stop).select("stay", replaced="start")
    records = records.join_asof(
        others,
        left_on="start",
        right_on="replaced",
        by="stay",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    # At one instant, a rate that can be converted outranks another record of it that cannot.
    rank = ("kind", pl.col("factor").is_not_null(), "value", "factor", "power", "weight")
    following = pl.coalesce(pl.col("start").shift(-1).over(_ORDER), "replaced")
    is_running = ~is_stop & (pl.col("value") > 0).fill_null(False)
    return (
        records.sort(*_ORDER, "start", *rank)
        .with_columns(
            end=pl.when(is_stop).then("start").otherwise(pl.min_horizontal(following, limit)),
            value=pl.when(is_stop).then(0.0).otherwise("value"),
            has_run_out=is_running & (following > limit).fill_null(True),
        )
        .drop("replaced")
    )


def _paired(records: pl.DataFrame) -> pl.DataFrame:
    """Join each order's nth start to its nth end."""
    nth = pl.int_range(pl.len()).over(*_ORDER, "kind")
    ranked = records.sort(*_ORDER, "start", "value").with_columns(nth=nth)
    starts, ends = ranked.filter(pl.col("kind") != STOP), ranked.filter(pl.col("kind") == STOP)
    paired = starts.join(ends, on=(*_ORDER, "nth"), how="full", coalesce=True, suffix="_end")
    has_start, has_end = pl.col("event").is_not_null(), pl.col("event_end").is_not_null()
    # The start gives the rate. If it has none, the end gives the amount.
    is_on_end = pl.col("value").is_null() & has_end
    return paired.with_columns(
        *(pl.when(is_on_end).then(f"{name}_end").otherwise(name).alias(name) for name in _QUANTITY),
        *(pl.coalesce(name, f"{name}_end") for name in ("weight", "event", "start", "has_run_out")),
        other=pl.coalesce("event_end", "event"),
        end="start_end",
        is_unpaired=~(has_start & has_end),
    ).select(records.columns)


def _share(part: Floats, whole: Floats) -> Floats:
    """An instant lies wholly in the one place where it is."""
    return np.divide(part, whole, np.ones(len(whole)), where=whole > 0)


def shared_out(pieces: Pieces, grid: Grid, edges: Floats) -> Floats:
    """Return the amount given from each slot's edge to the next. Each stay's total is conserved."""
    line = grid.on_one_line(grid.stay, edges)
    first = np.searchsorted(line, grid.on_one_line(pieces.stay, pieces.start), "right") - 1
    last = np.searchsorted(line, grid.on_one_line(pieces.stay, pieces.end), "left") - 1
    piece, slot = ranges(first, np.maximum(last, first) - first + 1)
    start, end = pieces.start[piece], pieces.end[piece]
    limits = np.where(grid.is_row, np.roll(edges, -1), np.inf)
    overlap = np.minimum(end, limits[slot]) - np.maximum(start, edges[slot])
    share = _share(overlap, end - start)
    return np.bincount(slot, pieces.amount[piece] * share, len(edges)).astype(float)
