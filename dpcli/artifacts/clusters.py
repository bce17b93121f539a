"""What `cluster` records."""

from dataclasses import dataclass, field

import numpy as np

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record
from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints
from dpcli.summary.partition import Partition, Quality


@dataclass(frozen=True, kw_only=True)
class ClusterSummary:
    fitted_k: int = 0  # before any edits
    stability: float | None = None
    kernel_scale: float | None = None
    sweep: list[Quality] = field(default_factory=list)
    k: int = 0
    n_decision_points: int = 0
    rows: list[int] = field(default_factory=list)  # per cluster
    patients: list[int] = field(default_factory=list)
    suggested_merges: list[list[int]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class Clustered(Record):
    """A table whose decision points are grouped into situations."""

    KIND = "clusters"
    STEP = "cluster"

    dps: DecisionPoints
    summary: ClusterSummary
    clusters: Partition

    def assign(self, cohort: Cohort, is_decision_point: Bools) -> Ints:
        """Give each of the cohort's first `len(is_decision_point)` states its cluster, or 0."""
        kernel, partition = self.dps.kernel, self.clusters
        states = cohort.states(kernel.features)[np.flatnonzero(is_decision_point)]
        label = np.zeros(len(is_decision_point), int)
        label[is_decision_point] = partition.numbers[partition.nearest(kernel.embed(states))]
        return label
