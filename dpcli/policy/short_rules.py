"""A few rules that keep most of a policy's expected gain: a small tree, written as a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, product

import numpy as np

from dpcli.cohort.codebook import Doses
from dpcli.cohort.conditions import Condition
from dpcli.io.containers import MIN_PATIENTS
from dpcli.policy.rules import Choices, DecisionRule
from dpcli.policy.strategy import StrategyRule
from dpcli.policy.treatments import Treatments
from dpcli.runtime.arrays import Bools, Floats, Ints

MOST_RULES = 6
MOST_CONDITIONS = 4
MOST_ORDERS = 10  # the distinct pieces of advice that the rules choose among
MOST_LEAVES = 16
LEAST_SHARE = 0.02  # of the rows in a leaf, and of the gain that a rule must add
N_CUTS = 16
# Costs, in typical gains: of an order that is hardly ever followed, and of one not the policy's.
MOST_PENALTY = 5.0
UNTESTED_COST = 0.2

Box = dict[int, tuple[int, int]]  # feature: its lowest and highest bin
Listed = list[tuple[Box, int]]  # rules in order, each with the number of its order


@dataclass(frozen=True, eq=False)
class Sampled:
    """Some decisions, with the features that a rule may name."""

    features: Floats
    names: Sequence[str]
    patient: Ints
    forbidden: Bools


def distil(
    sampled: Sampled,
    choices: Choices,
    rule: DecisionRule,
    treatments: Treatments,
    labels: Sequence[str],
    doses: Doses | None,
) -> tuple[list[StrategyRule], float]:
    """Return the rules, and the share of the policy's expected gain that they keep.

    They are fitted to the policy's own estimates, and never see an outcome.
    """
    from sklearn.tree import DecisionTreeRegressor

    gain = _gain(choices, choices.allowed)[0]
    if not gain.sum() > 0:
        return [], 0.0
    orders = _commonest_orders(choices.allowed, gain, treatments)
    if not len(orders):
        return [], 0.0
    gains, rewards = _rewards(choices, orders, sampled.forbidden, rule, gain[gain > 0].mean())
    cuts = [_cuts(column, sampled.patient) for column in sampled.features.T]
    bins = np.array(list(map(np.searchsorted, cuts, sampled.features.T)), np.int8).T
    tree = (
        DecisionTreeRegressor(
            max_depth=MOST_CONDITIONS,
            max_leaf_nodes=MOST_LEAVES,
            min_samples_leaf=LEAST_SHARE,
            random_state=0,
        )
        .fit(bins, rewards / np.abs(rewards).max())
        .tree_
    )
    least = LEAST_SHARE * gain.sum()

    def leaves(node: int, box: Box) -> list[Box]:
        if tree.children_left[node] < 0:
            return [box]
        feature, last = int(tree.feature[node]), int(tree.threshold[node])
        low, high = box.get(feature, (0, len(cuts[feature])))
        left = leaves(tree.children_left[node], box | {feature: (low, last)})
        return left + leaves(tree.children_right[node], box | {feature: (last + 1, high)})

    # No rule may leave a patient with nothing but forbidden actions.
    rewards = np.where(~sampled.forbidden @ orders.T, rewards, -gain.sum())
    found = []
    for box in leaves(0, {}):
        rows = _inside(bins, box)
        totals = rewards[rows].sum(0)
        if totals.max() > 0 and len(np.unique(sampled.patient[rows])) >= MIN_PATIENTS:
            found.append((totals.max(), box, int(totals.argmax())))
    listed = [(box, order) for _, box, order in sorted(found, key=lambda leaf: -leaf[0])]
    listed = _shortened(listed, bins, rewards, least)
    rules = [
        _rule(_conditions(box, sampled, cuts), orders[order], treatments, labels, doses)
        for box, order in listed
    ]
    return rules, float(np.clip(_total(bins, gains, listed) / gain.sum(), 0, 1))


def _inside(bins: Ints, box: Box) -> Bools:
    inside = np.ones(len(bins), bool)
    for feature, (low, high) in box.items():
        inside &= (low <= bins[:, feature]) & (bins[:, feature] <= high)
    return inside


def _total(bins: Ints, table: Floats, listed: Listed) -> float:
    """Add up each row's entry for the order of the first rule that applies to it."""
    total, is_open = 0.0, np.ones(len(bins), bool)
    for box, order in listed:
        rows = is_open & _inside(bins, box)
        total, is_open = total + float(table[rows, order].sum()), is_open & ~rows
    return total


def _shortened(listed: Listed, bins: Ints, rewards: Floats, least: float) -> Listed:
    """Drop the bounds that add almost nothing, and then the rules that add under `least`.

    No rule comes to overlap one with another order, so each can be read alone.
    """
    total = partial(_total, bins, rewards)
    for at in range(len(listed)):
        box, order = listed[at]
        rivals = [_inside(bins, other) for other, given in listed if given != order]
        for feature, side in product(reversed(box), (0, 1)):
            low, high = (now := listed[at][0])[feature]
            wider = now | {feature: (low, N_CUTS) if side else (0, high)}
            trial = [*listed[:at], (wider, order), *listed[at + 1 :]]
            overlaps = (_inside(bins, wider) & np.any(rivals, axis=0)).any()
            listed = trial if not overlaps and total(trial) > total(listed) - least / 4 else listed
    while listed:
        shorter = max(([*listed[:at], *listed[at + 1 :]] for at in range(len(listed))), key=total)
        if len(listed) <= MOST_RULES and total(shorter) < total(listed) - least:
            break
        listed = shorter
    return listed


def _gain(choices: Choices, allowed: Bools) -> tuple[Floats, Floats]:
    """Return the expected gain of allowing only those actions, and usual care's chance of them."""
    chance = choices.propensity * allowed
    total = chance.sum(1, dtype=np.float64)
    return (chance * (choices.q - choices.usual_care[:, None])).sum(1) / (total + 1e-30), total


def _commonest_orders(allowed: Bools, gain: Floats, treatments: Treatments) -> Bools:
    """Return the sets of actions that bring the most gain, and their parts on one treatment."""
    sets, which = np.unique(allowed, axis=0, return_inverse=True)
    sets = sets[np.argsort(-np.bincount(which, gain), kind="stable")[:MOST_ORDERS]]
    spans = [treatments.span(order) for order in sets if order.any()]
    levels = treatments.levels
    by_treatment = np.array([((low <= levels) & (levels <= high)).T for low, high in spans])
    orders = np.vstack([by_treatment.all(1), *by_treatment])
    return np.unique(orders[~orders.all(1)], axis=0)


def _rewards(
    choices: Choices, orders: Bools, forbidden: Bools, rule: DecisionRule, typical: float
) -> tuple[Floats, Floats]:
    """Return each order's gain in each row, and the same with a cost where it is rarely followed.

    An order gains nothing where the policy would not give it, since there it has not been tested.
    """
    gains, rewards = [], []
    for order in orders:
        gain, chance = _gain(choices, order & ~forbidden)
        is_implied = choices.allowed.any(1) & ~(choices.allowed & ~order).any(1)
        gains.append(np.where(is_implied, gain, gain.clip(max=0)))
        least = max(rule.min_propensity, rule.min_odds / (1 + rule.min_odds))
        cost = (least / (chance + 1e-30) - 1).clip(0, MOST_PENALTY)
        rewards.append(gains[-1] - typical * (cost + ~is_implied * (1 - chance) * UNTESTED_COST))
    return np.column_stack(gains), np.column_stack(rewards)


def _cuts(values: Floats, patient: Ints) -> Floats:
    """Return round thresholds, each with enough patients on either side that it is nobody's."""
    cuts = np.unique(np.quantile(values, np.arange(1, N_CUTS) / N_CUTS, method="lower"))
    if spread := float(np.ptp(np.quantile(values, [0.02, 0.98]))):
        cuts = np.unique(cuts.astype(float).round(-int(np.floor(np.log10(spread / 10)))))
    cuts = cuts.astype(np.float32)
    lowest, highest = np.full((2, patient.max() + 1), [[np.inf], [-np.inf]], np.float32)
    np.minimum.at(lowest, patient, values)
    np.maximum.at(highest, patient, values)
    sides = (lowest <= cuts[:, None]).sum(1), (highest > cuts[:, None]).sum(1)
    return cuts[np.minimum(*sides) >= MIN_PATIENTS]


def _conditions(box: Box, sampled: Sampled, cuts: Sequence[Floats]) -> list[Condition]:
    conditions = []
    for feature, (low, high) in box.items():
        name, edges = sampled.names[feature], [float(str(cut + 0)) for cut in cuts[feature]]
        if not low and high >= len(edges):
            continue
        if np.isin(sampled.features[:, feature], (0, 1)).all():
            conditions.append(Condition(name, "==", float(low > 0)))
            continue
        conditions += [Condition(name, ">", edges[low - 1])] if low else []
        conditions += [Condition(name, "<=", edges[high])] if high < len(edges) else []
    return conditions


def _rule(
    when: list[Condition],
    order: Bools,
    treatments: Treatments,
    labels: Sequence[str],
    doses: Doses | None,
) -> StrategyRule:
    if doses and doses.edges and (give := dose_conditions(order, treatments, doses)):
        return StrategyRule(when, give=give)
    return StrategyRule(when, action=list(compress(labels, order)))


def dose_conditions(order: Bools, treatments: Treatments, doses: Doses) -> list[Condition]:
    """Word a set of actions as bounds on those doses that it limits."""
    conditions, most = [], treatments.levels.max(0)
    for drug, (low, high) in enumerate(zip(*treatments.span(order), strict=True)):
        name, edges = doses.names[drug], [0.0, *doses.edges[drug]]
        conditions += [Condition(name, ">", edges[low - 1])] if low else []
        if high < most[drug]:
            conditions.append(Condition(name, "<=" if high else "==", edges[high]))
    return conditions
