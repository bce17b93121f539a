"""The fitted parts of the estimators. Each node's come from folds without its patient."""

from dataclasses import dataclass, replace

import numpy as np

from dpcli.evaluation.markov import (
    Memory,
    action_memory,
    forgotten,
    has_delayed_effects,
    outcome_memory,
)
from dpcli.evaluation.smoother import N_DRAFT_TREES, N_TREES, Design, Smoother, design
from dpcli.evaluation.stays import Stays
from dpcli.evaluation.weights import (
    censoring_weights,
    choose_memory,
    fit_state_weights,
    remembering,
)
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.propensity import Propensity, action_probabilities, calibrated

N_FOLDS = 4
MOST_SWEEPS = 150
TOLERANCE = 1e-3  # of the returns' standard deviation, per sweep
TRACE = 0.5
CREDIT_IF_MARKOV = 0.75  # per step; an action otherwise gets full credit for all later outcomes
MOST_ACTIONS_RECALLED = 25
FADING = (0.0, 0.7)  # per step, in the two running means of earlier forecasts


@dataclass(frozen=True, eq=False)
class UsualCare:
    """What all policies share. Arrays have one entry per node, unless stated."""

    predictors: Design
    fold: Ints
    seed: int
    action_probabilities: Floats  # (n_models, n_nodes, n_actions + 1); the last is "unknown"
    fold_values: list[Floats]  # per fold, the values fitted without it
    value: Floats
    censoring: Floats  # the inverse probability of still being observed
    action_memory: Memory
    outcome_memory: Memory


@dataclass(frozen=True, eq=False)
class PolicyModels:
    """Arrays with one entry per node."""

    advises: Bools
    ratio: Floats  # π(a|s) / b(a|s) of the logged action; exactly 1 where the policy defers
    support: Floats  # see `Propensity`
    value: Floats
    state_weight: Floats  # how much more often the policy reaches this state than usual care
    late_credit: Floats  # the effects of earlier actions that show only in this row's outcome
    is_markov: bool
    # The same from another fold's fit, to show how much depends on who was fitted on.
    refitted: "PolicyModels | None" = None


def fit_usual_care(stays: Stays, states: Floats, n_actions: int, seed: int) -> UsualCare:
    """`states` has one row per node."""
    predictors = design(states)
    if _time_is_observed(stays):
        predictors = predictors.with_columns(np.log1p(stays.step))
    order = np.random.default_rng(seed).permutation(stays.n_patients)
    fold = (order % N_FOLDS)[stays.patient][stays.trajectory]
    action = np.where(stays.action < 0, n_actions, stays.action)

    def model_actions(given: Design, folds: Ints) -> Floats:
        return action_probabilities(given.matrix, given.binned, action, folds, stays.logged, seed)

    values, cut_risk = _model_outcomes(stays, predictors, fold, seed, None)
    of_outcomes = outcome_memory(stays, np.choose(fold, values))
    # The action check needs a model of the state alone, though two folds will do for that.
    probabilities = model_actions(predictors, fold % 2 if of_outcomes.matters else fold)
    of_actions = action_memory(stays, predictors.matrix, probabilities, fold)
    history = _earlier_forecasts(stays, np.choose(fold, values)) if of_outcomes.matters else []
    history += _earlier_actions(stays, action) if of_actions.matters else []
    if history:
        predictors = predictors.with_columns(*history)
        values, cut_risk = _model_outcomes(stays, predictors, fold, seed, values)
        probabilities = model_actions(predictors, fold)
    value, censoring = np.choose(fold, values), censoring_weights(stays, cut_risk)
    return UsualCare(
        predictors, fold, seed, probabilities, values, value, censoring, of_actions, of_outcomes
    )


def _earlier_forecasts(stays: Stays, value: Floats) -> list[Floats]:
    """Summarise what a stay's past says about its prognosis, for a state that does not say it."""
    before = np.where(stays.is_first, value, np.roll(value, 1))
    return [stays.forward(before * (1 - fading * ~stays.is_first), fading) for fading in FADING]


def _earlier_actions(stays: Stays, action: Ints) -> list[Floats]:
    """Flag the previous row's action, for the commonest ones, since clinicians tend to carry on."""
    counts = np.bincount(action[stays.logged])
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_ACTIONS_RECALLED, (counts > 0).sum())]
    return [stays.preceding((action == code) * 1.0, 0.0) for code in commonest]


def _model_outcomes(
    stays: Stays, predictors: Design, fold: Ints, seed: int, drafts: list[Floats] | None
) -> tuple[list[Floats], Floats]:
    """Return usual care's values as fitted without each fold, and the risk of being cut off."""
    folds, shared = np.unique(fold).tolist(), (stays, predictors, fold, seed, drafts)
    fits = map_blocks(_fit_usual_fold, folds, *shared, title="Modelling usual care's outcomes")
    values, cut_risks = zip(*fits, strict=True)
    return list(values), np.choose(fold, cut_risks)


def _time_is_observed(stays: Stays) -> bool:
    """Extrapolating past a step at which most stays are cut off must assume that time is idle."""
    n_cut, n_logged = stays.by_step(stays.is_cut_off), stays.by_step(stays.logged)
    return stays.horizon > 1 and not (n_cut > n_logged + 0.05 * stays.n_trajectories).any()


def _fit_usual_fold(
    held_out: int,
    stays: Stays,
    predictors: Design,
    fold: Ints,
    seed: int,
    drafts: list[Floats] | None,
) -> tuple[Floats, Floats]:
    rng = np.random.default_rng([seed, held_out, 1])
    train, everyone = stays.logged & (fold != held_out), stays.logged * 1.0

    def fit(guide: Floats, n_trees: int) -> Floats:
        smoother = Smoother(predictors, everyone, train, guide, rng, n_trees)
        return _induct(stays, smoother, stays.reward, everyone, stays.possible_returns)

    # Whole returns are a noisy guide, so the forest is grown on the targets of a draft.
    returns = stays.backward(stays.reward, stays.gamma)
    draft = drafts[held_out] if drafts else fit(returns, N_DRAFT_TREES)
    value = fit(draft + stays.backward(stays.residual(draft), stays.gamma * TRACE), N_TREES)
    at_risk = stays.continues & (stays.step < stays.horizon - 1)
    cut = stays.following(stays.is_cut_off * 1.0)
    if not cut[at_risk & train].any():
        return value, np.zeros(len(stays))
    return value, Smoother(predictors, at_risk * 1.0, train, cut, rng)(cut)


def _induct(
    stays: Stays, smoother: Smoother, reward: Floats, ratio: Floats, bounds: tuple[float, float]
) -> Floats:
    """Fitted evaluation by backward induction on the number of steps left.

    Sweep k regresses r + γ V[k-1](s') on the rows of all steps, with a Retrace correction from
    the rows that follow. Each node keeps the sweep that matches its distance to the horizon.
    """
    steps_left = stays.horizon - stays.step
    kept, value, target = np.zeros((3, len(stays)))
    trace = TRACE * ratio.clip(max=1) * stays.logged
    least, most = min(bounds[0], 0), max(bounds[1], 0)
    tolerance = TOLERANCE * stays.totals(stays.reward).std()
    for sweep in range(1, min(stays.horizon, MOST_SWEEPS) + 1):
        target = reward + stays.gamma * stays.following(value + trace * (target - value))
        previous, value = value, smoother(target).clip(least, most)
        np.copyto(kept, value, where=steps_left >= sweep)
        if sweep > 10 and np.abs(value - previous).mean() * sweep / 10 <= tolerance:
            break
    return kept


def fit_policy(
    stays: Stays, usual: UsualCare, chosen: Bools, known_propensity: Floats | None
) -> PolicyModels:
    """`chosen` is the (n_nodes, n_actions) advice; `known_propensity` is the logged action's."""
    advises = chosen.any(axis=1)
    followed = chosen[np.arange(len(stays)), stays.action] & (stays.action >= 0)
    ones = np.ones(len(stays))
    if not (advises & stays.logged).any():
        return PolicyModels(
            advises & stays.logged,
            ones,
            ones,
            usual.value,
            ones,
            ones - 1,
            not usual.outcome_memory.matters,
        )
    estimated = _propensity(stays, usual, chosen, followed)
    probability = estimated.probability
    if known_propensity is not None:
        is_known = followed & (chosen.sum(axis=1) == 1)
        probability = np.where(is_known, known_propensity, probability)
    ratio = np.where(advises & stays.logged, followed / probability, 1.0)
    predictors = usual.predictors.with_columns(np.log(estimated.probability), advises.astype(float))
    shared = (stays, predictors, usual.fold, usual.fold_values, advises, ratio, usual.seed)
    folds = list(range(len(usual.fold_values)))
    fits = map_blocks(_fit_policy_fold, folds, *shared, title="Modelling the policy's outcomes")
    assignments = (usual.fold, (usual.fold + 1) % len(folds))
    values, marginals = (
        [np.choose(a, parts) for a in assignments] for parts in zip(*fits, strict=True)
    )
    memory = choose_memory(stays, marginals[0], ratio, stays.residual(values[0]))
    weights = [remembering(stays, marginal, ratio, memory) for marginal in marginals]
    # A clinician who followed the policy before may go on doing so. Usual care's residual would
    # credit the earlier action with that; the policy's own, on the rows that follow it, does not.
    if usual.action_memory.matters:
        residual = usual.censoring * ratio * stays.residual(values[0])
    else:
        residual = usual.censoring * stays.residual(usual.value)
    is_markov = not (
        usual.outcome_memory.matters or has_delayed_effects(stays, weights[0], ratio, residual)
    )
    fading = CREDIT_IF_MARKOV if is_markov else 1.0
    own, refitted = (
        PolicyModels(
            advises=advises & stays.logged,
            ratio=ratio,
            support=estimated.support,
            value=value,
            state_weight=weight,
            late_credit=residual * forgotten(stays, weight, ratio, fading),
            is_markov=is_markov,
        )
        for value, weight in zip(values, weights, strict=True)
    )
    return replace(own, refitted=refitted)


def _propensity(stays: Stays, usual: UsualCare, chosen: Bools, followed: Bools) -> Propensity:
    advises = chosen.any(axis=1)
    # The models' columns stop at the last action logged, or run on to "unknown".
    n_actions = min(chosen.shape[1], usual.action_probabilities.shape[2])
    advised = chosen[advises, :n_actions]
    candidates = [(p[advises, :n_actions] * advised).sum(1) for p in usual.action_probabilities]
    # Weights beyond √n would let one row outweigh the sampling error of all the others.
    floor = min(0.05, float(stays.logged.sum()) ** -0.5)
    found = calibrated(np.array(candidates), followed[advises], stays.logged[advises], floor)
    probability, support = np.ones((2, len(stays)))
    probability[advises], support[advises] = found.probability, found.support
    return Propensity(probability, support)


def _fit_policy_fold(
    held_out: int,
    stays: Stays,
    predictors: Design,
    fold: Ints,
    usual_values: list[Floats],
    advises: Bools,
    ratio: Floats,
    seed: int,
) -> tuple[Floats, Floats]:
    """Return the policy's values and marginal state weights, fitted without one fold.

    Its value is usual care's, which all rows inform, plus the sum of its advantages, which only
    the rows that followed it do.
    """
    rng = np.random.default_rng([seed, held_out, 2])
    train, usual_value = stays.logged & (fold != held_out), usual_values[held_out]
    if not ratio[train].any():
        return usual_value, np.ones(len(stays))
    least, most = stays.possible_returns
    advantage = advises * stays.residual(usual_value)
    guide = stays.backward(advantage * ratio.clip(max=1), stays.gamma * ratio.clip(max=1))
    smoother = Smoother(predictors, stays.logged * ratio, train, guide, rng)
    gain = _induct(stays, smoother, advantage, ratio, (least - most, most - least))
    value = (usual_value + gain).clip(min(least, 0), max(most, 0))
    return value, fit_state_weights(stays, predictors, train, ratio, rng)
