"""What makes two patients alike, and how well that predicts their treatment."""

import numpy as np

from dpcli.report.drawing import Chart
from dpcli.report.figures.weights import weight_bars
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.report.wording import number, percent

DRAWN_WEIGHTS = 30


def ranked_features(results: Results) -> list[str]:
    """List the kernel's features, the heaviest first."""
    weights = results.summary.get("learn_kernel", {}).get("weights", {})
    return sorted(weights, key=lambda name: (-abs(weights[name]), name))


def similarity_section(results: Results) -> Section:
    learned = results.summary.get("learn_kernel")
    if learned is None:
        return None
    names = ranked_features(results)
    weights = np.abs([learned["weights"][name] for name in names[:DRAWN_WEIGHTS]])
    if not learned["n_steps"] or not weights.any():
        return {"is_learned": False}
    figure = weight_bars(names[:DRAWN_WEIGHTS], weights / weights[0])
    return {
        "is_learned": True,
        "chart": Chart("feature-weights", "Weight of each feature", figure),
        "leading": [names[i] for i in range(min(3, len(names))) if weights[i] >= weights[0] / 4],
        "n_drawn": len(weights),
        "n_features": len(names),
        "n_candidates": learned["n_candidates"],
        "has_network": learned["network"],
        "is_weak": learned["log_loss"] > 0.99 * learned["baseline_log_loss"],
        "converged": learned["converged"],
        "accuracy": [percent(learned[key]) for key in ("accuracy", "baseline_accuracy")],
        "log_loss": [number(learned[key], 2) for key in ("log_loss", "baseline_log_loss")],
        "auc": None if learned["auc"] is None else number(learned["auc"], 2),
    }
