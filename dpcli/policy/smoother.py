"""Regression by averaging within fixed cells, so that an iteration of fitted Q grows nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.policy.bellman import Bellman
from dpcli.policy.families import Family
from dpcli.policy.model import Fit, QModel, StateCells, side_by_side
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.boosting import Boosted
from dpcli.stats.cells import cell_patients, cell_sums

PRIOR_ROWS = 2.0  # a cell with fewer rows leaves more of its say to the other partitions
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Weights:
    """How much each family counts, for each thing that is estimated."""

    level: Floats  # (n_families,)
    choice: Floats  # (n_families,)
    advantage: Floats  # (n_families, len(priors))
    priors: Sequence[float]  # a cell mean over P patients is shrunk by P / (P + prior)
    popularity: float = 0.0


@dataclass(frozen=True, eq=False)
class CellCounts:
    """The cells of some families, and how many of the `rows` fall in each."""

    bellman: Bellman
    families: Sequence[Family]
    rows: Ints
    blur: Floats | None = None  # (n_cells, n_cells): how much a cell borrows from each other one

    @cached_property
    def cells(self) -> Ints:
        return side_by_side([(family.cells, family.n_cells) for family in self.families])

    @cached_property
    def shares(self) -> Floats:
        """(n_cells, n_families): the share of each family's weight that a cell's partition has."""
        each = np.diag([1 / family.cells.shape[1] for family in self.families])
        return each.repeat([family.n_cells for family in self.families], axis=0)

    @cached_property
    def acted(self) -> Ints:
        return self.bellman.with_action(self.rows)

    def sums(self, values: Floats | None = None) -> Floats:
        """Add up a value per logged row into (n_cells, 1).

        Rows of unknown action count only in a cell that has no others, or they would shift every
        action's Q there.
        """

        def over(rows: Ints) -> Floats:
            chosen = None if values is None else values[rows]
            return cell_sums(self.cells, len(self.shares), rows, chosen)

        if len(self.acted) == len(self.rows):
            return self._blurred(over(self.rows))
        return self._blurred(over(self.acted) + self._lacks_actions * over(self._unknown))

    @cached_property
    def _unknown(self) -> Ints:
        return self.rows[self.bellman.trajectories.action[self.rows] < 0]

    @cached_property
    def _lacks_actions(self) -> Bools:
        return cell_sums(self.cells, len(self.shares), self.acted) == 0

    def sums_by_action(self, values: Floats | None = None) -> Floats:
        trajectories, rows = self.bellman.trajectories, self.acted
        values = None if values is None else values[rows]
        by_action = trajectories.action[rows], trajectories.n_actions
        return self._blurred(cell_sums(self.cells, len(self.shares), rows, values, *by_action))

    def contrasts(self, values: Floats) -> Floats:
        """Return each action's mean in a cell, less the mean of all actions there."""
        sums, counts = self.sums_by_action(values), self.n_by_action
        overall = sums.sum(1, keepdims=True) / (counts.sum(1, keepdims=True) + TINY)
        return sums / (counts + TINY) - overall

    @cached_property
    def n_rows(self) -> Floats:
        return self.sums()

    @cached_property
    def n_by_action(self) -> Floats:
        return self.sums_by_action()

    @cached_property
    def n_patients(self) -> Floats:
        trajectories, rows = self.bellman.trajectories, self.acted
        who = trajectories.patient[rows], trajectories.action[rows], trajectories.n_actions
        return self._blurred(cell_patients(self.cells, len(self.shares), rows, *who))

    def row_weights(self, weights: Floats) -> Floats:
        """Turn (n_families, k) weights into the (n_cells, k) weight of one row in each cell."""
        return self.shares @ weights / (self.n_rows + PRIOR_ROWS)

    def trust(self, weights: Floats, priors: Sequence[float]) -> Floats:
        """Turn (n_families, len(priors)) weights into the weight of each of the `contrasts`."""
        patients = self.n_patients
        shrunk = (
            (self.shares @ weight)[:, None] * (patients / np.maximum(patients + prior, 1))
            for weight, prior in zip(weights.T, priors, strict=True)
        )
        return sum(shrunk, np.zeros(patients.shape))

    def _blurred(self, sums: Floats) -> Floats:
        return sums if self.blur is None else self.blur @ sums


class Smoother:
    """Fits the tables of `located.model` to a Bellman target."""

    def __init__(
        self, counts: CellCounts, weights: Weights, offset: Boosted, offset_values: Floats
    ) -> None:
        self.counts = counts
        self._row_weight = counts.row_weights(weights.level[:, None])
        self._trust = counts.trust(weights.advantage, weights.priors)
        per_patient = 1 / np.sqrt(np.maximum(counts.n_patients, 1))
        relied_on = weights.advantage.sum(1) if weights.advantage.any() else weights.level
        model = QModel(
            partitions=[part for family in counts.families for part in family.partitions],
            offset=offset,
            mass=self._row_weight * counts.n_rows,
            choice=counts.row_weights(weights.choice[:, None]) * counts.n_by_action + TINY,
            noise=self._trust * per_patient,
            uncertainty=(counts.shares @ relied_on)[:, None] / relied_on.sum() * per_patient,
            popularity=weights.popularity,
        )
        self.located = StateCells(model, counts.cells, offset_values)

    def usual(self, target: Floats) -> Floats:
        """Return each state's expected target under usual care."""
        return self.located.usual(self._level(target))

    def fit(self, target: Floats) -> Fit:
        """Contrast the actions on what the state leaves unexplained, lest severity pose as one."""
        level = self._level(target)
        td_residual = target - self.located.usual(level)[: len(target)]
        variance = self._row_weight * self.counts.sums(np.square(td_residual))
        return Fit(level, variance, self._advantage(target, td_residual))

    def _level(self, target: Floats) -> Floats:
        return self._row_weight * self.counts.sums(target - self.located.offset[: len(target)])

    def _advantage(self, target: Floats, td_residual: Floats) -> Floats:
        return self._trust * self.counts.contrasts(td_residual)
