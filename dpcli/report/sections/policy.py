"""How the policy and the plan came about. Their advice is not here: see `verdict`."""

from dataclasses import dataclass, replace

import numpy as np

from dpcli.artifacts.plan import Planned
from dpcli.artifacts.policy import FittedPolicy
from dpcli.policy.safety import SafetyTest
from dpcli.report.results import Results
from dpcli.report.sections.comparisons import Tests
from dpcli.report.suppression import Count

LISTED_CHANGES = 10


@dataclass(frozen=True)
class CommonChange:
    given: str
    advised: str
    patients: Count


@dataclass(frozen=True)
class Learning:
    method: str
    converged: bool
    doubt: str | None
    changes_nothing: bool
    is_tested: bool
    safety_test: SafetyTest | None
    rules_coverage: float | None  # the share of its expected gain that the short rules keep
    changes: list[CommonChange]  # empty unless held-out patients bear the policy out


@dataclass(frozen=True)
class Planning:
    n_advised: int
    overrides: list[str]
    is_tested: bool


def policy_section(results: Results, tests: Tests) -> Learning | None:
    if (policy := results.record(FittedPolicy)) is None:
        return None
    fit, hide, action = policy.summary, results.suppression, results.glossary.action
    verdicts = {each.main.verdict for each in tests.comparisons if each.kind == "policy"}
    listed = np.flatnonzero(hide.shown_parts([change.patients for change in fit.changes]))
    changes = [
        CommonChange(action(change.given), action(change.advised), change.patients)
        for change in (fit.changes[index] for index in listed[:LISTED_CHANGES])
    ]
    return Learning(
        method=fit.method,
        converged=fit.converged,
        doubt=fit.doubt,
        changes_nothing=not fit.share_changed,
        is_tested=any(each.kind in ("policy", "rules") for each in tests.comparisons),
        safety_test=_named(results, fit.safety_test),
        rules_coverage=fit.rules_coverage,
        changes=changes if verdicts == {"better"} and tests.advice is None else [],
    )


def _named(results: Results, test: SafetyTest | None) -> SafetyTest | None:
    """Only doses are named: an action's label may be rare."""
    if test is None or not results.suppression.is_enough(test.n_patients):
        return None
    glossary = results.glossary
    doses = [part for part in test.parts if part.name in glossary.doses]
    return replace(test, parts=[replace(part, name=glossary.feature(part.name)) for part in doses])


def plan_section(results: Results, tests: Tests) -> Planning | None:
    if (plan := results.record(Planned)) is None:
        return None
    overrides = [results.glossary.phrase(each.text) for each in plan.summary.overrides]
    is_tested = any(each.kind == "plan" for each in tests.comparisons)
    return Planning(plan.summary.n_advised, overrides, is_tested)
