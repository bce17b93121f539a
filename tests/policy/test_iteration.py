import numpy as np
import polars as pl
import pytest
from sklearn.tree import ExtraTreeRegressor

from dpcli.policy.regressors import _as_forest
from dpcli.runtime.errors import InputError
from tests.policy.tables import FORK, STAY, advise, learn, q_values, stays

TABULAR = {"regressor": "tabular", "method": "fqi"}


@pytest.mark.parametrize("regressor", ["tabular", "kernel", "extra-trees"])
@pytest.mark.parametrize(
    ("method", "q_of_staying", "actions"),
    [
        ("fqi", 5, ["stay", "gamble"]),
        ("fqi-mask", 5, ["stay", "steady"]),
        ("safe-fqi", 1, ["leave", "gamble"]),
        ("safe-fqi-mask", 1, ["leave", "steady"]),
    ],
)
def test_the_thesis_methods_mask_the_backup_and_the_advice(
    regressor, method, q_of_staying, actions
):
    policy = learn(FORK, method=method, regressor=regressor, gamma=0.5)
    assert q_values(policy, x=[0.0])[0, STAY] == pytest.approx(q_of_staying, abs=1e-4)
    advised = advise(policy, x=[0.0, 1.0])["recommended_action"].to_list()
    # Trees carry an action's value into states where nobody took it; only a mask stops that.
    if regressor != "extra-trees" or method.endswith("mask"):
        assert advised == actions


@pytest.mark.parametrize("seed", range(4))
def test_tabular_q_solves_the_empirical_mdp(seed):
    rng = np.random.default_rng(seed)
    n_rows = 600
    x, action = rng.integers(5, size=n_rows), rng.integers(3, size=n_rows)
    reward, trajectory = rng.normal(size=n_rows), np.sort(rng.integers(150, size=n_rows))
    is_last = np.diff(trajectory, append=-1) != 0
    terminal = is_last & (rng.random(n_rows) < 0.7)
    frame = pl.DataFrame(
        {
            "trajectory_id": trajectory,
            "x": x,
            "action": action,
            "reward": reward,
            "terminal": terminal,
        }
    )
    q = np.zeros((5, 3))
    for _ in range(200):
        target = reward + 0.9 * np.roll(q.max(1)[x], -1) * ~terminal
        for s, a in np.ndindex(5, 3):
            q[s, a] = target[(x == s) & (action == a) & (terminal | ~is_last)].mean()
    policy = learn(frame, gamma=0.9, **TABULAR)
    assert policy.header.summary["fit_q"]["converged"]
    assert q_values(policy, x=range(5)) == pytest.approx(q, abs=1e-3)


def test_an_explicit_next_state_gives_a_cut_off_row_its_target():
    frame = stays((5, [(0, "a", 1)]), (5, [(1, "a", 4)])).with_columns(
        terminal=pl.col("x") == 1, next_x=1.0
    )
    policy = learn(frame, gamma=0.5, regressor="tabular", method="safe-fqi-mask")
    assert q_values(policy, x=[0.0, 1.0])[:, 0] == pytest.approx([3, 4])


def test_a_reward_after_an_unknown_action_still_counts():
    frame = stays((5, [(0, "a", 0), (1, None, 8)]), (5, [(0, "b", 1)]))
    assert q_values(learn(frame, gamma=0.5, **TABULAR), x=[0.0])[0] == pytest.approx([4, 1])


def test_rows_of_unknown_action_do_not_shift_q():
    frame = stays((10, [(0, "a", 10)]), (10, [(0, None, 2)]))
    assert q_values(learn(frame, **TABULAR), x=[0.0])[0] == pytest.approx([10])


def test_the_learning_rate_damps_each_sweep():
    chain = stays((5, [(0, "a", 0), (1, "a", 8)]))
    policy = learn(chain, iterations=2, learning_rate=0.5, **TABULAR)
    # Sweep 1: (0, 4). Sweep 2: (0 + 4) / 2 and (4 + 8) / 2.
    assert q_values(policy, x=[0.0, 1.0])[:, 0] == pytest.approx([2, 6])
    assert not policy.header.summary["fit_q"]["converged"]


def test_the_kernel_regressor_is_a_similarity_weighted_mean():
    rng = np.random.default_rng(0)
    x, action, reward = rng.normal(size=200), rng.integers(2, size=200), rng.normal(size=200)
    frame = pl.DataFrame({"trajectory_id": range(200), "x": x, "action": action, "reward": reward})
    policy = learn(frame, delta=np.exp(-0.5), regressor="kernel", method="fqi")
    similarity = np.exp(-4 * np.subtract.outer(x, x) ** 2)
    surprise = reward - similarity @ reward / similarity.sum(1)
    weight = similarity[np.abs(x) < 1, :, None] * np.eye(2)[action]
    means = (weight * surprise[:, None]).sum(1) / weight.sum(1)
    assert np.diff(q_values(policy, x=x[np.abs(x) < 1])) == pytest.approx(np.diff(means), abs=1e-4)


def test_a_converted_tree_makes_the_same_groups_as_scikit_learn():
    rng = np.random.default_rng(0)
    states, others = rng.normal(size=(2, 300, 3)).astype(np.float32)
    tree = ExtraTreeRegressor(random_state=0).fit(states, rng.normal(size=300))
    ours, theirs = _as_forest(tree.tree_).cells(others)[:, 0], tree.apply(others)
    assert (np.equal.outer(ours, ours) == np.equal.outer(theirs, theirs)).all()


def test_a_table_of_cut_off_single_rows_is_refused():
    with pytest.raises(InputError, match="nothing to learn from"):
        learn(stays((9, [(0, "a", 1)])).with_columns(terminal=False))
