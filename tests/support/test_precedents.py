import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dpcli.support.nearest import NO_ROW, nearest_patients
from dpcli.support.precedents import FEW_QUERIES, Precedents
from dpcli.support.tiles import distinct_rows, nearby_order


def brute_force_counts(precedents, queries, delta):
    near = np.exp(-cdist(queries, precedents.points, "sqeuclidean")) >= delta
    if delta == 1:
        near = (queries[:, None] == precedents.points).all(2)
    given = [precedents.action == action for action in range(precedents.n_actions)]
    return np.array([[len(set(precedents.patient[row & g])) for g in given] for row in near])


def random_case(seed):
    """Continuous, gridded or heavy-tailed points, with unknown and unused actions."""
    rng = np.random.default_rng(seed)
    n_rows, n_queries = (
        rng.choice([1, 63, 64, 65, 400, 1500]),
        rng.choice([1, 70, FEW_QUERIES + 90]),
    )
    width, n_actions = rng.choice([1, 2, 3, 4, 7, 20, 70]), rng.integers(1, 6)
    draw = [rng.standard_normal, lambda size: rng.integers(3, size=size), rng.standard_cauchy]
    everything = (draw[seed % 3]((n_rows + n_queries, width)) / width**0.5).astype(np.float32)
    action = rng.integers(-1, n_actions, n_rows)
    action[0] = 0
    patient = rng.integers(rng.choice([1, 8, 300]), size=n_rows)
    precedents = Precedents(everything[:n_rows], action, patient, n_actions + 1)
    return precedents, rng.permutation(everything)[:n_queries], rng


@pytest.mark.parametrize("seed", range(45))
def test_counts_match_brute_force(seed):
    precedents, queries, rng = random_case(seed)
    for delta in (0, rng.uniform(0.05, 0.95), 1):
        limit = int(rng.choice([1, 5, 1000]))
        expected = np.minimum(brute_force_counts(precedents, queries, delta), limit)
        assert np.array_equal(precedents.count(queries, delta, limit), expected)


@pytest.mark.parametrize("seed", range(30))
def test_nearest_action_is_that_of_a_nearest_row(seed):
    precedents, queries, _ = random_case(seed)
    distance = cdist(queries, precedents.points, "sqeuclidean")
    given = precedents.action == precedents.nearest_action(queries)[:, None]
    nearest = distance[:, precedents.action >= 0].min(1)
    assert np.allclose(np.where(given, distance, np.inf).min(1), nearest, rtol=1e-12, atol=0)


@pytest.mark.parametrize("seed", range(15))
def test_reach_matches_brute_force(seed, monkeypatch):
    monkeypatch.setattr("dpcli.support.precedents.PATIENTS_AT_ONCE", 70)
    monkeypatch.setattr("dpcli.support.precedents.MOST_BLOCKS", 3)
    precedents, queries, _ = random_case(seed)
    known = precedents.action >= 0
    distance = cdist(queries, precedents.points[known], "sqeuclidean")
    patient = precedents.patient[known]
    each = np.sort([distance[:, patient == who].min(1) for who in set(patient)], axis=0)
    rank = (len(each) + 1) // 2
    assert np.allclose(precedents.reach(queries, rank), each[rank - 1], rtol=1e-4, atol=0)


def test_a_patient_counts_once_per_action():
    points = np.zeros((5, 2), np.float32)
    precedents = Precedents(points, np.array([0, 0, 0, 1, 1]), np.array([0, 0, 0, 0, 1]), 2)
    assert precedents.count(points[:1], 0.9, 5).tolist() == [[1, 2]]


def test_the_edge_of_the_radius_is_decided_beyond_float32():
    points = np.array([[0.1, 0.2, 0.3]], np.float32)
    precedents = Precedents(points, np.array([0]), np.array([0]), 1)
    similarity = np.exp(-(points.astype(float) ** 2).sum())
    origin = np.zeros((1, 3), np.float32)
    assert precedents.count(origin, similarity - 1e-12, 1).item() == 1
    assert precedents.count(origin, similarity + 1e-12, 1).item() == 0


def test_a_tie_for_nearest_goes_to_the_more_common_action():
    points = np.array([[0], [0], [9]], np.float32)
    precedents = Precedents(points, np.array([0, 1, 1]), np.arange(3), 2)
    assert precedents.nearest_action(np.array([[0], [1]], np.float32)).tolist() == [1, 1]


def test_no_queries_give_no_counts():
    precedents, queries, _ = random_case(0)
    assert precedents.count(queries[:0], 0.5, 5).shape == (0, precedents.n_actions)


def test_distinct_rows_stand_for_every_row():
    points = np.random.default_rng(0).integers(3, size=(500, 2)).astype(np.float32)
    rows, place = distinct_rows(points)
    assert len(rows) == 9
    assert np.array_equal(points[rows][place], points)


def test_nearby_order_puts_each_stretch_of_a_line_in_one_tile():
    line = np.random.default_rng(0).permutation(1000)
    order = nearby_order(line[:, None].astype(np.float32), np.arange(1000))
    assert np.array_equal(line[order] // 64, np.arange(1000) // 64)


@pytest.mark.parametrize("seed", range(24))
def test_widening_stops_at_the_first_radius_with_enough(seed):
    precedents, queries, rng = random_case(seed)
    radii, enough = np.sort(rng.uniform(0.01, 3, 3)), int(rng.choice([2, 12, 50]))
    each = np.array([brute_force_counts(precedents, queries, np.exp(-r)) for r in radii])
    first = (each[:-1].sum(2) < enough).sum(0)
    expected = each[first, np.arange(len(queries))].clip(max=4)
    assert np.array_equal(precedents.count_widening(queries, radii.tolist(), enough, 4), expected)


@pytest.mark.parametrize("seed", range(12))
def test_nearest_patients_match_brute_force(seed):
    precedents, queries, _ = random_case(seed)
    points, patient, queries = precedents.points, precedents.patient, queries[:20]
    found = nearest_patients(points, patient, queries, np.zeros(len(queries), int), 3)
    for rows, distance in zip(found, cdist(queries, points), strict=True):
        closest = sorted(distance[patient == who].min() for who in set(patient) - {0})[:3]
        assert distance[rows[rows != NO_ROW]] == pytest.approx(closest)
