"""The methods: each is a rule that turns estimates into a choice, and into a state's value."""

from collections.abc import Mapping, Sequence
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
    "not eligible",
    "stay has ended",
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

    def __getitem__(self, states: Ints | slice) -> "ActionMasks":
        return ActionMasks(self.safe[states], self.is_supported[states], self.forbidden[states])

    def with_arms(self, arms: Sequence[int]) -> "ActionMasks":
        """An action that was given at random has precedent in every state."""
        if not arms:
            return self
        safe = self.safe & self.is_supported[:, None]
        safe[:, arms] = True
        return ActionMasks(safe, np.ones(len(safe), bool), self.forbidden)


@dataclass(frozen=True, eq=False)
class Choices:
    """What a policy makes of some states. All but `usual_care` are (n_states, n_actions)."""

    allowed: Bools  # none where it defers
    usual_care: Floats  # the value of deferring now
    q: Floats
    uncertainty: Floats
    propensity: Floats

    @property
    def action(self) -> Ints:
        """The allowed action that usual care takes most often, or DEFER."""
        likeliest = np.where(self.allowed, self.propensity, -1).argmax(1)
        return np.where(self.allowed.any(1), likeliest, DEFER)


@dataclass(frozen=True)
class DecisionRule:
    method: str
    margin: float  # cautious: standard errors taken off an advantage
    min_propensity: float  # cautious: of an action; bcq: as a share of the commonest action's
    may_deviate: bool = True  # cautious: some advice passed the safety test
    min_odds: float = 0.0  # cautious: the chance of what is advised, over the commonest choice's

    def value(self, estimates: ActionValues, masks: ActionMasks, improving: Bools | None) -> Floats:
        """Return each state's value under this rule. `improving` is for dprl."""
        deferred = deferred_advantage(estimates.advantage, estimates.propensity, masks)
        best = self._scores(estimates, masks, improving, in_backup=True).max(1)
        best = np.where(self._defers(best, deferred), deferred, best)
        if self.method == "spibb":
            # Only the probability of the well-known actions moves to the best of them.
            movable = _usual_choice(estimates.propensity, masks) * masks.has_precedent
            best = deferred + (movable * (best[:, None] - estimates.advantage)).sum(1)
        return estimates.usual + best

    def choose(self, estimates: ActionValues, masks: ActionMasks, improving: Bools | None) -> Ints:
        """Return each state's action, or DEFER. A tie goes to the commoner action."""
        scores = self._scores(estimates, masks, improving, in_backup=False)
        best = scores.max(1)
        is_tied = scores >= (best - TIE * (np.abs(estimates.usual) + estimates.spread))[:, None]
        defers = self._defers(
            best, deferred_advantage(estimates.advantage, estimates.propensity, masks)
        )
        if self.method == "spibb":
            defers |= (_usual_choice(estimates.propensity, masks) * masks.has_precedent).sum(
                1
            ) < 0.5
        return np.where(defers, DEFER, np.where(is_tied, estimates.propensity, -1).argmax(1))

    def reasons(self, action: Ints, masks: ActionMasks, barred: Mapping[str, Bools]) -> Ints:
        """Index REASONS with why each state got its action, or deferred.

        `barred` marks, by reason, the states in which no method advises.
        """
        applies = {
            "expected gain" if self.method == "cautious" else "highest value": action != DEFER,
            **barred,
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
        improving: Bools | None,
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
            assert improving is not None
            allowed = allowed & improving
        elif self.method == "cautious":
            is_disputed = (propensity >= self.min_propensity) & (propensity < UNANIMOUS)
            is_disputed &= propensity >= self.min_odds * propensity.max(1, keepdims=True)
            allowed = allowed & is_disputed & self.may_deviate
            score = score - estimates.noise * (self.margin * estimates.spread[:, None])
        return np.where(allowed, score, -np.inf)


def beats_usual_care(estimates: ActionValues) -> Bools:
    """Mark the actions that dprl may choose, given estimates of usual care's own Q."""
    return estimates.advantage > TIE * (np.abs(estimates.usual) + estimates.spread)[:, None]


def deferred_advantage(advantage: Floats, propensity: Floats, masks: ActionMasks) -> Floats:
    """Return what deferring adds to `usual`: nothing, unless a usual action is now forbidden."""
    if not masks.forbidden.any():
        return np.zeros(len(advantage), np.float32)
    return masks.forbidden.any(1) * (_usual_choice(propensity, masks) * advantage).sum(1)


def _usual_choice(propensity: Floats, masks: ActionMasks) -> Floats:
    """Return the propensities of clinicians who heed the contraindications."""
    permitted = propensity * ~masks.forbidden
    return permitted / (permitted.sum(1, keepdims=True) + 1e-35)
