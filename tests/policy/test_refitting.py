"""Algorithm 3 as printed, and `fit-q` against it."""

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import dpcli
from dpcli.artifacts.stored_policy import action_values
from dpcli.cohort.transitions import read_cohort
from dpcli.policy.refitting import safe_fitted_q_iteration
from dpcli.support.columns import safe_mask


@pytest.mark.parametrize(("best_is_safe", "expected"), [(True, 1 + 0.5 * 8), (False, 1 + 0.5 * 2)])
def test_the_backup_takes_the_best_safe_action_and_stops_at_the_end(best_is_safe, expected):
    rows = {"trajectory_id": [0, 0, 1, 1], "x": [0, 1, 0, 1], "action": [0, 0, 0, 1]}
    cohort = read_cohort(dpcli.Table(pl.DataFrame(rows | {"reward": [1.0, 2, 1, 8]})))
    states, safe = cohort.states(["x"]), np.tile([True, best_is_safe], (4, 1))
    q = safe_fitted_q_iteration(
        states, cohort.trajectories, safe, LinearRegression(), gamma=0.5, n_iterations=3
    )(states)
    assert [q[0, 0], *q[1]] == pytest.approx([expected, 2, 8], abs=1e-4)


@pytest.fixture(scope="module")
def room():
    """Every move is tried on every tile, but the rarer ones lack the precedents to be safe."""
    table = dpcli.simulate(
        dpcli.SimulateSettings(world="robot-room", epsilon=0.6, trajectories=300)
    )
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(training_steps=20))
    return dpcli.find_dps(table, kernel, dpcli.SupportSettings(delta=1, min_neighbors=30))


@pytest.mark.parametrize("method", ["fqi", "safe-fqi"])
@pytest.mark.parametrize("n_iterations", [2, 12])
@pytest.mark.parametrize(
    ("name", "regressor"),
    [("tabular", DecisionTreeRegressor()), ("extra-trees", ExtraTreesRegressor(3))],
)
def test_fit_q_gives_the_values_of_refitting(room, method, n_iterations, name, regressor):
    cohort = read_cohort(room)
    states, safe = cohort.states(["x", "y"]), safe_mask(cohort, cohort.labels)
    assert not safe.all()
    printed = safe_fitted_q_iteration(
        states,
        cohort.trajectories,
        safe | (method == "fqi"),
        regressor,
        gamma=0.9,
        n_iterations=n_iterations,
    )
    settings = dpcli.PolicySettings(
        method=method, regressor=name, gamma=0.9, iterations=n_iterations
    )
    fast = action_values(cohort, dpcli.fit_q(room, settings))
    np.testing.assert_allclose(fast, printed(states), atol=1e-4)
