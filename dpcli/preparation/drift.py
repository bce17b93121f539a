"""Checking a new extract against the one that a recipe was fitted on."""

from collections.abc import Sequence

import numpy as np

from dpcli.cohort.features import refuse_rescaled
from dpcli.cohort.ranges import MIN_TRAJECTORIES
from dpcli.cohort.selection import matches
from dpcli.io.columns import quoted
from dpcli.preparation.doses import read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.readings import Reading, first_values
from dpcli.preparation.recipe import Recipe
from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError

# Patients differ between hospitals, but the typical one's measurement seldom by this factor.
SUSPECT_FACTOR = 1.8


def refuse_drift(extract: Extract, recipe: Recipe, keep: Sequence[str]) -> None:
    """Refuse whole columns that changed unit, changed their categories, or went blank."""
    rescaled, shifted, recoded, blank = [], [], [], []
    for reading in recipe.readings:
        values = reading.values(extract.column(reading.name))
        if np.isnan(values).all():
            if _should_have_values(reading, extract):
                blank.append(reading.name)
        elif reading.range and reading.range.is_rescaled(values, extract.trajectory):
            rescaled.append(reading.name)
        elif _is_shifted(reading, values, extract) and not matches(reading.name, keep):
            shifted.append(reading.name)
        elif _is_recoded(reading, values, extract):
            recoded.append(reading.name)
    for dose in recipe.doses:
        if dose.name in extract:
            amounts = read_amounts(extract.column(dose.name), recipe.settings.missing_dose)
            if dose.range.is_rescaled(amounts, extract.trajectory):
                rescaled.append(dose.name)
    refuse_rescaled(rescaled)
    if shifted:
        raise InputError(
            f"the usual value of {quoted(shifted)} is {SUSPECT_FACTOR} or more times larger or "
            "smaller than in the training data, as if in another unit; convert it, or if these "
            f"patients really differ so, use --keep {shifted[0]}"
        )
    if recoded:
        raise InputError(
            f"nearly all values of {quoted(recoded)} are categories that the training data "
            "lacked; spell them as they were there"
        )
    if blank:
        raise InputError(
            f"no value can be read from {quoted(blank)}, which the training data usually had; "
            "check the query that made the extract"
        )


def _should_have_values(reading: Reading, extract: Extract) -> bool:
    """Say whether chance cannot explain a column with no value for any of these trajectories."""
    chance_of_gap = max(1 - reading.first_row_share, 0.05)
    return chance_of_gap ** int(extract.trajectories.is_first.sum()) < 1e-6


def _is_shifted(reading: Reading, values: Floats, extract: Extract) -> bool:
    """Compare the stays' first values, which do not depend on how long each has lasted so far."""
    if reading.onset is None or not 0 < reading.onset[0] < reading.onset[1] < reading.onset[2]:
        return False
    onset, (lower, median, upper) = first_values(values, extract.trajectories), reading.onset
    if len(onset) < MIN_TRAJECTORIES or np.median(onset) <= 0:
        return False
    # That of a median of logarithms, taking the quartiles for those of a normal distribution.
    standard_error = 0.93 * np.log(upper / lower) / np.sqrt(len(onset))
    shift = abs(np.log(np.median(onset) / median))
    return bool(shift > max(np.log(SUSPECT_FACTOR), 4 * standard_error))


def _is_recoded(reading: Reading, codes: Floats, extract: Extract) -> bool:
    if reading.levels is None or reading.has_rare_levels:
        return False
    unseen = codes == len(reading.levels)
    return (
        len(np.unique(extract.trajectory[unseen])) >= MIN_TRAJECTORIES
        and unseen[~np.isnan(codes)].mean() >= 0.8
    )
