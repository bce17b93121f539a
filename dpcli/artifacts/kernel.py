"""What `learn-kernel` records."""

from dataclasses import dataclass, field

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.record import Record
from dpcli.cohort.features import Features
from dpcli.kernel.similarity import Kernel

MOST_STATE_FEATURES = 25


@dataclass(frozen=True, kw_only=True)
class KernelSummary:
    """The scores are on held-out rows, and None where there was nothing to learn."""

    weights: dict[str, float] = field(default_factory=dict)  # each feature's influence
    network: bool = False
    n_candidates: int = 0
    only_charted: list[str] = field(default_factory=list)  # rarely measured, and idle when it is
    screening: dict[str, float] = field(default_factory=dict)  # each candidate's importance
    n_rows: int = 0
    n_held_out_rows: int = 0
    n_held_out_patients: int = 0
    n_unknown_action: int = 0
    n_steps: int = 0
    converged: bool = True
    accuracy: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    baseline_accuracy: float | None = None  # of a model that ignores the state
    baseline_log_loss: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class LearnedKernel(Record):
    """The features, and which of them make two states alike."""

    KIND = "kernel"
    STEP = "learn_kernel"

    source: Source = None
    summary: KernelSummary
    features: Features
    kernel: Kernel
    # Down to this similarity it vouches that two states are clinically alike; 1: it does not.
    least_similarity: float = 1.0

    @property
    def clinical_state(self) -> list[str]:
        """The features that describe the patient and the treatment, and not the charting.

        Of a wide table these are the best in screening, since the rest would only cost time.
        """
        summary = self.summary
        ranked = sorted(summary.screening, key=lambda name: (-summary.screening[name], name))
        left_out = {*summary.only_charted, *ranked[MOST_STATE_FEATURES:]} - {*self.kernel.features}
        return [name for name in self.features.clinical if name not in left_out]
