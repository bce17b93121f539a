import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, choose_delta, safe_sets

# Two patients each get actions 0 and 1 at the origin; one gets action 2 far away; none gets 3.
LINE = Precedents(
    np.array([[0], [0], [0], [0], [10]], np.float32), np.array([0, 0, 1, 1, 2]), np.arange(5), 4
)
QUERIES = np.array([[0.1], [8]], np.float32)


def test_without_support_the_nearest_action_is_safe():
    safe, is_supported = safe_sets(LINE, QUERIES, SupportRule(0.9, 2))
    assert safe.tolist() == [[1, 1, 0, 0], [0, 0, 1, 0]]
    assert is_supported.tolist() == [True, False]


def test_the_other_fallback_is_every_action_with_any_precedent():
    safe, is_supported = safe_sets(LINE, QUERIES, SupportRule(0.9, 2, "all"))
    assert safe.tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert is_supported.tolist() == [True, False]


def test_delta_0_and_one_neighbour_allow_every_logged_action():
    assert safe_sets(LINE, QUERIES, SupportRule(0, 1))[0].tolist() == [[1, 1, 1, 0]] * 2


def one_row_each(points):
    n_rows = len(points)
    return Precedents(points.astype(np.float32), np.arange(n_rows) % 3, np.arange(n_rows), 3)


@pytest.mark.parametrize("spread", [1e-4, 1, 10])
@pytest.mark.parametrize(("n_patients", "expected"), [(1000, 50), (80, 20)])
def test_the_median_state_has_10n_patients_or_a_quarter(n_patients, expected, spread):
    rng = np.random.default_rng(0)
    precedents = one_row_each(rng.normal(0, spread, (n_patients, 3)))
    delta = choose_delta(precedents, 5, rng)
    similarity = np.exp(-cdist(precedents.points, precedents.points, "sqeuclidean"))
    assert np.median((similarity >= delta).sum(1)) == pytest.approx(expected, rel=0.1)


def test_common_discrete_states_get_delta_1():
    rng = np.random.default_rng(0)
    assert choose_delta(one_row_each(rng.integers(3, size=(1000, 1))), 5, rng) == 1


def test_delta_is_short_and_clear_of_a_tie():
    grid = np.repeat(np.arange(10), 20)[:, None] * 0.5  # 50 patients need the next states along
    assert choose_delta(one_row_each(grid), 5, np.random.default_rng(0)) == 0.778  # exp(-0.25)


def test_distant_states_never_get_delta_0():
    far_apart = one_row_each(np.arange(40)[:, None] * 1e6)
    assert 0 < choose_delta(far_apart, 5, np.random.default_rng(0)) < 1e-300
