"""Recognising a column that was computed from another column's later rows.

Each usual way of doing that is repeated on every column. A column is a leak if it matches the
result all but exactly, and matches far less well what the same sum would give from the past alone.
Correlation is the measure, so that rounding and a change of unit hide nothing.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from dpcli.cohort.identifiers import MOST_EXCEPTIONS, name_words
from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Floats, Ints

SAMPLE_ROWS, SAMPLE_STAYS, COLUMNS_AT_ONCE = 6_000, 2_000, 300
MATCH = 0.995  # the correlation of a column with its rounded copy
MIN_CASES = 20
WINDOWS = (2, 3, 4, 5, 6, 7, 8, 9, 12, 24)
LOOKS_BACK = re.compile(r"(?:^|_)(?:prev|previous|prior|lag\d*|lagged|before|last|ago)(?:_|$)")
SUMMARIES = ("lowest value", "highest value", "last value", "mean", "median", "total")


@dataclass(frozen=True, eq=False)
class _Chart:
    """Some whole stays. `values` has shape (n_rows, n_columns), and is NaN where missing."""

    values: Floats
    first: Ints  # each row's stay's first and last row
    last: Ints

    @cached_property
    def row(self) -> Ints:
        return np.arange(len(self.values))

    def shifted(self, values: Floats, steps: int) -> Floats:
        rows = self.row + steps
        inside = (rows >= self.first) & (rows <= self.last)
        return np.where(inside[:, None], values[rows.clip(self.first, self.last)], np.nan)

    @cached_property
    def _running(self) -> tuple[Floats, Floats]:
        padded = np.vstack([np.full(self.values.shape[1], np.nan), self.values])
        return np.nancumsum(padded, axis=0), np.cumsum(~np.isnan(padded), axis=0)

    def window(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """Return the sum and the count of the values from `start` to `stop` rows ahead."""
        low = (self.row + start).clip(self.first, self.last + 1)
        high = (self.row + stop + 1).clip(low, self.last + 1)
        total, count = self._running
        return total[high] - total[low], count[high] - count[low]

    def mean(self, start: int, stop: int) -> Floats:
        total, count = self.window(start, stop)
        return total / np.where(count, count, np.nan)

    def nearest(self, *, ahead: bool) -> tuple[Floats, Floats]:
        """Return the latest value so far, or the next one, and how many rows away it is."""
        row, present = self.row[:, None], ~np.isnan(self.values)
        if ahead:
            at = np.minimum.accumulate(np.where(present, row, self.last[:, None])[::-1])[::-1]
        else:
            at = np.maximum.accumulate(np.where(present, row, self.first[:, None]))
        return np.take_along_axis(self.values, at, axis=0), np.abs(at - row).astype(float)


def made_of_the_future(
    read: Callable[[str], Floats],
    names: Sequence[str],
    doses: Sequence[str],
    trajectories: Trajectories,
    *,
    is_lagged: bool,
) -> dict[str, str]:
    """Return the reason for each such column. `is_lagged`: a row never informs its own dose."""
    length = np.bincount(trajectories.trajectory)
    longer = np.flatnonzero((length > 1) & (length < SAMPLE_ROWS // 4))
    if len(longer) < MIN_CASES:
        return {}
    stays = longer[:: len(longer) // SAMPLE_STAYS + 1]
    rows = np.flatnonzero(np.isin(trajectories.trajectory, stays))
    stay = trajectories.trajectory[rows]
    leaks: dict[str, str] = {}
    for start in range(0, len(names), COLUMNS_AT_ONCE):
        block = [*names[start : start + COLUMNS_AT_ONCE], *doses]
        frame = pl.DataFrame([read(name)[rows] for name in block], nan_to_null=True)
        leaks |= _stay_summaries(frame, block, stay)
        every = min(len(rows) // SAMPLE_ROWS + 1, len(stays) // (2 * MIN_CASES) + 1)
        few = np.isin(stay, stays[::every])
        first = np.searchsorted(stay[few], stay[few])
        last = np.searchsorted(stay[few], stay[few], side="right") - 1
        chart = _Chart(frame.filter(few).to_numpy(order="c").astype(float), first, last)
        leaks |= _later_rows(chart, block, doses)
        if doses and not is_lagged:
            leaks |= _own_dose(chart, block, len(doses))
    return leaks


def _later_rows(chart: _Chart, names: Sequence[str], doses: Sequence[str]) -> dict[str, str]:
    values = chart.values
    leaks: dict[str, str] = {}
    latest, behind = chart.nearest(ahead=False)
    changes = (np.abs(latest - chart.shifted(latest, -1)) > 0).any(axis=0)
    match = _Matcher(np.where(changes, values, np.nan))
    # If x is a copy of y's next row, then y is a copy of x's last one: one of the two is honest.
    looking_back = {y for y, name in enumerate(names) if LOOKS_BACK.search(name_words(name))}
    found: list[tuple[int, int, str]] = []
    for steps in (1, 2, 3, 4, 6):
        ahead = chart.shifted(values, steps)
        for made, how in ((ahead, "a copy of a later"), (ahead - values, "the coming change in")):
            for x, y in match(made, latest) if steps == 1 or made is ahead else ():
                y_starts_empty = _is_padding(values[chart.row == chart.first], y, x)
                x_ends_empty = _is_padding(values[chart.row == chart.last], x, y)
                # If both edges are empty, the copy is the one that was given the longer name.
                if y_starts_empty and (not x_ends_empty or len(names[y]) > len(names[x])):
                    looking_back.add(y)
                found.append((x, y, how))
    following, ahead_by = chart.nearest(ahead=True)
    between = latest + (following - latest) * behind / np.maximum(behind + ahead_by, 1)
    for made in (following, between):
        gaps_only = np.where(np.isnan(values), made, np.nan)
        found += [(x, y, "filled in from a later") for x, y in match(gaps_only, latest)]
    # Before any measurement there is no past to compare with, so the copy must be exact.
    first_seen = np.where(np.isnan(latest), following, np.nan)
    for x, y in match(first_seen):
        if np.nanmax(np.abs(values[:, x] - first_seen[:, y])) < 1e-6:
            found.append((x, y, "filled in from a later"))
    for width in WINDOWS:
        past = chart.mean(1 - width, 0)
        for start in {-(width // 2), 0}:
            if (stop := start + width - 1) > 0:
                pairs = match(chart.mean(start, stop), latest, past)
                found += [(x, y, "an average over later rows of") for x, y in pairs]
    around = np.median([chart.shifted(values, steps) for steps in (-1, 0, 1)], axis=0)
    found += [(x, y, "an average over later rows of") for x, y in match(around, latest)]
    to_come = chart.window(0, len(values))[0]
    found += [(x, y, "the total to come of") for x, y in match(to_come, latest)]
    for x, y, how in found:
        if x != y and (y not in looking_back or names[y] in doses):
            leaks.setdefault(names[x], f"is {how} {names[y]!r}")
    for x in np.flatnonzero(
        np.logical_and(changes, _is_filled_backwards(chart, latest, following))
    ).tolist():
        leaks.setdefault(names[x], "seems to be filled in from later rows")
    return leaks


def _is_padding(edge: Floats, column: int, other: int) -> bool:
    """Say whether a shifted column had nothing to copy on these rows."""
    values = edge[:, column]
    is_copy = np.isnan(values) | (values == edge[:, other])
    return bool(len(np.unique(values[~is_copy])) <= 1)


def _is_filled_backwards(chart: _Chart, latest: Floats, following: Floats) -> Floats:
    """Without its source, a backfilled column shows by repeating, and by gaps only at the end."""
    values, is_gap = chart.values, np.isnan(chart.values)
    n_trailing = (is_gap & ~np.isnan(latest))[chart.row == chart.last].sum(axis=0)
    n_stays = (~np.isnan(latest))[chart.row == chart.last].sum(axis=0)
    step = np.abs(values - chart.shifted(values, -1))
    return (
        (n_trailing >= np.maximum(MIN_CASES, n_stays / 2))
        & ~(is_gap & ~np.isnan(following)).any(axis=0)
        & ((step == 0).sum(axis=0) > (step > 0).sum(axis=0) / 2)
        & np.array([len(np.unique(column)) > MIN_CASES for column in values.T])
    )


def _own_dose(chart: _Chart, names: Sequence[str], n_doses: int) -> dict[str, str]:
    doses = _Chart(chart.values[:, -n_doses:], chart.first, chart.last)
    rise = chart.values - chart.shifted(chart.values, -1)
    pairs = list(_Matcher(rise)(doses.values, doses.shifted(doses.values, -1)))
    match = _Matcher(chart.values)
    for width in WINDOWS:
        pairs += match(doses.window(1 - width, 0)[0], doses.window(-width, -1)[0])
        pairs += match(doses.mean(1 - width, 0), doses.mean(-width, -1))
    return {names[x]: f"sums the same row's {names[y - n_doses]!r}" for x, y in pairs}


def _stay_summaries(frame: pl.DataFrame, names: Sequence[str], stay: Ints) -> dict[str, str]:
    present, groups = (
        pl.all().drop_nulls(),
        frame.group_by(pl.Series("", stay), maintain_order=True),
    )
    parts = (present.min(), present.max(), present.last(), present.mean(), present.median())
    first, *summaries = (
        groups.agg(part).drop("").to_numpy().astype(float)
        for part in (present.first(), *parts, present.sum())
    )
    n_changing = (summaries[0] < summaries[1]).sum(axis=0)
    is_fixed = n_changing <= MOST_EXCEPTIONS * (~np.isnan(first)).sum(axis=0)
    match = _Matcher(np.where(is_fixed, first, np.nan))
    leaks: dict[str, str] = {}
    for made, how in zip(summaries, SUMMARIES, strict=True):
        for x, y in match(np.where(n_changing > 0, made, np.nan), first):
            if x != y and not is_fixed[y]:
                leaks.setdefault(names[x], f"is the whole stay's {how} of {names[y]!r}")
    flags = [
        x
        for x in np.flatnonzero(is_fixed).tolist()
        if pl.Series(first[:, x]).drop_nans().n_unique() == 2
    ]
    for x in flags:
        for y in np.flatnonzero(~is_fixed).tolist():
            n_wrong = min(_misplaced(first[:, x], made[:, y]) for made in summaries[:2])
            if n_wrong <= 0.02 and _misplaced(first[:, x], first[:, y]) > 0.1:
                leaks.setdefault(names[x], f"says whether {names[y]!r} ever crosses a limit")
    return leaks


def _misplaced(flag: Floats, values: Floats) -> float:
    """Return the fewest stays that a limit on `values` gets wrong, per stay of the rarer kind."""
    known = ~np.isnan(flag) & ~np.isnan(values)
    is_set, values = flag[known] == np.nanmax(flag), values[known]
    n_set, n_rarer = is_set.sum(), min(is_set.sum(), (~is_set).sum())
    if n_rarer < MIN_CASES / 2:
        return 1.0
    position = np.unique(values, return_inverse=True)[1]
    below = np.bincount(position, 2 * is_set - 1).cumsum()
    return float(min((len(values) - n_set + below).min(), (n_set - below).min()) / n_rarer)


class _Matcher:
    """Finds which of its columns copy which of another matrix's, over the rows that both have."""

    def __init__(self, values: Floats) -> None:
        self.values, self.parts = values, _moments(values)

    def __call__(self, made: Floats, *honest: Floats) -> Iterator[tuple[int, int]]:
        (x_has, x, x_squared), (y_has, y, y_squared) = self.parts, _moments(made)
        n, x_sum, y_sum = x_has.T @ y_has, x.T @ y_has, x_has.T @ y
        covariance = n * (x.T @ y) - x_sum * y_sum
        spread = (n * (x_squared.T @ y_has) - x_sum**2) * (n * (x_has.T @ y_squared) - y_sum**2)
        is_close = (n >= MIN_CASES) & (spread > 1e-9) & (covariance**2 > MATCH**2 * spread)
        for one, other in zip(*np.nonzero(is_close), strict=True):
            rivals = [rival[:, other] for rival in honest]
            if _is_copy(self.values[:, one], made[:, other], rivals):
                yield int(one), int(other)


def _moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    has = ~np.isnan(values)
    filled = np.where(has, values, 0.0)
    filled = (filled - filled.sum(axis=0) / np.maximum(has.sum(axis=0), 1)) * has
    return has.astype(float), filled, filled**2


def _is_copy(column: Floats, made: Floats, rivals: Sequence[Floats]) -> bool:
    both = ~np.isnan(column) & ~np.isnan(made)
    ranks = [pl.Series(side[both].round(9)).rank().to_numpy() for side in (column, made)]
    if _mismatch(*ranks) > 0.05:  # one huge value in both is no copy
        return False
    n_unusual = both.sum() - np.unique(column[both], return_counts=True)[1].max()
    least = max(10 * _mismatch(column[both], made[both]), 1e-6)
    return bool(n_unusual >= MIN_CASES / 2) and all(
        _mismatch(column[both], rival[both]) > least for rival in rivals
    )


def _mismatch(one: Floats, other: Floats) -> float:
    """Return 1 less the size of the correlation; 1 where there is none to speak of."""
    pairs = np.array([one, other])[:, ~np.isnan(other)]
    if pairs.shape[1] < 3 or not np.ptp(pairs, axis=1).all():
        return 1.0
    return 1 - abs(float(np.corrcoef(pairs)[0, 1]))
