"""From advantages to advice: narrow each treatment's levels where that is a clear gain."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dpcli.policy.rules import TIE, UNANIMOUS, ActionMasks, DecisionRule
from dpcli.policy.treatments import Treatments
from dpcli.runtime.arrays import Bools, Floats, Ints

NO_OPTION = -1


@dataclass(frozen=True, eq=False)
class Allowed:
    actions: Bools  # (n_states, n_actions); none where the policy defers
    option: Ints  # (n_states, n_treatments): of `Treatments.options`, or NO_OPTION
    stake: Floats  # the same shape: the advantage of following that option over not following it


def allow(
    advantage: Floats,
    error: Floats,
    propensity: Floats,
    masks: ActionMasks,
    treatments: Treatments,
    advised: Iterable[int],
    rule: DecisionRule,
) -> Allowed:
    """Take the `advised` treatments in turn, each given what those before it still allow.

    Clinicians choose among the allowed actions in their usual proportions, so an option's gain is
    the change in the mean advantage. It is taken if the gain is more than `rule.margin` of its
    standard errors, clinicians often follow it but not always, and the likeliest of the actions
    that it leaves has precedent.
    """
    states, allowed = np.arange(len(advantage)), ~masks.forbidden
    option = np.full((len(states), len(treatments)), NO_OPTION, np.int16)
    stake = np.zeros(option.shape, np.float32)
    for treatment in advised:
        members = treatments.options(treatment)
        if not len(members):
            continue
        level = treatments.levels[:, treatment]
        by_level = np.eye(level.max() + 1, dtype=np.float32)[level]
        chance, inside = propensity * allowed, members.T.astype(np.float32)
        before, after = chance.sum(1, keepdims=True) + 1e-30, chance @ inside + 1e-30
        gain = chance * advantage @ inside / after - (chance * advantage).sum(1)[:, None] / before
        bound = gain - rule.margin * (chance * error @ inside / after)
        is_open = (after >= rule.min_propensity) & (after < UNANIMOUS * before)
        is_open &= after >= rule.min_odds * (chance @ by_level).max(1, keepdims=True)
        is_open &= (chance * masks.has_precedent) @ inside > after / 2
        best = np.where(is_open, bound, -np.inf).argmax(1)
        narrowed = allowed & members[best]
        taken = (is_open & (bound > TIE * np.abs(advantage).max(1, keepdims=True)))[states, best]
        taken &= masks.has_precedent[states, (propensity * narrowed).argmax(1)]
        allowed = np.where(taken[:, None], narrowed, allowed)
        option[taken, treatment] = best[taken]
        departs = 1 - after[states, best][taken] / before[taken, 0]
        stake[taken, treatment] = gain[states, best][taken] / departs
    return Allowed(allowed & (option != NO_OPTION).any(1, keepdims=True), option, stake)
