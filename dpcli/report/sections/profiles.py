"""How each feature is spread within each situation: the box plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from dpcli.report.results import Results
from dpcli.report.sections.similarity import ranked_features
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.sites.recording import patients_by_group

N_PROFILES = 12
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # an extreme would be one patient's value


@dataclass(frozen=True, eq=False)
class Profile:
    """One feature in each situation, NaN where it is hidden.

    A row is five quantiles (whisker, box, median, box, whisker), or a flag's share of yes alone.
    """

    name: str
    values: Floats

    @property
    def is_flag(self) -> bool:
        return self.values.shape[1] == 1

    @property
    def middle(self) -> Floats:
        return self.values[:, self.values.shape[1] // 2]

    @property
    def view(self) -> tuple[float, float]:
        return float(np.nanmin(self.values)), float(np.nanmax(self.values))


def list_profiles(
    results: Results, rows: Ints, label: Ints, defining: Sequence[str]
) -> list[Profile]:
    """Describe the cohort's `rows`, which lie in the situations `label`."""
    asked = _asked_for(results)
    profiles: list[Profile] = []
    for name in asked or dict.fromkeys([*defining, *ranked_features(results)]):
        profile = feature_profile(results, name, rows, label)
        if not np.isnan(profile.middle).all() and (
            asked or name in defining or not profile.is_flag
        ):
            profiles.append(profile)
        if len(profiles) == N_PROFILES and not asked:
            break
    return profiles


def _asked_for(results: Results) -> list[str]:
    asked: list[str] = []
    for pattern in results.settings.box_plot:
        matches = [n for n in results.features if n == pattern or fnmatchcase(n, pattern)]
        if not matches:
            raise InputError(f"--box-plot {pattern!r} matches no feature")
        asked += filter(results.may_name, matches)
    return list(dict.fromkeys(asked))


def feature_profile(results: Results, name: str, rows: Ints, label: Ints) -> Profile:
    assert results.cohort is not None
    hide, is_flag = results.suppression, name in results.glossary.flags
    values, patient = results.measured(name)[rows], results.cohort.trajectories.patient[rows]
    numbers = np.unique(label)
    table = np.full((len(numbers), 1 if is_flag else len(QUANTILES)), np.nan)
    for index, number in enumerate(numbers):
        if not (inside := ~np.isnan(values) & (label == number)).any():
            continue
        if not is_flag:
            table[index] = hide.quantiles(values[inside], patient[inside], QUANTILES)
        elif not hide.is_small(
            patients_by_group(values[inside].astype(int), patient[inside], 2)
        ).any():
            table[index] = values[inside].mean()
    table[np.isnan(table[:, 1:-1]).any(axis=1)] = np.nan  # a box needs both its ends
    return Profile(results.glossary.titled(name), table)
