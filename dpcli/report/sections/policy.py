"""What the policy would change, and in which patients."""

from typing import Any

import numpy as np

from dpcli.cohort.advice import Adviser
from dpcli.cohort.transitions import Cohort
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.summary.descriptions import Description, describe
from dpcli.support.precedents import n_distinct

LISTED_CHANGES = 10
DESCRIBED_ACTIONS = 6
DESCRIBED_ROWS = 15_000
LEAST_FIT = 0.5  # of a rule's recall, and of its precision beyond chance; less would mislead


def policy_section(results: Results, adviser: Adviser | None) -> Section:
    fit, hide = results.summary.get("fit_q"), results.suppression
    several = results.summary.get("evaluate", {}).get("n_comparisons", 1) > 1
    if fit is None or (several and adviser is None):
        return None  # an evaluation of several policies carries the summary of just one
    patients = [change["patients"] for change in fit["changes"]]
    listed = np.flatnonzero(hide.shown_parts(patients))[:LISTED_CHANGES]
    shares = [fit["share_changed"], fit["share_deferred"], fit["share_agrees"]]
    shares = hide.shares(shares, [sum(patients), *map(results.patients_behind, shares[1:])])
    cohort = results.cohort
    return {
        "converged": fit["converged"],
        "doubt": fit["doubt"],
        "shares": shares,
        "changes": [_change(results, fit["changes"][index], fit["n_rows"]) for index in listed],
        "has_more": len(listed) < len(patients),
        "reasons": [] if None in shares else _reasons(results, fit),
        "rules": _rules(results, cohort.train, adviser) if cohort and adviser and patients else [],
    }


def _change(results: Results, change: dict[str, Any], n_rows: int) -> dict[str, Any]:
    return {
        "given": results.glossary.action(change["from"]),
        "advised": results.glossary.action(change["to"]),
        "share": change["rows"] / n_rows,
        "patients": results.suppression.count(change["patients"], of=results.n_training_patients),
    }


def _reasons(results: Results, fit: dict[str, Any]) -> list[tuple[str, float]]:
    reasons = [(reason, rows / fit["n_rows"]) for reason, rows in fit["reasons"].items()]
    reasons.sort(key=lambda item: -item[1])
    shown = results.suppression.shown_parts([results.patients_behind(s) for _, s in reasons])
    return [reason for reason, ok in zip(reasons, shown, strict=True) if ok]


def _rules(results: Results, train: Cohort, adviser: Adviser) -> list[dict[str, Any]]:
    """Describe, as clusters are described, the rows in which each common advice is given."""
    rng = np.random.default_rng(results.settings.seed)
    order = rng.permutation(train.trajectory[-1] + 1)
    sample = train.subset(order[train.trajectory] < len(order) * DESCRIBED_ROWS / len(train))
    advice = adviser.advise(sample)
    chosen, patient = advice.chosen[: len(sample)], sample.trajectories.patient
    patients = np.array([n_distinct(patient[rows]) for rows in chosen.T])
    commonest = np.argsort(-chosen.sum(axis=0), kind="stable")[:DESCRIBED_ACTIONS]
    actions = [a for a in commonest if patients[a] >= max(results.settings.min_count, 1)]
    group = np.full(len(sample), len(actions) + 1)
    for number, action in enumerate(actions, 1):
        group[chosen[:, action]] = number
    states = sample.states(adviser.features)[: len(sample)]
    rules = describe(states, adviser.features, group, rng)
    return [
        {
            "advised": results.glossary.action(advice.labels[action]),
            "when": results.glossary.phrase(rule.text),
            "precision": rule.precision,
            "recall": rule.recall,
        }
        for action, rule in zip(actions, rules, strict=False)
        if rule.features and _fits(rule, chance=chosen[:, action].mean())
    ]


def _fits(rule: Description, chance: float) -> bool:
    return rule.recall >= LEAST_FIT and rule.precision >= chance + LEAST_FIT * (1 - chance)
