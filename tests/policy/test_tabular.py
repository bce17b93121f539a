"""The lecture's robot: Q-learning on a log through `fit-q`, and value iteration on the model."""

import numpy as np
import polars as pl
import pytest

import dpcli
from dpcli.artifacts.stored_policy import action_values
from dpcli.cohort.transitions import read_cohort
from dpcli.policy.tabular import greedy_actions, value_iteration
from dpcli.simulators import robot_room
from dpcli.simulators.robot_room import ACTIONS, EXITS, TILES

LIVE = [tile for tile in TILES if tile not in EXITS]


@pytest.fixture(scope="module")
def every_move():
    settings = dpcli.SimulateSettings(world="robot-room", slip=0, epsilon=1, trajectories=100)
    table = dpcli.simulate(settings)
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(training_steps=1))
    return dpcli.find_dps(table, kernel, dpcli.SupportSettings(delta=0))


def q_learning(dps, **options):
    policy = dpcli.fit_q(dps, dpcli.PolicySettings(method="fqi", regressor="tabular", **options))
    tiles = pl.DataFrame(LIVE, ["x", "y"], orient="row").with_row_index("trajectory_id")
    q = action_values(read_cohort(dpcli.Table(tiles)), policy)
    labels = policy.header.fitted["labels"]
    return {(LIVE[row], labels[column]): value for (row, column), value in np.ndenumerate(q)}


def test_first_sweep_of_q_learning_is_the_lectures(every_move):
    q = q_learning(every_move, gamma=1, iterations=1)
    exits = {((3, 3), "right"): 0.96, ((3, 2), "right"): -1.04, ((4, 1), "up"): -1.04}
    assert q == pytest.approx(dict.fromkeys(q, -0.04) | exits, abs=1e-5)


def test_second_sweep_carries_the_reward_one_tile_back(every_move):
    q = q_learning(every_move, gamma=1, iterations=2)
    found = [q[(2, 3), "right"], q[(3, 2), "up"], q[(1, 1), "up"]]
    assert found == pytest.approx([0.92, 0.92, -0.08], abs=1e-5)


def test_learning_rate_moves_part_of_the_way(every_move):
    q = q_learning(every_move, gamma=1, iterations=2, learning_rate=0.5)
    assert q[(3, 3), "right"] == pytest.approx(0.72, abs=1e-5)  # 0.48, then half of the rest


def test_q_learning_converges_to_value_iteration(every_move):
    mdp = robot_room.mdp(slip=0)
    solved = value_iteration(mdp.continuation, mdp.reward, gamma=0.9)
    for (tile, action), value in q_learning(every_move, gamma=0.9, learning_rate=0.3).items():
        assert value == pytest.approx(solved[TILES.index(tile), ACTIONS.index(action)], abs=1e-3)


def test_value_iteration_with_slipping_moves_is_the_lectures():
    mdp = robot_room.mdp(slip=0.1)
    q = value_iteration(mdp.continuation, mdp.reward, gamma=1)
    tiles = [TILES.index(tile) for tile in ((1, 1), (4, 1), (3, 3))]
    assert q.max(axis=1)[tiles] == pytest.approx([0.705, 0.388, 0.918], abs=5e-4)
    assert [ACTIONS[a] for a in greedy_actions(q)[tiles]] == ["up", "left", "right"]
