"""What policy.npz holds, and how it is applied to the states of a table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.policy import FittedPolicy
from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.codebook import Doses
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import Label, label_texts
from dpcli.io.containers import Archive
from dpcli.policy.cautious import CautiousPolicy
from dpcli.policy.contraindications import (
    Contraindication,
    forbidden_actions,
    parse_contraindications,
)
from dpcli.policy.policy import QPolicy
from dpcli.policy.rules import ActionMasks, Choices, DecisionRule
from dpcli.policy.strategy import Strategy
from dpcli.policy.treatments import Treatments
from dpcli.policy.usual_care import NO_FOLD
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks
from dpcli.support.precedents import Precedents
from dpcli.support.rule import safe_sets

STATES_PER_BLOCK = 50_000


@dataclass(frozen=True, eq=False)
class StateActionSpace:
    """The features, actions and limits within which a policy is learned and used."""

    dps: DecisionPoints
    labels: list[Label]
    doses: Doses | None
    contraindications: list[Contraindication]

    @property
    def names(self) -> list[str]:
        return self.dps.features.names

    @property
    def treatments(self) -> Treatments:
        texts = label_texts(self.labels)
        if self.doses is None or not all(text in self.doses.levels for text in texts):
            return Treatments.of_labels(len(texts))
        return Treatments(np.array([self.doses.levels[text] for text in texts]), are_doses=True)

    def with_rules(self, document: Mapping[str, Any] | None) -> "StateActionSpace":
        if document is None:
            return self
        doses = asdict(self.doses) if self.doses else {}
        added = parse_contraindications(document, self.names, label_texts(self.labels), doses)
        return replace(self, contraindications=self.contraindications + added)

    def inputs(self, cohort: Cohort) -> Floats:
        """Return each state's features, and beside them its point under the kernel."""
        states, kernel = cohort.states(self.names), self.dps.kernel
        used = [self.names.index(name) for name in kernel.features]
        return np.hstack([states, kernel.embed(states[:, used])])

    def points(self, inputs: Floats) -> Floats:
        return inputs[:, len(self.names) :]

    def forbidden(self, inputs: Floats) -> Bools:
        return forbidden_actions(self.contraindications, inputs, self.names, len(self.labels))


@dataclass(frozen=True, eq=False)
class StoredPolicy:
    space: StateActionSpace
    policy: CautiousPolicy | QPolicy
    precedents: Precedents
    record: FittedPolicy

    @classmethod
    def read(cls, archive: Archive, rules: Mapping[str, Any] | None = None) -> "StoredPolicy":
        archive.require("policy")
        record, arrays = FittedPolicy.of(archive), archive.arrays
        space = StateActionSpace(record.dps, record.labels, record.doses, record.contraindications)
        policy = (QPolicy if "q_level" in arrays else CautiousPolicy).from_arrays(arrays)
        precedents = Precedents.from_arrays(arrays, len(space.labels))
        return cls(space.with_rules(rules), policy, precedents, record)

    def decide(
        self, inputs: Floats, is_open: Bools, fold: int = NO_FOLD
    ) -> tuple[ActionMasks, Choices]:
        """Decide in each row of `space.inputs`. Every method defers where `is_open` is false."""
        terms, space = self.record.policy, self.space
        safe, is_supported = safe_sets(self.precedents, space.points(inputs), space.dps.support)
        masks = ActionMasks(safe, is_supported, space.forbidden(inputs))
        masks = masks.with_arms(terms.random_arms)
        choices = choose(self.policy, inputs, len(space.names), masks, terms.rule, fold)
        usual_care, q = (np.clip(v, *terms.value_range) for v in (choices.usual_care, choices.q))
        allowed = choices.allowed & is_open[:, None]
        return masks, replace(choices, allowed=allowed, usual_care=usual_care, q=q)

    def states(self, cohort: Cohort) -> tuple[Floats, Bools]:
        """Return `decide`'s arguments for a cohort's states, explicit next states included."""
        features = self.space.dps.features
        features.check(cohort)
        inputs = self.space.inputs(cohort)
        is_open = cohort.trajectories.is_eligible & ~features.is_unfamiliar(cohort)
        return inputs, np.pad(is_open, (0, len(inputs) - len(cohort)), constant_values=True)


def choose(
    policy: CautiousPolicy | QPolicy,
    inputs: Floats,
    n_features: int,
    masks: ActionMasks,
    rule: DecisionRule,
    fold: int = NO_FOLD,
) -> Choices:
    blocks = [slice(at, at + STATES_PER_BLOCK) for at in range(0, len(inputs), STATES_PER_BLOCK)]
    shared = (policy, inputs, n_features, masks, rule, fold)
    found = map_blocks(_choose, blocks, *shared, title="Advising")
    return Choices(*map(np.concatenate, zip(*(vars(part).values() for part in found), strict=True)))


def policy_adviser(policy: Archive) -> Adviser:
    """A cross-fitted policy advises its own patients by a policy and precedents without them."""
    stored = StoredPolicy.read(policy)
    labels, precedents = stored.space.labels, stored.precedents

    def advise(cohort: Cohort) -> Advice:
        inputs, is_open = stored.states(cohort)
        fold = _folds(policy, stored.space.names, cohort)
        fold = np.r_[fold, fold[cohort.trajectories.next_state >= len(cohort)]]
        chosen, safe = np.zeros((2, len(inputs), len(labels)), bool)
        for number in np.unique(fold).tolist():
            rows, others = np.flatnonzero(fold == number), stored
            if number != NO_FOLD:
                action = np.where(policy.arrays["precedent_fold"] == number, -1, precedents.action)
                others = replace(stored, precedents=replace(precedents, action=action))
            masks, choices = others.decide(inputs[rows], is_open[rows], number)
            chosen[rows], safe[rows] = choices.allowed, masks.safe & masks.is_supported[:, None]
        return Advice(labels, chosen, safe)

    return _trained(Adviser(advise), policy, stored.record)


def short_strategy(policy: Archive) -> Strategy | None:
    """Return the few rules that approximate the policy, if it has any."""
    return FittedPolicy.of(policy).short_strategy


def rules_adviser(policy: Archive) -> Adviser:
    """Advise by the short strategy; if cross-fitted, by the one written without the patient."""
    record = FittedPolicy.of(policy)
    if (final := record.short_strategy) is None:
        raise InputError("the policy has no short rules: it never advises, or is not the default")

    def advise(cohort: Cohort) -> Advice:
        advice, fold = final.advise(cohort), _folds(policy, record.dps.features.names, cohort)
        for number in np.unique(fold[fold != NO_FOLD]):
            own = record.fold_strategies[number].advise(cohort).over(advice.labels)
            advice.chosen[fold == number] = own.chosen[fold == number, :-1]
        return advice

    return _trained(Adviser(advise), policy, record)


def action_values(cohort: Cohort, policy: Archive) -> Floats:
    """Return Q for every state of the cohort and every action of the policy, safe or not."""
    stored = StoredPolicy.read(policy)
    return stored.decide(*stored.states(cohort))[1].q


def _trained(adviser: Adviser, policy: Archive, record: FittedPolicy) -> Adviser:
    adviser = replace(adviser, gamma=record.policy.gamma, features=record.dps.features.names)
    if record.summary.is_cross_fitted:
        return replace(adviser, is_cross_fitted=True)
    return replace(adviser, trained_on=policy.arrays["trained_on"])


def _folds(policy: Archive, features: list[str], cohort: Cohort) -> Ints:
    """Give each row its patient's fold, going by whichever of their stays is recognised."""
    trajectories = cohort.trajectories
    by_patient = np.full(trajectories.n_patients, NO_FOLD)
    if "trained_fold" in policy.arrays:
        known, prints = policy.arrays["trained_on"], cohort.fingerprints(features)
        place = np.searchsorted(known, prints).clip(max=len(known) - 1)
        is_known = known[place] == prints
        patients = trajectories.patient[trajectories.is_first][is_known]
        by_patient[patients] = policy.arrays["trained_fold"][place[is_known]]
    return by_patient[trajectories.patient]


def _choose(
    block: slice,
    policy: CautiousPolicy | QPolicy,
    inputs: Floats,
    n_features: int,
    masks: ActionMasks,
    rule: DecisionRule,
    fold: int,
) -> Choices:
    if isinstance(policy, QPolicy):
        return policy.choose_at(policy.model.locate(inputs[block]), masks[block], rule)
    return policy.choose(np.ascontiguousarray(inputs[block, :n_features]), masks[block], rule, fold)
