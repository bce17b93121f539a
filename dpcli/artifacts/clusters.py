"""What `cluster` records."""

from dataclasses import dataclass, field

import numpy as np

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record
from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints
from dpcli.summary.boxes import Boxes
from dpcli.summary.partition import Centres, Partition, Quality
from dpcli.summary.profiles import Profile


@dataclass(frozen=True, kw_only=True)
class ClusterSummary:
    fitted_k: int = 0  # before any edits
    stability: float | None = None
    kernel_scale: float | None = None
    sweep: list[Quality] = field(default_factory=list)
    k: int = 0
    n_decision_points: int = 0
    rows: list[int] = field(default_factory=list)  # per cluster; after a fit, the train rows
    patients: list[int] = field(default_factory=list)
    suggested_merges: list[list[int]] = field(default_factory=list)
    running: list[str] = field(default_factory=list)  # the doses that choices start, change or stop
    described: list[str] = field(default_factory=list)  # the features whose ranges are given
    profiles: list[Profile] = field(default_factory=list)  # per cluster


@dataclass(frozen=True, kw_only=True, eq=False)
class Clustered(Record):
    """A table whose decision points are grouped into situations."""

    KIND = "clusters"
    STEP = "cluster"

    dps: DecisionPoints
    summary: ClusterSummary
    clusters: Partition

    @property
    def needs_decision_points(self) -> bool:
        """K-means groups decision points only. A box holds every eligible row that fits it."""
        return isinstance(self.clusters.cells, Centres)

    def locate(self, cohort: Cohort, is_decision_point: Bools) -> Ints:
        """Give each of the cohort's first `len(is_decision_point)` states its cell, or -1."""
        kernel, cells = self.dps.kernel, self.clusters.cells
        if isinstance(cells, Boxes):
            return cells.locate(cohort)[: len(is_decision_point)]
        states = cohort.states(kernel.features)[np.flatnonzero(is_decision_point)]
        cell = np.full(len(is_decision_point), -1)
        cell[is_decision_point] = cells.nearest(kernel.embed(states))
        return cell

    def assign(self, cohort: Cohort, is_decision_point: Bools) -> Ints:
        """Give each of the cohort's first `len(is_decision_point)` states its cluster, or 0."""
        return np.append(self.clusters.numbers, 0)[self.locate(cohort, is_decision_point)]
