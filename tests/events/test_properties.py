"""Random hospitals, against a minute-by-minute count and against themselves."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.events import tables
from dpcli.io import storage
from dpcli.steps import extract as step_module
from dpcli.steps.extract import ExtractSettings, extract

MAPPING = """
[measurements.lab]
unit = ""
from = { table = "events", where.what = "lab", patient = "patient", known = "end" }
[measurements.urine]
unit = "ml"
total = true
from = { table = "events", where.what = "urine" }
[measurements.weight]
unit = "kg"
from = { table = "events", where.what = "weight" }
[treatments.fluid]
unit = "ml"
from = [
  { table = "events", where.what = "bolus", unit = "ml" },
  { table = "events", where.what = "bag", unit = "ml", end = "end" },
]
[treatments.drip]
unit = "mcg/min"
from = [
  { table = "events", where.what = "interval", unit = "mcg/min", end = "end" },
  { table = "events", where.what = "held", unit = "mcg/min", hold = "50m" },
]
[treatments.scaled]
unit = "mcg/kg/min"
from = { table = "events", where.what = "interval", unit = "mcg/min", end = "end" }
"""
KINDS = ["lab", "urine", "weight", "bolus", "bag", "interval", "held"]
STAYS = {
    "stay": [1, 2, 3, 4],
    "patient": [1, 1, 2, 3],
    "start": [7, 400, 0, 100],
    "end": [310, 725, 480, 333],
}


def random_events(seed, n=400):
    rng = np.random.default_rng(seed)
    stay, time = rng.integers(4, size=n), rng.integers(-10, 150, n) * 5  # many ties
    events = {"stay": stay + 1, "patient": np.take(STAYS["patient"], stay), "time": time}
    events |= {"end": time + rng.integers(1, 130, n), "value": rng.integers(1, 100, n)}
    return pl.DataFrame(events | {"what": rng.choice(KINDS, n)})


@pytest.fixture
def run(write):
    def binned(events, step="1h", stays=STAYS):
        return extract(write(MAPPING, events.to_dict(), stays), ExtractSettings(step=step))

    return binned


def by_the_minute(events, stay):
    """Return the fluid and the drug given in each minute from -100 on."""
    fluid, drug, held = np.zeros((3, 1100))
    for e in events.filter(stay=stay).sort("time", "value").iter_rows(named=True):
        start, end = e["time"] + 100, e["end"] + 100
        fluid[start] += e["value"] * (e["what"] == "bolus")
        fluid[start:end] += e["value"] / (end - start) * (e["what"] == "bag")
        drug[start:end] += e["value"] * (e["what"] == "interval")
        if e["what"] == "held":
            held[start : start + 50] = e["value"]
    return fluid, drug + held


@pytest.mark.parametrize("minutes", [7, 60, 240])
@pytest.mark.parametrize("seed", range(3))
def test_every_step_matches_a_count_by_the_minute(run, seed, minutes):
    events = random_events(seed)
    frame = run(events, f"{minutes}m").frame
    for stay, patient, start, end in zip(*STAYS.values(), strict=True):
        rows, cuts = frame.filter(trajectory_id=stay), range(0, end - start, minutes)
        fluid, drug = (given[start + 100 : end + 100] for given in by_the_minute(events, stay))
        assert rows["fluid"].to_numpy() == pytest.approx(np.add.reduceat(fluid, cuts))
        assert rows["drip"].to_numpy() * minutes == pytest.approx(np.add.reduceat(drug, cuts))
        assert fluid[: cuts[-1]].sum() - 1e-5 < rows["fluid_decided"].sum() < fluid.sum() + 1e-5
        labs = events.filter(what="lab", patient=patient).select("time", "end", "value").rows()
        for cut, value in zip(cuts, rows["lab"].forward_fill(), strict=True):
            known = [(time, value) for time, result, value in labs if result <= start + cut]
            assert (value is None) if not known else (max(known)[0], value) in known


@pytest.mark.parametrize("step", ["25m", "1h", "4h"])
@pytest.mark.parametrize("seed", range(4))
def test_changing_anything_after_a_moment_changes_no_earlier_state(run, seed, step):
    events, moment = random_events(seed), 150 + 67 * seed
    known = pl.when(pl.col("what") == "lab").then("end").otherwise("time")
    past = events.filter(known <= moment)
    # An infusion that was running may now end at another time, and so may a stay.
    is_running = (pl.col("what") == "interval") & (pl.col("end") > moment)
    past = past.with_columns(end=pl.col("end") + 33 * is_running)
    rewritten = pl.concat([past, random_events(seed + 100).filter(known > moment)])
    longer = STAYS | {"end": [end + 45 * (end > moment) for end in STAYS["end"]]}

    def until_the_moment(table):
        minute = (pl.col("step_start") - pl.datetime(2030, 1, 1)).dt.total_minutes()
        doses = pl.col("^(fluid|drip|scaled).*$").shift().over("trajectory_id")
        return table.frame.with_columns(doses).filter(minute <= moment)

    before, after = run(events, step), run(rewritten, step, longer)
    assert not before.frame.equals(after.frame)
    assert_frame_equal(until_the_moment(before), until_the_moment(after))


def test_the_bytes_depend_on_neither_order_nor_batches_nor_shards(run, monkeypatch):
    events = random_events(0).with_columns(pl.col("value") / 7)
    events = pl.concat([events, events.head(9).with_columns(pl.col("stay", "patient") + 50)])
    expected = storage.digest(run(events))
    assert storage.digest(run(events.sample(fraction=1, shuffle=True, seed=1))) == expected
    monkeypatch.setattr(tables, "BATCH_ROWS", 120)
    assert storage.digest(run(events)) == expected
    monkeypatch.setattr(step_module, "cluster_size", lambda: 3)
    assert storage.digest(run(events)) == expected
