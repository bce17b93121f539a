"""The stays, what is known of each from its start, and how it ended."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.events.batch import Batch, Cells, value_key, whole
from dpcli.events.mapping import KEYS, DataMap, Fact, Outcome, Source, StaysMap, Variable
from dpcli.events.summary import Counts
from dpcli.events.tables import EventTable, by_table
from dpcli.io.cells import as_numbers
from dpcli.runtime.errors import InputError

YEAR = 365.2425 * 86400
LONGEST_STAY = 5 * YEAR  # anything longer is a placeholder, such as 9999-12-31


@dataclass(frozen=True)
class Stays:
    """One row per stay: `stay`, `admission`, `patient` and `site` as text, `start` and `end` in
    seconds, and `is_open` if it had not ended when the tables were exported."""

    frame: pl.DataFrame
    variables: pl.DataFrame  # the facts and outcomes
    counts: Counts
    events: dict[str, Counts]


def read_stays(mapping: DataMap, tables: dict[str, EventTable], until: float | None) -> Stays:
    """`until` is the moment of the export, in seconds since 1970."""
    spec = mapping.stays
    variables = {**mapping.facts, **mapping.outcomes}
    readers: list[Source | StaysMap] = [spec, *filter(None, (spec.patient_from, spec.death))]
    readers += [source for variable in variables.values() for source in variable.sources]
    gathered: dict[int, list[pl.DataFrame]] = {id(reader): [] for reader in readers}
    for table, own in by_table(tables, [(reader, gathered[id(reader)]) for reader in readers]):
        for batch in table.batches([reader for reader, _ in own]):
            for reader, parts in own:
                if isinstance(reader, Source):
                    parts.append(_source_rows(batch, reader))
                else:
                    parts.append(_stay_rows(batch, reader))

    def rows_of(source: Source) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=_SOURCE_SCHEMA), *gathered[id(source)]])

    if not gathered[id(spec)]:
        raise InputError(f"no row of the table {spec.table!r} is a stay; check [stays]")
    stays = pl.concat(gathered[id(spec)])
    if spec.ends:
        ends = stays.filter("is_end").group_by("stay").agg(end=pl.col("start").max())
        stays = stays.filter(~pl.col("is_end")).drop("end").join(ends, on="stay", how="left")
    if source := spec.patient_from:
        patients = rows_of(source)
        patients = patients.select("key", found=whole(patients["text"]))
        stays = stays.with_columns(patient=_per_stay(stays, source, patients)[0])
    if source := spec.death:
        deaths = rows_of(source).select("key", found="time")
        death = _per_stay(stays, source, deaths)[0] + _origin(stays, source, mapping)
        is_within = (death > pl.col("start")) & (death < pl.col("end"))
        stays = stays.with_columns(end=pl.when(is_within).then(death).otherwise("end"))
    stays, counts = _usable(stays.drop("is_end"), spec, until)
    columns, events = [], {}
    for name, variable in variables.items():
        found = [_variable(stays, variable, s, rows_of(s), mapping) for s in variable.sources]
        column = pl.select(pl.coalesce(values for values, _ in found)).to_series().alias(name)
        is_outcome = isinstance(variable, Outcome)
        columns.append(column.set(stays["is_open"], None) if is_outcome else column)
        events[name] = sum((counts for _, counts in found), Counts())
    return Stays(stays, pl.DataFrame(columns), counts, events)


def _stay_rows(batch: Batch, spec: StaysMap) -> pl.DataFrame:
    n = len(batch.frame)
    if not (spec.start or batch.dialect.offsets):
        raise InputError("[stays] needs the `start` column, unless its table has `offsets`")
    ids = {
        role: whole(batch.text(column)) if (column := getattr(spec, role)) else [None] * n
        for role in (*KEYS, "site")
    }
    is_end = batch.meets(spec.ends) if spec.ends else np.zeros(n, bool)
    frame = pl.DataFrame(ids, schema=dict.fromkeys(ids, pl.String)).with_columns(
        start=pl.Series(batch.seconds(spec.start) if spec.start else np.zeros(n)).fill_nan(None),
        end=pl.Series(batch.seconds(spec.end) if spec.end else np.full(n, np.nan)).fill_nan(None),
        is_end=is_end,
    )
    return frame.filter(is_end | batch.meets(spec.where))


_SOURCE_SCHEMA = {"key": pl.String, "text": pl.String} | dict.fromkeys(
    ("number", "time", "born", "aged_in"), pl.Float64
)


def _source_rows(batch: Batch, source: Source) -> pl.DataFrame:
    rows = np.flatnonzero(batch.meets(source.where) & ~batch.meets_any(source.skip))
    batch, blank = batch.subset(rows), np.full(len(rows), np.nan)
    columns = {
        "key": whole(batch.text(getattr(source, source.key))),
        "text": batch.text(source.value, source.pattern) if source.value else [None] * len(rows),
        "number": batch.values(source) if source.value else blank,
        "time": batch.seconds(source.time) if source.time else blank,
        "born": batch.seconds(source.born) if source.born else blank,
        "aged_in": batch.numbers(source.aged_in) if source.aged_in else blank,
    }
    return pl.DataFrame(columns, schema=_SOURCE_SCHEMA, nan_to_null=True)


def _usable(
    stays: pl.DataFrame, spec: StaysMap, until: float | None
) -> tuple[pl.DataFrame, Counts]:
    n_read, dropped = len(stays), Counter[str]()
    start, end = pl.col("start"), pl.col("end")
    stays = stays.with_columns(is_open=end.is_null() | (end - start > LONGEST_STAY))
    if until is not None:
        stays = stays.with_columns(is_open=pl.col("is_open") | (end > until)).with_columns(
            end=pl.when("is_open").then(until).otherwise(end)
        )
    has_patient = spec.patient or spec.patient_from
    reasons = {
        "no id": pl.col("stay" if spec.stay else "admission").is_null(),
        "no patient": pl.col("patient").is_null() if has_patient else pl.lit(False),
        "no start": start.is_null(),
        "no end (see --until)": end.is_null() | (end - start > LONGEST_STAY),
        "not ending after its start": end <= start,
        "repeated": ~pl.struct(pl.all()).is_first_distinct(),
    }
    for reason, is_bad in reasons.items():
        kept = stays.filter(~is_bad)
        dropped[reason], stays = len(stays) - len(kept), kept
    if stays.is_empty():
        why = ", ".join(f"{n} with {reason}" for reason, n in dropped.items() if n)
        raise InputError(f"the table {spec.table!r} holds no usable stay ({why or 'no rows'})")
    if not spec.stay:
        joined = _joined(stays)
        dropped["joined to the stay before"], stays = len(stays) - len(joined), joined
    if n_repeated := len(stays) - stays["stay"].n_unique():
        raise InputError(
            f"column {spec.stay!r} of the table {spec.table!r} repeats an id in {n_repeated} rows; "
            "if a row is one move within an admission, name the column as `admission` instead"
        )
    stays = stays.with_columns(patient=pl.coalesce("patient", "admission", "stay"))
    return stays.sort("stay"), Counts() + Counts(n_read, dropped)


def _joined(rows: pl.DataFrame) -> pl.DataFrame:
    """Make one stay of an admission's rows that touch, as after a move between beds or units.

    The first stay keeps the admission's id, and later ones add #2, #3 and so on.
    """
    rows = rows.sort("admission", "start", "end", "site")
    is_new = (pl.col("start") > pl.col("end").cum_max().shift()).fill_null(True)
    number = pl.col("number")
    return (
        rows.with_columns(number=is_new.cum_sum().over("admission"))
        .group_by("admission", "number", maintain_order=True)
        .agg(pl.col("patient", "site", "start").first(), pl.col("end", "is_open").max())
        .with_columns(
            stay=pl.when(number == 1)
            .then("admission")
            .otherwise(pl.format("{}#{}", "admission", number))
        )
        .drop("number")
    )


def _origin(stays: pl.DataFrame, source: Source, mapping: DataMap) -> pl.Series:
    """Offsets count from the stay's start, unless the stays are in offsets too."""
    is_relative = mapping.tables[source.table].offsets
    return stays["start"] * bool(is_relative and not mapping.tables[mapping.stays.table].offsets)


def _per_stay(stays: pl.DataFrame, source: Source, rows: pl.DataFrame) -> tuple[pl.Series, int]:
    """Return each stay's `found` value, and how many stays had several and so get none."""
    agreed = rows.drop_nulls().group_by("key").agg(pl.first("found"), n=pl.n_unique("found"))
    joined = stays.select(key=source.key).join(agreed, "key", "left", maintain_order="left")
    is_conflict = (joined["n"] > 1).fill_null(False)
    return joined["found"].set(is_conflict, None), int(is_conflict.sum())


def _variable(
    stays: pl.DataFrame, variable: Variable, source: Source, rows: pl.DataFrame, mapping: DataMap
) -> tuple[pl.Series, Counts]:
    def per_stay(column: str | pl.Series) -> tuple[pl.Series, int]:
        return _per_stay(stays, source, rows.select("key", found=column))

    n_implausible = 0
    if isinstance(variable, Outcome):
        values, n_conflicts = per_stay(_happened(rows["text"], variable))
        if variable.within:
            wait = per_stay("time")[0] + _origin(stays, source, mapping) - stays["start"]
            values &= wait <= variable.within  # null only if it happened, at an unknown time
    elif isinstance(variable, Fact) and variable.unit is None:
        values, n_conflicts = per_stay(_relabelled(rows["text"], variable))
    else:
        assert isinstance(variable, Fact)
        numbers = as_numbers(_relabelled(rows["text"], variable)) if variable.levels else "number"
        values, n_conflicts = per_stay("born" if source.born else numbers)
        if source.born:
            values = ((stays["start"] - values) / YEAR).floor()
        if source.aged_in:
            year = pl.from_epoch(stays["start"].cast(pl.Int64)).dt.year()
            values = values + year - per_stay("aged_in")[0]
        values = values if variable.at_most is None else values.clip(None, variable.at_most)
        is_implausible = ~values.is_between(*variable.limits).fill_null(True)
        values, n_implausible = values.set(is_implausible, None), int(is_implausible.sum())
    dropped = {
        "conflicting values": n_conflicts,
        "outside the limits": n_implausible,
        "no value": values.null_count() - n_conflicts - n_implausible,
    }
    return values, Counts(len(stays), dropped)


def _relabelled(text: pl.Series, fact: Fact) -> pl.Series:
    levels = {value_key(old): new or None for old, new in fact.levels.items()}
    return pl.Series(
        [levels.get(value_key(cell), cell) for cell in text.to_list()], dtype=pl.String
    )


def _happened(text: pl.Series, outcome: Outcome) -> pl.Series:
    is_among = Cells(text).is_among
    yes = is_among(outcome.yes)
    no = ~is_among(["", *outcome.unknown]) if outcome.no is None else is_among(outcome.no)
    return pl.Series(yes).set(pl.Series(~(yes | no)), None)
