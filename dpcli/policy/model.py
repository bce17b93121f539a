"""A fitted Q function: partitions of the states, and tables with a row per cell.

Q(s, a) = usual(s) + advantage(s, a). `usual` is the value of leaving this one step to usual care,
so an advantage averages to zero over what clinicians choose in s. Every estimate is a sum of table
rows, one from each partition, and so costs the same however the partitions were found.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.boosting import Boosted
from dpcli.stats.cells import look_up
from dpcli.stats.prototypes import Prototypes
from dpcli.stats.trees import Forest
from dpcli.support.tiles import distinct_rows

StateGrouping = Forest | Prototypes


@dataclass(frozen=True, eq=False)
class ActionValues:
    """Of shape (n_states,), or (n_states, n_actions) from `advantage` on."""

    usual: Floats
    spread: Floats  # the standard deviation of a Bellman target
    advantage: Floats
    propensity: Floats
    noise: Floats  # an advantage's sampling error, per unit of `spread`


@dataclass(frozen=True, eq=False)
class Fit:
    """The tables that change with the Bellman target."""

    level: Floats  # (n_cells, 1)
    variance: Floats  # (n_cells, 1)
    advantage: Floats  # (n_cells, n_actions); with `QModel.pairs`, (its leaves, 1) of Q itself


@dataclass(frozen=True, eq=False)
class QModel:
    """Everything that stays fixed while Q is iterated."""

    partitions: Sequence[StateGrouping]
    offset: Boosted  # a smooth guess at the value; the cells average only what it leaves
    mass: Floats  # (n_cells, 1): the denominator of `level` and `variance`
    choice: Floats  # (n_cells, n_actions), like the next two
    noise: Floats  # the sampling error of a shrunken cell mean, for a target of variance 1
    uncertainty: Floats  # the same without shrinkage
    popularity: float  # how far the commoner actions proved to be the better ones
    pairs: Forest | None = None  # a partition of (state, action) pairs, for `extra-trees`

    def locate(self, inputs: Floats) -> "StateCells":
        pair_cells = None if self.pairs is None else _pair_cells(self.pairs, inputs, self.n_actions)
        cells = find_cells(self.partitions, inputs)
        return StateCells(self, cells, self.offset.predict(inputs), pair_cells)

    @property
    def n_actions(self) -> int:
        return self.choice.shape[1]


@dataclass(frozen=True, eq=False)
class StateCells:
    """Some states, and their cells in a model."""

    model: QModel
    cells: Ints  # (n_states, n_partitions)
    offset: Floats
    pair_cells: Ints | None = None  # (n_states · n_actions, n_trees)

    def mean(self, table: Floats) -> Floats:
        return look_up(self.cells, table)[:, 0] / self._mass

    def usual(self, level: Floats) -> Floats:
        return self.offset + self.mean(level)

    def contrast(self, table: Floats) -> Floats:
        """Read a table by action, less its average over what clinicians choose in each state."""
        found = look_up(self.cells, table)
        found -= np.einsum("sa,sa->s", found, self.propensity)[:, None]
        return found

    def estimates(self, fit: Fit) -> ActionValues:
        usual, spread = self.usual(fit.level), np.sqrt(self.mean(fit.variance))
        advantage: Floats
        if self.pair_cells is not None:
            q = look_up(self.pair_cells, fit.advantage).reshape(len(usual), -1)
            advantage = q - usual[:, None]
        else:
            advantage = self.contrast(fit.advantage)
        if self.model.popularity:
            advantage += self.commonness * (self.model.popularity * spread[:, None])
        return ActionValues(usual, spread, advantage, self.propensity, self._noise)

    @cached_property
    def propensity(self) -> Floats:
        weights = look_up(self.cells, self.model.choice)
        return weights / weights.sum(1, keepdims=True)

    @cached_property
    def commonness(self) -> Floats:
        return self.propensity - np.square(self.propensity).sum(1, keepdims=True)

    @cached_property
    def _mass(self) -> Floats:
        return look_up(self.cells, self.model.mass)[:, 0]

    @cached_property
    def _noise(self) -> Floats:
        """Var(m_a - Σ p_b·m_b) = (1 - 2p_a)·Var(m_a) + Σ p_b²·Var(m_b)."""
        variance, p = np.square(look_up(self.cells, self.model.noise)), self.propensity
        of_average = np.einsum("sa,sa,sa->s", p, p, variance)[:, None]
        return np.sqrt(np.maximum((1 - 2 * p) * variance + of_average, 0))


def find_cells(partitions: Sequence[StateGrouping], inputs: Floats) -> Ints:
    """Return the states' cells, numbered on from one partition to the next."""
    distinct, place = distinct_rows(inputs)
    if 2 * len(distinct) <= len(inputs):
        return find_cells(partitions, inputs[distinct])[place]
    return side_by_side([(part.cells(inputs), part.n_cells) for part in partitions])


def side_by_side(found: Sequence[tuple[Ints, int]]) -> Ints:
    """Join several partitions' (cells, number of cells)."""
    firsts = np.cumsum([0] + [n_cells for _, n_cells in found[:-1]]).tolist()
    return np.hstack([cells + first for (cells, _), first in zip(found, firsts, strict=True)])


def with_action(inputs: Floats, action: Ints | int, n_actions: int) -> Floats:
    """Return rows for a regression on state and action: an indicator per action, then the state."""
    indicators = np.zeros((len(inputs), n_actions), np.float32)
    indicators[np.arange(len(inputs)), action] = 1
    return np.hstack([indicators, inputs])


def _pair_cells(pairs: Forest, inputs: Floats, n_actions: int) -> Ints:
    distinct, place = distinct_rows(inputs)
    shared = (pairs, inputs[distinct], n_actions)
    cells = map_blocks(_action_cells, range(n_actions), *shared, title="Finding leaves", local=True)
    return np.stack(cells, axis=1)[place].reshape(-1, len(pairs.roots))


def _action_cells(action: int, pairs: Forest, inputs: Floats, n_actions: int) -> Ints:
    return pairs.cells(with_action(inputs, action, n_actions))
