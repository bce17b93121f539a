"""The default learner, and the policy that it makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count, takewhile
from typing import Self

import numpy as np

from dpcli.policy.advantages import (
    Advantages,
    agreement,
    fit_advantages,
    fit_next_state,
    look_ahead,
)
from dpcli.policy.allowing import Allowed, allow
from dpcli.policy.bellman import Bellman
from dpcli.policy.effects import Design, Effects
from dpcli.policy.families import similar_states
from dpcli.policy.fold_sums import GRAM_ROWS, Decided, Fold, States, sum_fold
from dpcli.policy.model import StateGrouping, find_cells
from dpcli.policy.policy import flatten, restore, restore_groupings, store_groupings
from dpcli.policy.rules import ActionMasks, Choices, DecisionRule, deferred_advantage
from dpcli.policy.safety import HeldOut, SafetyTest, run_safety_test
from dpcli.policy.treatments import Treatments
from dpcli.policy.usual_care import NO_FOLD, Expected, UsualCare, fit_usual_care
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.folds import patient_folds
from dpcli.stats.learner import Model

N_FOLDS = 5
LEAST_PATIENTS = 4 * N_FOLDS
LEAST_COMPLETE = 0.2  # the share of rows that must see their stay end, for those alone to give V
LEAST_RISK = 0.05
GROUPING_WORK = 1.5e10  # about a CPU second
# The choice is as good as random if the state predicts it by fewer nats a row than this.
RANDOM_CHOICE = 0.005
PATIENTS_PER_ARM = 50


@dataclass(frozen=True, eq=False)
class CautiousPolicy:
    usual_care: UsualCare
    groupings: Sequence[StateGrouping]
    treatments: Treatments
    outcomes: Floats  # the two possible returns, or none if there are more
    advantages: Sequence[Advantages]  # without each fold, if those are kept, and last with all
    advised: Ints  # the treatments whose advice passed the safety test

    def states(self, inputs: Floats, expected: Expected, cells: Ints | None = None) -> States:
        """Effects on a risk are taken to be in proportion to risk · (1 - risk), as in a logit."""
        scale = np.ones(len(inputs), np.float32)
        if len(self.outcomes):
            risk = (expected.value - self.outcomes[0]) / np.ptp(self.outcomes)
            risk = risk.clip(LEAST_RISK, 1 - LEAST_RISK)
            scale[:] = 4 * risk * (1 - risk)
        cells = find_cells(self.groupings, inputs) if cells is None else cells
        return States(inputs, cells, expected.propensity, scale)

    def choose(
        self, inputs: Floats, masks: ActionMasks, rule: DecisionRule, fold: int = NO_FOLD
    ) -> Choices:
        """Advise as the policy that never saw `fold` would, or as the one that saw all."""
        expected = self.usual_care.expected(inputs, fold)
        states, model = self.states(inputs, expected), self.advantages[fold]
        advantage, error, p = model.mean(states), model.error(states), states.propensity
        allowed = allow(advantage, error, p, masks, self.treatments, self.advised, rule).actions
        deferred = expected.value + deferred_advantage(advantage, p, masks)
        return Choices(allowed, deferred, expected.value[:, None] + advantage, error, p)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = store_groupings(self.groupings) | {
            "treatment_levels": self.treatments.levels,
            "treatment_are_doses": np.array(self.treatments.are_doses),
            "treatment_advised": self.advised,
            "outcomes": self.outcomes,
        }
        for name, models in vars(self.usual_care).items():
            for number, model in enumerate(models):
                arrays |= model.to_arrays(f"{name}{number}_")
        for number, fit in enumerate(self.advantages):
            arrays |= flatten(f"effects{number}", fit.effects)
            arrays[f"effects{number}_cells"] = np.stack([fit.by_cell, fit.cell_variance])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        def numbered(name: str, part: str) -> list[str]:
            prefixes = (f"{name}{number}" for number in count())
            return list(takewhile(lambda prefix: f"{prefix}_{part}" in arrays, prefixes))

        treatments = Treatments(arrays["treatment_levels"], bool(arrays["treatment_are_doses"]))
        models = (
            [Model.from_arrays(arrays, f"{prefix}_") for prefix in numbered(name, "leaf_values")]
            for name in ("choice", "outcome")
        )
        advantages = [
            Advantages(treatments.contrasts, restore(arrays, at, Effects), *arrays[f"{at}_cells"])
            for at in numbered("effects", "cells")
        ]
        return cls(
            UsualCare(*models),
            restore_groupings(arrays),
            treatments,
            arrays["outcomes"],
            advantages,
            arrays["treatment_advised"],
        )


@dataclass(frozen=True, eq=False)
class Candidate:
    """An untested policy, with what it takes to test it under any rule and safe sets."""

    policy: CautiousPolicy
    trust: float
    fold: Ints  # of every row
    folds: Sequence[Fold]
    td_residual: Floats  # of every row
    arm_sizes: Ints  # if the choice was random, each action's number of patients; else empty

    def random_arms(self, min_neighbors: int) -> list[int]:
        return np.flatnonzero(self.arm_sizes >= max(min_neighbors, PATIENTS_PER_ARM)).tolist()

    def passed(self, test: SafetyTest | None, *, keeps_folds: bool) -> CautiousPolicy:
        """Return the policy with the advice that the test kept, or with all of it if untested."""
        policy, usual_care = self.policy, self.policy.usual_care
        if test:
            policy = replace(policy, advised=np.flatnonzero([part.is_kept for part in test.parts]))
        if keeps_folds:
            return policy
        usual_care = UsualCare(usual_care.choice[-1:], usual_care.outcome[-1:])
        return replace(policy, usual_care=usual_care, advantages=policy.advantages[-1:])

    def test(
        self,
        bellman: Bellman,
        masks: ActionMasks,
        rule: DecisionRule,
        names: Sequence[str],
        *,
        strict: bool,
    ) -> SafetyTest:
        treatments = self.policy.treatments
        blocks = list(zip(self.folds, self.policy.advantages, strict=False))
        shared = (masks, treatments, rule)
        advice = map_blocks(_advise, blocks, *shared, title="Testing the advice", local=True)
        held_out = HeldOut.of(self.folds, advice, treatments)
        return run_safety_test(held_out, bellman, self.td_residual, names, strict)


def learn_candidate(
    bellman: Bellman, treatments: Treatments, forbidden: Bools, seed: int
) -> Candidate | None:
    """Fit the advantages without each fold and with all; None if there is too little to learn."""
    trajectories, rng = bellman.trajectories, np.random.default_rng(seed)
    # Leaving out the rows after which a stay was cut off would select on the action.
    rows = np.flatnonzero(trajectories.action >= 0)
    patients = trajectories.patient[rows]
    if len(np.unique(patients)) < LEAST_PATIENTS or not np.ptp(trajectories.action[rows]):
        return None
    by_patient = (np.arange(trajectories.n_patients) % N_FOLDS).astype(np.int8)
    by_patient[patients] = patient_folds(patients, N_FOLDS, rng)
    fold = by_patient[trajectories.patient]
    is_complete = trajectories.terminal[trajectories.is_last][trajectories.trajectory]
    is_complete |= is_complete[rows].mean() < LEAST_COMPLETE
    returns = np.where(is_complete, bellman.returns, np.nan)
    usual_care = fit_usual_care(bellman, returns, fold, seed)
    family = similar_states(bellman, rng, GROUPING_WORK)
    policy = CautiousPolicy(
        usual_care,
        family.partitions,
        treatments,
        _outcomes(bellman),
        [],
        np.arange(len(treatments)),
    )
    decided, td_residual = _residuals(bellman, policy, family.cells, fold, rows)
    drawn = decided[decided.draw(N_FOLDS * GRAM_ROWS, rng)[0]]
    prognosis = bellman.returns[drawn.row] - drawn.outcome
    expected = np.c_[drawn.propensity @ treatments.contrasts, prognosis]
    information = np.square(decided.residual).sum(0, np.float64)
    design = Design.choose(drawn.states.features, information, expected)
    blocks = [(np.flatnonzero(fold == k), own) for k, own in enumerate(rng.spawn(N_FOLDS))]
    shared = (bellman, decided, family.cells, family.n_cells, returns, design)
    folds = map_blocks(sum_fold, blocks, *shared, title="Summing folds", local=True)
    advantages, trusts = _cross_fit(folds, design, treatments.contrasts, forbidden)
    policy = replace(policy, advantages=advantages)
    return Candidate(policy, trusts[-1], fold, folds, td_residual, _arm_sizes(decided))


def _outcomes(bellman: Bellman) -> Floats:
    reward, terminal = bellman.trajectories.reward, bellman.trajectories.terminal
    values = np.unique(reward[terminal])
    return values if len(values) == 2 and not reward[~terminal].any() else np.zeros(0)


def _residuals(
    bellman: Bellman, policy: CautiousPolicy, cells: Ints, fold: Ints, rows: Ints
) -> tuple[Decided, Floats]:
    """Return the decisions among the rows, and every row's TD residual.

    The residuals of a stay add up to its return less the expected one. A stay that was cut off is
    thus taken to end as its last state would be expected to.
    """
    trajectories, usual_care = bellman.trajectories, policy.usual_care
    owner = np.r_[: len(fold), np.flatnonzero(trajectories.next_state >= len(fold))]
    anywhere = at_site = usual_care.held_out(bellman.inputs, fold[owner])
    if trajectories.n_sites > 1:
        at_site = usual_care.held_out(bellman.inputs, fold[owner], trajectories.site[owner])
    value = at_site.value.astype(np.float64)
    td_residual = (bellman.target(value) - value[: len(fold)]) * trajectories.has_target
    states = policy.states(bellman.inputs, anywhere, cells)[rows]
    action, p = trajectories.action[rows], at_site.propensity[rows]
    contrasts = policy.treatments.contrasts
    commonness = states.propensity[np.arange(len(rows)), action] - (p * states.propensity).sum(1)
    residual = np.column_stack([contrasts[action] - p @ contrasts, commonness])
    outcome = trajectories.backward(td_residual, bellman.gamma)[rows]
    patient = trajectories.patient[rows]
    return Decided(states, rows, patient, action, p, residual, outcome), td_residual


def _cross_fit(
    folds: Sequence[Fold], design: Design, contrasts: Floats, forbidden: Bools
) -> tuple[Sequence[Advantages], Sequence[float]]:
    """Each fit's trust comes from leaving out one more fold, so none sees its own held-out fold."""
    left_out = [keys for size in (1, 0, 2) for keys in combinations(range(N_FOLDS), size)]
    shared = (folds, design, contrasts)
    fits = map_blocks(_next_state, left_out, *shared, title="Fitting next states", local=True)
    by_key = dict(zip(map(frozenset, left_out), fits, strict=True))
    final = (folds, design, by_key, forbidden)
    keys = left_out[: N_FOLDS + 1]
    fitted = map_blocks(_final, keys, *final, title="Fitting final outcomes", local=True)
    return [fit for fit, _ in fitted], [trust for _, trust in fitted]


def _next_state(
    left_out: tuple[int, ...], folds: Sequence[Fold], design: Design, contrasts: Floats
) -> Advantages:
    return fit_next_state([f for k, f in enumerate(folds) if k not in left_out], design, contrasts)


def _final(
    left_out: tuple[int, ...],
    folds: Sequence[Fold],
    design: Design,
    next_state: Mapping[frozenset[int], Advantages],
    forbidden: Bools,
) -> tuple[Advantages, float]:
    key = frozenset(left_out)
    own = {k: fold for k, fold in enumerate(folds) if k not in key}
    agreed = np.sum([agreement(next_state[key | {k}], fold) for k, fold in own.items()], axis=0)
    advantages, trust = fit_advantages(list(own.values()), design, next_state[key], agreed)
    return look_ahead(list(own.values()), advantages, forbidden), trust


def _arm_sizes(decided: Decided) -> Ints:
    share = np.bincount(decided.action) / len(decided)
    predicted = decided.states.propensity[np.arange(len(decided)), decided.action]
    if np.log(predicted / share[decided.action] + 1e-9).mean() > RANDOM_CHOICE:
        return np.zeros(0, int)
    pairs = np.unique(decided.patient * len(share) + decided.action)
    return np.bincount(pairs % len(share))


def _advise(
    block: tuple[Fold, Advantages], masks: ActionMasks, treatments: Treatments, rule: DecisionRule
) -> Allowed:
    fold, model = block
    states, masks = fold.decided.states, masks[fold.decided.row]
    estimates = model.mean(states), model.error(states), states.propensity
    return allow(*estimates, masks, treatments, range(len(treatments)), rule)
