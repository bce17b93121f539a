"""What `find-dps` records."""

from dataclasses import dataclass, field

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.record import Record
from dpcli.cohort.features import Features
from dpcli.cohort.transitions import Cohort
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.errors import InputError
from dpcli.support.disagreement import Practice
from dpcli.support.marks import Marker, learn_practice, training_precedents
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule


@dataclass(frozen=True, kw_only=True)
class SupportSummary:
    """Each eligible row is a decision point, a consensus or unsupported. Shares are of those."""

    delta: float
    min_neighbors: int
    fallback: str
    min_delta: float = 1.0
    min_disagreement: float = 0.0
    seed: int = 0
    delta_from_data: bool = False
    own_precedents: bool = False  # false after --like: the precedents are in another table
    n_rows: int = 0
    n_ineligible: int = 0
    n_unrecorded: int = 0  # train rows of the sites that never record a dose
    n_unrecorded_sites: int = 0
    n_patients: int = 0
    n_precedent_patients: int = 0
    n_decision_points: int = 0
    n_consensus: int = 0
    n_slight: int = 0  # the consensus rows with two safe actions, but too little disagreement
    n_unsupported: int = 0
    n_decision_point_patients: int = 0
    n_consensus_patients: int = 0
    n_unsupported_patients: int = 0
    share_decision_points: float = 0.0
    share_unsupported: float = 0.0
    mean_safe_actions: float = 0.0
    # Of another table's unsupported rows, the share that each feature keeps from any precedent.
    outside: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class DecisionPoints(Record):
    """A table marked with safe actions. The kernel may have been learned on another."""

    KIND = "dps"
    STEP = "find_dps"

    similarity: LearnedKernel
    source: Source = None
    summary: SupportSummary
    support: SupportRule
    practice: Practice | None = field(default=None, metadata={"patient_level": True})

    @property
    def kernel(self) -> Kernel:
        return self.similarity.kernel

    @property
    def features(self) -> Features:
        return self.similarity.features

    def marks_like(self, other: "DecisionPoints") -> bool:
        """Say whether the two have the same kernel and rule."""
        return self.kernel.equals(other.kernel) and self.support == other.support

    def require_own_precedents(self) -> None:
        if not self.summary.own_precedents:
            raise InputError(
                "the --like table was itself marked with --like, so it does not hold the "
                "precedents; give the file that does"
            )

    def precedents(self, table: Cohort) -> Precedents:
        """Return the precedents, given the table that held them. Actions index `train.labels`."""
        return training_precedents(table.train, self.kernel)

    def marker(self, table: Cohort) -> Marker:
        """Return what marks any cohort as `find-dps` would, given the table of precedents."""
        practice = self.practice
        if practice is None and self.support.min_disagreement:  # a plan holds no such model
            practice, _ = learn_practice(
                table.train, self.similarity.clinical_state, self.summary.seed
            )
        return Marker(self.kernel, self.support, self.precedents(table), practice)
