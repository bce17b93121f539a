"""Who is in the study, from when, and which rows are decisions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.artifacts.cohort import Prepared
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings

WARD = {
    "map": [80, 60, None, 70, 90, 50],
    "age": [70] * 4 + [15] * 2,
    "drug": [5, 10, 0, 20, 0, 5],
    "died": [1] * 4 + [0] * 2,
}
ROLES = {"dose": ["drug"], "death": "died"}


@pytest.mark.parametrize(
    ("lag", "rows"),
    [
        (0, [(1, 1, 60, 5), (1, 2, 60, 15), (1, 3, 70, 15), (2, 1, 50, 0)]),
        (1, [(1, 2, 60, 15), (1, 3, 60, 15)]),
    ],
)
def test_time_zero_is_when_it_was_known_and_earlier_rows_inform_the_state(by_hand, lag, rows):
    frame = by_hand(WARD, **ROLES, lag=lag, start_when=["map < 65"]).frame
    assert frame.select("trajectory_id", "step", "map", "drug_total").rows() == rows
    assert frame["is_eligible"].all()


def test_the_flow_counts_each_criterion(by_hand):
    table = by_hand(WARD, **ROLES, lag=0, start_when=["map < 65"], include=["age >= 18"])
    summary = Prepared.of(table).summary
    assert [(step.criterion, step.n_trajectories) for step in summary.flow] == [
        ("In the extract", 2),
        ("Ever met map < 65", 2),
        ("age >= 18 at time zero", 1),
    ]
    assert summary.dropped_rows["outside_the_study"] == 2
    assert summary.dropped_rows["before_time_zero"] == 1


def test_inclusion_under_a_lag_reads_the_first_measurement(by_hand):
    assert set(by_hand(WARD, **ROLES, include=["map > 85"]).frame["trajectory_id"]) == {2}


@pytest.mark.parametrize(
    ("condition", "lag", "eligible"),
    [
        ("map < 65", 0, [0, 1, 1, 0, 0, 1]),
        ("map < 65", 1, [0, 0, 1, 1, 0, 0]),
        ("drug_previous == 0", 0, [1, 0, 0, 1, 1, 1]),
        ("step >= 2", 1, [0, 0, 1, 1, 0, 0]),
        ("age > 0", 1, [0, 1, 1, 1, 0, 1]),
    ],
)
def test_rows_that_are_no_decision_keep_their_place(by_hand, condition, lag, eligible):
    table = by_hand(WARD, **ROLES, lag=lag, decide_when=[condition])
    assert read_cohort(table).trajectories.is_eligible.tolist() == eligible


def test_a_filled_in_value_meets_no_condition(by_hand):
    columns = WARD | {"lab": [None, None, 3, None, None, None]}
    frame = by_hand(columns, **ROLES, lag=0, decide_when=["lab > 0"]).frame
    assert frame["is_eligible"].to_list() == [0, 0, 1, 1, 0, 0]


def test_follow_up_counts_from_time_zero_and_keeps_the_outcome(by_hand):
    table = by_hand(WARD, **ROLES, lag=0, start_when=["map < 65"], follow_up="2h")
    assert table.frame.select("step", "reward").rows() == [(1, 0), (2, -1), (1, 1)]
    assert Prepared.of(table).step_hours == 1


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("died == 0", "not known before the action"),
        ("fluid > 0", "fluid_previous is"),
        ("hours_stayed > 5", "choose patients by their future"),
        ("lowest < 60", "choose patients by their future"),
        ("sex == female", "never 'female'"),
        ("age > 200", "no trajectory is left"),
        ("mapp < 65", "did you mean 'map'"),
    ],
)
def test_a_condition_that_looks_ahead_or_cannot_hold_is_refused(
    make_extract, prepared, condition, cause
):
    extract = make_extract().with_columns(
        hours_stayed=pl.len().over("stay"), lowest=pl.col("map").min().over("stay")
    )
    with pytest.raises(InputError, match=cause):
        prepared(extract, include=[condition], exclude=["hours_stayed", "lowest"])


STUDY = {"start_when": ["map < 68"], "include": ["sex == F"], "decide_when": ["lactate > 1.5"]}


@pytest.mark.parametrize("now", [1, 3])
def test_eligibility_never_looks_ahead_and_like_honours_it(make_extract, prepared, now):
    extract = make_extract(now)
    original = prepared(extract, **STUDY)
    assert_frame_equal(prepared(extract, like=original).frame, original.frame)
    altered = extract.with_columns(
        pl.when(pl.col("hour") >= now).then(pl.col(name).shuffle(0)).otherwise(name)
        for name in ("map", "lactate")
    )
    before, after = (
        table.frame.filter(pl.col("step") <= now).select("trajectory_id", "step", "is_eligible")
        for table in (original, prepared(altered, like=original))
    )
    assert_frame_equal(before, after)
    assert before["is_eligible"].any()


def test_a_live_patient_outside_the_study_keeps_one_row_that_is_no_decision(make_extract, prepared):
    tonight = make_extract(1).filter(sex="M")
    frame = prepared(tonight, like=prepared(make_extract(), **STUDY), next_step=True).frame
    assert len(frame) == tonight["stay"].n_unique()
    assert not frame["is_eligible"].any()


@pytest.mark.parametrize(
    ("name", "site"),
    [
        ("hospitalid", pl.col("stay") % 3 + 100),
        ("Centre", pl.format("C{}", pl.col("stay") % 30)),
        ("ccg_id", pl.col("stay") % 5),
    ],
)
def test_a_column_that_plainly_groups_stays_is_the_site(make_extract, prepared, name, site):
    extract = make_extract().with_columns(site.alias(name))
    table = prepared(extract)
    record, cohort = Prepared.of(table), read_cohort(table)
    assert record.summary.site_is_guessed
    assert record.summary.n_sites == cohort.trajectories.n_sites == extract[name].n_unique()
    assert name not in record.recipe.features.values()
    assert [cohort.site_labels[code] for code in cohort.trajectories.site] == (
        extract[name].cast(pl.String).to_list()
    )
    assert "site_id" not in prepared(extract, exclude=[name]).frame


@pytest.mark.parametrize(
    ("name", "column"),
    [("hadm_id", pl.col("stay") // 10), ("ward", pl.col("stay") % 2), ("unit", pl.col("hour") % 3)],
)
def test_other_columns_are_no_site(make_extract, prepared, name, column):
    assert "site_id" not in prepared(make_extract().with_columns(column.alias(name))).frame


@pytest.mark.parametrize(("roles", "other"), [({}, 0), ({"dose": [], "action": "treat"}, 1)])
def test_the_other_alignment_is_what_the_other_lag_builds(make_extract, prepared, roles, other):
    extract = make_extract().with_columns(treat=pl.col("map").shuffle(0) > 70)
    guessed = read_cohort(prepared(extract, **roles, history=2))
    stated = read_cohort(prepared(extract, **roles, history=2, lag=other))
    names = [name for name in choose_features(guessed, FeatureSettings()).names if name in stated]
    later = guessed.trajectories.step > 2  # further back, each fills in the start in its own way
    assert np.array_equal(guessed.other_alignment(names)[later], stated.states(names)[later])
    now = [name for name in names if "_lag" not in name]
    later = ~guessed.trajectories.is_first
    assert np.array_equal(guessed.other_alignment(now)[later], stated.states(now)[later])
    assert stated.other_alignment(names) is None
    assert guessed.other_alignment(["age"]) is None


def test_filled_in_values_are_known_as_such(by_hand):
    columns = {"lab": [None, 1, None, 5, None, 2], "map": [1] * 5 + [2], "drug": WARD["drug"]}
    cohort = read_cohort(by_hand(columns | {"age": WARD["age"]}, dose=["drug"], history=1))
    assert cohort.is_filled("lab").tolist() == [1, 1, 0, 0, 1, 1]
    assert cohort.is_filled("lab_lag1").tolist() == [1, 1, 1, 0, 1, 1]
    assert cohort.is_filled("map").tolist() == [1, 0, 0, 0, 1, 0]
    assert not (cohort.is_filled("age") | cohort.is_filled("drug_previous")).any()


def test_carried_columns_are_no_features_after_the_header_is_lost(make_extract, prepared):
    table = prepared(make_extract().with_columns(advice=pl.col("map") > 70), carry=["advice"])
    stripped = Table(table.frame)
    expected = choose_features(read_cohort(table), FeatureSettings()).names
    again = prepared(stripped, id=None, patient=None, time=None, dose=[], death=None)
    for other in (stripped, again):
        assert choose_features(read_cohort(other), FeatureSettings()).names == expected


def test_a_cohort_filtered_by_row_in_another_program_is_refused(make_extract, prepared):
    frame = prepared(make_extract()).frame
    read_cohort(Table(frame.filter(pl.col("age") > 50)))
    with pytest.raises(InputError, match=r"skip rows.*--decide-when"):
        read_cohort(Table(frame.filter(pl.col("map") < 72)))
