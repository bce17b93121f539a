import json

import numpy as np
import pytest

from dpcli.kernel.random_features import RandomFeatures
from dpcli.kernel.scaling import robust_scale, standardise
from dpcli.kernel.similarity import Kernel, squared_radius
from dpcli.runtime.errors import InputError

PLAIN = Kernel(["a", "b"], np.array([10.0, 0]), np.array([2.0, 4]), np.array([3.0, 0.5]))


def with_network():
    rng = np.random.default_rng(0)
    layers = tuple((rng.normal(size=s), rng.normal(size=s[1])) for s in [(2, 5), (5, 3)])
    return Kernel(PLAIN.features, np.zeros(2), np.ones(2), np.array([0.3, 0.1]), layers)


def test_points_are_weighted_standard_scores():
    assert PLAIN.embed(np.array([[12.0, -8]])).tolist() == [[3, -1]]  # 3 * 2/2 and 0.5 * -8/4


def test_a_state_has_one_point_whatever_its_float_type():
    states = np.random.default_rng(0).normal(size=(5000, 2))
    assert np.array_equal(PLAIN.embed(states), PLAIN.embed(states.astype(np.float32)))


def test_a_huge_value_on_a_tiny_scale_stays_finite():
    kernel = Kernel(["a"], np.zeros(1), np.array([1e-30]), np.ones(1))
    assert np.isfinite(kernel.embed(np.array([[1e15]])) ** 2).all()


@pytest.mark.parametrize("edit", [{"weights": [1]}, {"weights": [1, np.nan]}, {"scale": [1, 0]}])
def test_a_badly_edited_kernel_is_refused(edit):
    with pytest.raises(InputError, match="per feature"):
        Kernel.from_json(PLAIN.to_json() | edit)


def test_a_network_survives_json():
    kernel, states = with_network(), np.array([[1.0, 2.0]])
    (first, first_bias), (second, second_bias) = kernel.layers
    expected = np.tanh(np.tanh([0.3, 0.2] @ first + first_bias) @ second + second_bias)
    restored = Kernel.from_json(json.loads(json.dumps(kernel.to_json())))
    assert np.allclose(restored.embed(states), expected)


def test_influence_is_the_slope_of_the_embedding():
    kernel, state = with_network(), np.array([[0.5, -1.0]])
    moves = kernel.embed(state + 0.01 * np.eye(2)) - kernel.embed(state - 0.01 * np.eye(2))
    assert np.allclose(kernel.influence(state), np.linalg.norm(moves, axis=1) / 0.02, rtol=1e-3)
    assert np.array_equal(PLAIN.influence(state), PLAIN.weights)


def test_delta_and_radius_agree_at_both_ends():
    assert [squared_radius(delta) for delta in (1, np.exp(-2), 0)] == [0, 2, np.inf]


def test_random_features_approximate_the_kernel():
    points = np.array([[0, 0], [0.6, 0.8]], np.float32)
    z = RandomFeatures.draw(2, 50_000, np.random.default_rng(0)).project(points)
    assert np.allclose(z @ z.T, [[1, np.exp(-1)], [np.exp(-1), 1]], atol=0.02)


def test_outliers_leave_the_scale_alone():
    pressure = np.random.default_rng(0).normal(75, 10, 5000)
    pressure[:250] = 9999
    center, scale = robust_scale(pressure[:, None])
    assert (center.item(), scale.item()) == pytest.approx((75, 10), abs=1)
    assert standardise(pressure[:, None], center, scale).max() == 10


def test_constant_columns_and_rare_flags_get_a_usable_scale():
    states = np.column_stack([np.full(1000, 7), np.arange(1000) == 0])
    assert robust_scale(states)[1].tolist() == [1, 0.5]
