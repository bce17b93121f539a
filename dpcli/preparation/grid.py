"""Putting each trajectory's rows on a regular grid of time, since a step must mean one thing."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.cohort.identifiers import name_words
from dpcli.io.columns import MAX_ROWS, as_text, require_at_most
from dpcli.preparation.extract import Extract, time_after
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.settings import PrepareSettings, hours
from dpcli.preparation.timeline import count_so_far
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError

UNITS_BY_NAME = {"minutes?|mins?": 1 / 60, "hours?|hrs?|h": 1.0, "days?": 24.0, "weeks?": 168.0}
SLACK = 0.25  # of a step: months, clock changes and late charting are still regular
MOST_OFF_GRID, MOST_GAPS = 0.05, 0.1  # shares of the steps, beyond which a table is refused
DAY = 24  # in hours, or in steps whose length is unknown


@dataclass(frozen=True)
class Grid:
    spacing: float  # between steps, in the time column's unit; seconds for dates and times
    step_hours: float | None

    @classmethod
    def fit(cls, train: Extract, settings: PrepareSettings) -> "Grid":
        unit = unit_hours(train, settings)
        if settings.step:
            step_hours = hours("--step", settings.step)
            return cls(step_hours / require_unit(unit, "--step"), step_hours)
        gaps = pl.Series(_gaps(train)).drop_nans()
        if gaps.is_empty():
            return cls(1.0, None)
        commonest = float(gaps.mode().sort()[0])
        is_usual = (gaps == commonest).sum() >= len(gaps) / 4
        spacing = commonest if is_usual else float(np.median(gaps))
        return cls(spacing, unit and float(f"{spacing * unit:.9g}"))

    def adapted(self, extract: Extract, settings: PrepareSettings) -> "Grid":
        """Return this grid in a new extract's unit of time. Refuse rows that keep to another."""
        unit = unit_hours(extract, settings)
        spacing = self.step_hours / unit if self.step_hours and unit else self.spacing
        steps = _gaps(extract)[~extract.trajectories.is_first] / spacing
        if settings.time and len(steps) >= 3:
            usual = float(np.median(steps))
            is_other = usual > 1 + SLACK or (usual < 1 - SLACK and not settings.step)
            if is_other and np.isclose(steps, usual, rtol=0.1).mean() >= 0.8:
                raise InputError(
                    f"the rows are {usual:.3g} times as far apart in {settings.time!r} as the "
                    "training rows; bin them to the same step, or give --time-unit"
                )
        return Grid(spacing, self.step_hours)


def unit_hours(extract: Extract, settings: PrepareSettings) -> float | None:
    """Return the hours in one unit of the time column, where its type or name says."""
    if extract.roles["step"].dtype.is_temporal():
        return 1 / 3600
    if settings.time_unit:
        return hours("--time-unit", settings.time_unit)
    words = name_words(settings.time or "").split("_")
    named = [u for name, u in UNITS_BY_NAME.items() if any(re.fullmatch(name, w) for w in words)]
    return named[0] if len(named) == 1 else None


def require_unit(unit: float | None, option: str) -> float:
    if unit is None:
        raise InputError(f"{option} needs the unit of the time column, as in --time-unit 1h")
    return unit


def split_readmissions(
    extract: Extract, grid: Grid, settings: PrepareSettings, ledger: Ledger
) -> Extract:
    """Refuse a gap so long that the patient may have left, or begin a new trajectory after it."""
    if settings.gaps in ("fill", "ignore"):
        return extract
    steps = _gaps(extract) / grid.spacing
    is_long = steps > (max(DAY / grid.step_hours, 3) if grid.step_hours else DAY) + SLACK
    if not is_long.any():
        return extract
    trajectories, roles = extract.trajectories, extract.roles
    n_stays = int(np.count_nonzero(trajectories.totals(is_long)))
    if settings.gaps is None:
        raise InputError(
            f"{n_stays} trajectories have a gap of {steps[is_long].min():.0f} steps or more in "
            f"{settings.time!r}, as a readmission under one {settings.id!r} would; use --gaps "
            "split to make each part a trajectory, --gaps fill if the stay went on, or "
            "--decide-when in place of removing rows"
        )
    ledger.irregular["split_at_long_gaps"] = n_stays
    part = pl.Series(count_so_far(is_long, trajectories) + 1)
    stay = as_text(roles["trajectory_id"])
    roles = roles.with_columns(
        trajectory_id=stay.zip_with(part == 1, stay + "#" + part.cast(pl.String)),
        patient_id=roles.get_column("patient_id", default=roles["trajectory_id"]),
    )
    trajectory = np.cumsum(trajectories.is_first | is_long) - 1
    return Extract(extract.source, extract.rows, roles, trajectory)


def on_grid(
    extract: Extract,
    grid: Grid,
    settings: PrepareSettings,
    ledger: Ledger,
    *,
    is_final: bool,
    is_new: bool,
) -> Extract:
    """Add a row, with no measurement and an unknown action, for each step that is missing."""
    if settings.gaps == "ignore":
        return extract
    exact = np.nan_to_num(_gaps(extract) / grid.spacing, nan=1.0)
    steps = np.maximum(exact.round(), 1)
    n_off, n_gaps = int((np.abs(exact - steps) > SLACK).sum()), int((steps > 1).sum())
    n_steps = int((~extract.trajectories.is_first).sum())
    if n_off > MOST_OFF_GRID * n_steps:
        raise InputError(
            f"{n_off} of {n_steps} steps in {settings.time!r} are irregular; bin the rows with "
            "--step, as in --step 1h, or take each as one step with --gaps ignore"
        )
    if n_gaps > MOST_GAPS * n_steps and settings.gaps is None and not is_new:
        raise InputError(
            f"{n_gaps} of {n_steps} steps in {settings.time!r} skip rows. If rows were removed by "
            "a condition, put them back and use --decide-when or --start-when; otherwise add "
            "empty rows with --gaps fill, or take each row as one step with --gaps ignore"
        )
    if n_off:
        ledger.irregular["moved_to_grid"] = n_off
    if not n_gaps:
        return extract
    if settings.reward and not (is_final or settings.missing_reward):
        raise InputError(
            f"{n_gaps} steps in {settings.time!r} skip rows, whose {settings.reward!r} is unknown; "
            "read it as 0 with --missing-reward zero, or use --gaps ignore"
        )
    remedy = "check the times, or use --gaps split"
    require_at_most(MAX_ROWS, int(steps.sum()), "rows once the gaps are filled", remedy)
    n_after: Ints = extract.trajectories.following(steps - 1).astype(np.int64)
    ledger.irregular |= {"gaps": n_gaps, "added_rows": int(n_after.sum())}
    return extract.with_empty_rows(n_after, grid.spacing)


def grid_times(extract: Extract, grid: Grid) -> tuple[Ints, pl.Series]:
    """Return the step of the grid that each row falls in, and when that step begins."""
    trajectories = extract.trajectories
    first = np.flatnonzero(trajectories.is_first)[trajectories.trajectory]
    time = _as_floats(extract.roles["step"])
    step = np.floor((time - time[first]) / grid.spacing + 1e-6).astype(np.int64)
    return step, time_after(extract.roles["step"].gather(first), step * grid.spacing)


def _as_floats(time: pl.Series) -> Floats:
    if time.dtype.is_temporal():
        return ((time - time[:1]).dt.total_microseconds() / 1e6).to_numpy()
    return time.cast(pl.Float64).to_numpy()


def _gaps(extract: Extract) -> Floats:
    """Return the time since the row before, and NaN on first rows."""
    time = _as_floats(extract.roles["step"])
    return time - extract.trajectories.preceding(time, np.nan)
