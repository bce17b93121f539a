"""The one reader of transition tables: it validates them and hands out arrays."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from dpcli.cohort.codebook import EVER_MEASURED_SUFFIX, FIRST_STEP, Codebook, Doses
from dpcli.cohort.trajectories import NO_STATE, UNKNOWN_ACTION, Trajectories
from dpcli.io.cells import as_numbers, per_distinct, tidy
from dpcli.io.columns import (
    ELIGIBLE,
    LAST_STATE,
    MAX_ROWS,
    MEASURED_SUFFIX,
    NEXT_PREFIX,
    SITE,
    UNFAMILIAR,
    Label,
    as_text,
    find_name,
    id_codes,
    label_texts,
    quoted,
    require_at_most,
    require_complete,
    require_discrete,
    require_numbers,
)
from dpcli.io.containers import TRANSITION_KINDS, Table
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

IMPUTE = "run `dpcli prepare` on the table to impute it, or --exclude it"
UNKNOWN_SITE = "(unknown)"


@dataclass(frozen=True, eq=False)
class Cohort:
    """Whole trajectories of a table, in an order that depends on no row order or id type."""

    table: Table
    rows: Ints  # where each of our rows is in the table
    trajectory: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return find_name(name, self._names) is not None

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.table.frame.columns)

    def column(self, name: str) -> pl.Series:
        """Return a column in our row order. Letter case in its name does not matter."""
        if (spelling := find_name(name, self._names)) is None:
            raise InputError(f"the table has no column {name!r}")
        return self.table.frame[spelling].gather(self.rows).alias(name)

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook.of(self.table.header)

    @property
    def doses(self) -> Doses | None:
        return self.codebook.doses

    @cached_property
    def site_labels(self) -> list[str]:
        """The sites of the whole table, so that `trajectories.site` is the same in any subset."""
        if SITE not in self._names:
            return []
        seen = as_text(self.table.frame[SITE].unique()).fill_null(UNKNOWN_SITE)
        return seen.unique().sort().to_list()

    def in_table_order(self, values: pl.Series) -> pl.Series:
        """Put one value per row back in the order of the table."""
        return values.gather(np.argsort(self.rows))

    def subset(self, keep: Bools) -> "Cohort":
        """Keep the marked rows, which must be whole trajectories."""
        if keep.all():
            return self
        return Cohort(self.table, self.rows[keep], _renumber(self.trajectory[keep]))

    @cached_property
    def is_train(self) -> Bools:
        if "split" not in self:
            return np.ones(len(self), bool)
        return (self.column("split").cast(pl.String) == "train").to_numpy()

    @cached_property
    def train(self) -> "Cohort":
        """The rows that steps may fit on."""
        if not self.is_train.any():
            raise InputError("column 'split' marks no row as train, so there is nothing to fit on")
        return self.subset(self.is_train)

    @cached_property
    def labels(self) -> list[Label]:
        """The actions seen in these rows, in a stable order; `trajectories.action` indexes it."""
        if "action" not in self:
            return []
        seen = self.column("action").unique().drop_nulls()
        seen = seen.drop_nans() if seen.dtype.is_float() else seen
        plain = seen.dtype.is_integer() or seen.dtype.is_float() or seen.dtype == pl.Boolean
        labels = (seen if plain else as_text(seen)).sort().to_list()
        levels = self.doses.levels if self.doses else {}
        return sorted(labels, key=lambda label: levels.get(label, []))

    def action_codes(self, labels: Sequence[Label]) -> Ints:
        """Index each row's action in `labels`; one that is null or not there is UNKNOWN_ACTION."""
        if not labels:
            return np.full(len(self), UNKNOWN_ACTION)
        codes = _positions(self.column("action"), label_texts(labels))
        return codes.fill_null(UNKNOWN_ACTION).to_numpy(writable=True)

    def require(self, *names: str) -> None:
        """Refuse a table without the `action` or `reward` that a step needs."""
        for name in names:
            if name not in self:
                raise InputError(
                    f"the table has no column {name!r}; `dpcli prepare` builds it from an extract"
                )
        if "action" in names and not self.labels:
            raise InputError("column 'action' is missing in every row")
        if "reward" in names:
            trajectories = self.trajectories
            has_ending = trajectories.is_observed[trajectories.is_last].any()
            if not (has_ending or trajectories.reward.any()):
                raise InputError(
                    "column 'reward' is missing on the last row of every trajectory, so no "
                    "outcome is known"
                )
            reward = self.column("reward").filter(trajectories.is_observed)
            require_numbers(reward, "give every row a reward, 0 where there is none")

    def require_features(self, features: Sequence[str]) -> None:
        if missing := [name for name in features if name not in self]:
            raise InputError(
                f"the table lacks {len(missing)} of the features ({quoted(missing)}); "
                "if it is a raw extract, run `dpcli prepare --like` on it first"
            )

    @cached_property
    def trajectories(self) -> Trajectories:
        """Rewards read as 0 where they are absent: call `require("reward")` before using them."""
        is_last = np.diff(self.trajectory, append=-1) != 0
        patient = id_codes(self.column("patient_id")) if "patient_id" in self else self.trajectory
        reward, is_observed = np.zeros(len(self)), np.ones(len(self), bool)
        if "reward" in self:
            stated = self.column("reward")
            reward = as_numbers(stated).cast(pl.Float64).to_numpy()
            is_observed[is_last] = tidy(as_text(stated.filter(is_last))).is_not_null().to_numpy()
        terminal = self._flags("terminal") & is_last & is_observed
        next_state = np.where(is_last, NO_STATE, np.arange(1, len(self) + 1))
        explicit = self._has_own_next_state(is_last) & ~terminal & is_observed
        next_state[explicit] = len(self) + np.arange(explicit.sum())
        return Trajectories(
            trajectory=self.trajectory,
            patient=patient,
            site=self._site_codes(),
            action=self.action_codes(self.labels),
            n_actions=len(self.labels),
            reward=np.nan_to_num(reward),
            terminal=terminal,
            next_state=next_state,
            is_eligible=self._flags(ELIGIBLE),
            is_observed=is_observed,
        )

    def _flags(self, name: str) -> Bools:
        """Read a column of flags, which are all true where the table lacks it."""
        if name not in self:
            return np.ones(len(self), bool)
        column = self.column(name)
        if column.dtype == pl.Boolean:
            return column.to_numpy()
        if not as_text(column.unique()).is_in(["0", "1"]).all():
            raise InputError(f"column {name!r} must hold true and false, or 1 and 0")
        return as_numbers(column).to_numpy() == 1

    def _site_codes(self) -> Ints:
        if not (labels := self.site_labels):
            return np.zeros(len(self), np.int64)
        unknown = labels.index(UNKNOWN_SITE) if UNKNOWN_SITE in labels else 0
        return _positions(self.column(SITE), labels).fill_null(unknown).to_numpy(writable=True)

    def _has_own_next_state(self, is_last: Bools) -> Bools:
        """Mark the rows whose `next_` columns say something that the following row does not."""
        differs = np.zeros(len(self), bool)
        for name in self._names:
            if name.startswith(NEXT_PREFIX) and name.removeprefix(NEXT_PREFIX) in self:
                stated, following = (
                    as_numbers(self.column(n)).to_numpy()
                    for n in (name, name.removeprefix(NEXT_PREFIX))
                )
                differs |= ~np.isnan(stated) & (is_last | (stated != np.roll(following, -1)))
        return differs

    def states(self, features: Sequence[str], dtype: DTypeLike = np.float32) -> Floats:
        """Return the checked (trajectories.n_states, n_features) matrix; row i is row i's state."""
        self.require_features(features)
        explicit = np.flatnonzero(self.trajectories.next_state >= len(self))
        columns = []
        for name in features:
            column = self.column(name)
            require_numbers(column, IMPUTE)
            column = column.cast(pl.Float32 if dtype == np.float32 else pl.Float64)
            if len(explicit):
                stated = self.column(NEXT_PREFIX + name).gather(explicit)
                require_numbers(stated, "give the whole next state or none of it")
                column = pl.concat([column, stated.cast(column.dtype).alias(name)])
            columns.append(column)
        if not columns:
            return np.zeros((self.trajectories.n_states, 0), dtype)
        return pl.DataFrame(columns).to_numpy(order="c", writable=True)

    def other_alignment(
        self, features: Sequence[str], dtype: DTypeLike = np.float32
    ) -> Floats | None:
        """Return `states` as it would be under the other `--lag`, if `prepare` had to guess.

        Return None where the lag was stated, or moves none of the features. A first row keeps its
        own measurements where none precede it, so only the later rows are decisions under both.
        """
        recipe, charted = self.codebook.recipe, self.codebook.charted
        moved = [position for position, name in enumerate(features) if name in charted]
        if recipe is None or not recipe.lag_is_guessed or not moved:
            return None
        states, trajectories = self.states(features, dtype), self.trajectories
        shift = ~trajectories.is_last if recipe.settings.lag else -1 * ~trajectories.is_first
        rows = np.arange(len(self)) + shift
        for position in moved:
            states[: len(self), position] = states[rows, position]
        if recipe.settings.lag:
            last = np.flatnonzero(trajectories.is_last)
            stated = self.column(LAST_STATE).gather(last)
            values = stated.drop_nulls().str.split(",").explode().cast(pl.Float64).to_numpy()
            wanted = [charted.index(features[position]) for position in moved]
            cells = np.ix_(last[stated.is_not_null().to_numpy()], moved)
            states[cells] = values.reshape(-1, len(charted))[:, wanted]
        return states

    def is_filled(self, name: str) -> Bools:
        """Mark the rows on which a feature was only filled in, before any measurement."""
        source, kind, steps_back = self.codebook.describe(name)
        filled = np.zeros(len(self), bool)
        flags = [source + suffix for suffix in (EVER_MEASURED_SUFFIX, MEASURED_SUFFIX)]
        if kind == "level":
            levels = [other for other in self._names if other.startswith(source + "=")]
            now = [level for level in levels if not self.codebook.describe(level).steps_back]
            filled = ~np.logical_or.reduce([self._flags(level) for level in now])
        elif kind == "value" and (flag := next((f for f in flags if f in self), None)):
            filled = as_numbers(self.column(flag)).to_numpy() == 0
        elif kind == "value" and name in self.codebook.charted and FIRST_STEP in self:
            filled = self._flags(FIRST_STEP)
        return filled[np.arange(len(self)) - np.minimum(self.trajectories.step, steps_back)]

    def fingerprints(self, features: Sequence[str]) -> NDArray[np.uint64]:
        """Digest each trajectory's id and first row together, to recognise it in another table."""
        first = Cohort(
            self.table, self.rows[self.trajectories.is_first], np.unique(self.trajectory)
        )
        values = np.zeros((len(first), len(features)), "<f4")
        for position, name in enumerate(sorted(features)):
            values[:, position] = first.column(name).cast(pl.Float32).to_numpy() + 0.0  # no -0.0
        digests = (
            hashlib.blake2b(row.tobytes() + name.encode(), digest_size=8).digest()
            for name, row in zip(as_text(first.column("trajectory_id")), values, strict=True)
        )
        return np.frombuffer(b"".join(digests), "<u8")


def read_cohort(table: Table) -> Cohort:
    """Validate a transition table's structure. Features are checked when they are asked for."""
    table.require(*TRANSITION_KINDS)
    frame = table.frame
    if "trajectory_id" not in frame.columns:
        raise InputError(
            "the table has no column 'trajectory_id'; name yours with `dpcli prepare --id`"
        )
    if frame.is_empty():
        raise InputError("the table has no rows")
    require_at_most(MAX_ROWS, len(frame), "rows", "use a sample of the patients")
    for name in ("trajectory_id", "patient_id", "step", "terminal", "split", ELIGIBLE):
        if name in frame.columns:
            require_complete(frame[name])
    trajectory = id_codes(frame["trajectory_id"])
    step = _step_order(frame["step"]) if "step" in frame.columns else np.arange(len(frame))
    rows = np.lexsort((step, trajectory))
    cohort = Cohort(table, rows, trajectory[rows])
    continues = np.diff(cohort.trajectory) == 0
    if n_repeats := (continues & (np.diff(step[rows]) == 0)).sum():
        raise InputError(
            f"{n_repeats} rows repeat another row's 'trajectory_id' and 'step'; "
            "keep one row per trajectory and step"
        )
    _check_terminal(cohort, continues)
    _check_groups(cohort, continues)
    if table.header.kind == "table" and UNFAMILIAR in cohort and "split" in cohort:
        _check_unfiltered(cohort, continues)
    if "action" in frame.columns:
        require_discrete(frame["action"])
    return cohort


def _check_terminal(cohort: Cohort, continues: Bools) -> None:
    if "terminal" not in cohort:
        return
    if n_early := (cohort._flags("terminal")[:-1] & continues).sum():
        raise InputError(
            f"column 'terminal' is true on {n_early} rows in the middle of a trajectory; "
            "it may be true on the last row only"
        )


def _check_groups(cohort: Cohort, continues: Bools) -> None:
    patient = cohort.trajectories.patient
    if n_changes := (continues & (np.diff(patient) != 0)).sum():
        raise InputError(f"column 'patient_id' changes within a trajectory in {n_changes} rows")
    if "split" not in cohort:
        return
    if n_other := (~as_text(cohort.column("split")).is_in(["train", "test"])).sum():
        raise InputError(f"column 'split' is neither 'train' nor 'test' in {n_other} rows")
    on_side = [np.bincount(patient, side) > 0 for side in (cohort.is_train, ~cohort.is_train)]
    if n_both := (on_side[0] & on_side[1]).sum():
        raise InputError(
            f"column 'split' puts {n_both} patients on both sides; "
            "remove it and let `dpcli prepare` split by patient"
        )


def _check_unfiltered(cohort: Cohort, continues: Bools) -> None:
    """Refuse a prepared table from whose trajectories another program has removed rows."""
    if "step" not in cohort or not continues.any():
        return
    gaps = np.diff(cohort.column("step").to_physical().cast(pl.Float64).to_numpy())[continues]
    if n_gaps := (gaps > 1.6 * np.quantile(gaps, 0.25)).sum():
        raise InputError(
            f"{n_gaps} steps in column 'step' skip rows, as if the table had been filtered; keep "
            "or drop whole trajectories, and choose rows with `dpcli prepare --decide-when`"
        )


def _step_order(step: pl.Series) -> np.ndarray:
    if not (step.dtype.is_numeric() or step.dtype.is_temporal()):
        raise InputError(
            "column 'step' must hold numbers, dates or times; `dpcli prepare` reads them from text"
        )
    return step.rank("dense").to_numpy().astype(np.int64)


def _positions(column: pl.Series, texts: Sequence[str]) -> pl.Series:
    """Index each cell in `texts`; null if it is not there."""
    position = {text: code for code, text in enumerate(texts)}
    return per_distinct(
        column,
        lambda seen: as_text(seen).replace_strict(position, default=None, return_dtype=pl.Int64),
    )


def _renumber(sorted_codes: Ints) -> Ints:
    return np.cumsum(np.diff(sorted_codes, prepend=-1) != 0) - 1
