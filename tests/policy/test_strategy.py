import tomllib

import numpy as np
import polars as pl
import pytest

from dpcli import PrepareSettings, Table, prepare
from dpcli.cohort.transitions import read_cohort
from dpcli.policy.strategy import Learned, Member, Strategy, parse_family, parse_strategy
from dpcli.runtime.errors import InputError


@pytest.fixture(scope="module")
def dosed():
    rng, n = np.random.default_rng(0), 400
    frame = pl.DataFrame(
        {
            "trajectory_id": np.arange(n) // 4,
            "step": np.arange(n) % 4,
            "map": rng.normal(70, 8, n).round(),
            "fluid": rng.choice([0, 500], n),
            "norepi": rng.choice([0, 0.1, 0.2], n),
            "reward": rng.random(n),
        }
    )
    return read_cohort(prepare(Table(frame), PrepareSettings(dose=["fluid", "norepi"], lag=0)))


def strategy(*rules):
    return parse_strategy({"rule": list(rules)})


def allowed(advice, row):
    return {label for label, mark in zip(advice.labels, advice.chosen[row], strict=True) if mark}


def test_the_first_rule_wins_and_give_leaves_the_other_dose_free(dosed):
    advice = strategy(
        {"when": "step == 0", "defer": True},
        {"when": "map < 60", "give": "norepi > 0.1"},
        {"when": "map < 70", "action": "none", "odds": 2},
    ).advise(dosed)
    pressure, later = dosed.column("map").to_numpy(), dosed.trajectories.step > 0
    assert (advice.is_advised == (later & (pressure < 70))).all()
    low, mild = np.argmax(later & (pressure < 60)), np.argmax(later & (pressure == 65))
    assert allowed(advice, low) == {"norepi >0.1", "fluid >0 + norepi >0.1"}
    assert allowed(advice, mild) == {"none"}
    assert advice.odds[[low, mild]].tolist() == [np.inf, 2]


@pytest.mark.parametrize("grace", [1, 2, 3])
def test_a_grace_period_agrees_with_a_clock_kept_row_by_row(grace):
    rng, n = np.random.default_rng(grace), 600
    low, given, eligible = rng.random((3, n)) < [[0.8], [0.2], [0.8]]
    frame = pl.DataFrame(
        {"trajectory_id": np.arange(n) // 12 + 10, "low": low, "is_eligible": eligible}
    ).with_columns(action=given.astype(int))
    expected, since = [], None
    for row in range(n):
        if row % 12 == 0 or (eligible[row] and not low[row]):
            since = None
        applies = low[row] and eligible[row]
        since = row if applies and since is None else since
        expected.append(applies and row - since >= grace)
        since = None if given[row] else since
    rule = {"when": "low == true", "action": 1, "grace": grace}
    assert strategy(rule).advise(read_cohort(Table(frame))).is_advised.tolist() == expected


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"when": "mpa < 65", "give": "norepi > 0"}, "'mpa' is not a feature"),
        ({"give": "vaso > 0"}, "the doses are 'fluid', 'norepi'"),
        ({"action": "lots"}, "'lots' is not among"),
        ({"when": ["map < 60", "MAP >= 60"], "action": "none"}, "contradicts itself"),
        ({"give": ["norepi > 0", "norepi == 0"]}, "contradicts itself"),
        ({"give": "norepi < 0"}, "contradicts itself"),
        ({"give": "norepi > 0.05"}, r"cuts through a bin.*\(0, 0.1\)"),
        ({"when": "map < 5", "action": "none"}, "no decision in the table"),
        ({"when": "map > 85", "action": "none"}, "an earlier rule"),
        ({"when": "reward > 0", "action": "none"}, "not known before"),
        ({"when": "map < 65"}, "say what to do"),
        ({"action": "none", "grace": "2h"}, "whole number of steps"),
        ({"action": "none", "odds": 0}, "`odds` is a number"),
    ],
)
def test_a_faulty_rule_is_refused_by_its_number(dosed, rule, message):
    with pytest.raises(InputError, match=f"^rule 2: .*{message}"):
        strategy({"when": "map > 80", "action": "none"}, rule).check(dosed)


def test_a_written_strategy_reads_back_the_same():
    written = strategy(
        {"name": 'a "b"\n\\', "when": ["site == '007'", "x <= 0.1"], "give": "d > 0", "grace": 2},
        {"when": "sex == F", "defer": True},
        {"action": ["a", "é"], "odds": 0.5},
    )
    assert parse_strategy(tomllib.loads(written.to_toml())) == written


@pytest.mark.parametrize("values", [[65, 55, 60], {"from": 55, "to": 65, "by": 5}])
def test_a_range_gives_a_family(values):
    rules = [{"when": "map < {limit}", "give": "d > 0", "odds": "{limit}"}]
    family = parse_family("start", {"vary": {"limit": values}, "rule": rules})
    assert list(family) == ["start@55", "start@60", "start@65"]
    assert family["start@60"].member == Member("start", "limit", 60)
    assert str(family["start@60"].rules[0]) == "When map < 60: 60 × the odds of d > 0"
    with pytest.raises(InputError, match=r"no rule uses \{other\}"):
        parse_family("start", {"vary": {"other": values}, "rule": rules})


def test_a_learned_strategy_recognises_the_patients_that_it_came_from(dosed):
    rules = strategy({"action": "none"}).rules
    text = Strategy(rules, learned=Learned.on(dosed, all_rows=False)).to_toml()
    learned = parse_strategy(tomllib.loads(text))
    assert len(learned.adviser(dosed).trained_on) == (dosed.is_train.sum() // 4) < 100
    assert len(learned.adviser(dosed.train).trained_on) == 0  # another table
