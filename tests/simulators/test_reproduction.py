"""One seed of the results that tests/benchmarks/reproduce.py measures over ten."""

import numpy as np
import polars as pl
import pytest

import dpcli
from dpcli.artifacts.stored_policy import action_values
from dpcli.cohort.transitions import read_cohort


def learned(world, **options):
    table = dpcli.simulate(dpcli.SimulateSettings(world=world, seed=11, **options))
    return table, dpcli.learn_kernel(table, dpcli.KernelSettings())


@pytest.fixture(scope="module")
def gridworld():
    return learned("gridworld", trajectories=300)


@pytest.fixture(scope="module")
def sepsis():
    return learned("sepsis", behavior="optimal")


def test_the_gridworld_kernel_ignores_noise_and_predicts_the_action(gridworld):
    kernel = gridworld[1]
    assert kernel.arrays["features"].tolist() == ["horizontal", "noise", "vertical"]
    horizontal, noise, vertical = kernel.arrays["weights"] / kernel.arrays["scale"]
    assert noise <= 0.05 * min(horizontal, vertical)
    assert kernel.header.summary["learn_kernel"]["accuracy"] > 0.905


@pytest.mark.parametrize("delta", [0.9, None])
def test_decision_points_lie_at_both_forks(gridworld, delta):
    dps = dpcli.find_dps(*gridworld, dpcli.SupportSettings(delta=delta, min_disagreement=0))
    points = dps.frame.filter("is_decision_point")
    near = [np.hypot(points["horizontal"], points["vertical"] - fork) <= 1 for fork in (4, 7)]
    assert near[0].mean() + near[1].mean() >= 0.9
    assert min(near[0].mean(), near[1].mean()) > 0.2


@pytest.mark.parametrize("method", ["fqi", "fqi-mask", "safe-fqi", "safe-fqi-mask"])
def test_only_masked_policies_keep_to_the_road_and_no_value_is_inflated(gridworld, method):
    dps = dpcli.find_dps(*gridworld, dpcli.SupportSettings(delta=0.9))
    settings = dpcli.PolicySettings(method=method, regressor="extra-trees", gamma=0.98)
    policy = dpcli.fit_q(dps, settings)
    squares = {"horizontal": [0] * 9 + [8], "vertical": [*range(9), 7], "noise": 0}
    probes = dpcli.Table(pl.DataFrame(squares).with_row_index("trajectory_id"))
    advice = dpcli.recommend(probes, policy, dpcli.RecommendSettings()).frame["recommended_action"]
    turns = set(np.flatnonzero(advice[:9] == "right"))
    assert (turns == {4, 7}) if method.endswith("mask") else (min(turns) < 4)
    beside_the_five = action_values(read_cohort(probes), policy)[9, 1]
    assert 4.7 < beside_the_five <= 5.001


def test_the_sepsis_kernel_comes_close_to_the_best_accuracy(sepsis):
    assert sepsis[1].header.summary["learn_kernel"]["accuracy"] > 0.93  # the best is 0.963


def values(table, kernel, methods):
    settings = dpcli.SweepSettings(
        simulator="sepsis",
        delta=[0, 0.95],
        min_neighbors=[1],
        method=methods,
        regressor="extra-trees",
        seeds=1,
    )
    frame = dpcli.sweep(table, settings, kernel).frame
    return {
        (delta, method): value for delta, method, value in frame["delta", "method", "value"].rows()
    }


def test_no_limit_recovers_plain_fqi_and_a_mask_beats_it(sepsis):
    value = values(*sepsis, ["fqi", "fqi-mask", "safe-fqi", "safe-fqi-mask"])
    assert len({found for (delta, _), found in value.items() if delta == 0}) == 1
    assert min(value[0.95, "fqi-mask"], value[0.95, "safe-fqi-mask"]) > value[0, "fqi"] + 0.2


def test_a_masked_policy_beats_the_mixed_experts():
    value = values(*learned("sepsis", behavior="mixture"), ["safe-fqi-mask"])
    assert value[0.95, "safe-fqi-mask"] > 0  # the experts have -0.25


def test_on_one_step_tables_the_effects_are_those_of_the_potential_outcomes():
    rng = np.random.default_rng(0)
    severity = rng.integers(3, size=6000)
    treated = rng.random(6000) < 0.2 + 0.3 * severity
    effect = np.array([-0.5, 0.5, 1.0])
    reward = -2.0 * severity + treated * effect[severity] + rng.normal(0, 0.3, 6000)
    assert reward[treated].mean() < reward[~treated].mean()  # the raw difference misleads
    rows = pl.DataFrame({"severity": severity, "action": treated.astype(int), "reward": reward})
    table = dpcli.Table(rows.with_row_index("trajectory_id"))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(training_steps=100))
    dps = dpcli.find_dps(table, kernel, dpcli.SupportSettings())
    policy = dpcli.fit_q(dps, dpcli.PolicySettings())
    probes = dpcli.Table(pl.DataFrame({"trajectory_id": range(3), "severity": range(3)}))
    advice = dpcli.recommend(probes, policy, dpcli.RecommendSettings()).frame
    q = np.array([[one["q"] for one in evidence] for evidence in advice["evidence"]])
    np.testing.assert_allclose(q[:, 0], [0, -2, -4], atol=0.1)
    np.testing.assert_allclose(q[:, 1] - q[:, 0], effect, atol=0.1)
    assert advice["recommended_action"].to_list() == [0, 1, 1]
    clusters = dpcli.cluster(dps, dpcli.ClusterSettings())
    plan = dpcli.plan(dpcli.compress(clusters, dpcli.CompressSettings()), dpcli.PlanSettings())
    assert set(plan.arrays["choice"]) == {0, 1}
