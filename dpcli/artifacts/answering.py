"""Putting every question to a table or a simulator, in the order in which the rows are written."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpcli.artifacts.candidates import Entrant
from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.evaluation import Balance, Candidate
from dpcli.evaluation import questions
from dpcli.evaluation.answers import IS_REFERENCE, Comparison, decide
from dpcli.evaluation.assessment import Assessment
from dpcli.evaluation.emulation import Regime
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Finding, heeding_controls
from dpcli.evaluation.groups import baseline_groups, situation_choices
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.evaluation.study import Study
from dpcli.io.columns import SITE, name_key
from dpcli.runtime.errors import blaming
from dpcli.simulators.truth import TrueValue
from dpcli.stats.estimate import Estimate

# From the nearest to the mildest.
GRACES, NUDGES = (1, 2, 4), (8.0, 4.0, 2.0)


def answer(
    study: Study,
    entrants: Sequence[Entrant],
    regimes: Mapping[str, Regime],
    settings: EvaluateSettings,
) -> tuple[list[Finding], list[Candidate]]:
    """Return the rows, and the policies with their balance and any milder stand-ins."""
    groups = {}
    for text in settings.by:
        with blaming(f"--by {text!r}"):
            by = SITE if _means_site(text, study) else text
            groups[by] = baseline_groups(study.cohort, by)
    choices = list(situation_choices(study.cohort)) if settings.choices else []
    main = questions.main_comparisons(study, regimes, settings.versus) if entrants else []
    rows, candidates = [], []
    for entrant, comparison, row in zip(entrants, main, decide(main), strict=True):
        candidate = entrant.candidate
        if not (candidate.strategy and candidate.strategy.member):
            rows += questions.other_estimators(study, regimes[candidate.name], comparison)
        rows.append(row)
        candidates.append(replace(candidate, balance=_balance(study, comparison)))
    for candidate, comparison in zip(list(candidates), main, strict=True):
        if questions.needs_milder(comparison):
            tried: dict[str, Candidate] = {}
            ladder = _ladder(study, candidate, regimes[candidate.name], tried)
            if milder := questions.nearest_milder(study, candidate.name, ladder):
                rows += decide([milder])
                candidates.append(tried[milder.question.policy])
    if settings.versus is not None:
        rows += questions.against_usual_care(main)
    if entrants:
        rows += questions.other_outcomes(study, regimes, settings.versus)
        for by, members in groups.items():
            rows += questions.subgroups(study, regimes, settings.versus, by, members)
        if settings.sensitivity:
            rows += questions.sensitivity_analyses(study, regimes, settings.versus)
    rows += questions.effects_of_choices(study, choices)
    return heeding_controls(rows, study.endpoints), candidates


def _means_site(text: str, study: Study) -> bool:
    prepared = Prepared.carried_by(study.cohort.table)
    names = ("site", SITE, prepared.recipe.settings.site if prepared else None)
    return SITE in study.cohort and name_key(text) in map(name_key, filter(None, names))


def _balance(study: Study, comparison: Comparison) -> list[Balance]:
    if (found := comparison.found.balance) is None:
        return []
    # The columns of history that follow the features have no names.
    differences = zip(study.features, found.before.tolist(), found.after.tolist(), strict=False)
    return [Balance(name, round(before, 4), round(after, 4)) for name, before, after in differences]


def _ladder(
    study: Study, candidate: Candidate, regime: Regime, tried: dict[str, Candidate]
) -> Iterator[tuple[str, Regime]]:
    """Yield ever milder versions, and record each in `tried`. Any policy can be made a nudge."""
    strategy = candidate.strategy if candidate.kind == "strategy" else None
    base = replace(candidate, milder_than=candidate.name, balance=[], strategy=None)
    for grace in GRACES if strategy else ():
        assert strategy
        name, milder = f"{candidate.name} with grace +{grace}", strategy.milder(grace=grace)
        tried[name] = replace(base, name=name, strategy=milder)
        yield name, study.regime(milder.advise(study.cohort))
    own = np.full(len(regime.allowed), np.inf) if regime.odds is None else regime.odds
    for odds in NUDGES:
        name = f"{candidate.name} as a nudge of odds {odds:g}"
        tried[name] = replace(base, name=name, strategy=strategy and strategy.milder(odds=odds))
        yield name, replace(regime, odds=own.clip(1 / odds, odds))


def true_rows(
    truths: Mapping[str, TrueValue], endpoint: Endpoint, versus: str | None = None
) -> list[Finding]:
    """Return a simulator's answers. Any error comes from the number of stays simulated."""
    family = []
    for name, truth in truths.items():
        # Rounding error is no gain.
        gain = Estimate.from_error(round(truth.gain, 12), truth.gain_error)
        # The errors of made-up estimates add as they are, so this gives the value its own.
        usual = Estimate.from_error(truth.usual_care, truth.value_error - truth.gain_error)
        found = Assessment(usual, gain, (-math.inf, math.inf), None)
        asked = Finding(
            policy=name, estimator="simulator", primary=True, outcome=endpoint.name, versus=versus
        )
        comparison = Comparison.of(asked, endpoint, found)
        if name == versus:
            comparison = replace(comparison, gain=gain * 0, objection=IS_REFERENCE)
        elif versus is not None:
            other = truths[versus]
            error = math.hypot(truth.gain_error, other.gain_error)
            comparison = replace(
                comparison, gain=Estimate.from_error(round(truth.gain - other.gain, 12), error)
            )
        family.append(comparison)
    return decide(family, are_paired=False)
