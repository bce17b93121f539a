"""Times, gaps and longer steps."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.artifacts.cohort import Prepared
from dpcli.io.times import as_times
from dpcli.runtime.errors import InputError

X = {"x": [1, 2, 3, 4, 5, 6]}
HOUR = pl.col("hour")


@pytest.mark.parametrize(
    "times",
    [
        ["22:00", "23:00", "00:00", "01:00", "08:00", "09:00"],
        [22, 23, 0, 1, 8, 9],
        ["0 days 23:00:00", "1 days", "1 day, 1:00:00", "26:00", "-1 days +23:00:00", "0:00"],
        ["29/01/2024", "30/01/24", "31/01/2024", "01/02/24", "20/01/2024", "21/01/24"],
        ["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30", "2023-02-01", "2023-03-01"],
    ],
    ids=["clock", "hour of day", "durations", "short years", "months"],
)
def test_rows_keep_their_order_in_time(by_hand, times):
    assert by_hand(X | {"hour": times}).frame["x"].to_list() == X["x"]


def test_clock_times_that_have_been_sorted_past_midnight_are_refused(by_hand):
    with pytest.raises(InputError, match="pass midnight in 1 trajectories"):
        by_hand(X | {"hour": ["00:00", "01:00", "22:00", "23:00", "08:00", "09:00"]})


def test_a_short_year_is_never_the_first_century():
    with pytest.raises(InputError, match="1 distinct values"):
        as_times(pl.Series(["2024-01-20", "21/01/24"]))


def test_a_missing_step_becomes_an_empty_row(by_hand):
    columns = X | {"hour": [0, 1, 3, 4, 0, 1], "drug": [1, 1, 0, 0, 0, 1]}
    table = by_hand(columns, dose=["drug"], gaps="fill")
    assert table.frame.select("step", "x", "action", "is_eligible").rows()[1:5] == [
        (1, 1, "drug >0", True),
        (2, 2, None, False),
        (3, 2, "none", False),  # the row that would have shown its state is the missing one
        (4, 3, "none", True),
    ]
    assert Prepared.of(table).summary.irregular == {"gaps": 1, "added_rows": 1}


def test_a_few_missing_or_late_rows_need_no_option(make_extract, prepared):
    late = pl.duration(hours=HOUR, minutes=pl.col("map") % 7)
    extract = make_extract().with_columns(hour=datetime(2024, 1, 1) + late)
    table = prepared(extract.filter(pl.int_range(pl.len()) != extract["hour"].arg_max() - 1))
    assert len(table.frame) == len(extract)
    assert Prepared.of(table).step_hours == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.filter(pl.col("map") < 72), "skip rows.*--decide-when"),
        (lambda rows: rows.with_columns(HOUR + pl.col("map") % 10 / 11), "irregular.*--step"),
        (lambda rows: rows.with_columns(HOUR + 100 * (HOUR > 12)), "readmission.*--gaps split"),
    ],
)
def test_broken_time_is_refused_with_a_count(make_extract, prepared, change, cause):
    with pytest.raises(InputError, match=rf"^\d+ .*{cause}"):
        prepared(change(make_extract()))
    assert len(prepared(change(make_extract()), gaps="ignore").frame) == len(change(make_extract()))


def test_a_readmission_is_another_trajectory_of_the_same_patient(by_hand):
    columns = X | {"hour": [0, 1, 500, 501, 0, 1], "died": [0, 0, 1, 1, 0, 0]}
    frame = by_hand(columns, death="died", gaps="split").frame
    assert frame.filter("terminal").select("trajectory_id", "patient_id", "reward").rows() == [
        ("1", 1, 1),
        ("1#2", 1, -1),
        ("2", 2, 1),
    ]


@pytest.mark.parametrize(("lag", "x", "urine"), [(0, [1, 3], [10, 50]), (1, [2], [30])])
def test_a_longer_step_conserves_doses_and_sees_nothing_early(by_hand, lag, x, urine):
    columns = X | {"urine": [10, 20, 30, 40, 5, 5], "r": [1, 2, 3, 4, 5, 7]}
    columns |= {"fluid": [100, 200, 0, 50, 0, 0], "drip_per_h": [1, 3, 0, 0, 0, 0]}
    options = {"dose": ["fluid", "drip_per_h"], "reward": "r", "summed": ["urine"]}
    frame = by_hand(columns, **options, step="2h", lag=lag).frame
    assert frame.select("step", "reward").rows() == [(0, 3), (2, 7), (0, 12)]
    assert frame.select("fluid_total", "drip_per_h_previous").row(1) == (300, 2)
    assert frame[lag:2].select("x", "urine").to_dict(as_series=False) == {"x": x, "urine": urine}


def test_a_step_of_the_same_length_changes_nothing(make_extract, prepared):
    extract = make_extract().with_columns(hour=datetime(2024, 1, 1) + pl.duration(hours=HOUR))
    plain = prepared(extract, lag=1).frame
    assert_frame_equal(prepared(extract, lag=1, step="60min").frame, plain, check_dtypes=False)


def test_new_rows_must_keep_the_training_step(make_extract, prepared):
    like, tonight = prepared(make_extract()), make_extract(1)
    dated = tonight.with_columns(hour=datetime(2024, 1, 1) + pl.duration(hours=HOUR))
    added = prepared(dated, like=like, next_step=True).frame["step"]
    assert added.max() == dated["hour"].max() + timedelta(hours=1)
    for daily, time in (
        (tonight.with_columns(HOUR * 24), "hour"),
        (tonight.rename({"hour": "day"}), "day"),
    ):
        with pytest.raises(InputError, match="24 times as far apart"):
            prepared(daily, like=like, time=time)
