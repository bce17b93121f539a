"""Worlds with few enough states to be solved exactly, and their behaviour policies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from dpcli.policy.tabular import greedy_actions, value_iteration
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.simulators.world import State


@dataclass(frozen=True, eq=False)
class FiniteMdp:
    transitions: csr_array  # (n_states * n_actions, n_states)
    entry_reward: Floats  # (n_states,), as are the next two
    terminal: Bools
    start: Floats
    gamma: float

    @cached_property
    def reward(self) -> Floats:
        """The expected reward, of shape (n_states, n_actions)."""
        return (self.transitions @ self.entry_reward).reshape(len(self.start), -1)

    @cached_property
    def continuation(self) -> csr_array:
        """The moves from one live state to another."""
        live = ~self.terminal
        moves = csr_array(self.transitions * live * live.repeat(self.reward.shape[1])[:, None])
        moves.eliminate_zeros()
        return moves

    @cached_property
    def optimal_q(self) -> Floats:
        return value_iteration(self.continuation, self.reward, gamma=self.gamma)

    def value(self, policy: Floats, *, gamma: float, horizon: int) -> float:
        """Return the exact return over `horizon` steps of a (n_states, n_actions) policy."""
        pair = np.arange(policy.size)
        choose = csr_array((policy.ravel(), (pair // policy.shape[1], pair)))
        # Under a fixed policy, the world is an MDP with one action.
        moves, reward = choose @ self.continuation, choose @ self.reward.reshape(-1, 1)
        value = value_iteration(moves, reward, gamma=gamma, max_sweeps=horizon)
        return float(self.start @ value[:, 0])


def epsilon_greedy(mdp: FiniteMdp, epsilon: float) -> Floats:
    """Return one expert, who is optimal but for a uniform choice with probability `epsilon`."""
    n_actions = mdp.reward.shape[1]
    optimal = np.eye(n_actions)[greedy_actions(mdp.optimal_q)]
    return ((1 - epsilon) * optimal + epsilon / n_actions)[None]


def mixture_of_experts(mdp: FiniteMdp, rng: Rng) -> Floats:
    """Return two experts, each optimal on one half of the live states and wrong on the other.

    The thesis (5.3.1) does not say which wrong action is taken: ours is drawn once per state.
    """
    n_actions = mdp.reward.shape[1]
    live = np.flatnonzero(~mdp.terminal)
    optimal = greedy_actions(mdp.optimal_q)
    first_half = np.isin(np.arange(len(optimal)), rng.permutation(live)[: len(live) // 2])
    wrong = optimal.copy()
    wrong[live] = (optimal[live] + rng.integers(1, n_actions, len(live))) % n_actions
    return np.eye(n_actions)[np.where([first_half, ~first_half], optimal, wrong)]


@dataclass(frozen=True, eq=False)
class FiniteWorld:
    mdp: FiniteMdp
    experts: Floats  # (n_experts, n_states, n_actions); a trajectory follows one throughout
    features: pl.DataFrame  # one row per state
    actions: pl.DataFrame
    horizon: int
    charts_after_action = False

    @property
    def gamma(self) -> float:
        return self.mdp.gamma

    def start(self, n_trajectories: int, rng: Rng) -> State:
        return {
            "index": rng.choice(len(self.features), n_trajectories, p=self.mdp.start),
            "expert": rng.integers(len(self.experts), size=n_trajectories),
        }

    def chart(self, state: State) -> pl.DataFrame:
        return self.features[state["index"]]

    def usual_care(self, state: State) -> Floats:
        return self.experts[state["expert"], state["index"]]

    def step(self, state: State, action: Ints, rng: Rng) -> tuple[State, Floats, Bools]:
        moves = self.mdp.transitions
        row = state["index"] * len(self.actions) + action
        # Every row sums to 1, so row r fills the running total from r to r + 1.
        entry = np.searchsorted(moves.data.cumsum(), row + rng.random(len(row)))
        index = moves.indices[entry.clip(moves.indptr[row], moves.indptr[row + 1] - 1)]
        return state | {"index": index}, self.mdp.entry_reward[index], self.mdp.terminal[index]

    def export(self, log: pl.DataFrame) -> pl.DataFrame:
        return log
