"""Telling a site that never records a treatment from a small one that happened not to give it."""

import numpy as np
import polars as pl

from dpcli.cohort.transitions import UNKNOWN_SITE, Cohort
from dpcli.io.columns import SITE, as_text, id_codes
from dpcli.runtime.arrays import Bools, Ints

N_ITERATIONS = 200


def dose_levels(cohort: Cohort) -> Ints:
    """Return (n_rows, n_doses) levels, which are -1 where the action is unknown."""
    assert cohort.doses is not None
    unknown = [-1] * len(cohort.doses.names)
    levels = [cohort.doses.levels.get(str(label), unknown) for label in cohort.labels]
    return np.array([*levels, unknown], np.int16)[cohort.trajectories.action]


def is_recorded(cohort: Cohort) -> Bools:
    """Mark the rows of the sites that record every dose. Elsewhere a zero means "unknown".

    It is a fact about the source, so the whole table is read, whichever part the cohort is.
    """
    doses, frame = cohort.doses, cohort.table.frame
    if doses is None or len(cohort.site_labels) < 2 or "action" not in frame.columns:
        return np.ones(len(cohort), bool)
    who = "patient_id" if "patient_id" in frame.columns else "trajectory_id"
    seen = frame.select(SITE, who, "action").unique()
    site = (
        as_text(seen[SITE]).fill_null(UNKNOWN_SITE).cast(pl.Enum(cohort.site_labels)).to_physical()
    )
    patient, action = id_codes(seen[who]), as_text(seen["action"])
    recording = np.ones(len(cohort.site_labels), bool)
    for dose in range(len(doses.names)):
        giving = [label for label, levels in doses.levels.items() if levels[dose]]
        is_treated = action.is_in(giving).fill_null(False).to_numpy()
        recording &= records(site.to_numpy().astype(np.int64), patient, is_treated)
    return recording[cohort.trajectories.site]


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
