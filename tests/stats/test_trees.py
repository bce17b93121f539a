import numpy as np
import pytest

from dpcli.stats.bins import bin_states
from dpcli.stats.boosting import boost
from dpcli.stats.cells import cell_sums, look_up
from dpcli.stats.trees import Growth, grow_tree, join


def draw_states(rng, n_rows=400):
    return np.c_[rng.normal(size=(n_rows, 2)), rng.integers(5, size=n_rows)].astype(np.float32)


def stump(states, target, action, **weights):
    growth = Growth(min_leaf=5, max_depth=1, feature_share=1.0, **weights)
    rows = np.arange(len(states))
    return grow_tree(bin_states(states), rows, target, action, growth, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(5))
def test_a_stump_has_the_least_squared_error_of_any_binned_split(seed):
    rng = np.random.default_rng(seed)
    states = draw_states(rng)
    target = rng.normal(size=len(states))

    def error(left):
        return target[left].var() * left.sum() + target[~left].var() * (~left).sum()

    splits = [codes <= code for codes in bin_states(states).codes.T for code in np.unique(codes)]
    least = min(error(left) for left in splits if 5 <= left.sum() <= len(left) - 5)
    assert error(stump(states, target, None).cells(states)[:, 0] == 0) == pytest.approx(least)


def test_each_weight_finds_its_own_feature():
    rng = np.random.default_rng(0)
    states = draw_states(rng, 4000)
    action = (rng.random(4000) < np.where(states[:, 2] > 1, 0.6, 0.4)).astype(int)
    target = 0.3 * np.sign(states[:, 0]) + (2 * action - 1) * np.sign(states[:, 1])
    assert stump(states, target, action, level=1).feature[0] == 0
    assert stump(states, target, action, level=0, effect=1).feature[0] == 1
    assert stump(states, target, action, level=0, choice=1).feature[0] == 2


def test_joined_trees_keep_their_leaves_apart_and_full():
    rng = np.random.default_rng(1)
    states = draw_states(rng)
    rows, binned = np.arange(len(states)), bin_states(states)
    forest = join(
        [grow_tree(binned, rows, rng.normal(size=400), None, Growth(12), rng) for _ in range(3)]
    )
    cells = forest.cells(states)
    assert not set(cells[:, 0]) & set(cells[:, 1])
    assert cell_sums(cells, forest.n_cells, rows).min() >= 12


def test_cell_sums_and_look_up_by_hand():
    cells = np.array([[0, 2], [0, 3], [1, 3]], np.int32)
    sums = cell_sums(cells, 4, np.arange(3), np.array([1.0, 2.0, 4.0]), np.array([0, 1, 1]), 2)
    assert sums.tolist() == [[1, 2], [0, 4], [1, 0], [0, 6]]
    assert look_up(cells, sums).tolist() == [[2, 2], [1, 8], [0, 10]]


def test_boosting_recovers_a_smooth_function():
    rng = np.random.default_rng(2)
    states = draw_states(rng, 6000)
    truth = np.abs(states[:, 0]) + 0.5 * states[:, 2]
    target, rows = truth + rng.normal(size=6000), np.arange(6000)
    model = boost(states, bin_states(states), target, rows[:5000], rows[5000:], rng)
    assert np.square(model.predict(states) - truth).mean() < 0.06 * truth.var()
