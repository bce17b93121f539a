"""Each estimator against an exact value, a hand calculation or a padded brute force."""

from fractions import Fraction
from itertools import product

import numpy as np
import polars as pl
import pytest
from dpcli.evaluation.estimators import estimate_all, log_cumulative
from dpcli.evaluation.intervals import Uncertain, clustered_variance
from dpcli.evaluation.models import PolicyModels
from dpcli.evaluation.stays import lay_out

from dpcli.cohort.transitions import read_cohort
from dpcli.evaluation.robustness import confounding_to_erase, without_each_patient
from dpcli.io.containers import Table


def laid_out(paths, gamma=1.0, horizon=10, ended=True):
    """`paths` are lists of (x, action, reward). Also return each node's x."""
    rows = [
        (f"{number:05}", step, float(x), action, float(reward), ended and step == len(path) - 1)
        for number, path in enumerate(paths)
        for step, (x, action, reward) in enumerate(path)
    ]
    names = ["trajectory_id", "step", "x", "action", "reward", "terminal"]
    cohort = read_cohort(Table(pl.DataFrame(rows, names, orient="row")))
    stays = lay_out(cohort.trajectories, gamma, horizon)
    return stays, cohort.states(["x"])[stays.state, 0].astype(int)


def estimates(stays, ratio, value=0.0, state_weight=1.0):
    ones = np.ones(len(stays))
    policy = PolicyModels(ones > 0, ratio, ones, value * ones, state_weight * ones, 0 * ones, True)
    return estimate_all(stays, policy, 0 * ones, ones)


def test_two_stays_worked_by_hand():
    stays, _ = laid_out([[(0, 0, 1), (0, 0, 4)], [(0, 0, 2)]], gamma=0.5)
    found = estimates(stays, ratio=np.array([2.0, 3.0, 0.5]))  # weights 2, 6 and 0.5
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


@pytest.mark.parametrize("exact_model", ["values", "weights"])
def test_on_the_whole_population_one_right_model_gives_the_exact_value(exact_model):
    paths = []
    for first, x, second in product((0, 1), (1, 2), (0, 1)):
        share = chance(first, TREATS[0]) * chance(x == 1, MOVES[first]) * chance(second, TREATS[x])
        paths += [[(0, first, PAYS[0, first]), (x, second, PAYS[x, second])]] * int(32 * share)
    stays, x = laid_out(paths, gamma=0.5)
    treated = stays.action == 1
    if exact_model == "weights":
        ratio = treated / np.array([1 / 2, 1 / 4, 3 / 4])[x]
        found = estimates(stays, ratio, np.array([5, -3, 1])[x], np.array([1, 1.5, 0.5])[x])
        unbiased = ["is", "wis", "pdis", "dr", "wdr", "marginal-dr"]
    else:
        found = estimates(stays, treated * 1.7, np.array([ALWAYS_TREAT, 8, 4])[x], 0.6)
        unbiased = ["dr", "wdr", "marginal-dr"]
    assert {name: found[name].value for name in unbiased} == pytest.approx(
        dict.fromkeys(unbiased, ALWAYS_TREAT)
    )
    assert found["observed"].value != pytest.approx(ALWAYS_TREAT)


@pytest.mark.parametrize("seed", range(5))
def test_ragged_stays_give_what_padded_ones_would(seed):
    rng, gamma = np.random.default_rng(seed), 0.9
    present = np.arange(7) < rng.integers(1, 8, size=(30, 1))
    reward, value = rng.normal(size=(2, 30, 7)) * present
    ratio = np.where(present, rng.choice([0, 0.5, 1, 2, 3], (30, 7), p=[0.04, *[0.24] * 4]), 1)
    paths = [[(0, 0, r) for r in row[kept]] for row, kept in zip(reward, present, strict=True)]
    found = estimates(laid_out(paths, gamma)[0], ratio[present], value[present])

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
    stays, _ = laid_out(paths, 0.9)
    ratio = rng.uniform(0.5, 1.5, len(stays))
    whole = estimates(stays, ratio)
    without = estimates(laid_out(paths[1:], 0.9)[0], ratio[len(paths[0]) :])
    for name in ("is", "wis", "pdis", "wdr", "marginal-dr"):
        change = 399 * (whole[name].value - without[name].value)
        assert whole[name].influence[0] == pytest.approx(change, rel=0.02)


def test_weights_beyond_the_range_of_a_float_stay_finite():
    stays, _ = laid_out([[(0, 0, 0)] * 499 + [(0, 0, r)] for r in (1, 3)], horizon=500)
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
    assert laid_out(paths, gamma, horizon=3)[0].possible_returns == pytest.approx(expected)


def test_only_a_stay_cut_off_before_the_horizon_is_extrapolated():
    stays, _ = laid_out([[(0, 0, 1)] * 2, [(0, 0, 1)] * 5], horizon=3, ended=False)
    assert stays.totals(stays.reward).tolist() == [2, 3]
    assert stays.trajectory[stays.is_cut_off].tolist() == [0]


def test_copies_of_a_patients_stay_do_not_narrow_the_error():
    scores = np.random.default_rng(0).normal(size=50)
    copied = clustered_variance(scores.repeat(4), np.arange(50).repeat(4))
    assert copied == pytest.approx(scores.var(ddof=1) / 50)


def test_the_margin_and_its_correction_for_several_comparisons():
    gain = Uncertain(2.0, 1.0)
    assert (gain.margin(), gain.margin(5)) == pytest.approx((1.95996, 2.57583), abs=1e-5)
    assert (gain.p_value(), gain.p_value(5)) == pytest.approx((0.0455, 0.2275), abs=1e-4)


def test_leaving_out_each_patient_matches_doing_so():
    rng = np.random.default_rng(0)
    scores, patient = rng.normal(size=60), np.r_[np.arange(20), rng.integers(20, size=40)]
    gain = Uncertain(scores.mean(), clustered_variance(scores, patient) ** 0.5)
    gains, errors = without_each_patient(gain, scores, patient)
    for one in range(20):
        kept = patient != one
        others = np.unique(patient[kept], return_inverse=True)[1]
        assert gains[one] == pytest.approx(scores[kept].mean())
        assert errors[one] ** 2 == pytest.approx(clustered_variance(scores[kept], others))


def test_the_confounding_that_erases_a_gain():
    # Half the residuals are -1. At Λ = 3 the worst quarter weigh 3 and the rest 1/3: -3/4 + 1/12.
    residual, exposure = np.tile([-1.0, 1.0], 50), np.full(100, 0.01)
    assert confounding_to_erase(2 / 3, exposure, residual) == pytest.approx(3)
    assert confounding_to_erase(-2 / 3, exposure, residual) == pytest.approx(3)
