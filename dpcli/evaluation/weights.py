"""Weights that move the logged rows to where a policy would have taken the patients."""

import numpy as np

from dpcli.evaluation.intervals import clustered_variance, phantom_variance
from dpcli.evaluation.smoother import N_DRAFT_TREES, N_TREES, Design, Smoother
from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Bools, Floats, Rng

MOST_SWEEPS = 40
TOLERANCE = 0.004
MEMORIES = (0.0, 0.5, 0.75, 0.9, 0.95, 1.0)
MEMORY_COST = 2.0  # the variance that it may add, as a factor
CONTRADICTION = 3.0  # standard errors
LARGEST_WEIGHT = 1e9
PRIOR_ROWS = 10.0
LARGEST_CENSORING_STEP = 10.0
LARGEST_CENSORING_SPREAD = 3.0  # a stay's weight over its step's mean


def fit_state_weights(
    stays: Stays, predictors: Design, train: Bools, ratio: Floats, rng: Rng
) -> Floats:
    """Return w(s) = E[product of the earlier ratios | s], fitted on the `train` nodes.

    It is the fixed point of w(s') = E[w(s) ρ | s'], with w = 1 on first rows. Averaging at
    every step keeps its variance from growing with the horizon.
    """
    weight: Floats = np.ones(len(stays))
    later = stays.logged & ~stays.is_first
    if not later[train].any():
        return weight
    memory = _affordable_memory(stays, weight, ratio)
    # The forest is regrown once the weights have taken shape.
    for n_trees, n_sweeps in ((N_DRAFT_TREES, 3), (N_TREES, MOST_SWEEPS)):
        inflow = stays.preceding(remembering(stays, weight, ratio, memory) * ratio, 1.0)
        smoother = Smoother(predictors, later * 1.0, train, inflow, rng, n_trees)
        # Where chance makes the ratios average above 1, a state that leads to itself would breed.
        balanced = ratio / smoother(ratio).clip(0.5)
        for _ in range(min(n_sweeps, stays.horizon - 1)):
            inflow = stays.preceding(remembering(stays, weight, balanced, memory) * balanced, 1.0)
            fitted = np.where(stays.is_first, 1.0, smoother(inflow).clip(0, np.sqrt(train.sum())))
            previous, weight = weight, _conserved(stays, fitted, ratio, train)
            if np.abs(weight - previous).mean() < TOLERANCE:
                break
    return weight


def _conserved(stays: Stays, weight: Floats, ratio: Floats, rows: Bools) -> Floats:
    """Rescale each step so that its weight is what flows on from the step before.

    Otherwise a small error in the mean ratio would compound over a long stay.
    """
    flow = weight * ratio * rows
    n_rows, n_going = stays.by_step(rows), stays.by_step(rows & stays.continues)
    prior = PRIOR_ROWS * np.square(flow).sum() / (flow.sum() or 1.0) + 1e-12
    usual_share = (n_going / n_rows.clip(1)).clip(1e-12)
    share = (stays.by_step(flow * stays.continues) + prior * usual_share) / (
        stays.by_step(flow) + prior
    )
    log_mean = np.r_[0.0, np.cumsum(np.log(share / usual_share))[:-1]]
    wanted = np.exp(log_mean.clip(max=np.log(stays.n_trajectories)))
    scale = (
        wanted
        * (n_rows + PRIOR_ROWS)
        / (stays.by_step(weight * rows) + PRIOR_ROWS * wanted + 1e-12)
    )
    return weight * scale[stays.step]


def remembering(stays: Stays, marginal: Floats, ratio: Floats, memory: float) -> Floats:
    """Return w[t] = memory · w[t-1] ρ[t-1] + (1 - memory) · marginal[t], from w[0] = 1.

    A stay's own ratios need no model and no Markov property, but their variance compounds.
    """
    if not memory:
        return marginal
    offset = np.where(stays.is_first, 1.0, (1 - memory) * marginal)
    with np.errstate(over="ignore", invalid="ignore"):
        weight = stays.forward(offset, memory * stays.preceding(ratio, 0.0))
    return np.fmin(weight, LARGEST_WEIGHT)


def choose_memory(stays: Stays, marginal: Floats, ratio: Floats, residual: Floats) -> float:
    """Take as much memory as is cheap, and more for as long as more would contradict the estimate.

    That is Lepski's method. It catches effects that the state does not carry from row to row.
    """
    cheap = _affordable_memory(stays, marginal, ratio)
    memories = [memory for memory in MEMORIES if memory >= cheap]
    weights = [remembering(stays, marginal, ratio, memory) * ratio for memory in memories]
    surprise = float(np.quantile(np.abs(stays.totals(residual)), 0.99))

    def contradicts(extra: Floats) -> bool:
        scores = stays.totals(extra * residual)
        variance = clustered_variance(scores, stays.patient)
        variance += phantom_variance(stays, extra, surprise)
        return bool(scores.mean() ** 2 > CONTRADICTION**2 * variance)

    for position, memory in enumerate(memories[:-1]):
        if not any(contradicts(later - weights[position]) for later in weights[position + 1 :]):
            # A bias that has been exposed lingers just below significance, so go one further.
            return memories[position + 1] if position else memory
    return memories[-1]


def _affordable_memory(stays: Stays, marginal: Floats, ratio: Floats) -> float:
    def variance(memory: float) -> float:
        # Cubes rather than squares, because a sample understates the squares of a heavy tail.
        extra = np.abs(remembering(stays, marginal, ratio, memory) * ratio - 1)[stays.logged]
        return float((extra * extra * extra).mean() ** (2 / 3))

    most, chosen = MEMORY_COST * variance(0.0), 0.0
    for memory in MEMORIES[1:]:
        if variance(memory) > most:
            break
        chosen = memory
    return chosen


def censoring_weights(stays: Stays, cut_risk: Floats) -> Floats:
    """Return the inverse probability that each node's stay had not been cut off before it.

    `cut_risk` is the fitted chance that a continuing stay is cut off after the node. At each step
    the stays still observed take over the weight of those lost, trimmed so that none dominates.
    """
    weight = np.ones(len(stays))
    if not stays.is_cut_off.any():
        return weight
    order = np.argsort(stays.step, kind="stable")
    for nodes in np.split(order, np.cumsum(np.bincount(stays.step))[:-1])[1:]:
        weight[nodes] = weight[nodes - 1]
        lost = stays.is_cut_off[nodes]
        if lost.any() and not lost.all():
            kept = nodes[~lost]
            total = min(weight[nodes].sum(), LARGEST_CENSORING_STEP * weight[kept].sum())
            share = weight[kept] / (1 - cut_risk[kept - 1].clip(0, 0.9))
            share = share.clip(max=LARGEST_CENSORING_SPREAD * share.mean())
            weight[kept] = total * share / share.sum()
    return weight
