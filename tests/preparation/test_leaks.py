import json

import polars as pl
import pytest

from dpcli.io.sources import read_extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.prepare import prepare

IS_LAST = pl.col("hour") == pl.col("hour").max().over("stay")
WHERE_TO = pl.when(pl.col("stay") % 2 == 0).then(pl.lit("home")).otherwise(pl.lit("ward"))


@pytest.mark.parametrize(
    ("column", "lag", "reason"),
    [
        (pl.when("died").then(pl.lit("morgue")).otherwise(WHERE_TO), 1, "gives away the outcome"),
        (pl.col("died") & IS_LAST, 0, "gives away the outcome"),
        (pl.len().over("stay") / 24, 1, "gives away the length"),
        (pl.col("hour").reverse().over("stay"), 1, "gives away the length"),
        ((pl.col("vaso") * 3).ceil(), 1, "restates the same row's 'vaso'"),
        (pl.col("fluid") / pl.col("age"), 0, "restates the same row's 'fluid'"),
        (pl.when(pl.col("vaso") > 0).then(pl.lit("norepi")), 1, "restates the same row's 'vaso'"),
    ],
)
def test_a_leak_stops_prepare_until_excluded_or_kept(make_extract, prepared, column, lag, reason):
    extract = make_extract().with_columns(suspect=column)
    with pytest.raises(InputError, match=f"'suspect' {reason}.*--exclude suspect.*--keep suspect"):
        prepared(extract, lag=lag)
    for option, is_used in (("exclude", False), ("keep", True)):
        recipe = prepared(extract, lag=lag, **{option: ["suspect"]}).header.fitted["recipe"]
        assert ("suspect" in recipe["features"].values()) == is_used


def test_the_previous_rate_of_a_long_infusion_is_no_leak(make_extract, prepared):
    running = (pl.col("stay") % 2 == 0) & ((pl.col("hour") > 0) | (pl.col("stay") % 8 > 0))
    extract = make_extract().with_columns(vaso=running * 0.1)
    before = pl.col("vaso").shift().over("stay").fill_null(pl.col("vaso"))
    assert "before" in prepared(extract.with_columns(before=before), lag=0).frame


def test_the_dose_behind_an_action_label_is_a_leak(make_extract, prepared):
    extract = make_extract().with_columns(bolus=(pl.col("fluid") / 500).ceil())
    with pytest.raises(InputError, match="'fluid' restates the same row's 'bolus'"):
        prepared(extract, dose=[], action="bolus")


def test_the_header_holds_no_identifier(make_extract, prepared):
    extract = make_extract().with_columns(chart=pl.format("chart-{}", "person"))
    header = prepared(extract).header
    text = json.dumps([header.fitted, header.summary])
    assert header.summary["prepare"]["left_out"] == {"too varied": ["chart"]}
    assert not any(word in text for word in ("chart-", "7003", "9003"))


def test_the_leaks_of_a_real_extract_are_found_and_no_others(shared_data):
    roles = {"id": "stay_id", "patient": "uniquepid", "time": "hour", "death": "died_in_hospital"}
    settings = PrepareSettings(**roles, dose=["fluid_ml", "vaso_ne_equiv"])
    with pytest.raises(InputError, match="with --exclude died_in_icu --exclude n_vasopressors;"):
        prepare(read_extract(shared_data / "eicu_demo/hourly.parquet"), settings)


def test_a_real_csv_is_prepared_whole(shared_data):
    roles = {"id": "who", "time": "week", "reward": "opioid_negative_next_week"}
    settings = PrepareSettings(**roles, dose=["mean_dose"])
    frame = prepare(read_extract(shared_data / "ctn0094/weekly.csv"), settings).frame
    assert (len(frame), frame["trajectory_id"].n_unique()) == (36_707, 2_372)
    assert set(frame["is_male"]) == {0, 1}
