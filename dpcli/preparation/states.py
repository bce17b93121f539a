"""Building each row's features from what was known before its action was chosen."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from dpcli.cohort.codebook import EVER_MEASURED_SUFFIX, PREVIOUS_ACTION
from dpcli.cohort.trajectories import Trajectories
from dpcli.io.columns import MEASURED_SUFFIX, as_text
from dpcli.preparation.doses import Dose
from dpcli.preparation.readings import Reading
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.timeline import carried_forward, count_so_far, earlier, total_so_far
from dpcli.runtime.arrays import Floats


def as_known(
    values: Floats, trajectories: Trajectories, settings: PrepareSettings, *, is_static: bool
) -> Floats:
    """Move measurements to the row on which they can first inform an action."""
    known = values = carried_forward(values, trajectories) if is_static else values
    if settings.lag:
        known = earlier(values, trajectories, settings.lag, values if is_static else np.nan)
    if settings.next_step:  # the added row holds the latest measurements, whatever the lag
        known = np.where(trajectories.is_last, np.roll(values, 1), known)
    return known


def encode(reading: Reading, latest: Floats) -> list[pl.Series]:
    """Turn the latest known values, NaN where there is none yet, into complete columns."""
    if reading.levels is None:
        assert reading.median is not None
        return [pl.Series(reading.name, np.where(np.isnan(latest), reading.median, latest))]
    levels = [*reading.levels, "(other)"] if reading.has_rare_levels else reading.levels
    return [pl.Series(f"{reading.name}={level}", latest == i) for i, level in enumerate(levels)]


def indicators(reading: Reading, fresh: Floats, latest: Floats) -> list[pl.Series]:
    """Say whether the value is new on this row, and whether it is real rather than the median."""
    if not reading.has_gaps or reading.levels is not None:
        return []
    ever = pl.Series(reading.name + EVER_MEASURED_SUFFIX, ~np.isnan(latest))
    now = pl.Series(reading.name + MEASURED_SUFFIX, ~np.isnan(fresh))
    return [ever.alias(now.name)] if reading.is_static else [now, ever]


def lagged(column: pl.Series, trajectories: Trajectories, steps: int) -> Iterator[pl.Series]:
    """Yield the column as it was 1 to `steps` rows ago; before the start, as on the first row."""
    position = np.arange(len(column))
    for back in range(1, steps + 1):
        rows = position - np.minimum(trajectories.step, back)
        yield column.gather(rows).alias(f"{column.name}_lag{back}")


def previous_action(
    action: pl.Series, labels: Sequence[str], trajectories: Trajectories
) -> list[pl.Series]:
    """One column per label. All are false on a first row, and after an unknown action."""
    previous = as_text(action).shift()
    return [
        (previous.eq_missing(label) & pl.Series(~trajectories.is_first)).alias(
            f"{PREVIOUS_ACTION}={label}"
        )
        for label in labels
    ]


def running_doses(name: str, amounts: Floats, trajectories: Trajectories) -> list[pl.Series]:
    """Return the latest known dose before this row, and the sum of the known ones; 0 before any."""
    previous = trajectories.preceding(carried_forward(amounts, trajectories), 0.0)
    total = total_so_far(np.nan_to_num(trajectories.preceding(amounts, 0.0)), trajectories)
    return [
        pl.Series(f"{name}_previous", np.nan_to_num(previous)),
        pl.Series(f"{name}_total", total),
    ]


def beside_total(
    dose: Dose, amounts: Floats, total: Floats, trajectories: Trajectories, recent: int
) -> list[pl.Series]:
    """Sum the recent doses, and count the unknown ones that the sums lack."""
    columns = [pl.Series(f"{dose.name}_recent", total - earlier(total, trajectories, recent, 0.0))]
    if dose.has_unknowns:
        n_unknown = count_so_far(trajectories.preceding(np.isnan(amounts), False), trajectories)
        columns.append(pl.Series(f"{dose.name}_unknown_steps", n_unknown.astype(float)))
    return columns
