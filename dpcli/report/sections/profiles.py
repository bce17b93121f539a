"""How each feature is spread within each cluster: the box plots."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import MEASURED_SUFFIX
from dpcli.report.drawing import Chart, sheets
from dpcli.report.figures.clusters import Profile, box_plots
from dpcli.report.results import Results
from dpcli.report.roster import Cluster
from dpcli.report.sections.similarity import ranked_features
from dpcli.runtime.arrays import Ints
from dpcli.runtime.errors import InputError
from dpcli.support.precedents import n_distinct

N_PROFILES = 12
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # an extreme would be one patient's value


def profile_charts(
    results: Results, clusters: Sequence[Cluster], cohort: Cohort, rows: Ints, label: Ints
) -> list[Chart]:
    """Draw the cohort's `rows`, which lie in the clusters `label`."""
    numbers = np.unique(label).tolist()
    named = {name for each in clusters if each.rule for name in each.rule["features"]}
    asked = _asked_for(results)
    profiles: list[Profile] = []
    for name in asked or sorted(ranked_features(results), key=lambda name: name not in named):
        profile = feature_profile(results, cohort, name, rows, label)
        is_flag = profile.values.shape[1] == 1
        if not np.isnan(profile.values).all() and (asked or name in named or not is_flag):
            profiles.append(profile)
        if len(profiles) == N_PROFILES and not asked:
            break
    per_sheet = 12 if len(numbers) <= 24 else 6
    title = "Features of each cluster"
    return sheets("box-plots", title, profiles, per_sheet, lambda sheet: box_plots(sheet, numbers))


def _asked_for(results: Results) -> list[str]:
    asked, names = [], results.fitted["features"]["names"]
    for pattern in results.settings.box_plot:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"--box-plot {pattern!r} matches no feature")
        asked += matches
    return list(dict.fromkeys(asked))


def feature_profile(
    results: Results, cohort: Cohort, name: str, rows: Ints, label: Ints
) -> Profile:
    """Leave out the values filled in before any measurement, which would all be the median."""
    values, patient = cohort.states([name])[rows, 0], cohort.trajectories.patient[rows]
    measured = np.ones(len(rows), bool)
    if (indicator := f"{name}_ever{MEASURED_SUFFIX}") in cohort:
        measured = cohort.states([indicator])[rows, 0] > 0
    is_flag = bool(np.isin(values, (0, 1)).all())
    numbers = np.unique(label)
    table = np.full((len(numbers), 1 if is_flag else len(QUANTILES)), np.nan)
    for index, number in enumerate(numbers):
        inside = measured & (label == number)
        groups = [inside & (values == 0), inside & (values == 1)] if is_flag else [inside]
        patients = [n_distinct(patient[group]) for group in groups]
        if inside.any() and not results.suppression.is_small(patients).any():
            table[index] = (
                values[inside].mean() if is_flag else np.quantile(values[inside], QUANTILES)
            )
    seen = values[measured & np.isin(label, numbers[~np.isnan(table[:, 0])])]
    overall = (seen.mean() if is_flag else np.median(seen)) if len(seen) else np.nan
    return Profile(results.glossary.phrase(name), table, float(overall))
