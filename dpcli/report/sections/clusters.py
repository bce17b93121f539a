"""How the situations were found, and how each feature is spread in them."""

from dataclasses import dataclass, field

import numpy as np

from dpcli.report import layout
from dpcli.report.results import Results
from dpcli.report.sections.profiles import Profile, list_profiles
from dpcli.report.sections.situations import Situations
from dpcli.runtime.arrays import Floats, Ints
from dpcli.summary.partition import Quality

FEWEST_MAP_POINTS = 10


@dataclass(frozen=True, eq=False)
class MapSample:
    """Single patients' states, for a figure whose axes mean nothing. It stays off the page."""

    points: Floats
    cluster: Ints
    seed: int


@dataclass(frozen=True)
class Clustering:
    fitted_k: int
    sweep: list[Quality]
    stability: float | None
    merges: list[list[int]]
    numbers: list[int] = field(default_factory=list)  # of the situations in `profiles`
    profiles: list[Profile] = field(default_factory=list)
    sample: MapSample | None = None


def clusters_section(
    results: Results, label: Ints | None, situations: Situations | None
) -> Clustering | None:
    if results.clustered is None or situations is None or not situations.cards:
        return None
    fit, cohort = results.clustered.summary, results.cohort
    found = fit.fitted_k, fit.sweep if len(fit.sweep) > 1 else [], fit.stability
    numbers = [card.number for card in situations.described]
    if label is None or cohort is None or not numbers:
        return Clustering(*found, fit.suggested_merges)
    rows = np.flatnonzero(np.isin(label, numbers))
    defining = [n for card in situations.described for n in card.features if n in results.features]
    profiles = list_profiles(results, rows, label[rows], defining)
    seed, kernel, sample = results.settings.seed, results.clustered.dps.kernel, None
    rng = np.random.default_rng(seed)
    chosen = rows[layout.sample_for_map(label[rows], cohort.trajectories.patient[rows], rng)]
    if len(chosen) >= FEWEST_MAP_POINTS:
        states = cohort.table.frame.select(kernel.features)[cohort.rows[chosen]]
        sample = MapSample(kernel.embed(states.to_numpy().astype(np.float32)), label[chosen], seed)
    return Clustering(*found, fit.suggested_merges, numbers, profiles, sample)
