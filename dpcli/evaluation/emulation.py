"""A table with its fitted models, each fitted once and only when it is needed."""

from dataclasses import dataclass, field, replace

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.evaluation.adherence import Adherence, adherence
from dpcli.evaluation.diagnostics import contradicts_actions
from dpcli.evaluation.g_estimation import Gain, estimate_gain
from dpcli.evaluation.history import with_history
from dpcli.evaluation.outcome import Outcome, fit_outcome
from dpcli.evaluation.usual_care import UsualCare, fit_usual_care
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.stats.learner import Sample


@dataclass(frozen=True, eq=False)
class Reward:
    """What counts. Its models are remembered by its identity, so reuse the object."""

    values: Floats  # one per row
    gamma: float = 1.0
    horizon: int | None = None  # steps that count; None: to the end of every stay
    possible: tuple[float, float] | None = None  # returns; by default what `values` allow
    # Whether it accrues step by step with nothing to tell a death from a discharge.
    ignores_deaths: bool = False


@dataclass(frozen=True, eq=False)
class Regime:
    """A policy on the table's rows. To end it at some step, allow nothing from there on."""

    allowed: Bools  # (n_rows, n_actions or more); a row with no mark is left to usual care
    odds: Floats | None = None  # see `Advice`
    stays: Bools | None = None  # one per trajectory: the subgroup in which the gain is wanted
    versus: "Regime | None" = None  # what `Emulation.gain` compares it with; None is usual care


@dataclass(frozen=True, eq=False)
class Emulation:
    """A `split` numbers one random division of the patients into folds."""

    trajectories: Trajectories
    sample: Sample
    seed: int
    logged_propensity: Floats | None = None
    # The same table under the other --lag, if that was a guess.
    realigned: "Emulation | None" = None
    # The share of changes of treatment that answer a measurement which their row lacks, if that
    # is enough to matter.
    unseen_doses: float = 0.0
    _usual: dict[int, UsualCare] = field(default_factory=dict)
    _outcomes: dict[tuple[Reward, int], Outcome] = field(default_factory=dict)

    def usual(self, split: int = 0) -> UsualCare:
        if split not in self._usual:
            seed = int(np.random.default_rng([self.seed, split]).integers(2**31))
            usual = fit_usual_care(self.trajectories, self.sample, seed, self.logged_propensity)
            if self.logged_propensity is not None and contradicts_actions(
                usual, self.logged_propensity
            ):
                raise InputError(
                    "column 'propensity' cannot be the probability of the action on its row. If it "
                    "is the chance of treatment, give untreated rows 1 minus it; or drop the column"
                )
            self._usual[split] = usual
        return self._usual[split]

    def outcome(self, reward: Reward, split: int = 0) -> Outcome:
        if (reward, split) not in self._outcomes:
            found = fit_outcome(self.usual(split), reward.values, reward.gamma, reward.horizon)
            self._outcomes[reward, split] = replace(
                found, possible=reward.possible or found.possible
            )
        return self._outcomes[reward, split]

    def adherence(self, regime: Regime, reward: Reward, split: int = 0) -> Adherence:
        trajectories = self.trajectories
        wanted = trajectories.step < (reward.horizon or len(trajectories))
        if regime.stays is not None:
            wanted &= regime.stays[trajectories.trajectory]
        return adherence(self.usual(split), regime.allowed & wanted[:, None], regime.odds)

    def gain(self, regime: Regime, reward: Reward, split: int = 0) -> Gain:
        """Estimate from one split, with no checks. `assess` gives the answer for a user."""
        followed = self.adherence(regime, reward, split)
        found = estimate_gain(
            self.usual(split), self.outcome(reward, split), followed, regime.stays
        )
        if regime.versus is None:
            return found
        return replace(
            found, estimate=found.estimate - self.gain(regime.versus, reward, split).estimate
        )


def emulate(
    trajectories: Trajectories,
    states: Floats,
    seed: int,
    *,
    levels: Ints | None = None,
    logged_propensity: Floats | None = None,
    realigned_states: Floats | None = None,
    unseen_doses: float = 0.0,
) -> Emulation:
    """`levels` is as for `with_history`. The matrices may end in explicit next states."""

    def build(states: Floats, realigned: Emulation | None) -> Emulation:
        sample = with_history(trajectories, states[: len(trajectories)], levels)
        return Emulation(trajectories, sample, seed, logged_propensity, realigned, unseen_doses)

    # Stated propensities leave nothing for the alignment to confound.
    is_settled = realigned_states is None or logged_propensity is not None
    return build(
        states, None if is_settled or realigned_states is None else build(realigned_states, None)
    )
