"""What makes two patients alike, and how often like patients were treated differently."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.report.results import Results
from dpcli.runtime.arrays import Ints
from dpcli.sites.recording import patients_by_group
from dpcli.support.evidence import counted_rows

DRAWN_WEIGHTS = 25
NEGLIGIBLE = 0.01  # of the largest weight


@dataclass(frozen=True)
class Score:
    learned: float
    baseline: float  # of a model that knows nothing about the patient


@dataclass(frozen=True)
class Similarity:
    weights: list[tuple[str, float]]  # as shares of the largest; empty if nothing was learned
    n_undrawn: int = 0
    n_candidates: int = 0
    has_network: bool = False
    is_weak: bool = False
    converged: bool = True
    accuracy: Score | None = None
    log_loss: Score | None = None
    auc: float | None = None

    @property
    def leading(self) -> list[str]:
        return [name for name, weight in self.weights[:3] if weight >= 0.25]


@dataclass(frozen=True)
class Decisions:
    """Shares of the rows at which a decision was open; None where hidden."""

    divided: float | None
    agreed: float | None
    unusual: float | None
    delta: float
    min_neighbors: int
    min_disagreement: float
    n_unrecorded_sites: int  # they never record some dose, so their practice is unknown


def ranked_features(results: Results) -> list[str]:
    """List the kernel's features that may be named, the heaviest first."""
    weights = results.kernel.summary.weights if results.kernel else {}
    named = filter(results.may_name, weights)
    return sorted(named, key=lambda name: (-abs(weights[name]), name))


def similarity_section(results: Results) -> Similarity | None:
    if results.kernel is None:
        return None
    learned, ranked = results.kernel.summary, ranked_features(results)
    weights = np.abs([learned.weights[name] for name in ranked])
    if not learned.n_steps or not weights.any():
        return Similarity([])
    weights /= weights[0]
    n_drawn = min(int((weights >= NEGLIGIBLE).sum()), DRAWN_WEIGHTS)
    is_scored = results.suppression.is_enough(learned.n_held_out_patients)

    def score(value: float | None, baseline: float | None) -> Score | None:
        is_known = value is not None and baseline is not None
        return Score(value or 0, baseline or 0) if is_scored and is_known else None

    return Similarity(
        weights=[(results.glossary.feature(ranked[i]), float(weights[i])) for i in range(n_drawn)],
        n_undrawn=len(learned.weights) - n_drawn,
        n_candidates=learned.n_candidates,
        has_network=learned.network,
        is_weak=(learned.log_loss or 0) > 0.9 * (learned.baseline_log_loss or 1),
        converged=learned.converged,
        accuracy=score(learned.accuracy, learned.baseline_accuracy),
        log_loss=score(learned.log_loss, learned.baseline_log_loss),
        auc=learned.auc if is_scored else None,
    )


def kinds_of_decision(cohort: Cohort) -> Ints:
    """Number each row 0 where practice is divided, 1 where agreed, and 2 without precedent."""
    marks = [cohort.column(name).to_numpy() for name in ("is_decision_point", "is_supported")]
    return np.select(marks, [0, 1], 2)


def decisions_section(results: Results) -> Decisions | None:
    if results.dps is None:
        return None
    found = results.dps.summary
    rows = np.array([found.n_decision_points, found.n_consensus, found.n_unsupported])
    patients = [
        found.n_decision_point_patients,
        found.n_consensus_patients,
        found.n_unsupported_patients,
    ]
    if (cohort := results.cohort) is not None and cohort.table.header.kind in ("dps", "clusters"):
        # As on the cards, only rows that show how clinicians decide count.
        counted = counted_rows(cohort)
        kind = kinds_of_decision(cohort)[counted]
        rows = np.bincount(kind, minlength=3)
        patients = patients_by_group(kind, cohort.trajectories.patient[counted], 3).tolist()
    divided, agreed, unusual = results.suppression.shares(rows / max(rows.sum(), 1), patients)
    rule = found.delta, found.min_neighbors, found.min_disagreement
    return Decisions(divided, agreed, unusual, *rule, found.n_unrecorded_sites)
