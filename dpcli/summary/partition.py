"""Fitted clusters: assigning points to them, and editing them without a new fit."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dpcli.kernel.random_features import RandomFeatures
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.summary.boxes import Bound, Boxes
from dpcli.summary.descriptions import Description

BLOCK_ROWS = 4096
MERGE_SEPARATION = 2.0
MAX_SUGGESTIONS = 3


@dataclass(frozen=True)
class Quality:
    """Means and standard deviations over the trials at one K."""

    k: int
    error: float  # mean squared distance to the centre, in kernel space
    error_sd: float
    silhouette: float
    silhouette_sd: float
    stability: float  # mean adjusted Rand index between two trials


@dataclass(frozen=True, eq=False)
class Centres:
    """The cells of kernel k-means: a point belongs to its nearest centre."""

    space: RandomFeatures
    centres: Floats  # (n_centres, n_features of the space)

    def nearest(self, points: Floats) -> Ints:
        if len(self.centres) == 1 or not len(points):
            return np.zeros(len(points), int)
        blocks = [points[start : start + BLOCK_ROWS] for start in range(0, len(points), BLOCK_ROWS)]
        shared = self.space, self.centres
        return np.concatenate(
            map_blocks(_nearest, blocks, *shared, title="Assigning clusters", local=True)
        )


@dataclass(frozen=True, eq=False)
class Partition:
    """Cells of the state space, and the clusters that they make up."""

    cells: Boxes | Centres
    numbers: Ints  # each cell's cluster: shared after a merge, 0 after a drop
    names: list[str]  # per cluster; empty where it has none
    descriptions: list[Description] = field(default_factory=list)  # per cluster

    def __len__(self) -> int:
        return len(self.names)

    def boxes(self, number: int) -> list[list[Bound]]:
        """Return the boxes that a cluster is: one, several after a merge, none from k-means."""
        bounds = self.cells.bounds if isinstance(self.cells, Boxes) else []
        return [box for box, own in zip(bounds, self.numbers, strict=False) if own == number]

    def regroup(self, groups: Sequence[Sequence[int]]) -> "Partition":
        """Make the clusters in `groups[i]` cluster i + 1, and drop those in no group."""
        renumbered = np.zeros(len(self) + 1, int)
        for number, group in enumerate(groups, 1):
            renumbered[list(group)] = number
        names = [" / ".join(filter(None, (self.names[c - 1] for c in group))) for group in groups]
        return replace(self, numbers=renumbered[self.numbers], names=names)

    def rename(self, names: Mapping[int, str]) -> "Partition":
        return replace(self, names=[names.get(c, old) for c, old in enumerate(self.names, 1)])

    def to_json(self) -> dict[str, Any]:
        cells: dict[str, Any]
        if isinstance(self.cells, Boxes):
            cells = {"boxes": [[asdict(bound) for bound in box] for box in self.cells.bounds]}
        else:
            cells = {
                "frequencies": [_single(row) for row in self.cells.space.frequencies],
                "phases": _single(self.cells.space.phases),
                "centres": [_single(row) for row in self.cells.centres],
            }
        descriptions = [asdict(each) for each in self.descriptions]
        return cells | {
            "numbers": self.numbers.tolist(),
            "names": self.names,
            "descriptions": descriptions,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Partition":
        cells: Boxes | Centres
        if "boxes" in stored:
            cells = Boxes([[Bound(**bound) for bound in box] for box in stored["boxes"]])
        else:
            frequencies, phases, centres = (
                np.array(stored[name], np.float32) for name in ("frequencies", "phases", "centres")
            )
            cells = Centres(RandomFeatures(frequencies, phases), centres)
        descriptions = [Description(**each) for each in stored["descriptions"]]
        return cls(cells, np.array(stored["numbers"], int), list(stored["names"]), descriptions)


NO_CLUSTERS = Partition(Boxes([]), np.zeros(0, int), [])


def _single(values: Floats) -> list[float]:
    """Return the shortest numbers that read back as the same single-precision values."""
    return [float(str(value)) for value in values.astype(np.float32)]


def _nearest(points: Floats, space: RandomFeatures, centres: Floats) -> Ints:
    return (space.project(points) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def likely_merges(points: Floats, cluster: Ints) -> list[tuple[int, int]]:
    """Return the pairs of clusters that no one feature tells apart, the most alike first.

    That is, on every feature their means lie within two pooled standard deviations. Cutting one
    bell-shaped group in half along a single feature leaves 2.6.
    """
    numbers = np.unique(cluster[cluster > 0])
    members = [points[cluster == number].astype(float) for number in numbers]
    means = np.array([rows.mean(axis=0) for rows in members])
    variances = np.array([rows.var(axis=0) for rows in members])
    pairs = []
    for i, j in zip(*np.triu_indices(len(numbers), 1), strict=True):
        spread = np.sqrt((variances[i] + variances[j]) / 2) + 1e-12
        separation = (np.abs(means[i] - means[j]) / spread).max()
        if separation < MERGE_SEPARATION:
            pairs.append((separation, int(numbers[i]), int(numbers[j])))
    return [(first, second) for _, first, second in sorted(pairs)[:MAX_SUGGESTIONS]]
