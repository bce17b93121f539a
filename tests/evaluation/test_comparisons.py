import numpy as np
import pytest
from scipy.stats import ttest_ind

from dpcli.evaluation.comparisons import (
    interaction_p_value,
    patients_needed,
    risk_ratio,
    simultaneous,
)
from dpcli.evaluation.findings import Finding
from dpcli.evaluation.pooling import common_effect, heterogeneity, random_effects
from dpcli.stats.estimate import Estimate


def mean(values):
    return Estimate(values.mean(), values - values.mean())


def test_independent_estimates_cost_sidaks_correction_and_identical_ones_nothing():
    rng = np.random.default_rng(0)
    estimates = [mean(values) for values in rng.normal(size=(4, 20_000))]
    joint = simultaneous(estimates, rng)
    assert joint.alpha == pytest.approx(1 - 0.95**0.25, rel=0.04)
    assert joint.p_values == pytest.approx([1 - (1 - e.p_value) ** 4 for e in estimates], abs=0.01)
    assert simultaneous(estimates[:1] * 4, rng).alpha == pytest.approx(0.05, rel=0.04)


def test_the_test_of_interaction_is_welchs_for_two_groups_and_keeps_its_level_among_many():
    rng = np.random.default_rng(1)
    a, b = rng.normal(0, 1, 400), rng.normal(0.25, 3, 900)
    expected = ttest_ind(a, b, equal_var=False).pvalue
    assert interaction_p_value([mean(a), mean(b)]) == pytest.approx(expected, rel=0.02)
    null = [interaction_p_value(list(map(mean, rng.normal(size=(30, 15))))) for _ in range(200)]
    assert 0.01 <= np.mean(np.array(null) < 0.05) <= 0.1


def test_the_risk_ratio_of_two_arms_has_the_textbook_interval():
    arm = np.repeat([1, 0], 2000)
    event = np.r_[np.arange(2000) < 300, np.arange(2000) < 500]
    risks = [mean(event * (arm == side) * 1.0) / mean((arm == side) * 1.0) for side in (1, 0)]
    spread = 1.96 * np.sqrt(1 / 300 + 1 / 500 - 2 / 2000)
    assert risk_ratio(*risks) == pytest.approx(0.6 * np.exp([0, -spread, spread]), rel=1e-3)


def test_a_mortality_gain_is_restated_as_a_risk_and_a_number_needed_to_treat():
    row = Finding(
        policy="p", estimator="e", primary=True, gain=0.1, gain_lower=-0.02, gain_upper=0.2
    )
    row = row.with_risk_difference(0.5)
    assert (row.risk_difference_lower, row.risk_difference_upper) == (-0.1, 0.01)
    assert (row.nnt, row.nnt_at_lower, row.nnt_at_upper) == (20, -100, 10)


def test_the_patients_needed_are_those_of_the_textbook():
    assert patients_needed(mean(np.tile([-1.0, 1.0], 500)), 1000, 0.1) == 790  # 7.85 / 0.1²


def test_equal_errors_give_the_closed_form_of_reml_and_the_t_interval():
    values, errors = np.array([1.0, 2, 3, 6]), np.ones(4)
    pooled = random_effects(values, errors)
    assert pooled.tau**2 == pytest.approx(14 / 3 - 1)
    margin = 3.18245 * np.sqrt(14 / 3 / 4)
    assert pooled.interval() == pytest.approx((3 - margin, 3 + margin), rel=1e-4)
    assert heterogeneity(values, errors)[0] == pytest.approx(1 - 3 / 14)


def test_studies_that_agree_are_weighed_by_precision_alone():
    values, errors = np.array([1.0, 1.5]), np.array([1.0, 2.0])
    for pooled in (random_effects(values, errors), common_effect(values, errors)):
        assert (pooled.value, pooled.standard_error**2, pooled.tau) == pytest.approx((1.1, 0.8, 0))
