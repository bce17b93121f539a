"""The one form in which policies, plans and rules give their advice to those who score it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import Label
from dpcli.runtime.arrays import Bools


@dataclass(frozen=True, eq=False)
class Advice:
    """Masks of shape (trajectories.n_states, len(labels)).

    A row of `chosen` with no mark defers to usual care. One mark is that action. Several stand
    for those actions in usual-care proportions.
    """

    labels: list[Label]
    chosen: Bools
    safe: Bools | None = None  # the actions with precedent, where the adviser knows them


@dataclass(frozen=True, eq=False)
class Adviser:
    advise: Callable[[Cohort], Advice]
    gamma: float | None  # None: it has no discount of its own
    features: list[str]  # as passed to `Cohort.fingerprints`
    trained_on: NDArray[np.uint64]  # the fingerprints of its training trajectories
