"""What clinicians choose and how their patients fare, from models that never saw the patient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.folds import cross_fit
from dpcli.stats.learner import MOST_ROWS, UNKNOWN_SITE, Model, Sample, fit_choice, fit_outcome

NO_FOLD = -1  # of a patient who is new to the policy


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


def fit_usual_care(
    sample: Sample, action: Ints, n_actions: int, returns: Floats, fold: Ints, seed: int
) -> UsualCare:
    """Fit on the rows whose `action` is known, and those whose return is a number."""
    # Where half of the rows are as many as a fit takes, more models would be no better.
    n_models = 2 if len(fold) > MOST_ROWS else int(fold.max()) + 1
    shared = (sample, action, n_actions, returns, fold % n_models, seed)
    fitted = map_blocks(_fit, range(n_models), *shared, title="Modelling usual care")
    return UsualCare(*zip(*fitted, strict=True))


def _expected(
    held_out: Bools, _: Rng, usual_care: UsualCare, states: Floats, site: Ints, fold: Ints
) -> Floats:
    found = usual_care.expected(states[held_out], int(fold[held_out.argmax()]), site[held_out])
    return np.column_stack([found.propensity, found.value])


def _fit(
    number: int,
    sample: Sample,
    action: Ints,
    n_actions: int,
    returns: Floats,
    fold: Ints,
    seed: int,
) -> tuple[Model, Model]:
    def others(usable: Bools) -> Bools:
        return rows if (rows := usable & (fold != number)).any() else usable

    rng = np.random.default_rng([seed, number])
    return (
        fit_choice(sample, action, n_actions, others(action >= 0), rng),
        fit_outcome(sample, returns, others(~np.isnan(returns)), rng),
    )
