"""From the estimated model and an expert's overrides to the problem that the planner solves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError
from dpcli.summary.model import USUAL_CARE, Model
from dpcli.summary.overrides import EndReward, Order, Override
from dpcli.summary.planner import Problem
from dpcli.summary.visits import Nodes


@dataclass(frozen=True, eq=False)
class SummaryMdp:
    model: Model
    nodes: Nodes
    gamma: float
    end_rewards: Floats  # the mean reward on the last row, per end state
    usual_care: Floats  # (n_clusters, n_actions): shares of the first action

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], gamma: float) -> "SummaryMdp":
        if "model_reward" not in arrays:
            raise InputError(
                "the summary MDP has no rewards to plan for; "
                "compress a table with a 'reward' column"
            )
        model = Model(*(arrays[f"model_{field.name}"] for field in fields(Model)))
        k = len(arrays["counts"])
        nodes = Nodes(k, arrays["states"][k:].tolist())
        return cls(model, nodes, gamma, arrays["end_rewards"], arrays["first_behavior"])

    def problem(self, overrides: Sequence[Override], min_patients: int) -> Problem:
        """Fold the end states into the rewards, and apply the overrides."""
        model = self.model
        changed = {one.end_state: one.reward for one in overrides if isinstance(one, EndReward)}
        usual = model.effective_patients[model.node]
        own = model.effective_patients.clip(min=1)
        problem = Problem(
            model.node,
            *self._without_end_states(changed),
            allowed=model.advisable & (model.patients >= min_patients),
            excess_variance=(model.reach**2 * usual / own - model.reach).clip(min=0),
        )
        for order in overrides:
            if isinstance(order, Order):
                problem = self._with_order(problem, order)
        return problem

    def _without_end_states(self, changed: dict[int, float]) -> tuple[Floats, Floats]:
        """A stay that is cut off goes on from its last cluster, unless that state has a reward."""
        model, first_end, cut_off = self.model, self.nodes.first_end, self.nodes.cut_off
        reward, onward = model.reward, model.discount[..., :first_end].copy()
        for state, new in changed.items():
            on_last_row = model.discount[..., first_end + state] / self.gamma
            reward = reward + (new - self.end_rewards[state]) * on_last_row
        if cut_off is not None and cut_off - first_end not in changed:
            onward[:, np.arange(len(model.node)), model.node] += model.discount[..., cut_off]
        return reward, onward

    def _with_order(self, problem: Problem, order: Order) -> Problem:
        """Change what the cluster falls back on, and which alternatives it keeps."""
        model = self.model
        here = model.node == order.cluster
        named = np.isin(model.action, order.actions)
        barred = here & named if order.verb == "forbid" else here
        problem = replace(problem, allowed=problem.allowed & ~barred)
        given = here & model.everywhere & (model.action != USUAL_CARE)
        if order.verb == "defer" or (order.verb == "forbid" and not (given & named).any()):
            return problem
        options = np.flatnonzero(given & (named if order.verb == "force" else ~named))
        if not len(options):
            raise InputError(
                f"overrides: '{order.text}' leaves no action that ever opened a visit to that "
                "cluster, so what would follow is unknown"
            )
        shares = self.usual_care[order.cluster - 1, model.action[options]]
        reward, discount = problem.reward.copy(), problem.discount.copy()
        reward[:, order.cluster] = np.average(reward[:, options], axis=1, weights=shares)
        discount[:, order.cluster] = np.average(discount[:, options], axis=1, weights=shares)
        return replace(problem, reward=reward, discount=discount)
