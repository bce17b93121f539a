"""Weights that move the logged rows to where a policy would have taken the patients."""

import numpy as np

from dpcli.arrays import Bools, Floats, Rng
from dpcli.evaluation.smoother import N_DRAFT_TREES, N_TREES, Design, Smoother
from dpcli.evaluation.stays import Stays

MOST_SWEEPS = 40
TOLERANCE = 0.004
MEMORIES = (1.0, 0.95, 0.9, 0.75, 0.5)
MEMORY_COST = 2.0  # the variance that memory may cost, as a factor
PRIOR_ROWS = 10.0
LARGEST_CENSORING_STEP = 10.0


def fit_state_weights(
    stays: Stays, predictors: Design, train: Bools, ratio: Floats, rng: Rng
) -> Floats:
    """Return w(s) = E[product of the earlier ratios | s], fitted on the `train` nodes.

    It is the fixed point of w(s') = E[w(s) ρ | s'], with w = 1 on first rows. Averaging at
    every step keeps its variance from growing with the horizon.
    """
    weight = np.ones(len(stays))
    later = stays.logged & ~stays.is_first
    if not later[train].any():
        return weight
    memory = _affordable_memory(stays, weight, ratio)
    # The forest is regrown once the weights have taken shape.
    for n_trees, n_sweeps in ((N_DRAFT_TREES, 3), (N_TREES, MOST_SWEEPS)):
        inflow = stays.preceding(_remembering(stays, weight, ratio, memory) * ratio, 1.0)
        smoother = Smoother(predictors, later * 1.0, train, inflow, rng, n_trees)
        # Where chance makes the ratios average above 1, a state that leads to itself would breed.
        balanced = ratio / smoother(ratio).clip(0.5)
        for _ in range(min(n_sweeps, stays.horizon - 1)):
            inflow = stays.preceding(_remembering(stays, weight, balanced, memory) * balanced, 1.0)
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


def with_memory(stays: Stays, marginal: Floats, ratio: Floats) -> Floats:
    """Blend each stay's own ratios back into the marginal weights, as far as is cheap.

    Its own ratios need no model and no Markov property. The choice looks at no outcome.
    """
    return _remembering(stays, marginal, ratio, _affordable_memory(stays, marginal, ratio))


def _remembering(stays: Stays, marginal: Floats, ratio: Floats, memory: float) -> Floats:
    """Return w[t] = memory · w[t-1] ρ[t-1] + (1 - memory) · marginal[t], from w[0] = 1."""
    if not memory:
        return marginal
    offset = np.where(stays.is_first, 1.0, (1 - memory) * marginal)
    return stays.forward(offset, memory * stays.preceding(ratio, 0.0))


def _affordable_memory(stays: Stays, marginal: Floats, ratio: Floats) -> float:
    least = effective_share((marginal * ratio)[stays.logged]) / MEMORY_COST
    for memory in MEMORIES:
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow is simply unaffordable
            weight = (_remembering(stays, marginal, ratio, memory) * ratio)[stays.logged]
            if effective_share(weight) >= least:
                return memory
    return 0.0


def effective_share(weight: Floats) -> float:
    """Return Kish's effective sample size as a share of the actual one."""
    if not weight.any():
        return 0.0
    weight = weight / weight.max()
    return float(weight.sum() ** 2 / np.square(weight).sum() / len(weight))


def censoring_weights(stays: Stays, cut_risk: Floats) -> Floats:
    """Return the inverse probability that each node's stay had not been cut off before it.

    `cut_risk` is the fitted chance that a continuing stay is cut off after the node. At each step
    the stays still observed take over exactly the weight of those lost, within a limit.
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
            odds = 1 / (1 - cut_risk[kept - 1].clip(1e-3, 0.9)) - 1
            share = weight[nodes[lost]].sum() * odds / (weight[kept] * odds).sum()
            weight[kept] *= (1 + share).clip(max=LARGEST_CENSORING_STEP)
    return weight
