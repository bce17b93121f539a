"""A raw extract put in order: who, when, and on which side of the split."""

import hashlib
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import polars as pl

from dpcli.cohort.trajectories import Trajectories
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io.cells import per_distinct, tidy, tidy_labels
from dpcli.io.columns import SITE, as_text, find_name, id_codes, require_complete
from dpcli.io.containers import Table
from dpcli.io.times import as_times
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Extract:
    """The source's rows by trajectory and time, beside the reserved columns built so far."""

    source: pl.DataFrame
    rows: pl.Series  # where each row is in the source; null for a step yet to come
    roles: pl.DataFrame
    trajectory: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return find_name(name, self.source.columns) is not None

    def column(self, name: str) -> pl.Series:
        return self.source[require_column(name, self.source)].gather(self.rows).alias(name)

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort(Table(self.roles), np.arange(len(self)), self.trajectory)

    @property
    def trajectories(self) -> Trajectories:
        return self.cohort.trajectories

    def with_roles(self, *columns: pl.Series) -> "Extract":
        return Extract(self.source, self.rows, self.roles.with_columns(columns), self.trajectory)

    def subset(self, keep: Bools) -> "Extract":
        _, trajectory = np.unique(self.trajectory[keep], return_inverse=True)
        return Extract(self.source, self.rows.filter(keep), self.roles.filter(keep), trajectory)

    def with_next_step(self, spacing: float) -> "Extract":
        """Add an empty row to each trajectory, `spacing` (seconds, for times) after its last."""
        position = np.repeat(np.arange(len(self)), 1 + self.trajectories.is_last)
        is_new = pl.Series(np.diff(position, prepend=-1) == 0)
        roles = self.roles[position]
        step = _later(roles["step"], spacing).zip_with(is_new, roles["step"])
        rows = self.rows.gather(position).set(is_new, None)
        return Extract(self.source, rows, roles.with_columns(step), self.trajectory[position])

    def latest_start(self) -> float | None:
        """Return the largest first step, where steps count from the start of each stay."""
        starts = self.roles["step"].filter(self.trajectories.is_first)
        if not starts.dtype.is_numeric() or (starts == starts.mode()[0]).sum() <= len(starts) / 2:
            return None
        return float(starts.sort()[-1])

    def usual_spacing(self) -> float:
        """Return the commonest gap between steps: in seconds, for dates and times."""
        step = self.roles["step"]
        gaps = step.diff().filter(~self.trajectories.is_first)
        gaps = gaps.dt.total_microseconds() / 1e6 if step.dtype.is_temporal() else gaps
        return float(gaps.mode().sort()[0]) if len(gaps) else 1.0


def require_column(name: str, source: pl.DataFrame) -> str:
    """Return the source's own spelling of a column that an option names."""
    if spelling := find_name(name, source.columns):
        return spelling
    close = get_close_matches(name, source.columns, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InputError(f"the table has no column {name!r}{hint}")


def arrange(source: pl.DataFrame, settings: PrepareSettings) -> Extract:
    """Sort the rows, drop exact repeats, and give every patient a side of the split."""
    assert settings.id is not None
    unsorted = _identify(source, settings)
    text = as_text(unsorted["trajectory_id"])
    # Shorter ids first puts whole numbers in their natural order, whatever their type.
    keys = pl.DataFrame({"size": text.str.len_bytes(), "id": text, "step": unsorted["step"]})
    rows = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series()
    extract = Extract(source, rows, unsorted[rows], text[rows].rle_id().cast(pl.Int64).to_numpy())
    extract = _without_repeats(extract, settings)
    if settings.patient:
        patient = id_codes(extract.roles["patient_id"])
        if n_changes := np.sum((np.diff(patient) != 0) & (np.diff(extract.trajectory) == 0)):
            raise InputError(
                f"column {settings.patient!r} changes within one {settings.id!r} in {n_changes} "
                "rows; --id must name a stay that belongs to one patient"
            )
    if settings.site:
        extract = extract.with_roles(tidy_labels(extract.column(settings.site)).alias(SITE))
    if "split" not in extract:
        patients = extract.roles["patient_id" if settings.patient else "trajectory_id"]
        return extract.with_roles(split_sides(patients, settings.test_share, settings.seed))
    side = tidy(as_text(extract.column("split"))).str.to_lowercase()
    extract = extract.with_roles(side)
    read_cohort(extract.cohort.table)  # the user's own split must not divide a patient
    return extract


def split_sides(patients: pl.Series, test_share: float, seed: int) -> pl.Series:
    """Choose each side from the id's text alone, so that it lasts as the extract grows."""

    def side(patient: str) -> str:
        digest = hashlib.blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest()
        return "test" if int.from_bytes(digest) < test_share * 2**64 else "train"

    def sides(distinct: pl.Series) -> pl.Series:
        return pl.Series([side(patient) for patient in as_text(distinct)], dtype=pl.String)

    return per_distinct(patients, sides).alias("split")


def _identify(source: pl.DataFrame, settings: PrepareSettings) -> pl.DataFrame:
    roles = {}
    named = {"trajectory_id": settings.id, "step": settings.time, "patient_id": settings.patient}
    for role, name in named.items():
        if name is not None:
            column = source[require_column(name, source)]
            roles[role] = (
                as_times(column, settings.date_order) if role == "step" else tidy_labels(column)
            )
            require_complete(roles[role])
    frame = pl.DataFrame(roles)
    if settings.time is None:
        return frame.with_columns(step=pl.int_range(pl.len()).over("trajectory_id"))
    return frame


def _without_repeats(extract: Extract, settings: PrepareSettings) -> Extract:
    step = extract.roles["step"]
    repeats = step.eq_missing(step.shift()).to_numpy() & ~extract.trajectories.is_first
    if not repeats.any():
        return extract
    later = np.flatnonzero(repeats)
    one, other = (extract.source[extract.rows.gather(rows)] for rows in (later, later - 1))
    differs = pl.DataFrame([one[name].ne_missing(other[name]) for name in one.columns])
    if n_conflicts := differs.select(pl.any_horizontal(pl.all())).to_series().sum():
        raise InputError(
            f"{n_conflicts} rows repeat another row's {settings.id!r} and {settings.time!r} with "
            "different values; keep one row per trajectory and step"
        )
    return extract.subset(~repeats)


def _later(step: pl.Series, spacing: float) -> pl.Series:
    if step.dtype.is_float():
        return step + spacing
    if step.dtype.is_integer():
        return step.cast(pl.Int64) + max(round(spacing), 1)
    if step.dtype == pl.Time:
        last_of_day = 86_400 * 10**9 - 1
        return (step.to_physical() + round(spacing * 1e9)).clip(0, last_of_day).cast(pl.Time)
    seconds = max(spacing, 86_400) if step.dtype == pl.Date else spacing
    later = pl.lit(step) + pl.duration(microseconds=round(seconds * 1e6))
    return pl.select(later.cast(step.dtype)).to_series()
