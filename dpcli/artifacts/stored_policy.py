"""What policy.npz holds, and how it is applied to the states of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.policy import FittedPolicy
from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.features import Features
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import Label, label_texts
from dpcli.io.containers import Archive
from dpcli.kernel.similarity import Kernel
from dpcli.policy.contraindications import (
    Contraindication,
    forbidden_actions,
    parse_contraindications,
)
from dpcli.policy.policy import QPolicy
from dpcli.policy.rules import DEFER, ActionMasks, deferred_advantage
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.cells import look_up
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets

STATES_PER_BLOCK = 50_000


@dataclass(frozen=True, eq=False)
class StateActionSpace:
    """The features, actions and masks within which a policy is learned and used."""

    features: Features
    labels: list[Label]
    doses: dict[str, Any]
    kernel: Kernel
    support: SupportRule
    contraindications: list[Contraindication]

    @classmethod
    def of(
        cls, dps: DecisionPoints, labels: list[Label], rules: Sequence[Contraindication] = ()
    ) -> "StateActionSpace":
        source, similarity = dps.source, dps.similarity
        doses = getattr(source, "doses", None) or {}
        return cls(similarity.features, labels, doses, similarity.kernel, dps.support, list(rules))

    def with_rules(self, document: Mapping[str, Any] | None) -> "StateActionSpace":
        if document is None:
            return self
        actions = label_texts(self.labels)
        added = parse_contraindications(document, self.features.names, actions, self.doses)
        return replace(self, contraindications=self.contraindications + added)

    def inputs(self, cohort: Cohort) -> Floats:
        """Return each state's features, and beside them its point under the kernel."""
        states = cohort.states(self.features.names)
        used = [self.features.names.index(name) for name in self.kernel.features]
        return np.hstack([states, self.kernel.embed(states[:, used])])

    def points(self, inputs: Floats) -> Floats:
        return inputs[:, len(self.features.names) :]

    def forbidden(self, inputs: Floats) -> Bools:
        rules, names = self.contraindications, self.features.names
        return forbidden_actions(rules, inputs, names, len(self.labels))


@dataclass(frozen=True, eq=False)
class Decisions:
    """By state, or by state and action."""

    masks: ActionMasks
    action: Ints
    reason: Ints
    usual_care: Floats  # the value of deferring now
    q: Floats
    uncertainty: Floats
    propensity: Floats


@dataclass(frozen=True, eq=False)
class StoredPolicy:
    space: StateActionSpace
    policy: QPolicy
    precedents: Precedents
    record: FittedPolicy

    @classmethod
    def read(cls, archive: Archive, rules: Mapping[str, Any] | None = None) -> "StoredPolicy":
        archive.require("policy")
        record = FittedPolicy.of(archive)
        space = StateActionSpace.of(record.dps, record.labels, record.contraindications)
        policy = QPolicy.from_arrays(archive.arrays, record.policy.rule)
        precedents = Precedents.from_arrays(archive.arrays, len(space.labels))
        return cls(space.with_rules(rules), policy, precedents, record)

    def decide(self, inputs: Floats, is_unfamiliar: Bools) -> Decisions:
        """Decide in each row of `space.inputs`. Every method defers in an unfamiliar state."""
        safe, is_supported = safe_sets(
            self.precedents, self.space.points(inputs), self.space.support
        )
        masks = ActionMasks(safe, is_supported, self.space.forbidden(inputs))
        blocks = [
            slice(at, at + STATES_PER_BLOCK) for at in range(0, len(inputs), STATES_PER_BLOCK)
        ]
        found = map_blocks(_decide, blocks, self.policy, inputs, masks, title="Advising")
        action, usual_care, q, *evidence = map(np.concatenate, zip(*found, strict=True))
        action[is_unfamiliar] = DEFER
        reason = self.policy.rule.reasons(action, masks, is_unfamiliar)
        least, most = self.record.policy.value_range
        usual_care, q = (np.clip(value, least, most) for value in (usual_care, q))
        return Decisions(masks, action, reason, usual_care, q, *evidence)

    def decide_for(self, cohort: Cohort) -> Decisions:
        """Decide in every state of the cohort, explicit next states included."""
        self.space.features.check(cohort)
        inputs = self.space.inputs(cohort)
        is_unfamiliar = self.space.features.is_unfamiliar(cohort)
        return self.decide(inputs, np.pad(is_unfamiliar, (0, len(inputs) - len(cohort))))


def policy_adviser(policy: Archive) -> Adviser:
    stored = StoredPolicy.read(policy)
    labels = stored.space.labels

    def advise(cohort: Cohort) -> Advice:
        decisions = stored.decide_for(cohort)
        chosen = decisions.action[:, None] == np.arange(len(labels))
        masks = decisions.masks
        return Advice(labels, chosen, masks.safe & masks.is_supported[:, None])

    gamma = stored.record.policy.gamma
    return Adviser(advise, gamma, stored.space.features.names, policy.arrays["trained_on"])


def action_values(cohort: Cohort, policy: Archive) -> Floats:
    """Return Q for every state of the cohort and every action of the policy, safe or not."""
    return StoredPolicy.read(policy).decide_for(cohort).q


def _decide(
    block: slice, policy: QPolicy, inputs: Floats, masks: ActionMasks
) -> tuple[np.ndarray, ...]:
    masks = ActionMasks(masks.safe[block], masks.is_supported[block], masks.forbidden[block])
    located = policy.model.locate(inputs[block])
    action, estimates = policy.decide(located, masks)
    return (
        action,
        estimates.usual + deferred_advantage(estimates, masks),
        estimates.usual[:, None] + estimates.advantage,
        estimates.spread[:, None] * look_up(located.cells, policy.model.uncertainty),
        estimates.propensity,
    )
