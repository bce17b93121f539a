"""Actions, rewards and endings worked out by hand. Stay 1 has four rows and stay 2 has two."""

import numpy as np
import pytest

from dpcli.preparation.doses import quantile_edges
from dpcli.runtime.errors import InputError

DIED = [1, 1, 1, 1, 0, 0]
MAP = {"map": [70, 50, 65, None, 90, 101]}


def test_doses_combine_into_readable_labels(by_hand):
    columns = {"fluid": [0, 250, 251, 0, 900, 0], "vaso": np.float32([0, 0, 0.1, 0.2, np.nan, -1])}
    table = by_hand(columns, dose=["fluid", "vaso"], edges=["fluid=250,500", "vaso=0.1"])
    labels = ["none", "fluid 0-250", "fluid 250-500 + vaso 0-0.1", "vaso >0.1"]
    assert table.frame["action"].to_list() == [*labels, None, None]
    levels = table.header.fitted["doses"]["levels"]
    assert [levels[label] for label in labels] == [[0, 0], [1, 0], [2, 1], [0, 2]]


@pytest.mark.parametrize(
    ("given", "edges"),
    [
        (range(1, 10), [3, 6]),
        ([5] * 9, []),
        ([250] * 50 + [500, 1000], [250, 500]),
        ([1, 2, 3] + [9] * 50, [3]),
        ([0.12341, 0.2, 0.3], [0.124, 0.2]),
    ],
)
def test_quantile_edges_leave_no_bin_empty(given, edges):
    assert quantile_edges(np.array(given, float), 3) == edges


def test_blank_doses_without_any_zero_need_the_option(by_hand):
    columns = {"drug": [5, None, 5, None, None, 5]}
    with pytest.raises(InputError, match=r"'drug'.*--missing-dose"):
        by_hand(columns, dose=["drug"])
    for meaning, label in (("none", "none"), ("unknown", None)):
        action = by_hand(columns, dose=["drug"], missing_dose=meaning).frame["action"]
        assert action[:2].to_list() == ["drug >0", label]


def test_a_continuous_action_is_sent_to_dose(by_hand):
    with pytest.raises(InputError, match=r"'rate'.*--dose"):
        by_hand({"stay": range(99), "hour": [0] * 99, "rate": np.arange(99) / 7}, action="rate")


@pytest.mark.parametrize(
    "died",
    [
        DIED,
        [0, 0, 0, 1, 0, 0],
        [None, None, None, True, None, False],
        ["Yes"] * 4 + ["no"] * 2,
        ["Expired"] * 4 + ["Alive"] * 2,
    ],
)
def test_death_gives_the_last_row_its_reward_and_outcome(by_hand, died):
    table = by_hand({"died": died}, death="died")
    assert table.frame["reward"].to_list() == [0, 0, 0, -1, 0, 1]
    assert table.frame.filter("terminal")["outcome"].to_list() == ["dead", "alive"]
    assert table.header.fitted["mortality"]


def test_an_unknown_outcome_is_a_cut_off_stay(by_hand):
    table = by_hand({"died": [None] * 4 + [0, 0]}, death="died")
    assert table.frame.select("reward", "terminal", "outcome").row(3) == (None, False, None)
    assert table.header.summary["prepare"]["n_cut_off"] == 1


def test_a_shortened_stay_keeps_its_known_outcome_unless_asked(by_hand):
    kept = by_hand({"died": DIED}, death="died", max_steps=2)
    assert kept.frame["reward"].to_list() == [0, -1, 0, 1]
    assert kept.header.summary["prepare"]["dropped_rows"]["beyond_max_steps"] == 2
    cut = by_hand({"died": DIED}, death="died", max_steps=2, truncated="cut-off").frame
    assert cut.select("reward", "terminal", "outcome").row(1) == (0, False, None)
    assert cut["reward"][3] == 1


def test_a_shortened_stay_with_rewards_along_the_way_is_cut_off(by_hand):
    frame = by_hand({"reward": [1, 2, 3, 4, 5, 6]}, max_steps=2).frame
    assert frame.select("reward", "terminal").rows() == [(1, 0), (2, 0), (5, 0), (6, 1)]


def test_empty_rewards_are_not_silently_zero(by_hand):
    assert not by_hand({"reward": [0, 0, 0, None, 0, 1]}).frame["terminal"][3]
    sparse = {"reward": [None, 3, None, 2, None, 1]}
    with pytest.raises(InputError, match=r"'reward'.*3 rows.*--missing-reward"):
        by_hand(sparse)
    assert by_hand(sparse, missing_reward="zero").frame["reward"].to_list() == [0, 3, 0, 2, 0, 1]


def test_the_range_reward_looks_at_the_measurement_after_the_action(by_hand):
    assert by_hand(MAP, in_range=["map=65:100"]).frame["reward"].to_list() == [0, 1, 1, 0, 0, 0]
    both = by_hand(MAP | {"died": DIED}, in_range=["map=65:"], death="died")
    assert both.frame["reward"].to_list() == [0, 0.02, 0.02, -1, 0.02, 1]
    assert not both.header.fitted["mortality"]


def test_exact_repeats_and_blank_rows_are_dropped_and_counted(by_hand):
    table = by_hand({"stay": [1, 1, 1, None], "hour": [0, 1, 1, None], "x": [5, 6, 6, None]})
    assert table.frame["x"].to_list() == [5, 6]
    dropped = table.header.summary["prepare"]["dropped_rows"]
    assert dropped == {"blank": 1, "repeated": 1, "beyond_max_steps": 0}


def test_reserved_names_need_no_options(by_hand):
    columns = {"trajectory_id": ["b", "b", "b", "b", "a", "a"], "action": ["0", "2"] * 3}
    columns |= {"split": ["train"] * 4 + ["Test"] * 2, "propensity": [0.5] * 6}
    frame = by_hand(columns, id=None, time=None).frame
    roles = frame.select("trajectory_id", "step", "action", "split", "propensity")
    assert roles.row(1) == ("a", 1, "2", "test", 0.5)


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        (MAP | {"hour": [0, 0, 2, 3, 0, 1]}, {}, "1 rows repeat another row's 'stay' and 'hour'"),
        ({"terminal": [0, 1, 0, 1, 0, 1]}, {}, "'terminal' is true on 1 rows in the middle"),
        ({"died": [1, 0, 0, 0, 0, 0]}, {"death": "died"}, "'died' goes from dead to alive"),
        ({"died": [2] * 6}, {"death": "died"}, "'died' must hold 1 and 0"),
        ({"died": DIED}, {"death": "deid"}, "no column 'deid'; did you mean 'died'"),
        ({"who": [1, 1, 1, 2, 2, 2]}, {"patient": "who"}, "'who' changes within one 'stay'"),
        ({"stay": [1, 1, 1, None, 2, 2]}, {}, "'stay' is missing in 1 of 6 rows"),
        ({"reward": [1e30] * 6}, {}, "'reward' is not a finite"),
        ({"drug": ["low"] * 6}, {"dose": ["drug"]}, "'drug' is not a number"),
        ({"drug": DIED}, {"dose": ["drug"], "edges": ["drug=5,1"]}, "rising amounts"),
        ({"drug": DIED}, {"dose": ["drug"], "action": "drug"}, "--action or --dose, not both"),
        (MAP, {"in_range": ["map=100:65"]}, "must look like"),
        (MAP, {"dose_totals": True}, "--dose-totals needs --dose"),
        (MAP, {"test_share": 1}, "lower --test-share"),
        (MAP, {"next_step": True}, "needs --like"),
        (MAP | {"map_lag1": DIED}, {"history": 1}, "builds a column 'map_lag1'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(by_hand, columns, options, cause):
    with pytest.raises(InputError, match=cause):
        by_hand(columns, **options)
