import numpy as np
import pytest
from scipy import stats

from dpcli.stats.estimate import effective_size, mean_by_patient


def test_repeating_a_patients_rows_adds_no_precision():
    scores, patient = np.array([1.0, 2, 4, 9]), np.arange(4)
    repeated = mean_by_patient(scores.repeat(5), patient.repeat(5))
    assert (repeated.value, repeated.standard_error) == pytest.approx((4, stats.sem(scores)))


def test_a_difference_is_the_paired_t_test():
    before, after = np.array([1.0, 5, 9, 13]), np.array([2.0, 8, 10, 16])
    change = mean_by_patient(after, np.arange(4)) - mean_by_patient(before, np.arange(4))
    paired = stats.ttest_rel(after, before)
    assert change.p_value == pytest.approx(paired.pvalue)
    assert change.interval() == pytest.approx(tuple(paired.confidence_interval()))


def test_a_variance_made_by_one_patient_has_few_degrees_of_freedom():
    scores = np.r_[1.0, np.zeros(999)]
    assert mean_by_patient(scores, np.arange(1000)).degrees_of_freedom == pytest.approx(2, abs=0.1)


def test_a_ratio_of_proportional_means_is_certain():
    scores, patient = np.array([1.0, 2, 6]), np.arange(3)
    ratio = mean_by_patient(3 * scores, patient) / mean_by_patient(scores, patient)
    assert (ratio.value, ratio.standard_error) == pytest.approx((3, 0))


def test_effective_size_by_hand():
    assert effective_size(np.array([1.0, 1, 2])) == pytest.approx(16 / 6)
