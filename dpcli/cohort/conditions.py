"""The one language of conditions, for contraindications, strategies, cohorts and subgroups.

A condition is `NAME OP VALUE`, as in `map < 65`, `heart_failure == true` or `sex == F`. A list of
them must all hold. An unknown value meets no condition, not even `!=`, and a value that `prepare`
filled in counts as unknown.
"""

import operator
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from dpcli.cohort.features import passed_through
from dpcli.cohort.transitions import Cohort
from dpcli.io.cells import FLAGS, as_numbers, per_distinct, tidy
from dpcli.io.columns import (
    LARGEST_VALUE,
    MEASURED_SUFFIX,
    NEXT_PREFIX,
    as_text,
    find_name,
    is_numeric,
    name_key,
    quoted,
)
from dpcli.runtime.arrays import Bools
from dpcli.runtime.errors import InputError

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
OPPOSITES = {"==": "!=", "!=": "==", "<=": ">", ">": "<=", ">=": "<", "<": ">="}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# Equality comes first because a label may hold a comparison: `previous_action == norepi >0.1`.
FORMS = (re.compile(r"(.+?)\s*(==|!=)\s*(.+)"), re.compile(rf"(.+?)\s*([<>]=?)\s*({NUMBER})"))
TRUTH = {"true": 1.0, "false": 0.0}
KNOWN_AFTERWARDS = ("action", "reward", "terminal", "outcome", "propensity")


class Condition(NamedTuple):
    """A tuple, so that it is stored as `["map", "<", 65.0]`. True and false are 1 and 0."""

    name: str
    comparison: str
    value: float | str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = next(filter(None, (form.fullmatch(text.strip()) for form in FORMS)), None)
        if match is None or re.search(r"[<>=].* (?:and|or) .*[<>=]|&&|\|\|", text, re.IGNORECASE):
            raise InputError(
                f'{text!r} is not a condition such as "lactate >= 4" or "sex == F"; '
                "write one comparison at a time"
            )
        name, comparison, value = match.groups()
        if re.fullmatch(NUMBER, value):
            return cls(name, comparison, float(value))
        if re.fullmatch(r"""(["']).*\1""", value):
            return cls(name, comparison, value[1:-1])
        return cls(name, comparison, TRUTH.get(value.lower(), value))

    def __str__(self) -> str:
        """Return the text that `parse` reads back."""
        start = f"{self.name} {self.comparison}"
        if not isinstance(self.value, str):
            return f"{start} {self.value:.15g}"
        is_plain = self.value.lower() not in TRUTH and not re.fullmatch(NUMBER, self.value)
        return f"{start} {self.value}" if is_plain else f"{start} '{self.value}'"

    @property
    def opposite(self) -> "Condition":
        return self._replace(comparison=OPPOSITES[self.comparison])

    def holds(self, values: pl.Series) -> Bools:
        """Compare one column of numbers or text, in which null is unknown."""
        compare, value = COMPARISONS[self.comparison], self.value
        if isinstance(value, str) and not is_numeric(values):
            met = per_distinct(
                as_text(values), lambda seen: compare(_level_keys(seen), name_key(value))
            )
            return met.fill_null(False).to_numpy()
        if (number := FLAGS.get(value.lower()) if isinstance(value, str) else value) is None:
            raise InputError(f"{self.name!r} holds numbers, so it cannot be {value!r}")
        # In single precision 0.1 equals 0.1, whichever precision the file stored it in.
        precision = np.float64 if values.dtype.is_integer() else np.float32
        numbers = as_numbers(values).to_numpy().astype(precision, copy=False)
        return compare(numbers, precision(number)) & ~np.isnan(numbers)


def parse_conditions(texts: str | Iterable[str]) -> list[Condition]:
    return [Condition.parse(text) for text in ([texts] if isinstance(texts, str) else texts)]


def tidied(conditions: Iterable[Condition]) -> list[Condition]:
    """Spell and order conditions so that two lists that say the same are equal."""
    spelt = {
        Condition(name_key(name), comparison, name_key(value) if isinstance(value, str) else value)
        for name, comparison, value in conditions
    }
    return sorted(spelt, key=str)


def can_all_hold(conditions: Sequence[Condition]) -> bool:
    """Say whether any patient could meet them all, by trying each value named and those between."""
    for key in {name_key(condition.name) for condition in conditions}:
        alike = [condition for condition in conditions if name_key(condition.name) == key]
        values = [condition.value for condition in alike]
        if any(isinstance(value, str) for value in values):
            tried = pl.Series([*map(str, values), "(any other)"])
        else:
            ends = np.unique(np.clip(np.array(values), -LARGEST_VALUE / 4, LARGEST_VALUE / 4))
            beyond = np.abs(ends).max() * 2 + 1
            tried = pl.Series(np.r_[ends, (ends[1:] + ends[:-1]) / 2, beyond, -beyond])
        if not np.all([condition.holds(tried) for condition in alike], axis=0).any():
            return False
    return True


def meets(conditions: Iterable[Condition], frame: pl.DataFrame) -> Bools:
    """Mark the rows of an extract or a prepared table that meet every condition."""
    met = np.ones(len(frame), bool)
    for condition in conditions:
        if (name := find_name(condition.name, frame.columns)) is not None:
            met &= condition.holds(frame[name])
            if flag := _measured_flag(name, frame.columns):
                met &= as_numbers(frame[flag]).to_numpy() == 1
        else:
            chosen = _levels_meeting(condition, frame.columns)
            met &= frame.select(chosen).to_numpy().any(axis=1) if chosen else False
    return met


def cohort_meets(conditions: Sequence[Condition], cohort: Cohort) -> Bools:
    """Like `meets`, in the cohort's order. `step` counts the steps since time zero, from 0."""
    columns = [*cohort.table.frame.columns, "step"]
    for condition in conditions:
        require_known_beforehand(condition.name, cohort)
    used = [name for name in columns_read(conditions, columns) if name != "step"]
    step = pl.Series("step", cohort.trajectories.step)
    met = meets(conditions, pl.DataFrame([step, *map(cohort.column, used)]))
    for name in used:  # first rows and earlier copies are filled in without a flag of their own
        if cohort.codebook.describe(name).kind == "value":
            met &= ~cohort.is_filled(name)
    return met


def require_known_beforehand(name: str, cohort: Cohort) -> None:
    key = name_key(name)
    is_next = key.startswith(NEXT_PREFIX) and key.removeprefix(NEXT_PREFIX) in cohort
    if key in KNOWN_AFTERWARDS or is_next:
        raise InputError(f"{name!r} is not known before the row's action")


def is_carried(name: str, cohort: Cohort) -> bool:
    """Say whether `prepare` only copied a column, so that it may tell of the future."""
    return find_name(name, passed_through(cohort.table.frame.columns)) is not None


def columns_read(conditions: Iterable[Condition], columns: Collection[str]) -> list[str]:
    """Return the columns that `meets` needs. Refuse an unknown column or level."""
    used: list[str | None] = []
    for condition in conditions:
        if (name := find_name(condition.name, columns)) is not None:
            used += [name, _measured_flag(name, columns)]
        else:
            _levels_meeting(condition, columns)
            used += level_columns(condition.name, columns).values()
    return list(dict.fromkeys(filter(None, used)))


def require_levels(conditions: Iterable[Condition], frame: pl.DataFrame) -> None:
    """Refuse a word that a column of text never holds: `sex != female` would keep every row."""
    for condition in conditions:
        name, equals = find_name(condition.name, frame.columns), condition._replace(comparison="==")
        if name and isinstance(condition.value, str) and not equals.holds(frame[name]).any():
            raise InputError(f"column {name!r} is never {condition.value!r}; check the spelling")


def level_columns(name: str, columns: Iterable[str]) -> dict[str, str]:
    """Return by level the columns `name=level` that `prepare` made of a category."""
    parts = ((column, *column.partition("=")) for column in columns)
    return {
        level: column
        for column, source, equals, level in parts
        if equals and name_key(source) == name_key(name) and not re.search(r"_lag\d+$", level)
    }


def _levels_meeting(condition: Condition, columns: Collection[str]) -> list[str]:
    if not (by_level := level_columns(condition.name, columns)):
        sources = dict.fromkeys(column.partition("=")[0] for column in columns)
        raise InputError(
            f"{condition.name!r} is not a feature or column; there are {quoted(sources, 30)}"
        )
    levels = pl.Series(list(by_level))
    is_equality = condition.comparison in ("==", "!=")
    named = condition._replace(comparison="==").holds(levels)
    if not (named.any() if is_equality else as_numbers(levels).count()):
        raise InputError(f"'{condition}' does not fit the levels {quoted(by_level, 30)}")
    met = ~named if condition.comparison == "!=" else condition.holds(levels)
    return [column for column, is_met in zip(by_level.values(), met, strict=True) if is_met]


def _measured_flag(name: str, columns: Collection[str]) -> str | None:
    """A reading that changes has `_ever_measured`; one fixed for the stay has `_measured`."""
    flags = (f"{name}_ever{MEASURED_SUFFIX}", name + MEASURED_SUFFIX)
    return next((flag for flag in flags if flag in columns), None)


def _level_keys(levels: pl.Series) -> pl.Series:
    return pl.Series([level and name_key(level) for level in tidy(levels)], dtype=pl.String)
