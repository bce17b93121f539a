"""Learning a policy from arrays: a regressor, the fitted Q loop and a rule, put together."""

from dataclasses import dataclass

import numpy as np

from dpcli.policy import regressors
from dpcli.policy.bellman import Bellman
from dpcli.policy.evidence import Evidence
from dpcli.policy.iteration import EXACT, SMOOTH, Schedule, Solution, iterate
from dpcli.policy.policy import QPolicy
from dpcli.policy.rules import ActionMasks, DecisionRule
from dpcli.policy.selection import cross_validate
from dpcli.policy.smoother import Smoother
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng


@dataclass(frozen=True, eq=False)
class Regressor:
    """All that does not depend on the method, so that several methods can share it."""

    name: str
    smoother: Smoother
    evidence: Evidence | None


@dataclass(frozen=True, eq=False)
class Learned:
    policy: QPolicy
    solution: Solution
    action: Ints  # in each of the logged states


def build_regressor(
    name: str, bellman: Bellman, squared_radius: float, rng: Rng, *, with_evidence: bool
) -> Regressor:
    """`squared_radius` is the size of a neighbourhood, which the kernel regressor follows."""
    own_rng, blend_rng = rng.spawn(2)
    if name == "auto":
        return Regressor(name, *cross_validate(bellman, blend_rng))
    if name == "tabular":
        smoother = regressors.tabular(bellman)
    elif name == "kernel":
        smoother = regressors.kernel(bellman, squared_radius, own_rng)
    else:
        smoother = regressors.ExtraTrees(bellman, own_rng)
    return Regressor(
        name, smoother, cross_validate(bellman, blend_rng)[1] if with_evidence else None
    )


def learn_policy(
    regressor: Regressor,
    rule: DecisionRule,
    masks: ActionMasks,
    *,
    n_iterations: int | None = None,
    learning_rate: float = 1.0,
) -> Learned:
    """Iterate Q to its fixed point, or `n_iterations` plain times from zero."""
    smoother, located = regressor.smoother, regressor.smoother.located
    bellman = smoother.counts.bellman
    schedule = SMOOTH if regressor.name == "auto" else EXACT
    usual_care = None
    eligible: Bools | None = None
    if rule.method == "dprl":
        usual_care = smoother.fit(iterate(bellman, smoother.usual, located.offset, schedule).target)
        eligible = QPolicy.eligible(located, usual_care)

    def value_of(target: Floats) -> Floats:
        if not rule.may_deviate and not masks.forbidden.any():
            return smoother.usual(target)
        return rule.value(located.estimates(smoother.fit(target)), masks, eligible)

    start = located.offset
    if n_iterations is not None or learning_rate < 1:
        most = n_iterations or int(EXACT.most_iterations / learning_rate)
        tolerance = schedule.tolerance * learning_rate
        schedule = Schedule(most, tolerance, False, n_iterations is None, learning_rate)
        start = np.zeros_like(start)
    solution = iterate(bellman, value_of, start, schedule)
    fit = smoother.fit(solution.target)
    policy = QPolicy(located.model, fit, rule, usual_care)
    return Learned(policy, solution, policy.decide(located, masks)[0])
