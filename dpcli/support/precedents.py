"""Logged rows as precedents: which patients were in a similar state, and what they were given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dpcli.kernel.similarity import squared_radius
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.support.search import SETTLED, count_patients, lower_to_patients, shrink_to_nearest
from dpcli.support.tiles import (
    TILE,
    TILES_PER_BLOCK,
    Tree,
    as_tiles,
    build_tree,
    distinct_rows,
    fill_tiles,
    nearby_order,
    take_slots,
    widest_first,
)

MOST_BLOCKS = 128
PATIENTS_AT_ONCE = 100_000  # bounds the memory of `reach`
FEW_QUERIES = 512  # scanning for so few costs less than ordering the precedents


@dataclass(frozen=True, eq=False)
class _Forest:
    trees: dict[int, Tree]  # by action, the most common first
    n_patients_given: dict[int, int]
    n_patients: int
    n_actions: int
    dimensions: Ints  # the order in which tiles hold the columns


@dataclass(frozen=True, eq=False)
class Precedents:
    """Exact searches among points from `Kernel.embed`. A row of unknown action is no precedent."""

    points: Floats  # (n_rows, n_dimensions)
    action: Ints  # below n_actions, or negative where unknown
    patient: Ints  # 0, 1, ...
    n_actions: int
    is_representative: Bools | bool = True  # the rows from which δ is chosen
    _forests: dict[bool, _Forest] = field(default_factory=dict, init=False, repr=False)

    def count(self, queries: Floats, delta: float, limit: int) -> Ints:
        """Count the distinct patients given each action at a similarity of at least `delta`.

        Returns (n_queries, n_actions). Counting stops at `limit`, so a small limit is faster.
        """
        return self.count_widening(queries, [squared_radius(delta)], 0, limit)

    def count_widening(
        self, queries: Floats, radii: Sequence[float], enough: int, limit: int
    ) -> Ints:
        """Like `count`, at the first squared radius at which a query's counts add up to `enough`.

        Where none is so wide, they are those at the last.
        """
        forest = self._forest(ordered=len(queries) > FEW_QUERIES)
        counts = _ask(_count, queries, forest, radii, enough, limit, title="Counting patients")
        return counts.astype(np.int32)

    def nearest_action(self, queries: Floats) -> Ints:
        """Return the action of each query's nearest row; in a tie, the more common action."""
        forest = self._forest(ordered=len(queries) > FEW_QUERIES)
        return _ask(_nearest_action, queries, forest, title="Finding the nearest rows")

    def reach(self, queries: Floats, n_patients: int) -> Floats:
        """Return the squared distance within which each query has `n_patients` distinct patients.

        Every query is compared with every row, so ask for a sample only.
        """
        forest = self._forest(ordered=True)  # the counts that follow will want it
        return _ask(_reach, queries, forest, n_patients, title="Choosing delta", tiles_per_block=1)

    @cached_property
    def n_patients(self) -> int:
        """How many patients have a row of known action."""
        return n_distinct(self.patient[self.action >= 0])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "precedent_points": self.points,
            "precedent_action": self.action.astype(np.int16),
            "precedent_patient": self.patient.astype(np.int32),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_actions: int) -> "Precedents":
        points, action, patient = (
            arrays[f"precedent_{n}"] for n in ("points", "action", "patient")
        )
        return cls(points, action, patient, n_actions)

    def _forest(self, *, ordered: bool) -> _Forest:
        ordered = ordered or True in self._forests
        if ordered not in self._forests:
            points = np.ascontiguousarray(self.points, np.float32)
            dimensions, trees, n_given = widest_first(points), {}, {}
            n_rows = np.bincount(self.action[self.action >= 0], minlength=self.n_actions)
            for action in np.argsort(-n_rows, kind="stable")[: np.count_nonzero(n_rows)].tolist():
                rows: Ints = np.flatnonzero(self.action == action)
                rows = nearby_order(points, rows) if ordered else rows
                trees[action] = build_tree(points, self.patient, rows, dimensions)
                n_given[action] = n_distinct(self.patient[rows])
            n_patients = int(self.patient.max()) + 1
            self._forests[ordered] = _Forest(trees, n_given, n_patients, self.n_actions, dimensions)
        return self._forests[ordered]


def _ask(
    work: Callable[..., np.ndarray],
    queries: Floats,
    forest: _Forest,
    *arguments: Any,
    title: str,
    tiles_per_block: int = TILES_PER_BLOCK,
) -> np.ndarray:
    """Run `work` on each distinct query once, in tiles of queries that lie close together."""
    queries = np.ascontiguousarray(queries, np.float32)
    distinct, place = distinct_rows(queries)
    order = nearby_order(queries, np.sort(distinct))
    tiles = as_tiles(queries, order, forest.dimensions)
    blocks = np.array_split(tiles, np.clip(-(-len(tiles) // tiles_per_block), 1, MOST_BLOCKS))
    answers = np.concatenate(map_blocks(work, blocks, forest, *arguments, title=title))
    position = np.empty(len(queries), np.int64)
    position[order] = np.arange(len(order))
    return answers.take(position[distinct[place]], axis=0)


def n_distinct(patient: Ints) -> int:
    return int(np.count_nonzero(np.bincount(patient)))


def _count(
    queries: Floats, forest: _Forest, radii: Sequence[float], enough: int, limit: int
) -> Ints:
    counts = np.zeros((len(queries) * TILE, forest.n_actions), np.min_scalar_type(limit))
    pending = np.arange(len(counts))
    for radius in radii:
        is_last = radius == radii[-1]
        slots = fill_tiles(pending)
        tiles = queries if len(pending) == len(counts) else take_slots(queries, slots)
        missing = np.full(slots.shape, 0 if is_last else enough)
        for action, tree in forest.trees.items():
            most = missing.clip(limit).clip(max=forest.n_patients_given[action])
            found = count_patients(
                tree, tiles, np.full(most.shape, radius), most, forest.n_patients
            )
            counts[slots, action] = found.clip(max=limit)
            missing -= found
        if not len(pending := pending[missing.ravel()[: len(pending)] > 0]):
            break
    return counts


def _nearest_action(queries: Floats, forest: _Forest) -> Ints:
    nearest = np.full((len(queries), TILE), -1)
    # A query is often a precedent itself, which a search of radius 0 finds at once.
    for start in (0.0, np.inf):
        radii = np.where(nearest < 0, start, SETTLED)
        for action, tree in forest.trees.items():
            found = shrink_to_nearest(tree, queries, radii)
            nearest[found] = action
            radii[found] = np.where(radii[found] > 0, np.nextafter(radii[found], 0), SETTLED)
    return nearest.ravel()


def _reach(queries: Floats, forest: _Forest, n_patients: int) -> Floats:
    return np.concatenate([_reach_of_tile(tile[None], forest, n_patients) for tile in queries])


def _reach_of_tile(queries: Floats, forest: _Forest, n_patients: int) -> Floats:
    closest = np.full((TILE, n_patients), np.inf, np.float32)
    for first in range(0, forest.n_patients, PATIENTS_AT_ONCE):
        size = min(PATIENTS_AT_ONCE, forest.n_patients - first)
        nearest = np.full((size, TILE), np.inf, np.float32)
        for tree in forest.trees.values():
            lower_to_patients(tree, queries, first, nearest)
        closest = np.partition(np.hstack([closest, nearest.T]), n_patients - 1)[:, :n_patients]
    return closest.max(1)
