"""Tables and mappings as users really write them."""

import gzip
import re

import polars as pl
import pytest

from dpcli.events.summary import Counts
from dpcli.io import storage
from dpcli.runtime.errors import InputError
from dpcli.steps.extract import ExtractSettings, extract

MAP = '[measurements.map]\nunit = "mmHg"\nfrom = { table = "events" }\n'
EVENTS = {"time": [0, 70], "value": [61.5, 72.25], "unit": "cmH2O"}


def rewrite(folder, old, new):
    mapping = folder / "mapping.toml"
    mapping.write_text(mapping.read_text().replace(old, new, 1))


def as_folder(frame, path):
    (path / "a").mkdir(parents=True)
    frame[:1].write_parquet(path / "a/0.parquet")
    frame[1:].select(reversed(frame.columns)).write_parquet(path / "1.parquet")


SAVERS = {
    "EVENTS.csv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.rename(str.upper).write_csv(quote_style="always").encode())
    ),
    "events.csv": lambda frame, path: frame.write_csv(
        path,
        separator=";",
        decimal_comma=True,
        include_bom=True,
        line_terminator="\r\n",
        datetime_format="%d.%m.%Y %H:%M",
    ),
    "events.tsv": lambda frame, path: frame.cast({"stay": float}).write_csv(path, separator="\t"),
    "events.parquet": lambda frame, path: (
        frame.cast({"time": pl.Datetime("ns"), "value": pl.Float32, "stay": pl.String})
        .cast({"stay": pl.Categorical})
        .write_parquet(path)
    ),
    "events": as_folder,
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_table_gives_the_same_rows_however_it_was_saved(write, name):
    folder = write(MAP, EVENTS)
    frame = pl.read_parquet(folder / "events.parquet")
    (folder / "events.parquet").unlink()
    SAVERS[name](frame, folder / name)
    assert extract(folder, ExtractSettings()).frame["map"].to_list() == [61.5, None, 72.25, None]


def test_offsets_count_from_the_start_of_a_dated_stay(write):
    folder = write(MAP, {"hour": [0, 1.5], "value": [1, 2]}, {"start": 600, "end": 780})
    rewrite(folder, 'time = "time"', 'time = "hour"\noffsets = "hours"')
    assert extract(folder, ExtractSettings()).frame["map"].to_list() == [1, None, 2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[tables.events]", '[tables.events]\npath = "icu/chart"', "lacks the table 'icu/chart'"),
        ('"value"', '"valuenum"', "'events' lacks the column 'valuenum', which the mapping names"),
        ('unit = "mmHg"', "", "measurements.map.unit is missing"),
        ('"events" }', '"events", unit = "psi" }', "cannot convert 'psi' to 'mmHg'"),
        ('"events" }', '"events", unit_column = "unit" }', "map is in 'cmH2O', which cannot be"),
        ('"events" }', '"events", know = "x" }', "measurements.map.from.know is not a known key"),
        ('"events" }', '"events", where.unit.matches = "(" }', "not a regular expression"),
        ('"events" }', '"events", where.unit = "kPa" }', "no event could be used"),
        ('"events" }', '"events", admission = "stay" }', "so [stays] needs `admission`"),
        ('"events" }', '"vitals", stay = "s", value = "v" }', "'vitals', which is not in [tables]"),
        ('from = { table = "events" }', 'from = "events"', "is not laid out as a mapping"),
        ("measurements.map", "measurements.reward", "the name 'reward' is taken"),
        ("measurements.map", "treatments.map", "give the source's `unit`, or its `unit_column`"),
        ('time = "time"', 'time = "value"', "column 'value' of the table 'events' holds no dates"),
        ('time = "time"', 'time = "unit"', "column 'unit' of the table 'events' holds text that"),
        ('time = "time"', 'time = "time"\noffsets = "hours"', "holds no numbers, but the mapping"),
    ],
)
def test_a_mistake_in_the_mapping_is_refused_by_name(write, old, new, message):
    folder = write(MAP, EVENTS)
    rewrite(folder, old, new)
    with pytest.raises(InputError, match=re.escape(message)):
        extract(folder, ExtractSettings())


@pytest.mark.parametrize("damage", ["cut gzip", "cut parquet", "empty", "utf-16", "ragged"])
def test_a_damaged_table_is_refused_without_quoting_it(write, damage):
    folder = write(MAP, EVENTS)
    parquet = (folder / "events.parquet").read_bytes()
    (folder / "events.parquet").unlink()
    text = "stay,time,value\n" + "".join(f"1,2030-01-01 00:00:00,{i}\n" for i in range(50_000))
    payloads = {
        "cut gzip": gzip.compress(text.encode())[:-5000],
        "cut parquet": parquet[:-20],
        "empty": b"",
        "utf-16": text.encode("utf-16"),
        "ragged": (text + "1,2030-01-01 00:00:00,72,Smith\n").encode(),
    }
    (folder / "events.csv").write_bytes(payloads[damage])
    with pytest.raises(InputError, match="the table 'events' cannot be read") as refusal:
        extract(folder, ExtractSettings())
    assert "Smith" not in str(refusal.value)


def test_times_with_and_without_a_zone_are_not_compared(write):
    folder = write(MAP, EVENTS)
    events = pl.read_parquet(folder / "events.parquet")
    events = events.with_columns(pl.col("time").dt.replace_time_zone("America/Chicago"))
    events.write_parquet(folder / "events.parquet")
    with pytest.raises(InputError, match="'time' of 'events' has a time zone"):
        extract(folder, ExtractSettings())


def test_unusable_stays_are_counted_and_a_reused_id_is_refused(binned):
    stays = {"stay": [1, 1, 2, 3, None], "start": [0, 0, 50, 0, 0], "end": [60, 60, 50, None, 9]}
    dropped = {
        "no end (see --until)": 1,
        "no id": 1,
        "not ending after its start": 1,
        "repeated": 1,
    }
    assert binned(MAP, EVENTS, stays)["summary"].stays == Counts(5, dropped)
    with pytest.raises(InputError, match="repeats an id in 1 rows"):
        binned(MAP, EVENTS, {"stay": [1, 1], "start": [0, 500], "end": [60, 560]})


def test_a_death_ends_its_stay_and_counts_only_within_the_horizon(binned):
    mapping = """death = { table = "stays", time = "time" }
[outcomes.died]
within = "1d"
from = { table = "stays", value = "dead", time = "time" }
[facts.age]
unit = "years"
at_most = 90
from = { table = "stays", born = "born" }
"""
    stays = {"stay": [1, 2, 3, 4], "end": 120, "dead": [1, 1, 1, 0], "time": [50, 2000, None, None]}
    stays["born"] = ["1960-06-01", "1730-01-01", None, "2000-01-01"]
    out = binned(mapping + MAP, EVENTS, stays)
    assert out["trajectory_id"] == [1, 2, 2, 3, 3, 4, 4]
    assert out["died"] == [True, False, False, None, None, False, False]
    assert out["age"] == [69, 90, 90, None, None, 30, 30]


def test_the_command_counts_events_and_never_overwrites_a_table(write, call):
    write(MAP, EVENTS | {"time": [0, 999]})
    assert "map: 2 read, 1 used; dropped 1 outside the stay" in call("extract . -o e.pq").stderr
    assert storage.read("e.pq").header.kind == "extract"
    call("extract . -o events.parquet", status=2)
    assert "--step" in call("extract . --step hourly -o e.pq", status=2).stderr


def test_a_printed_preset_is_a_mapping_file(call):
    call("extract --preset eicu --print-mapping -o mine.toml")
    assert "lacks the tables 'patient'" in call("extract . --mapping mine.toml -o e", 2).stderr
