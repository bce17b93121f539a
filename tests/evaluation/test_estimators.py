"""Each estimator against an exact value, a hand calculation or a padded brute force."""

from fractions import Fraction
from itertools import product

import numpy as np
import polars as pl
import pytest

from dpcli.cohort.transitions import read_cohort
from dpcli.evaluation.adherence import adherence
from dpcli.evaluation.cross_checks import cross_checks, log_cumulative, weighted_values
from dpcli.evaluation.g_estimation import estimate_gain
from dpcli.evaluation.outcome import fit_outcome, possible_returns
from dpcli.evaluation.robustness import confounding_to_erase, without_each_patient
from dpcli.evaluation.usual_care import FollowUp, UsualCare
from dpcli.io.containers import Table
from dpcli.stats.estimate import mean_by_patient
from dpcli.stats.learner import Sample


def laid_out(paths):
    """`paths` are lists of (x, action, reward). Also return each row's x."""
    rows = [
        (f"{number:06}", step, float(x), action, reward, step == len(path) - 1)
        for number, path in enumerate(paths)
        for step, (x, action, reward) in enumerate(path)
    ]
    names = ["trajectory_id", "step", "x", "action", "reward", "terminal"]
    frame = pl.DataFrame(rows, names, schema_overrides={"reward": pl.Float64}, orient="row")
    cohort = read_cohort(Table(frame))
    return cohort.trajectories, cohort.states(["x"])[:, 0].astype(int)


def estimates(stays, ratio, value=0.0, gamma=1.0):
    value, is_whole = value * np.ones(len(stays)), np.ones(len(stays), bool)
    td_residual = stays.reward + gamma * stays.following(value) - value
    log_weight = log_cumulative(stays, ratio)
    found = weighted_values(stays, gamma, stays.reward, log_weight, is_whole, value, td_residual)
    return {name: one.estimate for name, one in found.items()}


def known_care(stays, x, treats, kept=1.0):
    """Usual care with the given chances of treatment and of being followed up."""
    sample = Sample(np.eye(x.max() + 1, dtype=np.float32)[x], stays.patient, stays.site)
    ones, lost = np.ones(len(x)), ~stays.is_observed
    follow_up = FollowUp(lost, ~lost, kept * ones), FollowUp(ones < 0, ones > 0, ones)
    chances = np.c_[1 - treats, treats]
    return UsualCare(stays, sample, stays.patient % 5, 0, stays.action, chances, None, *follow_up)


def test_two_stays_worked_by_hand():
    stays, _ = laid_out([[(0, 0, 1), (0, 0, 4)], [(0, 0, 2)]])
    found = estimates(stays, np.array([2.0, 3.0, 0.5]), gamma=0.5)  # weights 2, 6 and 0.5
    assert found["observed"].value == pytest.approx((3 + 2) / 2)
    assert found["is"].value == pytest.approx((6 * 3 + 0.5 * 2) / 2)
    assert found["wis"].value == pytest.approx((6 * 3 + 0.5 * 2) / 6.5)
    assert found["pdis"].value == pytest.approx((2 * 1 + 6 * 2 + 0.5 * 2) / 2)
    assert found["wdr"].value == pytest.approx((2 * 1 + 0.5 * 2) / 2.5 + 6 * 2 / 6.5)


# From x = 0, action a leads to x = 1 with chance MOVES[a], and otherwise to x = 2. Then it ends.
TREATS = {0: Fraction(1, 2), 1: Fraction(1, 4), 2: Fraction(3, 4)}
MOVES = {0: Fraction(1, 4), 1: Fraction(3, 4)}
PAYS = {(0, 0): 0, (0, 1): -1, (1, 0): 0, (1, 1): 8, (2, 0): 2, (2, 1): 4}
ALWAYS_TREAT = -1 + 0.5 * (3 / 4 * 8 + 1 / 4 * 4)


def chance(happens, probability):
    return probability if happens else 1 - probability


def value_when_treating(treats):
    """The exact value, at a discount of a half, of treating with these chances in each x."""
    return sum(
        chance(first, treats[0])
        * chance(x == 1, MOVES[first])
        * chance(second, treats[x])
        * (PAYS[0, first] + PAYS[x, second] / 2)
        for first, x, second in product((0, 1), (1, 2), (0, 1))
    )


@pytest.fixture(scope="module")
def population():
    """Every path, exactly as often as it happens."""
    paths = []
    for first, x, second in product((0, 1), (1, 2), (0, 1)):
        share = chance(first, TREATS[0]) * chance(x == 1, MOVES[first]) * chance(second, TREATS[x])
        paths += [[(0, first, PAYS[0, first]), (x, second, PAYS[x, second])]] * int(3200 * share)
    stays, x = laid_out(paths)
    usual = known_care(stays, x, np.array([1 / 2, 1 / 4, 3 / 4])[x])
    return usual, fit_outcome(usual, stays.reward, gamma=0.5)


@pytest.mark.parametrize("odds", [np.inf, 3.0])
def test_on_the_whole_population_every_adjusted_estimator_finds_the_exact_gain(population, odds):
    usual, outcome = population
    n = len(usual.action)
    followed = adherence(usual, np.tile([False, True], (n, 1)), np.full(n, odds))
    treats = {x: p / (p + (1 - p) / odds) for x, p in TREATS.items()}
    exact = value_when_treating(treats) - value_when_treating(TREATS)
    found = {
        name: one.estimate.value for name, one in cross_checks(usual, outcome, followed).items()
    }
    found["g-estimation"] = estimate_gain(usual, outcome, followed).estimate.value
    assert found.pop("observed") != pytest.approx(exact, abs=0.1)
    assert found == pytest.approx(dict.fromkeys(found, exact), abs=0.01)


def test_an_exact_value_function_makes_up_for_wrong_weights(population):
    stays, x = population[0].trajectories, population[0].sample.states.argmax(1)
    found = estimates(stays, stays.action * 1.7, np.array([ALWAYS_TREAT, 8, 4])[x], gamma=0.5)
    assert (found["dr"].value, found["wdr"].value) == pytest.approx((ALWAYS_TREAT, ALWAYS_TREAT))


@pytest.mark.parametrize("right_model", ["chances", "forecasts"])
def test_either_right_model_restores_the_missing_outcomes(right_model, monkeypatch):
    # Half of the treated, who all score 10, go unrecorded. The others score 0.
    stays, x = laid_out([[(0, 0, 0)], [(0, 0, 0)], [(0, 1, 10)], [(0, 1, None)]] * 500)
    kept = np.where(stays.action == 1, 0.5 if right_model == "chances" else 0.9, 1.0)
    if right_model == "chances":
        monkeypatch.setattr("dpcli.evaluation.outcome.cross_fit_outcome", lambda *_: 3.0 + 0 * x)
    outcome = fit_outcome(known_care(stays, x, np.full(len(x), 0.5), kept), stays.reward)
    assert outcome.returns.mean() == pytest.approx(5, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_ragged_stays_give_what_padded_ones_would(seed):
    rng, gamma = np.random.default_rng(seed), 0.9
    present = np.arange(7) < rng.integers(1, 8, size=(30, 1))
    reward, value = rng.normal(size=(2, 30, 7)) * present
    ratio = np.where(present, rng.choice([0, 0.5, 1, 2, 3], (30, 7), p=[0.04, *[0.24] * 4]), 1)
    paths = [[(0, 0, r) for r in row[kept]] for row, kept in zip(reward, present, strict=True)]
    found = estimates(laid_out(paths)[0], ratio[present], value[present], gamma)

    weight, discount = ratio.cumprod(1), gamma ** np.arange(7)
    residual = reward + gamma * np.c_[value[:, 1:], np.zeros(30)] - value
    padded = {
        "is": (weight[:, -1] * (reward @ discount)).mean(),
        "wis": np.average(reward @ discount, weights=weight[:, -1]),
        "pdis": ((weight * reward) @ discount).mean(),
        "dr": value[:, 0].mean() + ((weight * residual) @ discount).mean(),
        "wdr": value[:, 0].mean() + ((weight / weight.mean(0) * residual) @ discount).mean(),
    }
    assert {name: found[name].value for name in padded} == pytest.approx(padded)


def test_a_stays_influence_is_what_leaving_it_out_changes():
    rng = np.random.default_rng(0)
    paths = [[(0, 0, r) for r in rng.normal(size=rng.integers(1, 5))] for _ in range(400)]
    stays, _ = laid_out(paths)
    ratio = rng.uniform(0.5, 1.5, len(stays))
    whole = estimates(stays, ratio)
    without = estimates(laid_out(paths[1:])[0], ratio[len(paths[0]) :])
    for name in ("is", "wis", "pdis", "wdr"):
        change = 399 * (whole[name].value - without[name].value)
        assert whole[name].influence[0] == pytest.approx(change, rel=0.02)


def test_weights_beyond_the_range_of_a_float_stay_finite():
    stays, _ = laid_out([[(0, 0, 0)] * 499 + [(0, 0, r)] for r in (1, 3)])
    ratio = np.full(1000, 10.0)
    assert log_cumulative(stays, ratio)[-1] == pytest.approx(500 * np.log(10))
    found = estimates(stays, ratio)
    assert found["wis"].value == pytest.approx(2)
    assert all(np.isfinite(one.influence).all() for one in found.values())


@pytest.mark.parametrize(
    ("paths", "gamma", "expected"),
    [
        ([[(0, 0, 0), (0, 0, 1)], [(0, 0, -1)]], 1.0, (-1, 1)),
        ([[(0, 0, -1), (0, 0, 4)]], 0.5, (-1.75, 4)),  # three passing steps, or an end at once
    ],
)
def test_the_possible_returns(paths, gamma, expected):
    stays, _ = laid_out(paths)
    assert possible_returns(stays, stays.reward, stays.is_observed, gamma, 3) == pytest.approx(
        expected
    )


def test_leaving_out_each_patient_matches_doing_so():
    scores = np.random.default_rng(0).normal(size=20)
    gains, errors = without_each_patient(mean_by_patient(scores, np.arange(20)))
    for one in range(20):
        without = mean_by_patient(np.delete(scores, one), np.arange(19))
        assert (gains[one], errors[one]) == pytest.approx((without.value, without.standard_error))


def test_the_confounding_that_erases_a_gain():
    # Half the residuals are -1. At Λ = 3 the worst quarter weigh 3 and the rest 1/3: -3/4 + 1/12.
    residual, exposure = np.tile([-1.0, 1.0], 50), np.full(100, 0.01)
    assert confounding_to_erase(2 / 3, exposure, residual) == pytest.approx(3)
    assert confounding_to_erase(-2 / 3, exposure, residual) == pytest.approx(3)
