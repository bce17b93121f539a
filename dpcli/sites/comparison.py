"""Comparing groups on each treatment, in all rows and in each situation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.sites.effects import Effects, Treated, group_effects, recalibrated
from dpcli.sites.recording import patients_by_group, records
from dpcli.stats.folds import cross_fit, patient_folds
from dpcli.stats.learner import ROWS_PER_BLOCK, Sample, fit_choice

N_FOLDS = 3
RAREST = 1e-4  # no row's treatment is taken to be more certain than this


@dataclass(frozen=True, eq=False)
class Population:
    """One entry per row."""

    states: Floats  # the case mix
    patient: Ints
    site: Ints
    group: Ints  # 0, 1, ...; -1 where unknown
    cluster: Ints  # 0 outside the situations
    is_counted: Bools

    @property
    def n_groups(self) -> int:
        return int(self.group.max()) + 1

    @property
    def crosses_sites(self) -> bool:
        """Say whether most rows are at a site with several groups, as with years, not regions."""
        site, group = self.site[self.is_counted], self.group[self.is_counted]
        n_groups = patients_by_group(site, group, int(self.site.max()) + 1)
        return bool(self.site.any() and (n_groups[site] > 1).mean() > 0.5)


@dataclass(frozen=True, eq=False)
class Treatment:
    name: str
    event: str
    is_treated: Bools
    is_any: Bools  # some of it was recorded, if not enough to count as treated


@dataclass(frozen=True, eq=False)
class Comparison:
    """Of one treatment, in all rows or one situation. Arrays have an entry per group."""

    treatment: Treatment
    cluster: int | None
    rows: Ints
    observed: Ints
    patients: Ints
    patients_treated: Ints
    patients_untreated: Ints
    is_recording: Bools
    n_patients: int  # in the groups that record it
    effects: Effects | None = None  # of the groups that are `compared`
    crude: Effects | None = None  # with no adjustment

    @property
    def compared(self) -> Bools:
        return self.is_recording & (self.rows > 0)


def comparisons(population: Population, treatment: Treatment, seed: int) -> Iterator[Comparison]:
    """Yield the comparison of all rows, and then of each situation."""
    patient, site, group = population.patient, population.site, population.group
    is_recording, counted = np.zeros(population.n_groups, bool), population.is_counted
    usable = counted & records(site, patient, treatment.is_any)[site]
    if usable.any():
        found = records(group[usable], patient[usable], treatment.is_any[usable])
        is_recording[: len(found)] = found & (np.bincount(group[usable]) > 0)
    usable &= is_recording[group]
    listed = usable | (counted & ~is_recording[group])
    within_sites = population.crosses_sites
    offset = _case_mix(population, treatment.is_treated, usable, within_sites, seed)
    # Where a group is a kind of site, it is sites and not patients that are independent.
    is_coarser = not within_sites and len(np.unique(site[usable])) > is_recording.sum()
    unit = site if is_coarser and site.any() else patient
    for cluster in (None, *range(1, population.cluster.max() + 1)):
        inside = listed if cluster is None else listed & (population.cluster == cluster)
        rows = np.flatnonzero(inside & usable)
        comparison = _tally(population, treatment, cluster, inside, is_recording, rows)
        is_treated = treatment.is_treated[rows]
        if comparison.compared.sum() > 1 and 0 < is_treated.sum() < len(rows):
            number = (np.cumsum(comparison.compared) - 1)[group[rows]]
            adjusted = Treated(number, unit[rows], is_treated, offset[rows])
            crude = replace(adjusted, offset=np.full(len(rows), logit(is_treated.mean())))
            comparison = replace(
                comparison,
                effects=group_effects(adjusted),
                crude=group_effects(crude),
            )
        yield comparison


def _tally(
    population: Population,
    treatment: Treatment,
    cluster: int | None,
    inside: Bools,
    is_recording: Bools,
    compared_rows: Ints,
) -> Comparison:
    group, patient, n_groups = population.group, population.patient, population.n_groups
    treated, untreated = inside & treatment.is_treated, inside & ~treatment.is_treated
    return Comparison(
        treatment,
        cluster,
        rows=np.bincount(group[inside], minlength=n_groups),
        observed=np.bincount(group[treated], minlength=n_groups),
        patients=patients_by_group(group[inside], patient[inside], n_groups),
        patients_treated=patients_by_group(group[treated], patient[treated], n_groups),
        patients_untreated=patients_by_group(group[untreated], patient[untreated], n_groups),
        is_recording=is_recording,
        n_patients=len(np.unique(patient[compared_rows])),
    )


def _case_mix(
    population: Population, is_treated: Bools, rows: Bools, within_sites: bool, seed: int
) -> Floats:
    """Return each row's log odds of treatment in an average group, by a fit without its patient.

    The fit knows the groups, or their habits would be put down to their patients.
    """
    offset = np.zeros(len(rows))
    if not 0 < is_treated[rows].sum() < rows.sum():
        return offset
    site, group = population.site, population.group.clip(0)
    setting = group
    if within_sites:
        setting = np.unique(site * population.n_groups + group, return_inverse=True)[1]
    sample = Sample(population.states, population.patient, setting)
    fold = patient_folds(sample.patient, N_FOLDS, np.random.default_rng(seed))
    shared = (sample, is_treated.astype(np.int8), rows)
    chance = cross_fit(_on_average, fold, *shared, seed=seed, title="Modelling the case mix")
    learned = logit(chance[rows].astype(float).clip(RAREST, 1 - RAREST))
    beside = site[rows] if within_sites else None
    offset[rows] = recalibrated(learned, is_treated[rows], group[rows], beside)
    return offset


def _on_average(held_out: Bools, rng: Rng, sample: Sample, is_treated: Ints, rows: Bools) -> Floats:
    others = rows & ~held_out
    model = fit_choice(sample, is_treated, 2, others if others.any() else rows, rng)
    wanted = np.flatnonzero(held_out)
    blocks = np.split(wanted, range(ROWS_PER_BLOCK, len(wanted), ROWS_PER_BLOCK))
    return np.concatenate([model.predict(sample.states[block])[:, 1] for block in blocks])
