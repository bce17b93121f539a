"""Choosing the feature columns of a transition table, and recognising them in another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dpcli.cohort.codebook import CHARTING, Codebook, RecipeOutline
from dpcli.cohort.identifiers import is_identifier
from dpcli.cohort.leaks import final_outcomes, gives_away_outcome, names_an_ending, refuse_leaks
from dpcli.cohort.ranges import Range
from dpcli.cohort.selection import is_vouched_for, is_wanted, matches, require_matches
from dpcli.cohort.transitions import Cohort
from dpcli.io.cells import as_numbers
from dpcli.io.columns import (
    ADDED_BY_STEPS,
    MAX_FEATURES,
    NEXT_PREFIX,
    ROLES,
    UNFAMILIAR,
    find_name,
    is_numeric,
    name_key,
    quoted,
    require_at_most,
)
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import FeatureSettings


@dataclass(frozen=True)
class Features:
    """The features that a step was fitted on: names, and ranges that give no patient away."""

    names: list[str]
    ranges: dict[str, Range] = field(default_factory=dict)
    previous: list[str] = field(default_factory=list)  # those that say what is already running
    totals: list[str] = field(default_factory=list)  # those that sum earlier doses

    @property
    def clinical(self) -> list[str]:
        """The features that describe the patient or the treatment, and not the charting."""
        return [name for name in self.names if Codebook().describe(name).kind not in CHARTING]

    def check(self, cohort: Cohort) -> None:
        """Refuse a table whose features are absent, or on another scale than in training."""
        cohort.require_features(self.names)
        refuse_rescaled(
            [
                name
                for name, seen in self.ranges.items()
                if seen.is_rescaled(_values(cohort, name), cohort.trajectory)
            ]
        )

    def is_unfamiliar(self, cohort: Cohort) -> Bools:
        """Mark the rows that `prepare` could not read, or that lie far outside training."""
        unfamiliar = np.zeros(len(cohort), bool)
        if UNFAMILIAR in cohort:
            unfamiliar |= _values(cohort, UNFAMILIAR) == 1
        for name, seen in self.ranges.items():
            unfamiliar |= seen.is_outside(_values(cohort, name))
        return unfamiliar


def refuse_rescaled(names: Sequence[str]) -> None:
    if names:
        raise InputError(
            f"nearly all values of {quoted(names)} are on another scale than in the training "
            "data; convert them to the same unit or coding"
        )


def has_role(name: str, columns: Sequence[str]) -> bool:
    """Say whether a column is reserved, or is another column's explicit next value."""
    return name in ROLES + ADDED_BY_STEPS or (
        name.startswith(NEXT_PREFIX)
        and find_name(name.removeprefix(NEXT_PREFIX), columns) is not None
    )


def passed_through(columns: Sequence[str]) -> list[str]:
    """Return the columns that `prepare` copied but did not make features.

    It writes them after `is_unfamiliar`, so they are known even where the header has been lost.
    """
    if UNFAMILIAR not in columns or "split" not in columns:
        return []
    after = columns[columns.index(UNFAMILIAR) + 1 :]
    return [name for name in after if not has_role(name, columns)]


def choose_features(cohort: Cohort, settings: FeatureSettings) -> Features:
    """Return the numeric and boolean columns without a role, sorted by name.

    Identifiers are left out, and a column that gives away the outcome is refused.
    """
    recipe = cohort.codebook.recipe
    names = _prepared_features(recipe, settings) if recipe else _raw_features(cohort, settings)
    if not names:
        raise InputError(
            "no numeric or boolean column is left to be a feature; check --features and "
            "--exclude, or encode text columns with `dpcli prepare`"
        )
    cohort.require_features(names)
    names.sort(key=name_key)
    train = cohort.train
    kinds = {name: cohort.codebook.describe(name).kind for name in names}
    return Features(
        names,
        ranges={name: Range.fit(_values(train, name), train.trajectories) for name in names},
        previous=[name for name in names if kinds[name] == "previous"],
        totals=[name for name in names if kinds[name] in ("total", "recent")],
    )


def _prepared_features(recipe: RecipeOutline, settings: FeatureSettings) -> list[str]:
    """`prepare` has vetted these. A source column's name stands for all that was made from it."""
    sources, applied = recipe.features, recipe.settings
    wanted = [] if settings.features == applied.features else settings.features
    unwanted = [pattern for pattern in settings.exclude if pattern not in applied.exclude]
    require_matches({"features": wanted, "exclude": unwanted}, [*sources, *recipe.columns])
    return [
        name
        for name, source in sources.items()
        if any(matches(alias, wanted or ["*"]) for alias in (name, source))
        and not any(matches(alias, unwanted) for alias in (name, source))
    ]


def _raw_features(cohort: Cohort, settings: FeatureSettings) -> list[str]:
    frame, trajectories = cohort.table.frame, cohort.trajectories
    columns = frame.columns
    require_matches(settings.model_dump(include={"features", "exclude", "keep"}), columns)
    wanted = [name for name in columns if not has_role(name, columns) and is_wanted(name, settings)]
    unvetted = set(passed_through(columns)).intersection(wanted)
    if carried := sorted(name for name in unvetted if not is_vouched_for(name, settings)):
        note(f"Left out as not vetted by `prepare` (--keep uses one): {quoted(carried)}")
        wanted = [name for name in wanted if name not in carried]
    require_at_most(MAX_FEATURES, len(wanted), "features", "narrow them with --features")
    outcomes = final_outcomes(cohort)
    names, identifiers, leaks = [], [], {}
    for name in wanted:
        if not is_numeric(frame[name]):
            continue
        column = cohort.column(name)
        if is_identifier(column, trajectories) and not is_vouched_for(name, settings):
            identifiers.append(name)
            continue
        names.append(name)
        if not matches(name, settings.keep) and gives_away_outcome(column, trajectories, outcomes):
            leaks[name] = "gives away the outcome"
        elif not matches(name, settings.keep) and names_an_ending(column, trajectories):
            leaks[name] = "seems to say how the stay ended"
    refuse_leaks(leaks)
    if identifiers:
        note(f"Left out as identifiers (--keep uses one): {quoted(identifiers)}")
    if text := [name for name in wanted if not is_numeric(frame[name])]:
        note(f"Left out as not numeric (`dpcli prepare` encodes categories): {quoted(text)}")
    return names


def _values(cohort: Cohort, name: str) -> Floats:
    return as_numbers(cohort.column(name)).to_numpy()
