"""The estimators. Each gives a value and every trajectory's share of its error."""

from dataclasses import dataclass

import numpy as np

from dpcli.evaluation.models import PolicyModels
from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Floats

LARGEST_LOG_WEIGHT = 100.0  # far beyond any usable weight, and its fourth power is finite


@dataclass(frozen=True, eq=False)
class Estimate:
    """The error of `value` is about the mean of `influence`, which has one entry per trajectory."""

    value: float
    influence: Floats
    weight: Floats  # per node: what its logged outcome was multiplied by

    def plus(self, scores: Floats) -> "Estimate":
        return Estimate(
            self.value + scores.mean(), self.influence + scores - scores.mean(), self.weight
        )


def mean_of(scores: Floats, weight: Floats) -> Estimate:
    return Estimate(float(scores.mean()), scores - scores.mean(), weight)


def doubly_robust(stays: Stays, value: Floats, weight: Floats) -> Estimate:
    """Return the mean of V(s0) + Σ γ^t weight[t] (r + γ V(s') - V(s)).

    With weights of 1 the sum telescopes to the observed return. V stands in for Q because the
    weight is 0 on any row that did not follow the policy.
    """
    return mean_of(value[stays.is_first] + stays.totals(weight * stays.residual(value)), weight)


def log_cumulative(stays: Stays, ratio: Floats) -> Floats:
    """Return the logarithm of the product of a stay's ratios up to each node; -inf for 0."""
    positive = ratio > 0
    total = stays.forward(np.log(np.where(positive, ratio, 1.0)), 1.0)
    return np.where(stays.forward(~positive * 1.0, 1.0) > 0, -np.inf, total)


def self_normalised(stays: Stays, log_weight: Floats, values: Floats) -> Estimate:
    """Return Σ_t γ^t (weighted mean of `values` at step t), each step's weights averaging 1.

    A stay that is over keeps its last weight and a value of 0, as padding would give it.
    """
    is_last = ~stays.continues
    active, finished = np.full((2, stays.step.max() + 2), -np.inf)
    np.logaddexp.at(active, stays.step, log_weight)
    np.logaddexp.at(finished, stays.step[is_last] + 1, log_weight[is_last])
    log_mean = np.logaddexp(active, np.logaddexp.accumulate(finished))[:-1]
    log_mean = np.where(np.isinf(log_mean), 0.0, log_mean - np.log(stays.n_trajectories))
    weight = np.exp(log_weight - log_mean[stays.step])
    terms = stays.by_step(stays.discount * weight * values) / stays.n_trajectories
    centred = weight * (stays.discount * values - terms[stays.step])
    influence = np.bincount(stays.trajectory, centred).astype(float)
    for sign in (1, -1):  # what a finished stay adds to later denominators, summed in log space
        with np.errstate(divide="ignore"):
            logs = np.r_[np.log((sign * terms).clip(0)) - log_mean, -np.inf]
        later = np.logaddexp.accumulate(logs[::-1])[::-1]
        influence -= sign * np.exp(log_weight[is_last] + later[stays.step[is_last] + 1])
    return Estimate(float(terms.sum()), influence, weight)


def weighted_mean(stays: Stays, log_weight: Floats, returns: Floats) -> Estimate | None:
    """Return Σ w G / Σ w over trajectories, or None if every weight is 0."""
    if np.isinf(log_weight).all():
        return None
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.mean()
    value = float((weight * returns).mean())
    return Estimate(value, weight * (returns - value), weight[stays.trajectory])


def estimate_all(
    stays: Stays, policy: PolicyModels, usual_value: Floats, censoring: Floats
) -> dict[str, Estimate | None]:
    """Return every estimator by name. Each equals usual care's if the policy always defers."""
    log_weight = log_cumulative(stays, policy.ratio)
    log_final = log_weight[~stays.continues]
    weight = np.exp(log_weight.clip(max=LARGEST_LOG_WEIGHT))
    final = weight[~stays.continues]
    reward = stays.reward + stays.is_cut_off * policy.value
    returns, residual = stays.totals(reward), censoring * stays.residual(policy.value)
    start = policy.value[stays.is_first]
    marginal = doubly_robust(stays, policy.value, censoring * policy.state_weight * policy.ratio)
    marginal = marginal.plus(stays.totals(policy.late_credit))
    sampled = {
        "observed": weighted_mean(stays, np.where(np.isinf(log_final), -np.inf, 0.0), returns),
        "is": mean_of(final * returns, final[stays.trajectory]),
        "wis": weighted_mean(stays, log_final, returns),
        "pdis": mean_of(stays.totals(weight * reward), weight),
    }
    # The stays seen to the end show by how much the extrapolation of the others is off.
    correction = stays.totals((censoring - 1) * stays.residual(usual_value))
    usual = doubly_robust(stays, usual_value, censoring)
    direct_gain = float((start - usual_value[stays.is_first]).mean())
    return {name: found and found.plus(correction) for name, found in sampled.items()} | {
        # To first order, the error of fitted Q evaluation is that of its doubly robust form.
        "fqe": Estimate(usual.value + direct_gain, marginal.influence, marginal.weight),
        "dr": doubly_robust(stays, policy.value, censoring * weight),
        "wdr": self_normalised(stays, log_weight, residual).plus(start),
        "marginal-dr": marginal,
    }
