"""What clinicians choose and how their patients fare, from models that never saw the patient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.policy.bellman import Bellman
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.folds import cross_fit
from dpcli.stats.learner import MOST_ROWS, UNKNOWN_SITE, Model, Sample, fit_choice, fit_outcome

NO_FOLD = -1  # of a patient who is new to the policy
MOST_CHOICES = 600_000  # rows times actions, for a model per fold
ROUNDS_PER_SHARE = 10  # a round of completing stays for each tenth of the rows that need it
MOST_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Expected:
    propensity: Floats  # (n_states, n_actions)
    value: Floats  # (n_states,)


@dataclass(frozen=True, eq=False)
class UsualCare:
    """Models number k never saw the folds that leave k when divided by the number of models."""

    choice: Sequence[Model]
    outcome: Sequence[Model]

    def expected(self, states: Floats, fold: int, site: Ints | int = UNKNOWN_SITE) -> Expected:
        """A patient of NO_FOLD gets the last models."""
        choice, outcome = (models[fold % len(models)] for models in (self.choice, self.outcome))
        return Expected(choice.predict(states, site), outcome.predict(states, site))

    def held_out(self, states: Floats, fold: Ints, site: Ints | int = UNKNOWN_SITE) -> Expected:
        """Give each row the expectations of the models that never saw its fold."""
        shared = (self, states, np.broadcast_to(site, len(states)), fold % len(self.choice))
        both = cross_fit(_expected, shared[-1], *shared, seed=0, title="Applying usual care")
        return Expected(both[:, :-1], both[:, -1])


def fit_usual_care(bellman: Bellman, returns: Floats, fold: Ints, seed: int) -> UsualCare:
    """`returns` are NaN in the stays that were cut off."""
    # Half of a large table is as much as one fit takes, so there more models would be no better.
    is_large = len(fold) > min(MOST_ROWS, MOST_CHOICES / bellman.trajectories.n_actions)
    n_models = 2 if is_large else int(fold.max()) + 1
    shared = (bellman, returns, fold % n_models, seed)
    fitted = map_blocks(_fit, range(n_models), *shared, title="Modelling usual care")
    return UsualCare(*zip(*fitted, strict=True))


def _expected(
    held_out: Bools, _: Rng, usual_care: UsualCare, states: Floats, site: Ints, fold: Ints
) -> Floats:
    found = usual_care.expected(states[held_out], int(fold[held_out.argmax()]), site[held_out])
    return np.column_stack([found.propensity, found.value])


def _fit(
    number: int, bellman: Bellman, returns: Floats, fold: Ints, seed: int
) -> tuple[Model, Model]:
    def others(usable: Bools) -> Bools:
        return rows if (rows := usable & (fold != number)).any() else usable

    trajectories, rng = bellman.trajectories, np.random.default_rng([seed, number])
    action, is_known = trajectories.action, ~np.isnan(returns)
    sample = Sample(bellman.inputs[: len(fold)], trajectories.patient, trajectories.site)
    choice = fit_choice(sample, action, trajectories.n_actions, others(action >= 0), rng)
    outcome = fit_outcome(sample, returns, others(bellman.informs_value & is_known), rng)
    # The stays that were followed to the end may be the easy ones. So the others are completed by
    # what is expected of their last state, and join the next fit.
    last = np.flatnonzero(trajectories.is_last & ~is_known)
    for _ in range(min(int(ROUNDS_PER_SHARE * (1 - is_known.mean())), MOST_ROUNDS)):
        reward = trajectories.reward.copy()
        reward[last] = outcome.predict(sample.states[last], sample.site[last])
        completed = trajectories.backward(reward, bellman.gamma)
        outcome = fit_outcome(sample, completed, others(bellman.informs_value), rng)
    return choice, outcome
