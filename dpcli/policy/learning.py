"""Learning a policy from arrays: a regressor, the fitted Q loop and a rule, put together."""

from dataclasses import dataclass

import numpy as np

from dpcli.policy import regressors
from dpcli.policy.batch import Batch
from dpcli.policy.evidence import Evidence
from dpcli.policy.iteration import EXACT, SMOOTH, Schedule, Solution, iterate
from dpcli.policy.policy import Policy
from dpcli.policy.rules import Limits, Rule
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
    policy: Policy
    solution: Solution
    action: Ints  # in each of the batch's states


def build_regressor(
    name: str, batch: Batch, squared_radius: float, rng: Rng, *, with_evidence: bool
) -> Regressor:
    """`squared_radius` is the size of a neighbourhood, which the kernel regressor follows."""
    own_rng, blend_rng = rng.spawn(2)
    if name == "auto":
        return Regressor(name, *cross_validate(batch, blend_rng))
    if name == "tabular":
        smoother = regressors.tabular(batch)
    elif name == "kernel":
        smoother = regressors.kernel(batch, squared_radius, own_rng)
    else:
        smoother = regressors.ExtraTrees(batch, own_rng)
    return Regressor(name, smoother, cross_validate(batch, blend_rng)[1] if with_evidence else None)


def learn_policy(
    regressor: Regressor,
    rule: Rule,
    limits: Limits,
    *,
    n_iterations: int | None = None,
    learning_rate: float = 1.0,
) -> Learned:
    """Iterate Q to its fixed point, or `n_iterations` plain times from zero."""
    smoother, located = regressor.smoother, regressor.smoother.located
    batch = smoother.tally.batch
    schedule = SMOOTH if regressor.name == "auto" else EXACT
    usual_care = None
    eligible: Bools | None = None
    if rule.method == "dprl":
        usual_care = smoother.fit(iterate(batch, smoother.usual, located.offset, schedule).target)
        eligible = Policy.eligible(located, usual_care)

    def value_of(target: Floats) -> Floats:
        if not rule.may_deviate and not limits.forbidden.any():
            return smoother.usual(target)
        return rule.value(located.estimates(smoother.fit(target)), limits, eligible)

    start = located.offset
    if n_iterations is not None or learning_rate < 1:
        most = n_iterations or int(EXACT.most_iterations / learning_rate)
        tolerance = schedule.tolerance * learning_rate
        schedule = Schedule(most, tolerance, False, n_iterations is None, learning_rate)
        start = np.zeros_like(start)
    solution = iterate(batch, value_of, start, schedule)
    fit = smoother.fit(solution.target)
    policy = Policy(located.model, fit, rule, usual_care)
    return Learned(policy, solution, policy.decide(located, limits)[0])
