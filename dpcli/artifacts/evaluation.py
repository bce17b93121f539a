"""What `evaluate` and `pool` record. Their rows are in `dpcli.evaluation.findings`."""

from dataclasses import dataclass, field
from typing import Literal

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.record import Record
from dpcli.evaluation.endpoints import Endpoint
from dpcli.policy.strategy import Strategy


@dataclass(frozen=True)
class Balance:
    """A covariate's standardised difference between rows that followed the advice and the rest."""

    feature: str
    before: float
    after: float  # weighting


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A policy that was put to the test."""

    name: str
    kind: Literal["policy", "rules", "plan", "strategy", "always", "column"]
    digest: str | None = None  # of the file of a learned policy or a plan
    is_cross_fitted: bool = False
    strategy: Strategy | None = None  # its `member` places it in a family
    milder_than: str | None = None  # the policy, too strict for the data, that it stands in for
    balance: list[Balance] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The trial that was emulated: what hospitals must share for their answers to be pooled."""

    outcomes: list[Endpoint]  # the main one first
    include: list[str] = field(default_factory=list)
    start_when: list[str] = field(default_factory=list)
    decide_when: list[str] = field(default_factory=list)
    in_range: list[str] = field(default_factory=list)
    follow_up: str | None = None
    max_steps: int | None = None
    steps_per_day: float | None = None
    horizon: int | None = None  # None: every step
    gamma: float | None = None
    versus: str | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationSummary:
    """Counts are of the patients scored, and None where only a simulator was asked."""

    gamma: float | None
    horizon: int | None
    is_survival: bool
    n_comparisons: int
    adjustment: str
    n_patients: int | None = None
    n_trajectories: int | None = None
    n_rows: int | None = None
    n_left_out: int = 0
    n_cut_off: int = 0
    n_open_at_horizon: int = 0
    features: list[str] = field(default_factory=list)
    propensities: str | None = None
    n_sites: int = 1
    n_unrecorded: int = 0  # trajectories left out, at sites that never record a dose in question
    is_held_out: bool = True  # false: every patient was scored
    protocol: Protocol | None = None  # None in the files of version 0.1
    candidates: list[Candidate] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Record):
    KIND = "evaluation"
    STEP = "evaluate"

    source: Source = None
    summary: EvaluationSummary


@dataclass(frozen=True, kw_only=True)
class PoolSummary:
    hospitals: list[str]
    protocol: Protocol
    candidates: list[Candidate]


@dataclass(frozen=True, kw_only=True, eq=False)
class Pooled(Record):
    KIND = "pooled"
    STEP = "pool"

    summary: PoolSummary
