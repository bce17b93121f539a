"""Features worked out by hand. Stay 1 has four rows and stay 2 has two."""

import numpy as np
import pytest

from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings

LAB = [None, 1.0, None, 5.0, None, 2.0]
MAP = [60, 61, 62, 63, 80, 81]
DOSE = [10, 20, 0, 40, 5, 0]


def test_gaps_take_the_last_value_and_before_that_the_median(by_hand):
    table = by_hand({"lab": LAB})
    assert table.frame["lab"].to_list() == [2, 1, 1, 5, 2, 2]
    assert table.frame["lab_measured"].to_list() == [0, 1, 0, 1, 0, 1]
    assert table.frame["lab_ever_measured"].to_list() == [0, 1, 1, 1, 0, 1]
    summary = table.header.summary["prepare"]
    assert summary["imputed"] == {"lab": {"carried_forward": 1, "filled": 2}}
    assert summary["n_imputed_rows"] == 3


@pytest.mark.parametrize(
    "lab",
    [
        [np.nan, 1.0, np.inf, 5.0, 1e30, 2.0],
        ["NA", "<1", "haemolysed", "> 5", "", " 2 "],
    ],
)
def test_whatever_is_no_believable_number_is_a_gap(by_hand, lab):
    assert by_hand({"lab": lab}).frame["lab"].to_list() == [2, 1, 1, 5, 2, 2]


def test_numbers_with_units_are_refused_rather_than_lost(by_hand):
    columns = {"stay": range(30), "hour": [0] * 30, "weight": [f"{50 + i} kg" for i in range(30)]}
    with pytest.raises(InputError, match=r"'weight'.*30 rows"):
        by_hand(columns)


def test_with_doses_measurements_come_from_the_previous_row(by_hand):
    frame = by_hand({"map": MAP, "age": [30] * 4 + [90] * 2, "drug": DOSE}, dose=["drug"]).frame
    assert frame["map"].to_list() == [62.5, 60, 61, 62, 62.5, 80]
    assert frame["age"].to_list() == [30, 30, 30, 30, 90, 90]
    assert frame["first_step"].to_list() == [1, 0, 0, 0, 1, 0]


def test_a_lab_drawn_once_is_not_taken_for_a_baseline(by_hand):
    columns = {"lab": [7, None, None, None, 9, None], "drug": DOSE}
    assert by_hand(columns, dose=["drug"]).frame["lab"].to_list() == [8, 7, 7, 7, 8, 9]


def test_lag_zero_keeps_measurements_on_their_row(by_hand):
    assert by_hand({"map": MAP, "drug": DOSE}, dose=["drug"], lag=0).frame["map"].to_list() == MAP


def test_one_step_doses_must_declare_that_measurements_come_first(by_hand):
    with pytest.raises(InputError, match="--lag 0"):
        by_hand({"stay": range(6), "map": MAP, "drug": DOSE}, dose=["drug"])


def test_history_stays_within_the_trajectory(by_hand):
    frame = by_hand({"map": MAP, "action": ["a", "b", None, "a", "b", "b"]}, history=2).frame
    assert frame["map_lag1"].to_list() == [60, 60, 61, 62, 80, 80]
    assert frame["map_lag2"].to_list() == [60, 60, 60, 61, 80, 80]
    assert frame["previous_action=a"].to_list() == [0, 1, 0, 0, 0, 0]
    assert frame["previous_action=b"].to_list() == [0, 0, 1, 0, 0, 1]
    assert frame["previous_action=a_lag1"].to_list() == [0, 0, 1, 0, 0, 0]


def test_dose_totals_leave_out_the_current_dose_and_count_unknown_ones(by_hand):
    columns = {"map": MAP, "drug": [10, 20, None, 40, 5, 0]}
    options = {"dose_totals": True, "previous_action": True, "recent_steps": 2}
    frame = by_hand(columns, dose=["drug"], **options).frame
    assert frame["drug_previous"].to_list() == [0, 10, 20, 20, 0, 5]
    assert frame["drug_total"].to_list() == [0, 10, 30, 30, 0, 5]
    assert frame["drug_recent"].to_list() == [0, 10, 30, 20, 0, 5]
    assert frame["drug_unknown_steps"].to_list() == [0, 0, 0, 1, 0, 0]


def test_categories_ignore_case_and_pool_what_one_patient_has(by_hand):
    frame = by_hand({"rhythm": ["AF", None, "sinus", "paced", "af ", "Sinus"]}).frame
    assert frame.select("^rhythm.*$").to_dict(as_series=False) == {
        "rhythm=(other)": [0, 0, 0, 1, 0, 0],
        "rhythm=AF": [1, 1, 0, 0, 1, 0],
        "rhythm=Sinus": [0, 0, 1, 0, 0, 1],
    }


def test_a_baseline_category_is_known_on_the_first_row_however_it_is_spelt(by_hand):
    columns = {"unit": ["Med\u00a0ICU", "med icu", *["Med ICU"] * 4], "drug": DOSE}
    assert by_hand(columns, dose=["drug"]).frame["unit=Med ICU"].all()


def test_integer_codes_can_be_read_as_categories(by_hand):
    frame = by_hand({"unit": [3, 3, 8, 8, 3, 8]}, category=["unit"]).frame
    assert frame["unit=8"].to_list() == [0, 0, 1, 1, 0, 1]


def test_explicit_next_states_are_completed_like_the_states(by_hand):
    columns = {"map": MAP, "lab": LAB, "terminal": [False] * 6}
    table = by_hand(columns | {"next_map": [61, 62, 63, 99, None, None], "next_lab": [None] * 6})
    cohort = read_cohort(table)
    assert cohort.states(["map", "lab"])[cohort.trajectories.next_state[3]].tolist() == [99, 5]
    assert cohort.trajectories.has_target.tolist() == [1, 1, 1, 1, 1, 0]


def test_only_vetted_columns_are_features_for_later_steps(by_hand):
    columns = {"map": MAP, "lab": LAB, "drug": DOSE, "hadm_id": MAP, "empty": [None] * 6}
    columns |= {"advice": DOSE, "seen": [f"2024-01-0{i}" for i in range(1, 7)]}
    table = by_hand(columns, dose=["drug"], carry=["advice"])
    assert table.frame["advice"].to_list() == DOSE
    left_out = {"identifiers": ["hadm_id"], "empty": ["empty"], "dates": ["seen"]}
    assert table.header.summary["prepare"]["left_out"] == left_out
    features = choose_features(read_cohort(table), FeatureSettings())
    assert features.clinical == ["drug_previous", "lab", "map"]
    assert features.previous == ["drug_previous"]
    without_lab = choose_features(read_cohort(table), FeatureSettings(exclude=["lab"]))
    assert without_lab.names == ["drug_previous", "first_step", "map"]
