"""The doses that are already running, and how each action moves them."""

from collections.abc import Sequence

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints
from dpcli.sites.recording import dose_levels
from dpcli.support.evidence import counted_rows


def running_doses(train: Cohort, features: Sequence[str]) -> list[str]:
    """Return the doses that usually carry on from one step to the next, as a bolus does not."""
    if train.doses is None or not train.doses.edges:
        return []
    counted, running = counted_rows(train), []
    for name, level in zip(train.doses.names, dose_levels(train).T, strict=True):
        if f"{name}_previous" in features:
            after_a_dose = level[counted & (previous_level(train, name) > 0)]
            if 2 * np.count_nonzero(after_a_dose) > len(after_a_dose):
                running.append(name)
    return running


def changes(cohort: Cohort, features: Sequence[str]) -> Ints:
    """Number the actions by how far they move each running dose; -1 where one is unknown.

    In a given state that only renames them. But "no change" is then one outcome at every dose,
    which a model can learn from few patients.
    """
    action, doses = cohort.trajectories.action, cohort.doses
    if doses is None or not (running := running_doses(cohort, features)):
        return action
    moves = dose_levels(cohort)
    for name in running:
        moves[:, doses.names.index(name)] -= previous_level(cohort, name).astype(moves.dtype)
    return numbered(moves - moves.min(0), action >= 0)[0]


def numbered(parts: Ints, known: Bools) -> tuple[Ints, Ints]:
    """Return a code for each known row of `parts`, and the distinct rows in their order."""
    shape = parts.max(0).clip(0) + 1
    seen, place = np.unique(np.ravel_multi_index(parts[known].T, shape), return_inverse=True)
    codes = np.full(len(parts), -1)
    codes[known] = place
    return codes, np.transpose(np.unravel_index(seen, shape))


def previous_level(cohort: Cohort, dose: str) -> Ints:
    assert cohort.doses is not None
    edges = np.array([0, *cohort.doses.edges[cohort.doses.names.index(dose)]], np.float32)
    return np.searchsorted(edges, cohort.states([f"{dose}_previous"])[: len(cohort), 0])
