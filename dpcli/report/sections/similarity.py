"""What makes two patients alike, and how well that predicts their treatment."""

import numpy as np

from dpcli.report.drawing import Chart
from dpcli.report.figures.weights import weight_bars
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.report.wording import number, percent

DRAWN_WEIGHTS = 25
NEGLIGIBLE = 0.01  # of the largest weight


def ranked_features(results: Results) -> list[str]:
    """List the kernel's features, the heaviest first."""
    weights = results.summary.get("learn_kernel", {}).get("weights", {})
    return sorted(weights, key=lambda name: (-abs(weights[name]), name))


def similarity_section(results: Results) -> Section:
    learned = results.summary.get("learn_kernel")
    if learned is None:
        return None
    ranked = ranked_features(results)
    weights = np.abs([learned["weights"][name] for name in ranked])
    if not learned["n_steps"] or not weights.any():
        return {"is_learned": False}
    weights /= weights[0]
    names = [results.glossary.phrase(name) for name in ranked]
    n_drawn = min(int((weights >= NEGLIGIBLE).sum()), DRAWN_WEIGHTS)
    figure = weight_bars(names[:n_drawn], weights[:n_drawn])
    return {
        "is_learned": True,
        "chart": Chart("feature-weights", "Weight of each feature", figure),
        "leading": names[: min(3, int((weights >= 0.25).sum()))],
        "undrawn": names[n_drawn:],
        "undrawn_weight": weights[n_drawn:].max(initial=NEGLIGIBLE),
        "n_features": len(names),
        "n_candidates": learned["n_candidates"],
        "has_network": learned["network"],
        "is_weak": learned["log_loss"] > 0.9 * learned["baseline_log_loss"],
        "converged": learned["converged"],
        "is_scored": not results.suppression.is_small(max(learned["n_held_out_patients"], 1)),
        "accuracy": [percent(learned[key]) for key in ("accuracy", "baseline_accuracy")],
        "log_loss": [number(learned[key], 2) for key in ("log_loss", "baseline_log_loss")],
        "auc": None if learned["auc"] is None else number(learned["auc"], 2),
    }
