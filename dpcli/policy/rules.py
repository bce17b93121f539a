"""The methods: each is a rule that turns estimates into a choice, and into a state's value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.policy.model import ActionValues
from dpcli.runtime.arrays import Bools, Floats, Ints

DEFER = -1
UNANIMOUS = 0.98  # the few who chose otherwise more likely saw something than disagreed
TIE = 1e-5

# Whether each method of the thesis keeps to safe actions in its backup, and in its advice.
THESIS_MASKS = {
    "fqi": (False, False),
    "fqi-mask": (False, True),
    "safe-fqi": (True, False),
    "safe-fqi-mask": (True, True),
}
REASONS = (
    "expected gain",
    "highest value",
    "consensus",
    "no clear gain",
    "no precedent",
    "unfamiliar state",
    "contraindicated",
)


@dataclass(frozen=True, eq=False)
class ActionMasks:
    """What may be advised, by state, or by state and action."""

    safe: Bools
    is_supported: Bools
    forbidden: Bools

    @cached_property
    def has_precedent(self) -> Bools:
        return self.safe & self.is_supported[:, None] & ~self.forbidden


@dataclass(frozen=True)
class DecisionRule:
    method: str
    margin: float  # cautious: standard errors taken off an advantage
    min_propensity: float  # cautious: of an action; bcq: as a share of the commonest action's
    may_deviate: bool = True  # cautious: the advantages held up on patients left out

    def value(self, estimates: ActionValues, masks: ActionMasks, eligible: Bools | None) -> Floats:
        """Return each state's value under this rule. `eligible` is for dprl."""
        deferred = deferred_advantage(estimates, masks)
        best = self._scores(estimates, masks, eligible, in_backup=True).max(1)
        best = np.where(self._defers(best, deferred), deferred, best)
        if self.method == "spibb":
            # Only the probability of the well-known actions moves to the best of them.
            movable = _usual_choice(estimates, masks) * masks.has_precedent
            best = deferred + (movable * (best[:, None] - estimates.advantage)).sum(1)
        return estimates.usual + best

    def choose(self, estimates: ActionValues, masks: ActionMasks, eligible: Bools | None) -> Ints:
        """Return each state's action, or DEFER. A tie goes to the commoner action."""
        scores = self._scores(estimates, masks, eligible, in_backup=False)
        best = scores.max(1)
        is_tied = scores >= (best - TIE * (np.abs(estimates.usual) + estimates.spread))[:, None]
        defers = self._defers(best, deferred_advantage(estimates, masks))
        if self.method == "spibb":
            defers |= (_usual_choice(estimates, masks) * masks.has_precedent).sum(1) < 0.5
        return np.where(defers, DEFER, np.where(is_tied, estimates.propensity, -1).argmax(1))

    def reasons(self, action: Ints, masks: ActionMasks, is_unfamiliar: Bools) -> Ints:
        """Index REASONS with why each state got its action, or deferred."""
        applies = {
            "expected gain" if self.method == "cautious" else "highest value": action != DEFER,
            "unfamiliar state": is_unfamiliar,
            "no precedent": ~masks.is_supported,
            "contraindicated": ~masks.has_precedent.any(1),
            "consensus": masks.safe.sum(1) == 1,
        }
        codes = [REASONS.index(reason) for reason in applies]
        return np.select(list(applies.values()), codes, REASONS.index("no clear gain"))

    def _defers(self, best: Floats, deferred: Floats) -> Bools:
        return best <= deferred if self.method == "cautious" else np.isneginf(best)

    def _scores(
        self,
        estimates: ActionValues,
        masks: ActionMasks,
        eligible: Bools | None,
        *,
        in_backup: bool,
    ) -> Floats:
        """Return the advantages that the rule compares, and -inf for an action that it bars."""
        score, propensity = estimates.advantage, estimates.propensity
        allowed = masks.has_precedent
        if self.method in THESIS_MASKS:
            is_masked = THESIS_MASKS[self.method][not in_backup]
            allowed = ~masks.forbidden & masks.safe if is_masked else ~masks.forbidden
        elif self.method == "bcq":
            least = self.min_propensity * propensity.max(1, keepdims=True)
            allowed = ~masks.forbidden & (propensity >= least)
        elif self.method == "dprl":
            assert eligible is not None
            allowed = allowed & eligible
        elif self.method == "cautious":
            is_disputed = (propensity >= self.min_propensity) & (propensity < UNANIMOUS)
            allowed = allowed & is_disputed & self.may_deviate
            score = score - estimates.noise * (self.margin * estimates.spread[:, None])
        return np.where(allowed, score, -np.inf)


def beats_usual_care(estimates: ActionValues) -> Bools:
    """Mark the actions that dprl may choose, given estimates of usual care's own Q."""
    return estimates.advantage > TIE * (np.abs(estimates.usual) + estimates.spread)[:, None]


def deferred_advantage(estimates: ActionValues, masks: ActionMasks) -> Floats:
    """Return what deferring adds to `usual`: nothing, unless a usual action is now forbidden."""
    advantage = np.zeros(len(estimates.usual), np.float32)
    if masks.forbidden.any():
        changed = masks.forbidden.any(1)
        advantage[changed] = (_usual_choice(estimates, masks) * estimates.advantage).sum(1)[changed]
    return advantage


def _usual_choice(estimates: ActionValues, masks: ActionMasks) -> Floats:
    """Return the propensities of clinicians who heed the contraindications."""
    permitted = estimates.propensity * ~masks.forbidden
    return permitted / (permitted.sum(1, keepdims=True) + 1e-35)
