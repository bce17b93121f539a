"""Columns made of the future are refused, and their honest twins are not."""

from pathlib import Path

import polars as pl
import pytest

from dpcli.io.containers import Table
from dpcli.io.sources import read_extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.prepare import prepare

SAMPLE = Path(__file__).parents[2] / "sample_data" / "hypotension.csv"
ROLES = {
    "id": "stay_id",
    "time": "hour",
    "dose": ["fluid_ml", "norepi_mcg_kg_min"],
    "death": "died",
}
MAP, LACTATE = pl.col("map_mmhg"), pl.col("lactate_mmol_l")
FLUID, NOREPI, DIED = pl.col("fluid_ml"), pl.col("norepi_mcg_kg_min"), pl.col("died") == 1

LEAKS = {
    "next": MAP.shift(-1),
    "next, padded": MAP.shift(-1).fill_null(MAP),
    "next, in kPa": (MAP.shift(-2) / 7.5).round(1),
    "coming change": MAP.shift(-1) - MAP,
    "next dose": NOREPI.shift(-1).fill_null(0),
    "backfilled": LACTATE.backward_fill(),
    "filled both ways": pl.col("creatinine_mg_dl").forward_fill().backward_fill(),
    "interpolated": LACTATE.interpolate().round(1),
    "centred": MAP.rolling_mean(3, center=True, min_samples=1).round(),
    "centred, wide": MAP.rolling_mean(5, center=True),
    "lowest": MAP.min(),
    "highest": LACTATE.max(),
    "last": MAP.last(),
    "mean": MAP.mean().round(1),
    "ever treated": (NOREPI > 0).any(),
    "ever high": (MAP > 70).any(),
    "total": FLUID.sum(),
    "to come": FLUID.cum_sum(reverse=True),
    "running total": FLUID.cum_sum(),
    "recent total": FLUID.rolling_sum(4, min_samples=1),
}
HONEST = {
    "a": MAP.shift(),
    "b": MAP.shift(2).fill_null(MAP.first()),
    "c": MAP.diff(),
    "d": MAP.rolling_mean(3, min_samples=1),
    "e": MAP.cum_min(),
    "f": MAP.first(),
    "g": MAP.ewm_mean(alpha=0.5),
    "h": LACTATE.forward_fill(),
    "i": FLUID.cum_sum() - FLUID,
    "j": (NOREPI > 0).shift(fill_value=False).cum_max(),
    "k": FLUID.shift(fill_value=0).rolling_sum(4, min_samples=1),
    "l": pl.col("urine_ml").fill_null(0).shift(fill_value=0).cum_sum(),
    "m": pl.col("hour") / 24,
    "n": pl.col("heart_rate_bpm") / MAP,
    "o": LACTATE.forward_fill().shift(),
    "predicted_mortality": MAP.first() / 100,
}


@pytest.fixture(scope="module")
def ward():
    return pl.read_csv(SAMPLE, infer_schema_length=None).filter(pl.col("stay_id") < 300)


def run(extract, columns, **options):
    added = (column.over("stay_id").alias(name) for name, column in columns.items())
    return prepare(Table(extract.with_columns(added)), PrepareSettings(**ROLES | options))


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_made_of_later_rows_is_refused_and_its_source_is_not(ward, leak):
    with pytest.raises(InputError, match="Leave out with --exclude x;"):
        run(ward, {"x": LEAKS[leak]})


def test_the_source_of_a_leak_need_not_be_a_feature(ward):
    for leak, source in (("lowest", "map_mmhg"), ("backfilled", "lactate_mmol_l")):
        with pytest.raises(InputError, match=f"'x' is .* '{source}'"):
            run(ward, {"x": LEAKS[leak]}, exclude=[source])
    with pytest.raises(InputError, match="filled in from later rows"):
        run(ward, {"lactate_mmol_l": LEAKS["backfilled"]})


@pytest.mark.parametrize("lag", [0, None])
def test_columns_made_of_earlier_rows_are_features(ward, lag):
    assert set(HONEST) <= set(run(ward, HONEST, lag=lag).frame.columns)


def test_a_running_total_is_honest_under_a_stated_lag(ward):
    assert "x" in run(ward, {"x": LEAKS["running total"]}, lag=1).frame


@pytest.mark.parametrize("reward", [{"in_range": ["map_mmhg=65:"]}, {"reward": "map_mmhg"}])
def test_the_outcome_is_no_feature_under_another_reward(ward, reward):
    with pytest.raises(InputError, match="'died_in_hospital' seems to say how the stay ended"):
        run(ward.rename({"died": "died_in_hospital"}), {}, death=None, **reward)


def test_one_differing_cell_hides_no_leak(ward):
    with pytest.raises(InputError, match="'x' gives away the outcome"):
        run(ward, {"x": DIED ^ ((pl.col("stay_id") == 0) & (pl.col("hour") == 1))})


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("dropout", pl.col("stay_id") % 9 == 0),
        ("went_to", pl.when(DIED).then(pl.lit("Death")).otherwise(pl.lit("Home"))),
        ("x", DIED),
    ],
)
def test_an_ending_is_refused_in_a_small_table(ward, name, column):
    with pytest.raises(InputError, match=f"--exclude {name};"):
        run(ward.filter(pl.col("stay_id") < 60), {name: column})


def test_a_real_table_has_no_feature_refused(shared_data):
    roles = {"id": "icustay_id", "patient": "subject_id", "time": "hour"}
    roles |= {"dose": ["fluid_ml", "vaso_ne_equiv"], "death": "hospital_expire_flag"}
    with pytest.raises(InputError, match="Leave out with --exclude mortality_90d;"):
        prepare(read_extract(shared_data / "mimic3_demo/hourly.parquet"), PrepareSettings(**roles))
