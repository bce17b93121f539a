"""What `evaluate` scores, on which patients, and with which features and discount."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.features import Features, choose_features
from dpcli.cohort.transitions import Cohort
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.io.columns import ADDED_BY_STEPS, ROLES, as_text, label_texts, require_numbers
from dpcli.io.containers import Archive, Table
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError

UNTRAINED = np.zeros(0, np.uint64)


def gather_advisers(
    cohort: Cohort | None, policies: Mapping[str, Archive], settings: EvaluateSettings
) -> dict[str, Adviser]:
    table = cohort.table if cohort else None
    named = [(name, _stored_adviser(archive, table)) for name, archive in policies.items()]
    for text in settings.always:
        label = _known_label(cohort, text) if cohort else text
        named.append((f"always {label}", Adviser(partial(_always, label), None, [], UNTRAINED)))
    for name in settings.policy_column:
        named.append((f"column {name}", Adviser(partial(_from_column, name), None, [], UNTRAINED)))
    if not named:
        raise InputError("nothing to evaluate: give --policy, --always or --policy-column")
    if len(dict(named)) < len(named):
        raise InputError("a policy is given twice")
    return dict(named)


def _stored_adviser(archive: Archive, table: Table | None) -> Adviser:
    archive.require("policy", "plan")
    if archive.header.kind == "plan":
        from dpcli.artifacts.plan_advice import plan_adviser

        return plan_adviser(archive, table)
    from dpcli.artifacts.stored_policy import policy_adviser

    return policy_adviser(archive)


def _known_label(cohort: Cohort, text: str) -> str:
    labels = label_texts(cohort.labels)
    number = as_text(pl.Series([text]).cast(pl.Float64, strict=False)).item()
    for spelling in (text, number, text.lower()):
        if spelling in labels:
            return str(spelling)
    raise InputError(
        f"--always {text!r} is not among the table's actions: {', '.join(labels[:30])}"
    )


def _always(label: str, cohort: Cohort) -> Advice:
    return Advice([label], np.ones((cohort.trajectories.n_states, 1), bool))


def _from_column(name: str, cohort: Cohort) -> Advice:
    column = cohort.column(name)
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise InputError(f"column {name!r} must hold one action per row, or null to defer")
    advised, labels = as_text(column), label_texts(cohort.labels)
    codes = advised.replace_strict(labels, range(len(labels)), default=len(labels)).to_numpy()
    given = advised.is_not_null().to_numpy()
    everywhere = label_texts(Cohort(cohort.table, *2 * [np.arange(len(cohort.table.frame))]).labels)
    if given.any() and not advised.is_in(everywhere).any():
        raise InputError(
            f"column {name!r} holds none of the table's actions; "
            f"use the labels {', '.join(everywhere[:30])}, or null to defer"
        )
    chosen = (codes[:, None] == np.arange(len(labels) + 1)) & given[:, None]
    # An explicit next state has no advice of its own, so it keeps its row's.
    leading_on = np.flatnonzero(cohort.trajectories.next_state >= len(cohort))
    return Advice([*labels, max(labels, key=len) + "?"], np.vstack([chosen, chosen[leading_on]]))


def aligned(mask: Bools, advice: Advice, cohort: Cohort) -> Bools:
    """Reorder one of `advice`'s masks to the cohort's actions, plus a column for all others."""
    positions = {text: position for position, text in enumerate(label_texts(cohort.labels))}
    moved = np.zeros((len(mask), len(positions) + 1), bool)
    for column, text in enumerate(label_texts(advice.labels)):
        moved[:, positions.get(text, -1)] |= mask[:, column]
    return moved


def held_out(
    cohort: Cohort, advisers: Mapping[str, Adviser], settings: EvaluateSettings
) -> tuple[Bools, int]:
    """Mark the rows to score on, and count the trajectories left out as seen in training.

    A patient whom any of the policies saw is left out for all, so that they stay comparable.
    """
    trajectories = cohort.trajectories
    seen = np.zeros(trajectories.n_patients, bool)
    for adviser in advisers.values():
        if len(adviser.trained_on):
            matches = np.isin(cohort.fingerprints(adviser.features), adviser.trained_on)
            seen[trajectories.patient[trajectories.is_first][matches]] = True
    wanted = ~cohort.is_train
    if settings.all_rows or not wanted.any():
        wanted = np.ones(len(cohort), bool)
    left_out = wanted & seen[trajectories.patient]
    return wanted & ~left_out, int((left_out & trajectories.is_first).sum())


def check_features(cohort: Cohort, policies: Mapping[str, Archive]) -> None:
    for archive in policies.values():
        if "features" in archive.header.fitted:
            Features.from_json(archive.header.fitted["features"]).check(cohort)


def adjusted_for(
    cohort: Cohort, policies: Mapping[str, Archive], settings: EvaluateSettings
) -> list[str]:
    """Return the features of the fitted models: those chosen for training, unless overridden."""
    stored = [artifact.header.fitted.get("features") for artifact in policies.values()]
    stored = stored or [cohort.table.header.fitted.get("features")]
    names = {name for entry in stored if entry for name in Features.from_json(entry).names}
    if names and not (settings.features or settings.exclude):
        return sorted(names)
    advice = [name for name in settings.policy_column if name not in ROLES + ADDED_BY_STEPS]
    table = replace(cohort.table, frame=cohort.table.frame.drop(advice))
    wanted = {"features": settings.features or sorted(names)}
    return choose_features(replace(cohort, table=table), settings.model_copy(update=wanted)).names


def discount(advisers: Mapping[str, Adviser], settings: EvaluateSettings) -> float | None:
    """Return the discount that was asked for or that the policies agree on, if there is one."""
    own = {adviser.gamma for adviser in advisers.values()} - {None}
    if settings.gamma is None and len(own) > 1:
        raise InputError("the policies were trained with different discounts; set --gamma")
    return settings.gamma or next(iter(own), None)


def known_propensities(cohort: Cohort) -> Floats | None:
    if "propensity" not in cohort:
        return None
    column, acted = cohort.column("propensity"), cohort.trajectories.action >= 0
    remedy = "give the logged action's probability on every row, or drop the column to estimate it"
    require_numbers(column.filter(acted), remedy)
    known = np.where(acted, column.cast(pl.Float64).to_numpy(), 1.0)
    if n_bad := ((known < 1e-12) | (known > 1 + 1e-6)).sum():
        raise InputError(
            f"column 'propensity' is 0, or not a probability, in {n_bad} rows; {remedy}"
        )
    return known.clip(max=1)
