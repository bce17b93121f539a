"""What an action does to the next state, valued under usual care.

This is far less noisy than the final outcome, and right only if the state holds all that matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.cells import cell_sums

RIDGE_PATIENTS = 3.0  # the penalty on a ramp's slope, as so many patients at its two ends
PRIOR_ROWS = 2.0  # a cell's value is drawn towards the smooth one as if by so many rows
N_BACKUPS = 60
CELL_PRIORS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, np.inf)  # rows, likewise for effects


@dataclass(frozen=True, eq=False)
class Steps:
    """The transitions of some whole trajectories. States are indexed from 0, the rows' first."""

    terms: Floats  # (n_states, n_ramps)
    cells: Ints  # (n_states, n_groupings)
    n_cells: int
    n_patients: int
    next_state: Ints
    discount: Floats  # 0 where the trajectory ends
    reward: Floats
    has_target: Bools
    returns: Floats  # NaN where the trajectory was cut off

    def td_residual(self, value: Floats) -> Floats:
        target = self.reward + self.discount * value[self.next_state]
        return (target - value[: len(target)]) * self.has_target

    @cached_property
    def moments(self) -> Floats:
        """Return X'X for the complete rows' X = [1, terms, return]."""
        rows = np.flatnonzero(~np.isnan(self.returns))
        columns = np.column_stack([np.ones(len(rows)), self.terms[rows], self.returns[rows]])
        return columns.T @ columns

    @cached_property
    def flows(self) -> csr_array:
        """Return the discounted count of moves from each cell to each cell of its grouping."""
        rows = np.flatnonzero(self.discount)
        ends = self.cells[rows].ravel(), self.cells[self.next_state[rows]].ravel()
        weight = self.discount[rows].repeat(self.cells.shape[1])
        return csr_array((weight, ends), shape=(self.n_cells, self.n_cells))

    def sums(self, values: Floats | None = None) -> Floats:
        rows = np.flatnonzero(self.has_target)
        found = cell_sums(self.cells, self.n_cells, rows, None if values is None else values[rows])
        return found[:, 0]


@dataclass(frozen=True, eq=False)
class Value:
    """A smooth regression of the return, corrected within cells to satisfy Bellman's equation."""

    coefficients: Floats
    by_cell: Floats

    def at(self, terms: Floats, cells: Ints) -> Floats:
        smooth = self.coefficients[0] + terms @ self.coefficients[1:].astype(np.float32)
        return smooth + self.by_cell[cells].mean(1)


def fit_value(parts: Sequence[Steps]) -> Value:
    moments = np.sum([part.moments for part in parts], axis=0)
    rows_per_patient = sum(len(p.reward) for p in parts) / sum(p.n_patients for p in parts)
    penalty = np.r_[1e-9, np.full(len(moments) - 2, RIDGE_PATIENTS * rows_per_patient)]
    coefficients = np.linalg.solve(moments[:-1, :-1] + np.diag(penalty), moments[:-1, -1])
    smooth = Value(coefficients, np.zeros(parts[0].n_cells))
    missed = [part.td_residual(smooth.at(part.terms, part.cells)) for part in parts]
    return Value(coefficients, accumulated(parts, missed))


def accumulated(parts: Sequence[Steps], amounts: Sequence[Floats]) -> Floats:
    """Return each cell's expected discounted sum of the rows' `amounts`, under usual care."""
    sums = sum(part.sums(amount) for part, amount in zip(parts, amounts, strict=True))
    mass = sum(part.sums() for part in parts) + PRIOR_ROWS
    flows, value = sum(part.flows for part in parts), np.zeros(parts[0].n_cells)
    for _ in range(N_BACKUPS):
        value = (sums + flows @ value) / mass
    return value


def cell_effects(sums: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return each action's shrunken effect in each cell, and its variance for unit noise.

    The arguments have shape (2, n_cells, n_actions), for two halves of the patients. The
    shrinkage is that with which each half best predicts the other.
    """

    def shrunk(sums: Floats, counts: Floats, prior: float) -> Floats:
        weight = 1 / (counts + prior)
        overall = (weight * sums).sum(-1) / ((weight * counts).sum(-1) + 1e-30)
        return weight * (sums - counts * overall[..., None])

    def explained(prior: float) -> float:
        effect = shrunk(sums, counts, prior)[::-1]
        effect -= ((counts * effect).sum(-1) / (counts.sum(-1) + 1e-30))[..., None]
        return float((effect * (2 * sums - counts * effect)).sum())

    prior = max(reversed(CELL_PRIORS), key=explained)
    return shrunk(sums.sum(0), counts.sum(0), prior), 1 / (counts.sum(0) + prior)
