import numpy as np
import pytest

from dpcli.policy.tabular import greedy_actions, q_learning, value_iteration
from dpcli.simulators import robot_room
from dpcli.simulators.robot_room import ACTIONS, TILES


def every_move():
    """One logged move for each live tile and action of the room, when nothing slips."""
    mdp = robot_room.mdp(slip=0)
    pair, after = mdp.transitions.nonzero()
    state, action = np.divmod(pair, len(ACTIONS))
    moves = (state, action, mdp.entry_reward[after], after, mdp.terminal[after])
    return [column[~mdp.terminal[state]] for column in moves]


def at(q, tile, action):
    return q[TILES.index(tile), ACTIONS.index(action)]


def test_first_sweep_of_q_learning_is_the_lectures():
    q = q_learning(*every_move(), learning_rate=1, gamma=1, n_sweeps=1)
    assert at(q, (3, 3), "right") == pytest.approx(0.96)
    assert [at(q, (3, 2), "right"), at(q, (4, 1), "up")] == pytest.approx([-1.04, -1.04])
    assert np.isclose(q, -0.04).sum() == 9 * 4 - 3


def test_second_sweep_carries_the_reward_one_tile_back():
    q = q_learning(*every_move(), learning_rate=1, gamma=1, n_sweeps=2)
    assert [at(q, (2, 3), "right"), at(q, (3, 2), "up")] == pytest.approx([0.92, 0.92])
    assert at(q, (1, 1), "up") == pytest.approx(-0.08)


def test_learning_rate_moves_part_of_the_way():
    q = q_learning(*every_move(), learning_rate=0.5, gamma=1, n_sweeps=2)
    assert at(q, (3, 3), "right") == pytest.approx(0.72)  # 0.48, then half of the remaining 0.48


def test_q_learning_averages_repeats_and_never_counts_on_an_unlogged_action():
    state, action, reward = np.array([0, 1, 1]), np.array([1, 0, 0]), np.array([0.0, -1, -3])
    next_state, terminal = np.array([1, -1, -1]), np.array([False, True, True])
    q = q_learning(
        state, action, reward, next_state, terminal, learning_rate=1, gamma=0.5, n_sweeps=2
    )
    np.testing.assert_array_equal(q, [[np.nan, -1], [-2, np.nan]])
    assert greedy_actions(q).tolist() == [1, 0]


def test_q_learning_converges_to_value_iteration():
    mdp = robot_room.mdp(slip=0)
    learned = q_learning(*every_move(), learning_rate=0.3, gamma=0.9, n_sweeps=500)
    solved = value_iteration(mdp.continuation, mdp.reward, gamma=0.9)
    live = np.flatnonzero(~mdp.terminal)
    np.testing.assert_allclose(learned[live], solved[live], atol=1e-9)


def test_value_iteration_with_slipping_moves_is_the_lectures():
    mdp = robot_room.mdp(slip=0.1)
    q = value_iteration(mdp.continuation, mdp.reward, gamma=1)
    tiles = [TILES.index(tile) for tile in ((1, 1), (4, 1), (3, 3))]
    assert q.max(axis=1)[tiles] == pytest.approx([0.705, 0.388, 0.918], abs=5e-4)
    assert [ACTIONS[a] for a in greedy_actions(q)[tiles]] == ["up", "left", "right"]
