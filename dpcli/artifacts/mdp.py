"""What `compress` records."""

from dataclasses import dataclass

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.cohort import Source
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record
from dpcli.summary.actions import SummaryAction

SMALL_CELLS = "counts and means of a handful of patients"  # why one may be patient-level


@dataclass(frozen=True)
class VisitSummary:
    n_visits: int
    rule: SummaryAction
    gamma: float


@dataclass(frozen=True)
class CompressSummary(VisitSummary):
    n_clusters: int
    n_trajectories: int
    n_patients: int
    n_cut_off: int
    n_unknown_action: int
    balanced: bool
    features: list[str]  # by which `evaluate` recognises the training trajectories


@dataclass(frozen=True, kw_only=True, eq=False)
class Visited(Record):
    """Trajectories as visits to clusters, which another program may have numbered."""

    KIND = "visits"
    STEP = "compress"

    source: Source = None
    dps: DecisionPoints | None = None
    clustered: Clustered | None = None
    summary: VisitSummary


@dataclass(frozen=True, kw_only=True, eq=False)
class Compressed(Visited):
    """A summary MDP."""

    KIND = "mdp"

    summary: CompressSummary


class Edges(Compressed):
    """A summary MDP's transitions, as a table."""

    KIND = "edges"
