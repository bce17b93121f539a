"""Learning a policy from arrays: by the default learner, or by fitted Q iteration and a rule."""

from dataclasses import dataclass, field

import numpy as np

from dpcli.policy import regressors
from dpcli.policy.bellman import Bellman
from dpcli.policy.cautious import Candidate, learn_candidate
from dpcli.policy.iteration import EXACT, SMOOTH, Schedule, Solution, iterate
from dpcli.policy.policy import QPolicy
from dpcli.policy.rules import ActionMasks, Choices, DecisionRule
from dpcli.policy.selection import cross_validate
from dpcli.policy.smoother import Smoother
from dpcli.policy.treatments import Treatments
from dpcli.runtime.arrays import Bools, Floats


@dataclass(eq=False)
class Regressor:
    """The fits that depend on neither the method nor the safe sets, each made when first needed."""

    name: str
    bellman: Bellman
    treatments: Treatments
    forbidden: Bools
    squared_radius: float  # of a neighbourhood, which the kernel regressor follows
    seed: int
    _smoother: Smoother | None = field(default=None, init=False)
    _candidate: Candidate | None = field(default=None, init=False)

    def smoother(self) -> Smoother:
        self._smoother = self._smoother or self._fit_smoother()
        return self._smoother

    def candidate(self) -> Candidate | None:
        shared = (self.bellman.without_points(), self.treatments, self.forbidden, self.seed)
        self._candidate = self._candidate or learn_candidate(*shared)
        return self._candidate

    def _fit_smoother(self) -> Smoother:
        own_rng, blend_rng = np.random.default_rng(self.seed).spawn(2)
        if self.name == "auto":
            return cross_validate(self.bellman, blend_rng)
        if self.name == "tabular":
            return regressors.tabular(self.bellman)
        if self.name == "kernel":
            return regressors.kernel(self.bellman, self.squared_radius, own_rng)
        return regressors.ExtraTrees(self.bellman, own_rng)


def iterate_policy(
    regressor: Regressor,
    rule: DecisionRule,
    masks: ActionMasks,
    *,
    n_iterations: int | None = None,
    learning_rate: float = 1.0,
) -> tuple[QPolicy, Solution, Choices]:
    """Iterate Q to its fixed point, or `n_iterations` plain times from zero."""
    smoother, bellman = regressor.smoother(), regressor.bellman
    located = smoother.located
    schedule = SMOOTH if regressor.name == "auto" else EXACT
    usual_care = None
    improving: Bools | None = None
    if rule.method == "dprl":
        usual_care = smoother.fit(iterate(bellman, smoother.usual, located.offset, schedule).target)
        improving = QPolicy.improving(located, usual_care)
    is_decision = np.ones(len(bellman.inputs), bool)
    is_decision[: len(bellman.trajectories)] = bellman.trajectories.is_eligible

    def value_of(target: Floats) -> Floats:
        if not rule.may_deviate and not masks.forbidden.any():
            return smoother.usual(target)
        estimates = located.estimates(smoother.fit(target))
        return np.where(is_decision, rule.value(estimates, masks, improving), estimates.usual)

    start = located.offset
    if n_iterations is not None or learning_rate < 1:
        most = n_iterations or int(EXACT.most_iterations / learning_rate)
        tolerance = schedule.tolerance * learning_rate
        schedule = Schedule(most, tolerance, False, n_iterations is None, learning_rate)
        start = np.zeros_like(start)
    solution = iterate(bellman, value_of, start, schedule)
    policy = QPolicy(located.model, smoother.fit(solution.target), usual_care)
    return policy, solution, policy.choose_at(located, masks, rule)
