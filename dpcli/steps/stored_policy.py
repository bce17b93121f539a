"""What policy.npz holds, and how it is applied to the states of a table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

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
from dpcli.policy.policy import Policy
from dpcli.policy.rules import DEFER, Limits, Rule, deferred_advantage
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.cells import look_up
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets

STATES_PER_BLOCK = 50_000


@dataclass(frozen=True, eq=False)
class Scope:
    """The features, actions and limits within which a policy is learned and used."""

    features: Features
    labels: list[Label]
    doses: dict[str, Any]
    kernel: Kernel
    support: SupportRule
    contraindications: list[Contraindication]

    @classmethod
    def from_fitted(cls, fitted: Mapping[str, Any]) -> "Scope":
        return cls(
            Features.from_json(fitted["features"]),
            fitted["labels"],
            fitted.get("doses", {}),
            Kernel.from_json(fitted["kernel"]),
            SupportRule.from_json(fitted["support"]),
            [Contraindication(**rule) for rule in fitted.get("contraindications", [])],
        )

    def to_fitted(self) -> dict[str, Any]:
        """Return what the earlier steps had not yet stored."""
        rules = [asdict(rule) for rule in self.contraindications]
        return {"labels": self.labels, "contraindications": rules}

    def with_rules(self, document: Mapping[str, Any] | None) -> "Scope":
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

    limits: Limits
    action: Ints
    reason: Ints
    usual_care: Floats  # the value of deferring now
    q: Floats
    uncertainty: Floats
    propensity: Floats


@dataclass(frozen=True, eq=False)
class StoredPolicy:
    scope: Scope
    policy: Policy
    precedents: Precedents
    value_range: list[float | None]

    @classmethod
    def read(cls, archive: Archive, rules: Mapping[str, Any] | None = None) -> "StoredPolicy":
        archive.require("policy")
        scope = Scope.from_fitted(archive.header.fitted).with_rules(rules)
        stored = archive.header.fitted["policy"]
        policy = Policy.from_arrays(archive.arrays, Rule(**stored["rule"]))
        precedents = Precedents.from_arrays(archive.arrays, len(scope.labels))
        return cls(scope, policy, precedents, stored["value_range"])

    def decide(self, inputs: Floats, is_unfamiliar: Bools) -> Decisions:
        """Decide in each row of `Scope.inputs`. Every method defers in an unfamiliar state."""
        safe, is_supported = safe_sets(
            self.precedents, self.scope.points(inputs), self.scope.support
        )
        limits = Limits(safe, is_supported, self.scope.forbidden(inputs))
        blocks = [
            slice(at, at + STATES_PER_BLOCK) for at in range(0, len(inputs), STATES_PER_BLOCK)
        ]
        found = map_blocks(_decide, blocks, self.policy, inputs, limits, title="Advising")
        action, usual_care, q, *evidence = map(np.concatenate, zip(*found, strict=True))
        action[is_unfamiliar] = DEFER
        reason = self.policy.rule.reasons(action, limits, is_unfamiliar)
        least, most = self.value_range
        usual_care, q = (np.clip(value, least, most) for value in (usual_care, q))
        return Decisions(limits, action, reason, usual_care, q, *evidence)

    def decide_for(self, cohort: Cohort) -> Decisions:
        """Decide in every state of the cohort, explicit next states included."""
        self.scope.features.check(cohort)
        inputs = self.scope.inputs(cohort)
        is_unfamiliar = self.scope.features.is_unfamiliar(cohort)
        return self.decide(inputs, np.pad(is_unfamiliar, (0, len(inputs) - len(cohort))))


def _decide(block: slice, policy: Policy, inputs: Floats, limits: Limits) -> tuple[np.ndarray, ...]:
    limits = Limits(limits.safe[block], limits.is_supported[block], limits.forbidden[block])
    located = policy.model.locate(inputs[block])
    action, estimates = policy.decide(located, limits)
    return (
        action,
        estimates.usual + deferred_advantage(estimates, limits),
        estimates.usual[:, None] + estimates.advantage,
        estimates.spread[:, None] * look_up(located.cells, policy.model.uncertainty),
        estimates.propensity,
    )
