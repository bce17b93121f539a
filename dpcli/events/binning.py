"""From a data set's tables to one row per stay and step, a shard of the patients at a time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.events.doses import Doses, Pieces, Weights, shared_out
from dpcli.events.grid import Grid
from dpcli.events.mapping import DataMap
from dpcli.events.measurements import News, Readings
from dpcli.events.stays import Stays
from dpcli.events.summary import DECIDED, Counts, ExtractSummary
from dpcli.events.tables import EventTable, by_table
from dpcli.events.units import EQUIVALENTS
from dpcli.io.cells import as_ids
from dpcli.io.columns import MAX_ROWS, id_codes, require_at_most
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.parallel import map_blocks
from dpcli.runtime.progress import stage

SIGNIFICANT = 10  # digits kept of a dose, so that a steady 0.1 is not 0.10000000000000002


@dataclass(frozen=True)
class Binned:
    frame: pl.DataFrame
    summary: ExtractSummary
    units: dict[str, Counter[str]]  # by variable, the events in each unit that was not converted
    n_run_out: dict[str, int]  # by treatment, the rates that held for the longest time allowed


@dataclass(frozen=True)
class _Shard:
    frame: pl.DataFrame  # `stay`, the stay's position among all stays; `step`; the variables
    events: dict[str, Counts]
    units: dict[str, Counter[str]]
    n_run_out: Counter[str]
    treated: dict[str, list[int]]  # by treatment, the stays with any record of it
    n_changes: int
    n_unseen: int


def bin_events(
    mapping: DataMap,
    tables: dict[str, EventTable],
    stays: Stays,
    step: float,
    equivalents: str,
    n_shards: int,
) -> Binned:
    """`step` is in seconds. The result does not depend on the number of shards."""
    ids = [as_ids(stays.frame["stay"]).alias("trajectory_id")]
    ids += [as_ids(stays.frame["patient"]).alias("patient_id")]
    if mapping.stays.site:
        ids += [as_ids(stays.frame["site"]).alias("site_id")]
    order = ids[0].arg_sort()
    listed = stays.frame.with_columns(shard=id_codes(stays.frame["patient"]) % n_shards)
    listed = listed[order].with_row_index("number")
    n_rows = int(((listed["end"] - listed["start"]) / step).ceil().sum())
    require_at_most(MAX_ROWS, n_rows, "rows", "use a longer --step, or fewer stays")
    arguments = mapping, tables, listed, step, equivalents
    numbers = listed["shard"].unique().sort().to_list()
    if len(numbers) == 1:
        shards = [_bin_shard(0, *arguments)]
    else:
        shards = map_blocks(_bin_shard, numbers, *arguments, title="Reading shards of patients")
    rows = (
        shards[0].frame
        if len(shards) == 1
        else pl.concat(s.frame for s in shards).sort("stay", "step")
    )
    stay = rows["stay"]

    silent_sites = {}
    for name in mapping.written_treatments:
        is_silent = _is_silent(listed["site"], name, mapping, shards)
        silent_sites[name] = listed["site"].filter(is_silent).n_unique()
        if silent_sites[name]:
            is_known = ~is_silent.gather(stay)
            rows = rows.with_columns(pl.when(is_known).then(pl.col(name, name + DECIDED)))
    per_stay = pl.DataFrame([*ids, *stays.variables])[order][stay]
    frame = pl.concat([per_stay, rows.drop("stay")], how="horizontal")
    if not mapping.tables[mapping.stays.table].offsets:
        micros = (listed["start"].gather(stay) + rows["step"] * step) * 1e6
        frame = frame.with_columns(step_start=micros.round().cast(pl.Int64).cast(pl.Datetime("us")))
    leading = [c for c in (*(i.name for i in ids), "step", "step_start") if c in frame.columns]
    doses = [*mapping.written_treatments, *(name + DECIDED for name in mapping.written_treatments)]
    frame = frame.select(*leading, *mapping.facts, *mapping.measurements, *doses, *mapping.outcomes)

    events = stays.events | {
        n: sum((s.events[n] for s in shards), Counts()) for n in shards[0].events
    }
    n_changes = sum(shard.n_changes for shard in shards)
    summary = ExtractSummary(
        n_rows=len(frame),
        n_trajectories=len(listed),
        n_patients=listed["patient"].n_unique(),
        stays=stays.counts,
        events={name: events[name] for name in mapping.variables if name in events},
        unknown_rows={
            n: frame[n].null_count() for n in (*mapping.written_treatments, *mapping.outcomes)
        },
        silent_sites=silent_sites,
        unseen_share=sum(shard.n_unseen for shard in shards) / n_changes if n_changes else None,
    )
    units = {n: sum((s.units[n] for s in shards), Counter[str]()) for n in shards[0].units}
    return Binned(frame, summary, units, sum((s.n_run_out for s in shards), Counter[str]()))


def _is_silent(site: pl.Series, name: str, mapping: DataMap, shards: list[_Shard]) -> pl.Series:
    """Mark the stays at sites that never record the treatment.

    The drugs of an equivalent vouch for each other: a site that records norepinephrine and no
    dopamine does not use dopamine.
    """
    groups = [{other, *t.equivalent_of} for other, t in mapping.treatments.items()]
    drugs = set().union(*(group for group in groups if name in group))
    treated = [stay for s in shards for drug in drugs for stay in s.treated.get(drug, [])]
    return ~site.is_in(site.gather(treated).implode(), nulls_equal=True)


def _bin_shard(
    shard: int,
    mapping: DataMap,
    tables: dict[str, EventTable],
    stays: pl.DataFrame,
    step: float,
    equivalents: str,
) -> _Shard:
    grid = Grid(stays, step, shard, is_dated=not mapping.tables[mapping.stays.table].offsets)
    news = News(grid)
    readings = {n: Readings(m, grid, news, n == "weight") for n, m in mapping.measurements.items()}
    doses = {n: Doses(t, grid) for n, t in mapping.treatments.items() if t.sources}
    variables: dict[str, Readings | Doses] = {**readings, **doses}
    sources = [
        (source, (variable, number))
        for name, variable in variables.items()
        for number, source in enumerate(mapping.variables[name].sources)
    ]
    for table, readers in by_table(tables, sources):
        with stage(f"Reading {table.name}"):
            for batch in table.batches([source for source, _ in readers]):
                for _, (variable, number) in readers:
                    variable.add(batch, number)

    weights = _weights(readings.get("weight"))
    pieces = {name: records.pieces(weights) for name, records in doses.items()}
    numbers = stays.filter(pl.col("shard") == shard)["number"].to_numpy()
    events = {name: variable.tally.counts() for name, variable in variables.items()}
    units = {name: +variable.tally.units for name, variable in variables.items()}
    columns = [
        pl.Series("stay", numbers[grid.stay[grid.is_row]]),
        pl.Series("step", grid.position[grid.is_row]),
        *(pl.Series(name, r.column(), nan_to_null=True) for name, r in readings.items()),
    ]
    decisions = _decision_times(grid, news)
    for name, treatment in mapping.written_treatments.items():
        factors = {d: EQUIVALENTS[equivalents].get(d, np.nan) for d in treatment.equivalent_of}
        for suffix, edges in (("", grid.moments), (DECIDED, decisions)):
            dose = np.zeros(len(edges))
            for drug, factor in (factors or {name: 1.0}).items():
                amount = shared_out(pieces[drug], grid, edges)
                per = mapping.treatments[drug].dose_unit.seconds or 1
                dose += np.where(amount == 0, 0, amount * factor * per)
            dose = dose[grid.is_row]
            if treatment.dose_unit.seconds:
                dose /= np.diff(edges)[grid.is_row[:-1]] if suffix else step
            column = pl.Series(name + suffix, dose, nan_to_null=True)
            columns.append(column.round_sig_figs(SIGNIFICANT))
    acted = {d for n in mapping.actions for d in mapping.treatments[n].equivalent_of or [n]}
    unseen = [_is_unseen(pieces[drug], grid, news) for drug in acted]
    return _Shard(
        pl.DataFrame(columns),
        events,
        units,
        Counter({name: records.n_run_out for name, records in doses.items()}),
        {name: numbers[records.stays].tolist() for name, records in doses.items()},
        n_changes=sum(map(len, unseen)),
        n_unseen=int(sum(is_unseen.sum() for is_unseen in unseen)),
    )


def _weights(readings: Readings | None) -> Weights:
    schema = {"stay": pl.Int64, "known": pl.Float64, "measured": pl.Float64}
    kept = (
        [pl.DataFrame(list(arrays), schema, orient="col") for arrays in readings.kept]
        if readings
        else []
    )
    frame = pl.concat([pl.DataFrame(schema=schema), *kept]).sort("known", "measured")
    return Weights(frame, readings.measurement.limits) if readings else Weights(frame)


def _decision_times(grid: Grid, news: News) -> Floats:
    """Return when each row's decision begins: once its last measurement was taken.

    Clinicians answer a measurement within minutes, and so mostly before the next step begins.
    Left in that step, the dose would be set against the state before the one that prompted it,
    and would seem to cause the deterioration that it answered. Nothing in a row's state was taken
    after its decision time, so nothing shows the effect of the row's own dose. An answer to the
    last step's measurements belongs to a row that does not exist, and so to no action.
    """
    is_moved = (grid.position > 0) & np.isfinite(news.earliest)
    return np.where(is_moved, np.maximum(news.earliest, news.latest), grid.moments)


def _is_unseen(pieces: Pieces, grid: Grid, news: News) -> Bools:
    """Say, for each change of treatment, whether it followed a measurement that its row lacks."""
    stay, time = pieces.stay[pieces.is_change], pieces.start[pieces.is_change]
    following = grid.first[stay] + (time // grid.step).astype(int) + 1
    return (news.earliest[following] <= time) & (time < news.latest[following])
