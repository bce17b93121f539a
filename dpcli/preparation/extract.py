"""A raw extract put in order: who, when, and on which side of the split."""

import hashlib
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import polars as pl

from dpcli.cohort.trajectories import Trajectories
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io.cells import per_distinct, tidy, tidy_labels
from dpcli.io.columns import SITE, as_text, find_name, id_codes, require_complete
from dpcli.io.containers import MIN_PATIENTS, Table
from dpcli.io.times import as_times, past_midnight
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Extract:
    """The source's rows by trajectory and time, beside the reserved columns built so far."""

    source: pl.DataFrame
    rows: pl.Series  # where each row is in the source; null for a step that it lacks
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

    @cached_property
    def trajectories(self) -> Trajectories:
        """The layout of rows and patients alone. `cohort.trajectories` has the other roles."""
        patients = self.roles.select(pl.selectors.by_name("patient_id", require_all=False))
        return Cohort(Table(patients), np.arange(len(self)), self.trajectory).trajectories

    def with_roles(self, *columns: pl.Series) -> "Extract":
        return self.with_parts(roles=self.roles.with_columns(columns))

    def with_parts(self, **parts: pl.DataFrame) -> "Extract":
        """Replace `source` or `roles` for the same rows, whose layout is then worked out once."""
        other = replace(self, **parts)  # type: ignore[arg-type]
        vars(other)["trajectories"] = self.trajectories
        return other

    def subset(self, keep: Bools) -> "Extract":
        if keep.all():
            return self
        trajectory = np.cumsum(np.diff(self.trajectory[keep], prepend=-1) != 0) - 1
        return Extract(self.source, self.rows.filter(keep), self.roles.filter(keep), trajectory)

    @property
    def train(self) -> "Extract":
        if not self.cohort.is_train.any():
            raise InputError("no patient is on the training side of the split; lower --test-share")
        return self.subset(self.cohort.is_train)

    def with_empty_rows(self, n_after: Ints, spacing: float) -> "Extract":
        """Add that many rows after each, `spacing` apart (in seconds, for dates and times)."""
        position = np.repeat(np.arange(len(self)), 1 + n_after)
        n_later = np.arange(len(position)) - np.searchsorted(position, position)
        is_new, roles = pl.Series(n_later > 0), self.roles[position]
        roles = roles.with_columns(
            time_after(roles["step"], n_later * spacing),
            roles["terminal"] & pl.Series(n_later == n_after[position]),
        )
        if "reward" in roles:
            roles = roles.with_columns(roles["reward"].set(is_new, 0.0))
        rows = self.rows.gather(position).set(is_new, None)
        return Extract(self.source, rows, roles, self.trajectory[position])

    def latest_start(self) -> float | None:
        """Return how late all but ten stays begin, where steps count from the start of each."""
        starts = self.roles["step"].filter(self.trajectories.is_first)
        if not starts.dtype.is_numeric() or (starts == starts.mode()[0]).sum() <= len(starts) / 2:
            return None
        return float(starts.sort()[-MIN_PATIENTS if len(starts) > 2 * MIN_PATIENTS else -1])


def require_column(name: str, source: pl.DataFrame) -> str:
    """Return the source's own spelling of a column that an option names."""
    if spelling := find_name(name, source.columns):
        return spelling
    close = get_close_matches(name, source.columns, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InputError(f"the table has no column {name!r}{hint}")


def arrange(source: pl.DataFrame, settings: PrepareSettings, ledger: Ledger) -> Extract:
    """Sort the rows, drop exact repeats, and give every patient a side of the split."""
    assert settings.id is not None
    unsorted = _identify(source, settings)
    text = as_text(unsorted["trajectory_id"])
    # Shorter ids first puts whole numbers in their natural order, whatever their type.
    keys = pl.DataFrame({"size": text.str.len_bytes(), "id": text, "step": unsorted["step"]})
    rows = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series()
    extract = Extract(source, rows, unsorted[rows], text[rows].rle_id().cast(pl.Int64).to_numpy())
    extract = _without_repeats(extract, settings)
    ledger.dropped_rows |= {"repeated": len(source) - len(extract), "beyond_max_steps": 0}
    if settings.patient:
        patient = id_codes(extract.roles["patient_id"])
        if n_changes := np.sum((np.diff(patient) != 0) & (np.diff(extract.trajectory) == 0)):
            raise InputError(
                f"column {settings.patient!r} changes within one {settings.id!r} in {n_changes} "
                "rows; --id must name a stay that belongs to one patient"
            )
    if "split" not in extract:
        patients = extract.roles["patient_id" if settings.patient else "trajectory_id"]
        return extract.with_roles(split_sides(patients, settings.test_share, settings.seed))
    side = tidy(as_text(extract.column("split"))).str.to_lowercase()
    extract = extract.with_roles(side)
    read_cohort(extract.cohort.table)  # the user's own split must not divide a patient
    return extract


def with_site(extract: Extract, name: str | None) -> Extract:
    """A site that is given on one row of a stay, or on some, holds until another is."""
    if name is None:
        return extract
    site = tidy_labels(extract.column(name))
    if site.has_nulls():
        site = pl.DataFrame({"stay": extract.trajectory, "site": site}).select(
            pl.col("site").forward_fill().backward_fill().over("stay")
        )["site"]
    return extract.with_roles(site.alias(SITE))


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
    return frame.with_columns(step=past_midnight(roles["step"], roles["trajectory_id"]))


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


def time_after(time: pl.Series, by: Floats) -> pl.Series:
    """Move each time on, by seconds for dates and times, keeping its type where that can be."""
    if time.dtype.is_numeric():
        is_whole = time.dtype.is_integer() and np.allclose(by, by.round(), rtol=0)
        return time.cast(pl.Int64) + by.round().astype(np.int64) if is_whole else time + by
    delay = pl.Series((by * 1e6).round().astype(np.int64)).cast(pl.Duration("us"))
    if time.dtype == pl.Time:
        return time.cast(pl.Duration("us")) + delay
    if time.dtype == pl.Date and (by % 86_400).any():
        time = time.cast(pl.Datetime("us"))
    return (time + delay).cast(time.dtype)
