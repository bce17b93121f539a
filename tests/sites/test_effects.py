import numpy as np
import pytest
from scipy.special import expit

from dpcli.sites.effects import Treated, group_effects, median_odds_ratio, recalibrated
from dpcli.sites.recording import records


def world(rng, effects, n_patients=60, n_steps=8, frailty=0.0):
    """`frailty` is the spread of a patient's own unexplained odds, which all their rows share."""
    patient = np.arange(len(effects) * n_patients * n_steps) // n_steps
    group, offset = patient // n_patients, rng.normal(-1, 1, len(patient))
    odds = offset + effects[group] + rng.normal(0, frailty, patient[-1] + 1)[patient]
    return Treated(group, patient, rng.random(len(patient)) < expit(odds), offset)


def excess(rows):
    found = group_effects(rows)
    return (np.bincount(rows.group, rows.is_treated) - found.expected) / found.standard_error


def test_two_large_groups_give_the_odds_ratio_of_their_table():
    group = np.repeat([0, 1], 20_000)
    is_treated = np.r_[np.arange(20_000) < 4000, np.arange(20_000) < 10_000]  # odds 1/4 and 1
    found = group_effects(Treated(group, np.arange(40_000), is_treated, np.zeros(40_000)))
    assert np.exp(found.log_odds_ratio) == pytest.approx([0.5, 2], rel=0.005)
    woolf = np.sqrt(1 / 4000 + 1 / 16_000 + 2 / 10_000)
    assert found.log_odds_ratio_error == pytest.approx([woolf / 2] * 2, rel=0.02)


def test_the_median_odds_ratio_is_that_of_random_pairs():
    first, second = np.random.default_rng(0).normal(0, 0.7, (2, 200_000))
    assert median_odds_ratio(0.7) == pytest.approx(np.median(np.exp(abs(first - second))), rel=0.01)


def test_intervals_cover_and_the_spread_is_recovered():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.5, 200)
    found = group_effects(world(rng, effects, n_patients=15))
    error = found.log_odds_ratio - (effects - np.median(effects))
    assert 0.9 <= np.mean(abs(error) < 1.96 * found.log_odds_ratio_error) <= 0.99
    assert found.median_odds_ratio.lower < median_odds_ratio(0.5) < found.median_odds_ratio.upper
    chance = expit(rng.normal(-1, 1, (2000, 1)) + effects)
    between = chance.var(1).sum() / (chance.mean(1) * (1 - chance.mean(1))).sum()
    assert found.share_between == pytest.approx(between, rel=0.2)


def test_a_patients_many_rows_are_not_many_patients():
    rows = world(np.random.default_rng(0), np.zeros(200), n_patients=20, n_steps=30, frailty=2)
    assert 0.75 < excess(rows).std() < 1.1
    assert group_effects(rows).median_odds_ratio.value < 1.2


def test_one_patient_cannot_make_an_outlier():
    rows = world(np.random.default_rng(0), np.full(20, -5.0), n_patients=30, n_steps=50)
    rows.is_treated[rows.unit == 0] = True
    assert excess(rows)[0] < 1.5


@pytest.mark.parametrize("n_groups", [3, 20])
def test_one_extreme_group_makes_no_outliers_of_the_rest(n_groups):
    z = excess(world(np.random.default_rng(0), np.r_[2.5, np.zeros(n_groups - 1)], n_patients=400))
    assert z[0] > 10
    assert abs(z[1:]).max() < 3


def test_a_shrunken_offset_is_restored_beside_the_groups():
    rows = world(np.random.default_rng(0), np.array([-1.0, 1.0]), n_patients=2000)
    restored = recalibrated(rows.offset / 2, rows.is_treated, rows.group, None)
    assert np.polyfit(rows.offset, restored, 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("n_patients", "n_silent", "expected"), [(100, 1, 1), (2, 0, 0), (10, 120, None)]
)
def test_a_site_is_silent_only_where_chance_does_not_explain_it(n_patients, n_silent, expected):
    site = np.arange(200 * n_patients) // n_patients
    is_treated = (np.random.default_rng(0).random(len(site)) < 0.2) & (site >= n_silent)
    never = np.bincount(site, is_treated) == 0
    is_silent = ~records(site, np.arange(len(site)), is_treated)
    assert is_silent.sum() == (never.sum() if expected is None else expected)
    assert not is_silent[~never].any()
