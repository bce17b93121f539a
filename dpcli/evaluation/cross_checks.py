"""The textbook estimators, which are shown beside the primary one."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.evaluation.adherence import Adherence
from dpcli.evaluation.outcome import Outcome
from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Bools, Floats
from dpcli.stats.estimate import Estimate, effective_size, mean_by_patient

LARGEST_LOG_WEIGHT = 100.0  # far beyond any usable weight, and its square is finite
ROWS_PER_BLOCK = 50_000
MOST_FEATURES = 24  # of the linear value function


@dataclass(frozen=True, eq=False)
class Weighted:
    estimate: Estimate
    ess: float  # the effective number of stays


def cross_checks(usual: UsualCare, outcome: Outcome, adherence: Adherence) -> dict[str, Weighted]:
    """Return each estimator's gain: its value of the policy less its own value of usual care.

    Loss to follow-up is one more factor of the importance ratio.
    """
    trajectories, gamma, counts = usual.trajectories, outcome.gamma, outcome.counts
    seen = usual.unobserved.weight * counts
    carried = gamma * usual.cut_off.weight * trajectories.following(counts)
    ratio, departure = np.ones(len(trajectories)), np.zeros(len(trajectories))
    ratio[adherence.rows], departure[adherence.rows] = adherence.ratio, 1 - adherence.chance
    related = usual.most_related(outcome.prognosis, MOST_FEATURES)
    known = [counts, outcome.prognosis / (outcome.prognosis.std() or 1), departure]
    basis = np.hstack(
        [np.column_stack(known), usual.standardised(slice(None), related)], dtype=np.float32
    )
    basis *= counts[:, None]

    def values(ratio: Floats) -> dict[str, Weighted]:
        # A row beyond the horizon keeps its stay's weight, as padding would.
        step_ratio = np.where(counts, ratio * seen, 1.0)
        log_weight = log_cumulative(
            trajectories,
            step_ratio * trajectories.preceding(np.where(carried > 0, carried / gamma, 1.0), 1.0),
        )
        value, state_weight = _least_squares(
            trajectories, basis, outcome.reward, ratio * seen, carried
        )
        td_residual = outcome.reward + carried * trajectories.following(value) - value
        is_whole = ~(usual.cut_off.is_lost & (outcome.steps_left > 1))
        found = weighted_values(
            trajectories, gamma, outcome.reward, log_weight, is_whole, value, td_residual
        )
        start, weight = value[trajectories.is_first], state_weight.clip(0) * ratio * seen
        marginal = _mean(trajectories, start + trajectories.totals(weight * td_residual))
        ess = len(start) * effective_size(weight[counts]) / counts.sum()
        direct = Estimate(float(start.mean()), marginal.influence)
        return found | {"fqe": Weighted(direct, ess), "marginal-dr": Weighted(marginal, ess)}

    policy, reference = values(ratio), values(np.ones(len(ratio)))
    return {
        name: Weighted(found.estimate - reference[name].estimate, found.ess)
        for name, found in policy.items()
    }


def log_cumulative(trajectories: Trajectories, ratio: Floats) -> Floats:
    """Return the logarithm of the product of a stay's ratios up to each row; -inf for 0."""
    positive = ratio > 0
    total = trajectories.forward(np.log(np.where(positive, ratio, 1.0)), 1.0)
    return np.where(trajectories.forward(~positive * 1.0, 1.0) > 0, -np.inf, total)


def weighted_values(
    trajectories: Trajectories,
    gamma: float,
    reward: Floats,
    log_weight: Floats,
    is_whole: Bools,
    value: Floats,
    td_residual: Floats,
) -> dict[str, Weighted]:
    """Return the estimators that multiply a stay's ratios. V stands in for Q, as E[ratio] is 1."""
    discount, is_last = gamma**trajectories.step, trajectories.is_last
    weight = np.exp(log_weight.clip(max=LARGEST_LOG_WEIGHT)) * np.isfinite(log_weight)
    final, returns = (weight * is_whole)[is_last], trajectories.totals(discount * reward)
    start = value[trajectories.is_first]

    def normalised(weight: Floats) -> Estimate:
        weight = weight / (weight.mean() or 1.0)
        mean = float((weight * returns).mean())
        return _mean(trajectories, mean + weight * (returns - mean))

    estimates = {
        "is": _mean(trajectories, final * returns),
        "wis": normalised(final),
        "pdis": _mean(trajectories, trajectories.totals(discount * weight * reward)),
        "dr": _mean(trajectories, start + trajectories.totals(discount * weight * td_residual)),
        "wdr": _mean(trajectories, start + _stepwise(trajectories, weight, discount * td_residual)),
    }
    observed = Weighted(normalised((final > 0) * 1.0), float((final > 0).sum()))
    return {"observed": observed} | {
        name: Weighted(estimate, effective_size(final)) for name, estimate in estimates.items()
    }


def _stepwise(trajectories: Trajectories, weight: Floats, values: Floats) -> Floats:
    """Return scores whose mean is the sum over steps of the weighted mean of `values`.

    A stay that is over keeps its last weight and a value of 0, as padding would give it.
    """
    step, is_last = trajectories.step, trajectories.is_last
    finished = np.cumsum(np.bincount(step[is_last] + 1, weight[is_last]))[:-1]
    mean_weight = (np.bincount(step, weight) + finished) / is_last.sum()
    scale = np.divide(1, mean_weight, out=np.zeros(len(finished)), where=mean_weight > 1e-200)
    terms = np.bincount(step, weight * values) * scale / is_last.sum()
    later = np.r_[np.cumsum((terms * scale)[::-1])[::-1], 0.0]
    own = trajectories.totals(weight * scale[step] * (values - terms[step]))
    return terms.sum() + own - weight[is_last] * later[step[is_last] + 1]


def _least_squares(
    trajectories: Trajectories, basis: Floats, reward: Floats, ratio: Floats, carried: Floats
) -> tuple[Floats, Floats]:
    """Return fitted Q evaluation's fixed point for a linear value, and its dual state weights.

    The weights include the discount (Uehara, Huang and Jiang 2020). Both need a Markov state.
    """
    flow, paid = np.zeros((basis.shape[1],) * 2), np.zeros(basis.shape[1])
    for rows in np.array_split(np.flatnonzero(ratio), len(ratio) // ROWS_PER_BLOCK + 1):
        weighted = basis[rows].T * ratio[rows]
        flow += weighted @ (basis[rows] - carried[rows, None] * basis[(rows + 1) % len(basis)])
        paid += weighted @ reward[rows]
    inverse = np.linalg.pinv(flow, 1e-6)
    starts = basis[trajectories.is_first].sum(0, np.float64)
    value, weight = (basis @ np.c_[inverse @ paid, starts @ inverse].astype(np.float32)).T.astype(
        np.float64
    )
    return value, weight


def _mean(trajectories: Trajectories, scores: Floats) -> Estimate:
    return mean_by_patient(scores, trajectories.patient[trajectories.is_first])
