"""Who is in the data, and how often their clinicians had a choice."""

from typing import Any

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.report.suppression import Suppression
from dpcli.report.wording import percent
from dpcli.runtime.arrays import Ints
from dpcli.support.precedents import n_distinct

LISTED_ACTIONS = 25


def cohort_section(results: Results) -> Section:
    cohort, hide = results.cohort, results.suppression
    if cohort is None:
        return None
    trajectories = cohort.trajectories
    if hide.is_small(trajectories.n_patients):
        return {"patients": hide.count(trajectories.n_patients), "is_small": True}
    n_stays = int(trajectories.is_last.sum())
    n_test = n_distinct(trajectories.patient[~cohort.is_train])
    split_shown = n_test and hide.shown_parts([n_test, trajectories.n_patients - n_test]).all()
    return {
        "is_small": False,
        "patients": f"{trajectories.n_patients:,}",
        # A handful of repeat stays would be the difference between the two counts.
        "stays": None
        if n_stays - trajectories.n_patients < max(hide.min_count, 1)
        else f"{n_stays:,}",
        "rows": f"{len(cohort):,}",
        "median_steps": f"{np.median(np.bincount(trajectories.trajectory)):g}",
        "test_patients": f"{n_test:,}" if split_shown else None,
        "endings": _endings(cohort, hide, bool(results.fitted.get("mortality"))),
        "actions": _actions(cohort, results),
    }


def decisions_section(results: Results) -> Section:
    found = results.summary.get("find_dps")
    if found is None:
        return None
    rows = [found[f"n_{kind}"] for kind in ("decision_points", "consensus", "unsupported")]
    patients = [
        found[f"n_{kind}_patients"] for kind in ("decision_point", "consensus", "unsupported")
    ]
    return {
        "shares": results.suppression.shares([n / found["n_rows"] for n in rows], patients),
        "delta": found["delta"],
        "min_neighbors": found["min_neighbors"],
    }


def _count_patients(group: Ints, patient: Ints, n_groups: int) -> Ints:
    n_patients = patient.max() + 1
    return np.bincount(np.unique(group * n_patients + patient) // n_patients, minlength=n_groups)


def _breakdown(
    labels: list[str], group: Ints, patient: Ints, hide: Suppression
) -> list[dict[str, Any]]:
    """List each group's count and share, largest first, with the hidden ones pooled at the end."""
    counts = np.bincount(group, minlength=len(labels))
    shown = hide.shown_parts(_count_patients(group, patient, len(labels))) & (counts > 0)
    order = [index for index in np.argsort(-counts, kind="stable") if shown[index]]
    parts = [(labels[index], counts[index], False) for index in order[:LISTED_ACTIONS]]
    if rest := len(group) - sum(count for _, count, _ in parts):
        parts.append(("all others", rest, True))
    return [
        {"label": label, "count": f"{n:,}", "share": n / len(group), "pooled": pooled}
        for label, n, pooled in parts
    ]


def _actions(cohort: Cohort, results: Results) -> list[dict[str, Any]]:
    if not cohort.labels:
        return []
    labels = ["(not recorded)", *map(results.glossary.action, cohort.labels)]
    return _breakdown(
        labels, cohort.trajectories.action + 1, cohort.trajectories.patient, results.suppression
    )


def _endings(cohort: Cohort, hide: Suppression, is_mortality: bool) -> dict[str, Any]:
    trajectories = cohort.trajectories
    last = trajectories.is_last
    patient, ended = trajectories.patient[last], trajectories.terminal[last]
    died = ended & (trajectories.reward[last] < 0) & is_mortality
    ending = np.select([died, ~ended], [0, 1], default=2)
    counts, patients = np.bincount(ending, minlength=3), _count_patients(ending, patient, 3)
    died_shown, cut_off_shown, _ = hide.shown_in_turn(patients)

    def spelt(index: int) -> str:
        return f"{counts[index]:,} ({percent(counts[index] / len(ending))})"

    return {
        "is_mortality": is_mortality,
        "died": spelt(0) if is_mortality and died_shown else None,
        "cut_off": spelt(1) if counts[1] and cut_off_shown else None,
        "any_cut_off": bool(counts[1]),
    }
