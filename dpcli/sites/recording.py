"""Telling a site that never records a treatment from a small one that happened not to give it."""

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints

N_ITERATIONS = 200


def dose_levels(cohort: Cohort) -> Ints:
    """Return (n_rows, n_doses) levels, which are -1 where the action is unknown."""
    assert cohort.doses is not None
    unknown = [-1] * len(cohort.doses.names)
    levels = [cohort.doses.levels.get(str(label), unknown) for label in cohort.labels]
    return np.array([*levels, unknown], np.int16)[cohort.trajectories.action]


def is_recorded(cohort: Cohort) -> Bools:
    """Mark the rows of the sites that record every dose. Elsewhere a zero means "unknown"."""
    site, patient = cohort.trajectories.site, cohort.trajectories.patient
    recorded = np.ones(len(cohort), bool)
    if cohort.doses is not None and site.any():
        for level in dose_levels(cohort).T:
            recorded &= records(site, patient, level > 0)[site]
    return recorded


def records(site: Ints, patient: Ints, is_treated: Bools) -> Bools:
    """Say for each site whether it records the treatment.

    A site with no treated patient is silent if that is likelier than chance, under a zero-inflated
    binomial fitted by EM: a share of the sites record nothing, and the others treat
    their patients at one rate. Calling every such site silent would, where sites are small,
    keep only those that treated someone, and overstate the rate.
    """
    n_sites = int(site.max()) + 1
    n_patients = patients_by_group(site, patient, n_sites)
    n_treated = patients_by_group(site[is_treated], patient[is_treated], n_sites)
    if not n_treated.any():
        return np.ones(n_sites, bool)
    is_zero = (n_treated == 0) & (n_patients > 0)
    silent = is_zero.astype(float)
    for _ in range(N_ITERATIONS):
        share = silent.sum() / np.count_nonzero(n_patients)
        rate = n_treated.sum() / (n_patients @ (1 - silent))
        by_chance = (1 - share) * (1 - rate) ** n_patients[is_zero]
        silent[is_zero] = share / (share + by_chance)
    return silent <= 0.5


def patients_by_group(group: Ints, patient: Ints, n_groups: int) -> Ints:
    """Count each group's distinct patients. It is quickest where like rows are adjacent."""
    pair = patient.astype(np.int64) * n_groups + group
    distinct = np.unique(pair[np.diff(pair, prepend=-1) != 0])
    return np.bincount(distinct % n_groups, minlength=n_groups)
