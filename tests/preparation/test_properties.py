"""What must hold of `prepare` on any extract."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.io.sources import read_extract

SEEDS = range(3)


def features(table):
    return table.frame.select(sorted(table.header.fitted["recipe"]["features"]))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_rows_and_columns_never_matters(make_extract, prepared, seed):
    extract = make_extract(seed)
    shuffled = extract.sample(fraction=1, shuffle=True, seed=seed)[:, ::-1]
    one, other = prepared(extract, history=2), prepared(shuffled, history=2)
    assert_frame_equal(one.frame, other.frame, check_exact=True)
    assert one.header.fitted == other.header.fitted


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lag", [0, 1])
def test_no_feature_depends_on_a_later_row_or_its_own_dose(make_extract, prepared, seed, lag):
    extract, now = make_extract(seed), 2 + seed
    original = prepared(extract, history=2, lag=lag, in_range=["map=65:"])
    first_unseen = dict.fromkeys(["map", "lactate", "rhythm"], now + 1 - lag)
    first_unseen |= dict.fromkeys(["fluid", "vaso"], now)
    altered = extract.with_columns(
        ~pl.col("died"),
        *(
            pl.when(pl.col("hour") >= hour).then(pl.col(name).shuffle(seed)).otherwise(name)
            for name, hour in first_unseen.items()
        ),
    )
    before, after = features(original), features(prepared(altered, like=original))
    so_far = original.frame["step"] <= now
    assert_frame_equal(before.filter(so_far), after.filter(so_far), check_exact=True)
    assert not before.equals(after)


@pytest.mark.parametrize("seed", SEEDS)
def test_test_patients_influence_nothing_that_is_fitted(make_extract, prepared, seed):
    extract = make_extract(seed)
    original = prepared(extract, history=1)
    is_test = original.frame["split"] == "test"
    changes = {"map": None, "lactate": 500, "fluid": 2e3, "sex": pl.lit("X"), "age": pl.col("map")}
    altered = extract.with_columns(
        pl.when(is_test).then(value).otherwise(name).alias(name) for name, value in changes.items()
    )
    for other in (prepared(altered, history=1), prepared(extract.filter(~is_test), history=1)):
        assert other.header.fitted == original.header.fitted
        train = other.frame.filter(split="train")
        assert_frame_equal(train, original.frame.filter(~is_test), check_exact=True)


def test_a_quarter_of_patients_are_held_out_and_keep_their_side(make_extract, prepared):
    extract = make_extract(n_stays=2000)
    sides = prepared(extract).frame.select("patient_id", "split").unique()
    assert sides["patient_id"].is_unique().all()
    assert (sides["split"] == "test").mean() == pytest.approx(0.25, abs=0.035)  # 3 standard errors
    earlier = prepared(extract.filter(pl.col("stay") % 3 == 0)).frame
    assert earlier.join(sides, on=["patient_id", "split"], how="anti").is_empty()


@pytest.mark.parametrize(
    "change",
    [
        pl.col("stay", "person").cast(pl.String),
        pl.col("stay", "person").cast(pl.Float64),
        pl.col("stay", "person", "lactate", "vaso", "hour").cast(pl.Decimal(12, 2)),
        pl.col("sex", "rhythm").cast(pl.Categorical),
        (datetime(2024, 1, 1) + pl.duration(hours="hour")).alias("hour"),
        (datetime(2024, 1, 1) + pl.duration(days="hour")).dt.strftime("%d/%m/%Y").alias("hour"),
    ],
    ids=["text ids", "float ids", "decimals", "dictionaries", "timestamps", "dates as text"],
)
def test_column_types_never_matter(make_extract, prepared, change):
    plain, other = prepared(make_extract()), prepared(make_extract().with_columns(change))
    keys = ("trajectory_id", "patient_id", "step")
    assert_frame_equal(plain.frame.drop(keys), other.frame.drop(keys))


def test_a_spreadsheets_csv_gives_what_parquet_gives(make_extract, prepared, tmp_path):
    extract = make_extract()
    messy = extract.with_columns(
        pl.col("died").replace_strict({True: "Yes", False: "No"}),
        pl.col("age").cast(pl.String).replace("89", "> 89"),
    ).rename({"stay": " Stay", "died": "DIED "})
    text = messy.with_row_index("").write_csv(separator=";", decimal_comma=True, null_value="NA")
    (tmp_path / "t.csv").write_text("Extract\n\n" + text + ";;\n", "utf-8-sig", newline="\r\n")
    table = prepared(read_extract(tmp_path / "t.csv"))
    assert_frame_equal(table.frame, prepared(extract).frame, check_exact=True)
    assert table.header.summary["prepare"]["dropped_rows"]["blank"] == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_imputation_matches_a_row_by_row_reference(make_extract, prepared, seed):
    extract = make_extract(seed)
    frame = prepared(extract).frame
    median = np.median(extract.filter(frame["split"] == "train")["lactate"].drop_nulls())
    latest, expected = {}, []
    for stay, lactate in extract.select("stay", "lactate").rows():
        expected.append(latest.get(stay, median))
        if lactate is not None:
            latest[stay] = lactate
    assert frame["lactate"].to_list() == expected
