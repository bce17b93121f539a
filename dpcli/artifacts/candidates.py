"""What `evaluate` scores, on which patients, and adjusted for which features."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.evaluation import Candidate
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.cohort.advice import Advice, Adviser, always, from_column, known_label
from dpcli.cohort.conditions import columns_read
from dpcli.cohort.features import Features, choose_features
from dpcli.cohort.transitions import Cohort
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.io.columns import ADDED_BY_STEPS, ROLES, is_numeric, is_usable, quoted
from dpcli.io.containers import Archive, Artifact
from dpcli.io.storage import digest
from dpcli.policy.strategy import Strategy, parse_family
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError, blaming
from dpcli.sites.recording import dose_levels, records

# A policy or a plan, a strategy, or a strategy file as `tomllib` reads it.
Scorable = Archive | Strategy | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Entrant:
    candidate: Candidate
    adviser: Adviser
    archive: Archive | None = None


def gather(
    cohort: Cohort | None, policies: Mapping[str, Scorable], settings: EvaluateSettings
) -> list[Entrant]:
    """Check everything that is to be scored against the table, before any work is done."""
    entrants = []
    for name, policy in policies.items():
        if isinstance(policy, Archive):
            entrants.append(_stored(name, policy, cohort, settings))
        else:
            entrants += _strategies(name, policy, cohort)
    for text in settings.always:
        with blaming("--always"):
            label = known_label(text, cohort.labels) if cohort else text
        entrants.append(Entrant(Candidate(name=f"always {label}", kind="always"), always(label)))
    for name in settings.policy_column:
        entrants.append(Entrant(Candidate(name=f"column {name}", kind="column"), from_column(name)))
    names = [entrant.candidate.name for entrant in entrants]
    if not names and not settings.choices:
        raise InputError(
            "nothing to evaluate: give --policy, --strategy, --always or --policy-column"
        )
    if len(set(names)) < len(names):
        raise InputError("a policy is given twice")
    if settings.versus is not None and (settings.versus not in names or len(names) < 2):
        raise InputError(
            f"--versus must name one of two or more policies; these are {quoted(names)}"
        )
    return entrants


def _stored(
    name: str, archive: Archive, cohort: Cohort | None, settings: EvaluateSettings
) -> Entrant:
    from dpcli.artifacts import plan_advice, stored_policy

    archive.require("policy", "plan")
    if cohort and (features := _features_of(archive)):
        features.check(cohort)
    candidate = Candidate(name=name, kind="policy", digest=digest(archive))
    if archive.header.kind == "plan":
        candidate = replace(candidate, kind="plan")
        adviser = plan_advice.plan_adviser(archive, cohort.table if cohort else None)
    elif settings.rules_only:
        adviser = stored_policy.rules_adviser(archive)
        candidate = replace(candidate, kind="rules", strategy=stored_policy.short_strategy(archive))
    else:
        adviser = stored_policy.policy_adviser(archive)
    return Entrant(replace(candidate, is_cross_fitted=adviser.is_cross_fitted), adviser, archive)


def _strategies(
    stem: str, given: Strategy | Mapping[str, Any], cohort: Cohort | None
) -> Iterator[Entrant]:
    with blaming(f"strategy {stem!r}"):
        family = {stem: given} if isinstance(given, Strategy) else parse_family(stem, given)
    for name, strategy in family.items():
        if cohort:
            with blaming(f"strategy {name!r}"):
                strategy.check(cohort)
        candidate = Candidate(name=name, kind="strategy", strategy=strategy)
        yield Entrant(candidate, strategy.adviser(cohort))


def scored_rows(
    cohort: Cohort, entrants: Sequence[Entrant], settings: EvaluateSettings
) -> tuple[Bools, int]:
    """Mark the rows to score on, and count the trajectories left out as seen in training.

    A patient whom any of the policies saw is left out for all, so that they stay comparable.
    """
    trajectories = cohort.trajectories
    seen = np.zeros(trajectories.n_patients, bool)
    for adviser in (entrant.adviser for entrant in entrants):
        if len(adviser.trained_on):
            matches = np.isin(cohort.fingerprints(adviser.features), adviser.trained_on)
            seen[trajectories.patient[trajectories.is_first][matches]] = True
    wanted = ~cohort.is_train
    if settings.all_rows or not wanted.any() or _needs_no_split(cohort, entrants):
        wanted = np.ones(len(cohort), bool)
    left_out = wanted & seen[trajectories.patient]
    return wanted & ~left_out, int((left_out & trajectories.is_first).sum())


def _needs_no_split(cohort: Cohort, entrants: Sequence[Entrant]) -> bool:
    """A split that `prepare` made unasked is for learning, and would waste most of the patients."""
    prepared = Prepared.carried_by(cohort.table)
    if prepared is None or prepared.summary.has_own_split:
        return False
    asked = [entrant for entrant in entrants if entrant.candidate.kind != "always"]
    return (bool(asked) or not entrants) and all(
        entrant.adviser.is_cross_fitted
        or (entrant.candidate.kind == "strategy" and not len(entrant.adviser.trained_on))
        for entrant in asked
    )


def adjusted_for(
    cohort: Cohort, entrants: Sequence[Entrant], settings: EvaluateSettings
) -> list[str]:
    """Return all that `prepare` vetted or a policy was trained on, and all that strategies read."""
    trained: list[Artifact] = [entrant.archive for entrant in entrants if entrant.archive]
    trained = trained or [cohort.table]
    names = {name for each in filter(None, map(_features_of, trained)) for name in each.names}
    is_narrowed, is_prepared = settings.features or settings.exclude, cohort.codebook.recipe
    if is_narrowed or is_prepared or not names:
        advice = [name for name in settings.policy_column if name not in ROLES + ADDED_BY_STEPS]
        table = replace(cohort.table, frame=cohort.table.frame.drop(advice, strict=False))
        if not (settings.features or is_prepared):
            settings = settings.model_copy(update={"features": sorted(names)})
        chosen = set(choose_features(replace(cohort, table=table), settings).names)
        names = chosen if is_narrowed else names | chosen
    columns = [*cohort.table.frame.columns, "step"]
    for strategy in filter(None, (entrant.candidate.strategy for entrant in entrants)):
        read = set(columns_read(strategy.conditions, columns)) - {*ROLES, *ADDED_BY_STEPS}
        names |= {name for name in read if _is_complete(cohort, name)}
    return sorted(names)


def _is_complete(cohort: Cohort, name: str) -> bool:
    column = cohort.column(name)
    return is_numeric(column) and bool(is_usable(column).all())


def recorded_rows(whole: Cohort, cohort: Cohort, advice: Iterable[Advice]) -> Bools:
    """Mark the cohort's rows at sites that record every dose that any of the advice constrains.

    Elsewhere a zero means "unknown". `advice` is over the cohort's labels.
    """
    recording = np.ones(max(len(whole.site_labels), 1), bool)
    if whole.doses and len(recording) > 1:
        levels = np.array([whole.doses.levels[str(label)] for label in cohort.labels])
        masks, everyone = [each.chosen for each in advice], whole.trajectories
        for dose, given in enumerate(dose_levels(whole).T):
            if not masks or any(_constrains(mask, levels, dose) for mask in masks):
                recording &= records(everyone.site, everyone.patient, given > 0)
    return recording[cohort.trajectories.site]


def _constrains(chosen: Bools, levels: Ints, dose: int) -> bool:
    """Say whether the advice tells apart any two actions that differ in this dose alone."""
    others = np.delete(levels, dose, axis=1)
    twin = (others[:, None] == others).all(axis=2).argmax(axis=1)
    is_alone = (twin == np.arange(len(twin))).all()
    return is_alone or any((chosen[:, a] != chosen[:, b]).any() for a, b in enumerate(twin))


def discount(entrants: Sequence[Entrant], settings: EvaluateSettings) -> float | None:
    """Return the discount that was asked for or that the policies agree on, if there is one."""
    own = {entrant.adviser.gamma for entrant in entrants} - {None}
    if settings.gamma is None and len(own) > 1:
        raise InputError("the policies were trained with different discounts; set --gamma")
    return settings.gamma or next(iter(own), None)


def _features_of(artifact: Artifact) -> Features | None:
    kernel = LearnedKernel.carried_by(artifact)
    return kernel.features if kernel else None
