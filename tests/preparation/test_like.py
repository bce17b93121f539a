"""Following a stored recipe on tonight's rows."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.io.sources import read_extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.prepare import prepare


@pytest.fixture(scope="module")
def cohort(make_extract, prepared):
    return prepared(make_extract())


def test_the_recipe_reproduces_its_own_table_from_disk(make_extract, prepared, tmp_path):
    original = prepared(make_extract(), history=1, max_steps=9)
    storage.write(original, tmp_path / "cohort.parquet")
    reordered = make_extract().with_columns(extra=1).rename({"map": "MAP"})[:, ::-1]
    again = prepared(reordered, like=storage.read(tmp_path / "cohort.parquet"))
    assert_frame_equal(again.frame, original.frame, check_exact=True)
    assert again.header.fitted == original.header.fitted


def test_one_patient_is_prepared_as_among_the_rest(make_extract, prepared, cohort, tmp_path):
    for stay in range(7000, 7010):
        make_extract().filter(stay=stay).write_csv(tmp_path / "tonight.csv")
        alone = prepared(read_extract(tmp_path / "tonight.csv"), like=cohort)
        assert_frame_equal(alone.frame, cohort.frame.filter(trajectory_id=stay))


def test_new_rows_need_no_outcome_or_dose_and_are_not_shortened(make_extract, prepared):
    like = prepared(make_extract(), max_steps=5, previous_action=False)
    tonight = make_extract(1).drop("died", "fluid", "vaso", "person")
    frame = prepared(tonight, like=like).frame
    assert len(frame) == len(tonight)
    assert not {"action", "reward"} & set(frame.columns)


def test_the_next_step_is_the_row_that_will_come(make_extract, prepared):
    extract = make_extract()
    original = prepared(extract, history=2)
    ongoing = extract.filter(pl.col("hour").max().over("stay") >= 4, pl.col("hour") < 4)
    ahead = prepared(ongoing, like=original, next_step=True).frame.filter(step=4)
    names = ["trajectory_id", *original.header.fitted["recipe"]["features"]]
    assert_frame_equal(ahead[names], original.frame.filter(step=4)[names])
    assert ahead["action"].is_null().all()


def test_without_a_lag_the_next_step_holds_the_latest_measurements(make_extract, prepared):
    like = prepared(make_extract(), lag=0, previous_action=True)
    tonight = make_extract(1).filter(stay=7001)
    frame = prepared(tonight, like=like, next_step=True).frame
    assert frame["map"][-1] == tonight["map"][-1]
    assert frame["fluid_previous"][-1] == tonight["fluid"][-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.col("lactate") * 1000, "'lactate'.*another scale"),
        (pl.col("fluid") / 1000, "'fluid'.*another scale"),
        (pl.col("sex").replace({"F": "female", "M": "male"}), "'sex' are categories"),
        (pl.lit(None).alias("map"), "no value can be read from 'map'"),
    ],
)
def test_a_whole_column_that_changed_is_refused(make_extract, prepared, cohort, change, cause):
    with pytest.raises(InputError, match=cause):
        prepared(make_extract(1).with_columns(change), like=cohort)


@pytest.mark.parametrize(("name", "value"), [("sex", "X"), ("age", None)])
def test_a_stay_that_cannot_be_read_is_marked_alone(make_extract, prepared, cohort, name, value):
    changed = pl.when(stay=7003).then(pl.lit(value)).otherwise(name).alias(name)
    frame = prepared(make_extract(1).with_columns(changed), like=cohort).frame
    assert (frame["is_unfamiliar"] == (frame["trajectory_id"] == 7003)).all()


def test_a_stay_joined_late_is_not_taken_for_an_admission(make_extract, prepared, cohort):
    window = make_extract(1).filter(pl.col("hour") >= 5)
    frame = prepared(window, like=cohort).frame
    assert (frame["is_unfamiliar"] == (frame["step"] == 5)).all()
    with_totals = prepared(make_extract(), dose_totals=True)
    assert prepared(window, like=with_totals).frame["is_unfamiliar"].all()


def test_what_the_recipe_cannot_be_used_for_is_refused(make_extract, prepared, cohort):
    tonight = make_extract(1)
    with pytest.raises(InputError, match=r"lacks 2 columns.*'map', 'vaso'"):
        prepared(tonight.drop("map", "vaso"), like=cohort)
    with pytest.raises(InputError, match="--like fixes --lag"):
        prepared(tonight, like=cohort, lag=0)
    with pytest.raises(InputError, match="holds no recipe"):
        prepared(tonight, like=Table(tonight))
    with pytest.raises(InputError, match="prepared already"):
        prepared(cohort, like=cohort)


def test_preparing_twice_changes_nothing(make_extract, prepared, cohort):
    once = prepared(
        make_extract(1).with_columns(pl.col("age").replace(list(range(30)), None)), cohort
    )
    twice = prepare(once, PrepareSettings())
    assert once.frame["is_unfamiliar"].any()
    assert_frame_equal(twice.frame, once.frame.drop("last_state"), check_dtypes=False)
    assert twice.header.fitted["doses"] == once.header.fitted["doses"]
    assert twice.header.fitted["mortality"]
