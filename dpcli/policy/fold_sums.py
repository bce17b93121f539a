"""The logged decisions as residuals, and their sums by fold of patients.

A regression on any set of folds is then a matter of adding up, whatever the number of rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.cohort.recurrence import recurrence
from dpcli.policy.bellman import Bellman
from dpcli.policy.effects import Design
from dpcli.policy.next_state import Steps
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng

# Per fold. The final outcome's score, which is the noisy part, is summed over every row.
GRAM_ROWS = 5000
STEP_ROWS = 30_000
ROWS_PER_BLOCK = 20_000


@dataclass(frozen=True, eq=False)
class States:
    """All that advice may depend on. The propensities are those at an average site."""

    features: Floats
    cells: Ints
    propensity: Floats
    scale: Floats  # how large an effect can be here, as a share of the most

    def __getitem__(self, rows: Ints | slice) -> "States":
        return States(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Decided:
    """Rows in which clinicians chose, and what was expected there, given the site."""

    states: States
    row: Ints
    patient: Ints
    action: Ints
    propensity: Floats
    residual: Floats  # (n_rows, n_contrasts + 1): what was given, less what was expected
    outcome: Floats  # the return, less what was expected

    def __getitem__(self, rows: Ints | slice) -> "Decided":
        return Decided(*(part[rows] for part in vars(self).values()))

    def __len__(self) -> int:
        return len(self.row)

    def of_action(self, table: Floats | Bools) -> Floats:
        """Return each row's entry for its action, less the expected entry."""
        expected = np.einsum("sa,sa->s", self.propensity, table)
        return table[np.arange(len(self)), self.action] - expected

    @property
    def leverage(self) -> Floats:
        return np.square(self.residual).sum(1, dtype=np.float64)

    def noise(self, target: Floats) -> Floats:
        """Return the numerator and denominator of `target`'s variance where the scale is 1."""
        return self.leverage @ np.c_[np.square(target), self.states.scale]

    def draw(self, n_rows: int, rng: Rng) -> tuple[Ints, Floats]:
        """Draw about `n_rows`, favouring surprising choices, and return their inverse chances."""
        size = self.leverage * self.states.scale + 1e-9
        chance = np.ones(len(self))
        if len(self) > n_rows:
            chance = size / size.sum()
            for _ in range(8):
                chance = np.minimum(chance * n_rows / chance.sum(), 1)
        drawn = np.flatnonzero(rng.random(len(self)) < chance)
        return drawn, 1 / chance[drawn]


@dataclass(frozen=True, eq=False)
class Fold:
    decided: Decided  # each trajectory's together, and in order
    discount: Floats  # from each of those rows to the next; 0 between trajectories
    score: Floats  # X'y, where X is the design and y the final outcome
    gram: Floats  # X'X, as estimated from the `drawn` rows
    drawn: Ints
    drawn_terms: Floats
    weight: Floats
    steps: Steps  # of the fold's first rows, decisions or not
    stepped: Ints  # where the first rows of `decided` are in `steps`

    @cached_property
    def noise(self) -> Floats:
        return self.decided.noise(self.decided.outcome)

    def from_here_on(self, values: Floats) -> Floats:
        """Return the discounted sum of each decision's value and those of the later ones."""
        return recurrence(values[::-1], self.discount[::-1])[::-1]


def sum_fold(
    block: tuple[Ints, Rng],
    bellman: Bellman,
    decided: Decided,
    cells: Ints,
    n_cells: int,
    returns: Floats,
    design: Design,
) -> Fold:
    """`block` has the fold's rows, which `decided` may lack. `returns` are NaN where unknown."""
    rows, rng = block
    trajectories = bellman.trajectories
    rows = rows[np.argsort(rng.random(rows[-1] + 1)[trajectories.trajectory[rows]], kind="stable")]
    place = np.searchsorted(decided.row, rows).clip(max=len(decided) - 1)
    is_decided = decided.row[place] == rows
    own = decided[place[is_decided]]
    score = np.zeros(design.n_columns)
    for start in range(0, len(own), ROWS_PER_BLOCK):
        part = own[start : start + ROWS_PER_BLOCK]
        terms = design.segments.terms(part.states.features)
        score += design.scores(terms, part.residual, part.outcome)
    drawn, weight = own.draw(GRAM_ROWS, rng)
    terms = design.segments.terms(own.states.features[drawn])
    root = np.sqrt(weight * own.states.scale[drawn]).astype(np.float32)
    columns = design.columns(terms, own.residual[drawn] * root[:, None])
    goes_on = np.diff(trajectories.trajectory[own.row], append=-1) == 0
    return Fold(
        own,
        goes_on * bellman.gamma ** np.abs(np.diff(own.row, append=0)),
        score,
        (columns.T @ columns).astype(np.float64),
        drawn,
        terms,
        weight,
        _steps(bellman, rows[:STEP_ROWS], cells, n_cells, returns, design),
        np.flatnonzero(is_decided[:STEP_ROWS]),
    )


def _steps(
    bellman: Bellman, rows: Ints, cells: Ints, n_cells: int, returns: Floats, design: Design
) -> Steps:
    trajectories, discount = bellman.trajectories, bellman.discount[rows]
    following = trajectories.next_state[rows]
    is_beyond = (discount > 0) & (following != np.append(rows[1:], -1))
    states = np.r_[rows, following[is_beyond]]
    next_state = np.where(is_beyond, len(rows) + np.cumsum(is_beyond) - 1, np.arange(len(rows)) + 1)
    return Steps(
        design.segments.terms(bellman.inputs[states]),
        cells[states],
        n_cells,
        len(np.unique(trajectories.patient[rows])),
        next_state * (discount > 0),
        discount,
        trajectories.reward[rows],
        trajectories.has_target[rows],
        returns[rows],
    )
