"""One outcome under usual care: every row's return, had nobody been lost, and its forecast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.evaluation.usual_care import LEAST_CHANCE_OF_FOLLOW_UP, FollowUp, UsualCare, after_action
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.learner import cross_fit_outcome

N_DRAFTS = 3
PRIOR_ROWS = 20  # of the overall mean, in each step's


@dataclass(frozen=True, eq=False)
class Outcome:
    """Arrays have one entry per row, and are 0 from the horizon on."""

    gamma: float
    steps_left: Ints  # to the horizon
    reward: Floats
    returns: Floats  # from this row on; their mean is right, though single ones may be impossible
    prognosis: Floats  # the return expected under usual care, before the action
    possible: tuple[float, float]  # the least and the greatest return
    share_unseen: float  # of stays that run on to where nobody like them was followed

    @cached_property
    def counts(self) -> Bools:
        return self.steps_left > 0


def fit_outcome(
    usual: UsualCare, reward: Floats, gamma: float = 1.0, horizon: int | None = None
) -> Outcome:
    """Model the discounted sum of `reward` over `horizon` steps, or to the end of each stay."""
    trajectories = usual.trajectories
    steps_left = (horizon or np.iinfo(np.int32).max) - trajectories.step
    counts, goes_on = steps_left > 0, (steps_left > 1) & ~trajectories.terminal
    reward = reward * (counts & trajectories.is_observed)
    returns = _completed_returns(usual, reward, gamma, counts, goes_on)
    prognosis = cross_fit_outcome(
        usual.sample, returns, counts & trajectories.is_representative, usual.fold, usual.seed
    )
    first = trajectories.is_first
    n_steps = horizon or int(trajectories.step.max()) + 1
    # The weight that leaks away is that of the stays which nobody is left to stand in for.
    weight = np.exp(usual.log_follow_up_weight.clip(max=np.log(len(reward))))
    leak = counts * _shortfall(usual.unobserved) + goes_on * _shortfall(usual.cut_off)
    return Outcome(
        gamma,
        steps_left,
        reward,
        returns,
        prognosis * counts,
        possible_returns(trajectories, reward, counts, gamma, n_steps),
        min(1.0, float(weight @ leak / first.sum())),
    )


def _shortfall(follow_up: FollowUp) -> Floats:
    return 1 - follow_up.chance / follow_up.chance.clip(LEAST_CHANCE_OF_FOLLOW_UP)


def _completed_returns(
    usual: UsualCare, reward: Floats, gamma: float, counts: Bools, goes_on: Bools
) -> Floats:
    """Return the doubly robust transformation of censored returns (Rubin and van der Laan 2007).

    At each of the two ways to be lost, a value y becomes m + (y - m) / chance if it is seen and
    its forecast m if not. The mean is right if either the forecasts or the chances are.
    """
    trajectories = usual.trajectories
    seen, kept = usual.unobserved.weight * counts, usual.cut_off.weight * goes_on

    def completed(of_row: Floats, of_rest: Floats) -> Floats:
        rest = (goes_on - kept) * of_rest
        offset = (counts - seen) * of_row + seen * (reward + gamma * rest)
        return trajectories.backward(offset, gamma * seen * kept)

    is_lost = (usual.unobserved.is_lost & counts) | (usual.cut_off.is_lost & goes_on)
    logged = trajectories.backward(reward, gamma)
    if not is_lost.any():
        return logged
    predictors, step = after_action(usual.sample, usual.action), trajectories.step

    def by_step(target: Floats, rows: Bools) -> Floats:
        """A first forecast, which keeps the weights from adding much noise to the second."""
        mean = target[rows].mean() if rows.any() else 0.0
        shift = np.bincount(step, rows * (target - mean)) / (np.bincount(step, rows) + PRIOR_ROWS)
        return mean + shift[step]

    ways = [(usual.unobserved, counts), (usual.cut_off, goes_on)]
    targets = logged, trajectories.following(logged)
    for _ in range(N_DRAFTS):
        forecasts = [
            by_step(y, way.is_kept & rows) for y, (way, rows) in zip(targets, ways, strict=True)
        ]
        draft = completed(*forecasts)
        targets = (
            forecasts[0] + (draft - forecasts[0]) / seen.clip(1),
            trajectories.following(draft),
        )
    for forecast, target, (way, rows) in zip(forecasts, targets, ways, strict=True):
        if (way.is_lost & rows).any() and (way.is_kept & rows).any():
            fitted_on = way.is_kept & rows
            forecast += cross_fit_outcome(
                predictors, target - forecast, fitted_on, usual.fold, usual.seed
            )
    return completed(*forecasts)


def possible_returns(
    trajectories: Trajectories, reward: Floats, counts: Bools, gamma: float, n_steps: int
) -> tuple[float, float]:
    """Return the least and the greatest return that the rewards seen here can add up to."""
    seen = counts & trajectories.is_observed
    ending, ongoing = reward[seen & trajectories.terminal], reward[seen & ~trajectories.terminal]
    if not len(ongoing):
        return (float(ending.min()), float(ending.max())) if len(ending) else (0.0, 0.0)

    def annuity(n: int) -> float:
        return n if gamma == 1 else (1 - gamma**n) / (1 - gamma)

    bounds = []
    for pick in (np.min, np.max):
        # The return is monotone in the length of a stay, so the extremes are at its ends.
        returns = [pick(ongoing) * annuity(n_steps)]
        for n_before in (0, n_steps - 1) if len(ending) else ():
            returns.append(pick(ongoing) * annuity(n_before) + pick(ending) * gamma**n_before)
        bounds.append(float(pick(returns)))
    return bounds[0], bounds[1]
