"""One table, ready to answer questions: its models, its outcomes and the policies' rows."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice
from dpcli.cohort.trajectories import Trajectories
from dpcli.cohort.transitions import Cohort
from dpcli.evaluation.emulation import Emulation, Regime, Reward, emulate
from dpcli.evaluation.endpoints import Endpoint, at_end
from dpcli.evaluation.outcome_columns import Measured
from dpcli.evaluation.usual_care import LEAST_CHANCE_OF_FOLLOW_UP
from dpcli.io.columns import require_numbers
from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError
from dpcli.stats.learner import Sample, cross_fit_choice, cross_fit_outcome

Fitted = TypeVar("Fitted")


@dataclass(frozen=True, eq=False)
class Study:
    """`outcomes` begins with the table's reward. Models are fitted when first needed, and kept."""

    cohort: Cohort
    features: list[str]
    outcomes: list[Measured]
    seed: int
    gamma: float
    horizon: int  # the step at which every policy gives way to usual care
    knows_deaths: bool
    unseen_doses: float = 0.0  # see `Emulation`
    shared: dict[Any, Any] = field(default_factory=dict)  # models, by what they were fitted to
    _models: dict[Measured, tuple[Emulation, Reward]] = field(default_factory=dict, init=False)

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(dict.fromkeys(outcome.endpoint for outcome in self.outcomes))

    def regime(self, advice: Advice) -> Regime:
        advice = advice.over(self.cohort.labels, len(self.cohort))
        is_followed = self.cohort.trajectories.step < self.horizon
        return Regime(advice.chosen & is_followed[:, None], advice.odds)

    def models(self, outcome: Measured) -> tuple[Emulation, Reward]:
        if outcome not in self._models:
            main = self.outcomes[0]
            emulation = self.emulation() if outcome is main else self.models(main)[0]
            self._models[outcome] = emulation, self._reward(outcome, emulation)
        return self._models[outcome]

    def emulation(
        self, trajectories: Trajectories | None = None, features: Sequence[str] | None = None
    ) -> Emulation:
        """Adjust for the features, and for any of the events having happened already."""
        cohort, features = self.cohort, self.features if features is None else features
        trajectories = trajectories or cohort.trajectories
        happened = [
            trajectories.step >= each.time[trajectories.trajectory]
            for each in self.outcomes
            if each.time is not None and each.day is None and each.endpoint.kind == "event"
        ]
        happened = [flags for flags in happened if flags.any()]

        def extended(states: Floats) -> Floats:
            return np.column_stack([states[: len(cohort)], *happened]) if happened else states

        states, realigned = extended(cohort.states(features)), cohort.other_alignment(features)
        doses, stated = cohort.doses, _stated_propensities(cohort)
        levels = np.array([doses.levels[str(label)] for label in cohort.labels]) if doses else None
        layout = [getattr(trajectories, part.name) for part in fields(trajectories)]
        return self._once(
            lambda: emulate(
                trajectories,
                states,
                self.seed,
                levels=levels,
                logged_propensity=stated,
                realigned_states=None if realigned is None else extended(realigned),
                unseen_doses=self.unseen_doses,
            ),
            [states, realigned, levels, stated, self.seed, self.unseen_doses, *layout],
        )

    def _reward(self, outcome: Measured, emulation: Emulation) -> Reward:
        """A death counts whenever it comes, so the horizon then ends only the policy."""
        reward = Reward(outcome.reward, 1.0, outcome.horizon, outcome.possible)
        if outcome.is_missing is not None and outcome.is_missing.any():
            reward = replace(reward, values=_completed(outcome, emulation), horizon=None)
        if outcome is self.outcomes[0]:
            horizon = None if self.knows_deaths else self.horizon
            reward = replace(
                reward, gamma=self.gamma, horizon=horizon, ignores_deaths=not self.knows_deaths
            )
        return self._once(lambda: reward, [getattr(reward, part.name) for part in fields(reward)])

    def _once(self, make: Callable[[], Fitted], inputs: Sequence[Any]) -> Fitted:
        digest = hashlib.sha256()
        for part in inputs:
            is_array = isinstance(part, np.ndarray)
            digest.update(repr((part.shape, part.dtype) if is_array else part).encode())
            digest.update(np.ascontiguousarray(part).data if is_array else b"")
        if (key := digest.digest()) not in self.shared:
            self.shared[key] = make()
        return self.shared[key]


def _completed(outcome: Measured, emulation: Emulation) -> Floats:
    """Return rewards whose mean is right although some stays that ended lack the outcome.

    It is taken as missing at random, given a stay's first and last rows and how it ended. Each
    value y becomes its forecast m, plus (y - m) / chance if it was recorded: doubly robust.
    """
    assert outcome.is_missing is not None
    trajectories, usual = emulation.trajectories, emulation.usual()
    first, last = trajectories.is_first, trajectories.is_last
    states, ended = emulation.sample.states, trajectories.terminal[last]
    ending = (usual.action[last], trajectories.reward[last], states[first])
    stays = Sample(states[last], trajectories.patient[last], trajectories.site[last])
    stays, fold = stays.with_columns(*ending), usual.fold[last]
    value, is_seen = trajectories.totals(outcome.reward), ended & ~outcome.is_missing
    chance = cross_fit_choice(stays, is_seen * 1, 2, ended, fold, usual.seed)[:, 1]
    forecast = cross_fit_outcome(stays, value, is_seen, fold, usual.seed)
    weight = is_seen / chance.clip(LEAST_CHANCE_OF_FOLLOW_UP)
    return at_end(forecast + weight * (value - forecast), trajectories)


def _stated_propensities(cohort: Cohort) -> Floats | None:
    if "propensity" not in cohort:
        return None
    column, acted = cohort.column("propensity"), cohort.trajectories.action >= 0
    remedy = "give the logged action's probability on every row, or drop the column to estimate it"
    require_numbers(column.filter(acted), remedy)
    known = np.where(acted, column.cast(pl.Float64).to_numpy(), 1.0)
    if n_bad := ((known < 1e-12) | (known > 1 + 1e-6)).sum():
        raise InputError(
            f"column 'propensity' is 0, or not a probability, in {n_bad} rows; {remedy}"
        )
    return known.clip(max=1)
