"""The questions that one run of `evaluate` asks. Each function returns its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpcli.cohort.codebook import CHARTING
from dpcli.evaluation.answers import Comparison, compare, decide
from dpcli.evaluation.assessment import cross_check
from dpcli.evaluation.comparisons import interaction_p_value
from dpcli.evaluation.emulation import Emulation, Regime, Reward
from dpcli.evaluation.findings import Finding, family_of
from dpcli.evaluation.groups import Choice
from dpcli.evaluation.markov import action_memory, outcome_memory
from dpcli.evaluation.study import Study
from dpcli.runtime.arrays import Bools

Regimes = Mapping[str, Regime]
AGAINST_USUAL_CARE = "against usual care"
LEAST_CHANCE_IF_TRIMMED = 0.1


def main_comparisons(study: Study, regimes: Regimes, versus: str | None) -> list[Comparison]:
    main = study.outcomes[0]
    emulation, reward = models = study.models(main)
    of_actions = action_memory(emulation.usual())
    of_outcomes = outcome_memory(emulation.usual(), emulation.outcome(reward))
    return [
        comparison.asking(
            markov_action=of_actions.size,
            markov_action_fails=bool(of_actions.matters),
            markov_outcome=of_outcomes.size,
            markov_outcome_fails=bool(of_outcomes.matters),
        )
        for comparison in compare(models, main, regimes, versus, repeat=True)
    ]


def other_estimators(study: Study, regime: Regime, main: Comparison) -> list[Finding]:
    """These compare with usual care, whatever the main row compares with."""
    emulation, reward = study.models(study.outcomes[0])
    asked = replace(main.question, primary=False, versus=None)
    return [
        row
        for name, (found, ess) in cross_check(emulation, regime, reward, main.found).items()
        for row in decide(
            [Comparison.of(replace(asked, estimator=name, ess=ess), main.endpoint, found)]
        )
    ]


def against_usual_care(main: Sequence[Comparison]) -> list[Finding]:
    changes = {"primary": False, "versus": None, "analysis": AGAINST_USUAL_CARE}
    return decide(
        [Comparison.of(each.question, each.endpoint, each.found).asking(**changes) for each in main]
    )


def other_outcomes(study: Study, regimes: Regimes, versus: str | None) -> list[Finding]:
    families: dict[object, list[Comparison]] = {}
    for outcome in study.outcomes[1:]:
        found = compare(study.models(outcome), outcome, regimes, versus)
        families.setdefault(family_of(found[0].question, study.endpoints), []).extend(found)
    return [row for family in families.values() for row in decide(family)]


def subgroups(
    study: Study, regimes: Regimes, versus: str | None, by: str, groups: Mapping[str, Bools]
) -> list[Finding]:
    main = study.outcomes[0]
    by_group = [
        [
            each.asking(by=by, group=label)
            for each in compare(study.models(main), main, regimes, versus, stays)
        ]
        for label, stays in groups.items()
    ]
    family = []
    for of_policy in zip(*by_group, strict=True):
        p_value = interaction_p_value([each.gain for each in of_policy if not each.objection])
        family += [each.asking(interaction_p_value=p_value) for each in of_policy]
    return decide(family)


def effects_of_choices(study: Study, choices: Sequence[Choice]) -> list[Finding]:
    """Only the first decision in a situation is changed, so who reaches it is not."""
    main, trajectories, family = study.outcomes[0], study.cohort.trajectories, []
    for choice in choices:
        reaches = np.zeros(trajectories.is_first.sum(), bool)
        reaches[trajectories.trajectory[choice.rows]] = True
        regime = study.regime(choice.advice(len(trajectories)))
        name = f"cluster {choice.cluster}: {choice.label}"
        (found,) = compare(study.models(main), main, {name: regime}, stays=reaches)
        family.append(found.asking(cluster=choice.cluster, choice=choice.label))
    return decide(family)


def needs_milder(main: Comparison) -> bool:
    """Say whether it failed for asking what clinicians seldom do, and not for missing outcomes."""
    return (main.found.objection or "").startswith(("poor", "it departs"))


def nearest_milder(
    study: Study, name: str, ladder: Iterator[tuple[str, Regime]]
) -> Comparison | None:
    """Return the first that passes its checks. Its estimate has no say in the choice."""
    main = study.outcomes[0]
    for label, regime in ladder:
        (tried,) = compare(study.models(main), main, {label: regime})
        if tried.objection is None:
            return tried.asking(primary=False, milder_than=name)
    return None


def sensitivity_analyses(study: Study, regimes: Regimes, versus: str | None) -> list[Finding]:
    rows = []
    for label, models, changed, stays in _variants(study, regimes):
        family = compare(models, study.outcomes[0], changed, versus, stays)
        rows += decide([each.asking(primary=False, analysis=label) for each in family])
    return rows


def _variants(
    study: Study, regimes: Regimes
) -> Iterator[tuple[str, tuple[Emulation, Reward], Regimes, Bools | None]]:
    """Models are built one at a time and not kept, since each is as large as the table."""
    main, cohort = study.outcomes[0], study.cohort
    emulation, reward = models = study.models(main)
    trajectories = cohort.trajectories

    def afresh(seed: int = study.seed) -> Study:
        return replace(study, seed=seed, shared={})

    def trimmed(regime: Regime) -> Regime:
        followed, allowed = emulation.adherence(regime, reward), regime.allowed.copy()
        allowed[followed.rows[followed.chance < LEAST_CHANCE_IF_TRIMMED]] = False
        return replace(regime, allowed=allowed)

    label = f"only where usual care follows it {LEAST_CHANCE_IF_TRIMMED:.0%} of the time or more"
    yield label, models, {name: trimmed(regime) for name, regime in regimes.items()}, None
    yield "other folds", afresh(study.seed + 1).models(main), regimes, None
    if emulation.realigned:
        yield "the other --lag", (emulation.realigned, reward), regimes, None
    clinical = [n for n in study.features if cohort.codebook.describe(n).kind not in CHARTING]
    if 0 < len(clinical) < len(study.features):
        narrower = afresh().emulation(trajectories, clinical)
        yield "not adjusted for what was measured when", (narrower, reward), regimes, None
    site = trajectories.site[trajectories.is_first]
    if len(np.unique(site)) > 1:
        yield "without the largest site", models, regimes, site != np.bincount(site).argmax()
        as_one = afresh().emulation(replace(trajectories, site=np.zeros_like(trajectories.site)))
        yield "not adjusted for site", (as_one, reward), regimes, None
    is_lost = trajectories.is_last & ~trajectories.terminal
    if is_lost.any() and main.endpoint.kind == "mortality":
        ended = replace(
            trajectories, terminal=trajectories.is_last, is_observed=np.ones_like(is_lost)
        )
        complete = afresh().emulation(ended)
        for words, value in (("every", -1.0), ("no", 1.0)):
            filled = replace(reward, values=np.where(is_lost, value, reward.values))
            label = f"{main.endpoint.name} in {words} stay whose outcome is unknown"
            yield label, (complete, filled), regimes, None
