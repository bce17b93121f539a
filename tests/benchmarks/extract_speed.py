"""Time `extract` on the MIMIC-IV demo, repeated, against a bare scan and against plain pandas.

    python tests/benchmarks/extract_speed.py MIMIC_IV_DEMO --events 100_000_000 [--format csv]

Each of the three is a whole process, imports included. The bare scan decodes the columns that the
preset names and keeps nothing. The pandas version is vectorised, bins the same variables, and
leaves out the counts, the units and the decided doses.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from timing import time_dpcli, time_process

from dpcli.events.mapping import preset_map

MAPPING = preset_map("mimic-iv")
IDS = ("subject_id", "hadm_id", "stay_id")
ID_STRIDE = 100_000_000  # above any id in the demo


def columns(table):
    readers = [reader for _, reader in MAPPING.readers() if reader.table == table]
    return list(dict.fromkeys(column for reader in readers for column in reader.columns()))


def path(folder, table):
    return next(Path(folder).glob(MAPPING.tables[table].path + ".*"))


def repeat(demo, folder, n_events, suffix):
    """Write every table with all its columns, as many times over as it takes, under new ids."""
    import polars as pl

    frames = {}
    for table in MAPPING.tables:
        source = path(demo, table)
        frames[table] = (
            pl.read_parquet(source)
            if source.suffix == ".parquet"
            else pl.read_csv(source, infer_schema_length=None, try_parse_dates=True)
        )
    n_once = sum(len(frame) for table, frame in frames.items() if table.endswith("events"))
    n_copies = -(-n_events // n_once)
    for table, frame in frames.items():
        ids = pl.col(name for name in IDS if name in frame.columns)
        copies = pl.concat(frame.lazy().with_columns(ids + i * ID_STRIDE) for i in range(n_copies))
        target = folder / f"{MAPPING.tables[table].path}.{suffix}"
        if suffix == "parquet":
            copies.sink_parquet(target, mkdir=True)
        else:
            compression = "gzip" if suffix.endswith("gz") else "uncompressed"
            copies.sink_csv(
                target, mkdir=True, datetime_format="%Y-%m-%d %H:%M:%S", compression=compression
            )
    return n_copies * n_once


def scan(folder):
    import polars as pl

    for table in MAPPING.tables:
        source = path(folder, table)
        is_text = source.suffix != ".parquet"
        rows = pl.scan_csv(source, infer_schema=False) if is_text else pl.scan_parquet(source)
        for _ in rows.select(columns(table)).collect_batches():
            pass


def with_pandas(folder):
    import numpy as np
    import pandas as pd

    from dpcli.events.units import EQUIVALENTS

    hour = pd.Timedelta(hours=1)

    def read(table):
        source, names = path(folder, table), columns(table)
        if source.suffix == ".parquet":
            return pd.read_parquet(source, columns=names)
        return pd.read_csv(source, usecols=names, parse_dates=[n for n in names if "time" in n])

    def items(variables, table):
        return {
            item: name
            for name, variable in variables.items()
            for source in variable.sources
            if source.table == table and "itemid" in source.where
            for item in source.where["itemid"].one_of
        }

    stays = read("icustays").merge(read("patients")).merge(read("admissions"))
    stays["outtime"] = stays[["outtime", "deathtime"]].min(axis=1)
    stays["age"] = stays.anchor_age + stays.intime.dt.year - stays.anchor_year
    spans = stays[["subject_id", "stay_id", "intime", "outtime"]]
    n_steps = np.ceil((stays.outtime - stays.intime) / hour).clip(lower=0).astype(int)
    rows = stays.loc[stays.index.repeat(n_steps)].drop(columns=["intime", "outtime"])
    rows["step"] = rows.groupby("stay_id").cumcount()
    rows = rows.set_index(["stay_id", "step"])

    limits = pd.DataFrame({n: m.limits for n, m in MAPPING.measurements.items()}, ["low", "high"]).T
    for table, key, time, value, how in (
        ("chartevents", "stay_id", "charttime", "valuenum", "last"),
        ("labevents", "subject_id", "storetime", "valuenum", "last"),
        ("outputevents", "stay_id", "charttime", "value", "sum"),
    ):
        events, names = read(table), items(MAPPING.measurements, table)
        events = events[events.itemid.isin(names)].merge(spans, on=key)
        events["name"] = events.itemid.map(names)
        events.loc[events.itemid == 223761, value] = (events[value] - 32) * 5 / 9
        events = events.join(limits, on="name")
        events = events[events[value].between(events.low, events.high)]
        events = events[events[time].between(events.intime - 24 * hour, events.outtime)]
        events["step"] = np.ceil((events[time] - events.intime) / hour).clip(lower=0).astype(int)
        groups = events.sort_values(time).groupby(["stay_id", "step", "name"])
        rows = rows.join(groups[value].agg(how).unstack())

    doses = read("inputevents")
    doses["name"] = doses.itemid.map(items(MAPPING.treatments, "inputevents"))
    doses.loc[doses.ordercategoryname == "03-IV Fluid Bolus", "name"] = "fluid_bolus_ml"
    doses = doses.dropna(subset="name").merge(spans, on="stay_id")
    start, end = ((doses[name] - doses.intime) / hour for name in ("starttime", "endtime"))
    per_hour = doses.rate.fillna(doses.amount / (end - start))
    doses = doses.assign(start=start, end=end, per_hour=per_hour)
    doses = doses.loc[doses.index.repeat((np.ceil(end) - np.floor(start)).astype(int))]
    doses["step"] = np.floor(doses.start).astype(int) + doses.groupby(level=0).cumcount()
    overlap = np.minimum(doses.end, doses.step + 1) - np.maximum(doses.start, doses.step)
    doses["dose"] = doses.per_hour * overlap
    given = doses.groupby(["stay_id", "step", "name"]).dose.sum().unstack()
    given = given.reindex(rows.index).fillna(0)
    given["vasopressin"] /= 60
    factors = EQUIVALENTS["goradia-2021"]
    rows["vasopressor_ne_equiv"] = sum(factors[n] * given[n] for n in given if n in factors)
    rows = rows.join(given[["fluid_bolus_ml", "norepinephrine"]])
    rows.reset_index().to_parquet(Path(folder) / "pandas.parquet")


def in_a_process(function, folder):
    return time_process([sys.executable, __file__, str(folder), "--only", function])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--format", choices=["parquet", "csv", "csv.gz"], default="parquet")
    parser.add_argument("--no-pandas", action="store_true")
    parser.add_argument("--only", choices=["scan", "with_pandas"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return {"scan": scan, "with_pandas": with_pandas}[options.only](options.demo)

    import polars as pl

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, since a child's peak memory starts from that of its parent.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            n_events = pool.submit(
                repeat, options.demo, folder, options.events, options.format
            ).result()
        print(f"{n_events:,} events as {options.format}")
        print(f"bare scan  {(bare := in_a_process('scan', folder))}", flush=True)
        ours = time_dpcli("extract", folder, "--preset=mimic-iv", "-o", folder / "dpcli.parquet")
        print(f"extract    {ours}: {ours.wall / bare.wall:.1f} times the scan", flush=True)
        if not options.no_pandas:
            peer = in_a_process("with_pandas", folder)
            print(f"pandas     {peer}: {peer.wall / ours.wall:.1f} times extract")
        for made in sorted(folder.glob("*.parquet")):
            frame = pl.read_parquet(made, columns=["norepinephrine", "map"])
            total, n_pressures = frame["norepinephrine"].sum() * 60, frame["map"].count()
            print(
                f"{made.stem}: {len(frame):,} rows, {n_pressures:,} with a new pressure, ", end=""
            )
            print(f"{total:,.0f} mcg/kg of norepinephrine")


if __name__ == "__main__":
    main()
