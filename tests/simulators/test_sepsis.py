"""Expected figures are the model's exact values, checked against its authors' simulator."""

import numpy as np
import polars as pl
import pytest

from dpcli.policy.tabular import greedy_actions
from dpcli.simulators import sepsis
from dpcli.simulators.finite import epsilon_greedy, mixture_of_experts

MDP = sepsis.mdp()


def value(policy, gamma=0.98):
    return MDP.value(policy, gamma=gamma, horizon=20)


@pytest.mark.parametrize(
    ("epsilon", "discounted", "undiscounted"), [(0, 0.374512, 0.429795), (1, -0.675983, -0.758810)]
)
def test_optimal_and_uniform_policies_have_the_known_values(epsilon, discounted, undiscounted):
    (policy,) = epsilon_greedy(MDP, epsilon)
    assert [value(policy), value(policy, 1)] == pytest.approx([discounted, undiscounted], abs=1e-6)


def test_ties_go_to_the_lowest_action():
    chosen = greedy_actions(MDP.optimal_q)[~MDP.terminal]
    assert np.bincount(chosen).tolist() == [19, 0, 22, 32, 16, 0, 381, 136]


def test_ten_mixtures_have_the_known_mean_value():
    experts = [e for k in range(10) for e in mixture_of_experts(MDP, np.random.default_rng(k))]
    assert np.mean([value(expert) for expert in experts]) == pytest.approx(-0.245135, abs=1e-6)


def test_exactly_one_expert_is_right_in_each_live_state():
    experts = mixture_of_experts(MDP, np.random.default_rng(3)).argmax(axis=2)
    is_right = (experts == greedy_actions(MDP.optimal_q))[:, ~MDP.terminal]
    assert (is_right.sum(axis=0) == 1).all()
    assert is_right.sum(axis=1).tolist() == [303, 303]


def test_stages_chain_and_vasopressors_freeze_glucose():
    row = MDP.transitions[[456 * 8 + 5]]
    assert dict(zip(row.indices.tolist(), row.data, strict=True)) == pytest.approx(
        {462: 0.765, 382: 0.135, 422: 0.085, 342: 0.015}
    )


def test_tables_equal_the_reference_tables(shared_data):
    edges = pl.read_parquet(shared_data / "sepsis_sim/transitions.parquet")
    states = pl.read_parquet(shared_data / "sepsis_sim/states.parquet")
    ours = MDP.transitions[(edges["state"] * 8 + edges["action"]).to_numpy(), edges["next_state"]]
    assert MDP.transitions.nnz == len(edges)
    np.testing.assert_allclose(ours, edges["probability"], atol=1e-14)
    np.testing.assert_allclose(MDP.start, states["initial_probability"], atol=1e-14)
    np.testing.assert_array_equal(MDP.entry_reward, states["reward_on_entry"])
    np.testing.assert_array_equal(MDP.terminal, states["terminal"])
    assert sepsis.states().rows() == states.select(*sepsis.LEVELS).rows()
