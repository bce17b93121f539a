"""Each action's advantage over usual care, in terms of the final outcome.

    advantage = trust · (effect on the next state) + (the rest of the effect on the final outcome)

`trust` is the share of the first term that came true in the final outcomes of patients whom it had
not seen. The second term finds what never shows in the chart, and takes back what only shows there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from dpcli.policy.effects import Design, Effects
from dpcli.policy.fold_sums import Fold, States
from dpcli.policy.next_state import accumulated, cell_effects, fit_value
from dpcli.runtime.arrays import Bools, Floats
from dpcli.stats.cells import cell_sums, look_up

TRUST_PRIOR = (1.0, 0.5)  # mean and standard deviation, if the next state says anything
MOST_TRUST = 1.5
# Planning on uncertain gains compounds their errors, so it counts only what lies beyond so many
# standard errors, of actions that are at least this common.
PLANNING_MARGIN = 3.0
PLANNING_PROPENSITY = 0.1


@dataclass(frozen=True, eq=False)
class Advantages:
    contrasts: Floats  # of `Treatments`
    effects: Effects  # of those, and last of an action's propensity
    by_cell: Floats  # (n_cells, n_actions), like the next
    cell_variance: Floats

    def mean(self, states: States) -> Floats:
        """Return (n_states, n_actions) advantages, which average 0 under usual care."""
        p, effect = states.propensity, self.effects.mean_at(states.features)
        effect *= states.scale[:, None]
        advantage = effect[:, :-1] @ self.contrasts.T + effect[:, -1:] * p
        advantage += look_up(states.cells, self.by_cell)
        return advantage - np.einsum("sa,sa->s", p, advantage)[:, None]

    def error(self, states: States) -> Floats:
        """Return their posterior standard deviations, ignoring the coefficients' covariances."""
        p = states.propensity
        variance = self.effects.variance_at(states.features)[:, :-1] * states.scale[:, None] ** 2
        usual = p @ self.contrasts
        spread = variance @ self.contrasts.T**2 - 2 * (variance * usual) @ self.contrasts.T
        spread += (variance * usual**2).sum(1, keepdims=True)
        spread += look_up(states.cells, self.cell_variance) * (1 - p) ** 2
        return np.sqrt(spread.clip(0))


def fit_next_state(folds: Sequence[Fold], design: Design, contrasts: Floats) -> Advantages:
    """Regress the TD residuals on the design, and what is left on the action within cells."""
    value = fit_value([fold.steps for fold in folds])
    gram, score = np.zeros(2 * [design.n_columns]), np.zeros(design.n_columns)
    targets, noise = [], np.zeros(2)
    for fold in folds:
        steps, decided = fold.steps, fold.decided[: len(fold.stepped)]
        target = steps.td_residual(value.at(steps.terms, steps.cells))
        residual = np.zeros((len(target), design.n_contrasts), np.float32)
        residual[fold.stepped] = decided.residual
        score += design.scores(steps.terms[: len(target)], residual, target)
        gram += fold.gram * (len(decided) / len(fold.decided))
        targets.append(target[fold.stepped])
        noise += decided.noise(targets[-1])
    effects = design.fit(gram, score, _ratio(noise))
    for fold, target in zip(folds, targets, strict=True):
        decided = fold.decided[: len(target)]
        effect = effects.mean_at(decided.states.features)
        target -= decided.states.scale * np.einsum("sc,sc->s", effect, decided.residual)
    return Advantages(contrasts, effects, *_within_cells(folds, targets))


def agreement(next_state: Advantages, fold: Fold) -> Floats:
    """Return the sums that regress a held-out fold's final outcomes on its predicted advantages."""
    decided = fold.decided
    predicted = decided.of_action(next_state.mean(decided.states)).astype(np.float64)
    # The later actions' own advantages are taken off, or a clinician's habit would count twice.
    columns = np.c_[decided.outcome, fold.from_here_on(predicted)]
    return (predicted / decided.states.scale) @ columns


def fit_advantages(
    folds: Sequence[Fold], design: Design, next_state: Advantages, agreed: Floats
) -> tuple[Advantages, float]:
    """Return the advantages and the trust. `agreed` adds up each of the folds' `agreement`."""
    noise = _ratio(np.sum([fold.noise for fold in folds], axis=0))
    trust = _trust(agreed[0] / noise, max(agreed[1], 0) / noise)
    score = np.sum([fold.score for fold in folds], axis=0)
    for fold in folds:
        predicted = fold.decided.of_action(next_state.mean(fold.decided.states))
        explained = trust * fold.from_here_on(predicted)[fold.drawn] * fold.weight
        score -= design.scores(fold.drawn_terms, fold.decided.residual[fold.drawn], explained)
    rest = design.fit(np.sum([fold.gram for fold in folds], axis=0), score, noise)
    tables = trust * next_state.by_cell, trust**2 * next_state.cell_variance
    return Advantages(next_state.contrasts, rest.plus(next_state.effects, trust), *tables), trust


def look_ahead(folds: Sequence[Fold], advantages: Advantages, forbidden: Bools) -> Advantages:
    """Credit an action with leading to states in which usual care can surely be bettered."""
    gains = []
    for fold in folds:
        decided, gain = fold.decided[: len(fold.stepped)], np.zeros(len(fold.steps.reward))
        states = decided.states
        sure = advantages.mean(states) - PLANNING_MARGIN * advantages.error(states)
        is_open = (states.propensity >= PLANNING_PROPENSITY) & ~forbidden[decided.row]
        gain[fold.stepped] = (sure * is_open).max(1, initial=0)
        gains.append(gain)
    by_cell, targets = accumulated([fold.steps for fold in folds], gains), []
    for fold, gain in zip(folds, gains, strict=True):
        steps = fold.steps
        target = replace(steps, reward=gain).td_residual(by_cell[steps.cells].mean(1))
        targets.append(target[fold.stepped])
    added, variance = _within_cells(folds, targets)
    return replace(
        advantages,
        by_cell=advantages.by_cell + added,
        cell_variance=advantages.cell_variance + variance,
    )


def _within_cells(folds: Sequence[Fold], targets: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return tables of effects and their variances, to be summed over a state's cells."""
    n_cells, n_actions = folds[0].steps.n_cells, folds[0].decided.propensity.shape[1]
    sums, counts = np.zeros((2, n_cells, 2 * n_actions))
    for fold, target in zip(folds, targets, strict=True):
        decided = fold.decided[: len(target)]
        where = decided.states.cells, n_cells, np.arange(len(target))
        by_half = decided.action + n_actions * (decided.patient % 2), 2 * n_actions
        sums += cell_sums(*where, target, *by_half)
        counts += cell_sums(*where, None, *by_half)
    effect, variance = cell_effects(*(np.stack(np.hsplit(table, 2)) for table in (sums, counts)))
    variance *= sum(target @ target for target in targets) / max(sum(map(len, targets)), 1)
    n_groupings = folds[0].steps.cells.shape[1]
    return (effect / n_groupings).astype(np.float32), (variance / n_groupings).astype(np.float32)


def _trust(score: float, information: float) -> float:
    """Return the slope's posterior mean. Beforehand, it is as likely as not to be exactly 0."""
    mean, deviation = TRUST_PRIOR
    variance = 1 / (information + deviation**-2)
    slope = variance * (score + mean / deviation**2)
    log_odds = (np.log(variance / deviation**2) + slope**2 / variance - (mean / deviation) ** 2) / 2
    return float(np.clip(expit(log_odds) * slope, 0, MOST_TRUST))


def _ratio(sums: Floats) -> float:
    return float(sums[0] / sums[1]) if sums.all() else 1.0
