"""The mapping file: where each thing is in a data set, and what to call it."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import Annotated, Any, Literal, Self, get_args

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from dpcli.events import units
from dpcli.events.summary import DECIDED
from dpcli.io.columns import ADDED_BY_STEPS, ROLES, quoted
from dpcli.runtime.errors import InputError

Preset = Literal["mimic-iv", "mimic-iii", "meds-mimic-iv", "eicu", "clif"]
PRESETS = get_args(Preset)
Key = Literal["stay", "admission", "patient"]
KEYS: tuple[Key, ...] = get_args(Key)
MAX_SOURCES = 8  # of one measurement: their order is kept in three bits
RESERVED = (*ROLES, *ADDED_BY_STEPS, "step_start")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _regex(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        raise ValueError("not a regular expression") from None
    return pattern


Seconds = Annotated[float, BeforeValidator(units.seconds)]
Pattern = Annotated[str, AfterValidator(_regex)]
Values = Annotated[list[bool | int | float | str], BeforeValidator(_listed)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Test(_Part):
    """What one column's cell must be. Text matches whatever its case and spaces; "" is a blank."""

    one_of: Values | None = None
    other_than: Values | None = Field(default=None, alias="not")
    matches: Pattern | None = None
    above: float | None = None
    below: float | None = None


Filter = dict[
    str, Annotated[Test, BeforeValidator(lambda t: t if isinstance(t, dict) else {"one_of": t})]
]


class TableMap(_Part):
    path: str
    optional: bool = False
    optional_columns: list[str] = []
    offsets: Literal["seconds", "minutes", "hours", "days"] | None = None


class _Rows(_Part):
    """Some rows of a table, and the columns that say whose they are."""

    table: str
    where: Filter = {}
    stay: str | None = None
    admission: str | None = None
    patient: str | None = None
    end: str | None = None
    ends: Filter = {}

    def columns(self) -> list[str]:
        """Return the columns that it reads."""
        named = [getattr(self, field, None) for field in _COLUMN_FIELDS]
        filters = [getattr(self, field, {}) for field in _FILTER_FIELDS]
        return [*filter(None, named), *(column for tests in filters for column in tests)]


_TIME_FIELDS = ("start", "end", "time", "known")
_COLUMN_FIELDS = (*KEYS, *_TIME_FIELDS, "site", "value", "else_value", "unit_column", "weight")
_COLUMN_FIELDS += ("order", "born", "aged_in")
_FILTER_FIELDS = ("where", "skip", "ends", "stops", "checks")


class Source(_Rows):
    """Where some of one variable's events are. docs/extract.md explains each key."""

    skip: Filter = {}
    time: str | None = None
    known: str | None = None
    delay: Seconds | None = None
    value: str | None = None
    else_value: str | None = None
    pattern: Pattern | None = None
    unit: str | None = None
    unit_column: str | None = None
    unit_pattern: Pattern | None = None
    subtract: bool = False
    weight: str | None = None
    order: str | None = None
    hold: Seconds | None = None
    stops: Filter = {}
    checks: Filter = {}
    given_over: Seconds | None = None
    born: str | None = None
    aged_in: str | None = None

    @property
    def key(self) -> Key:
        return next(key for key in KEYS if getattr(self, key))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, key) is not None for key in KEYS) != 1:
            raise ValueError("name one column to join by, as `stay`, `admission` or `patient`")
        if sum(map(bool, (self.end, self.ends, self.hold, self.given_over))) > 1:
            raise ValueError("give only one of `end`, `ends`, `hold` and `given_over`")
        if (self.stops or self.checks) and not self.hold:
            raise ValueError("`stops` and `checks` need `hold`")
        return self


class StaysMap(_Rows):
    start: str | None = None
    site: str | None = None
    patient_from: Source | None = None
    death: Source | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.stay or self.admission):
            raise ValueError("name the column of `stay` ids, or of `admission` ids")
        if bool(self.end) == bool(self.ends) or (self.ends and not (self.stay and self.start)):
            raise ValueError("name the `end` column, or else `stay`, `start` and the rows `ends`")
        if self.death and not self.death.time:
            raise ValueError("`death` needs a `time`")
        if self.patient_from and not (self.patient_from.value and not self.patient_from.patient):
            raise ValueError("`patient_from` needs a `value`, and a join by stay or admission")
        return self


class Variable(_Part):
    label: str | None = None
    unit: str | None = None
    limits: tuple[float, float] = (-1e15, 1e15)
    sources: Annotated[list[Source], BeforeValidator(_listed)] = Field(default=[], alias="from")

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if not self.limits[0] < self.limits[1]:
            raise ValueError("`limits` are the lowest and then the highest plausible value")
        if not (self.sources or getattr(self, "equivalent_of", None)):
            raise ValueError("say where it is, with `from`")
        if not all(source.value or source.born for source in self.sources):
            raise ValueError("name the `value` column")
        return self


class Fact(Variable):
    """Known when the stay begins. With a unit it is a number, and without one a category."""

    levels: dict[str, str] = {}
    at_most: float | None = None


class Outcome(Variable):
    yes: Values = [1, True]
    no: Values | None = None
    unknown: Values = []
    within: Seconds | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.within and not all(source.time for source in self.sources):
            raise ValueError("`within` needs the `time` of the outcome")
        return self


class Measurement(Variable):
    unit: str  # "" for a score or a ratio
    convert: dict[str, float] = {}
    total: bool = False
    lookback: Seconds = 86400.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.sources) > MAX_SOURCES:
            raise ValueError(f"at most {MAX_SOURCES} sources; list several codes in one `where`")
        for unit in filter(None, (source.unit for source in self.sources)):
            if not units.measurement_conversion(unit, self.unit, self.convert):
                raise ValueError(f"cannot convert {unit!r} to {self.unit!r}; add it to `convert`")
        return self


class Treatment(Variable):
    unit: str
    convert: dict[str, float] = {}
    action: bool = False
    column: bool = True
    equivalent_of: list[str] = []

    @property
    def dose_unit(self) -> units.DoseUnit:
        if (unit := units.DoseUnit.parse(self.unit)) is None or not self.unit:
            raise ValueError(f"{self.unit!r} is no unit of dose, such as ml or mcg/kg/min")
        return unit

    @model_validator(mode="after")
    def _check(self) -> Self:
        wanted = self.dose_unit
        if self.equivalent_of and (self.sources or wanted != units.DoseUnit.parse("mcg/kg/min")):
            raise ValueError("an equivalent is in mcg/kg/min, and has no `from`")
        if self.action and not self.column:
            raise ValueError("an action needs its column")
        for source in self.sources:
            if not source.time:
                raise ValueError("name the `time` column")
            if not (source.unit or source.unit_column):
                raise ValueError("give the source's `unit`, or its `unit_column`")
            if source.unit:
                if not (found := units.dose_conversion(source.unit, wanted, self.convert)):
                    raise ValueError(f"cannot convert {source.unit!r} to {self.unit!r}")
                if found[-1] and not (
                    source.end or source.ends or source.hold or source.given_over
                ):
                    raise ValueError("a rate needs `end`, `ends` or `hold`")
        return self


class DataMap(_Part):
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    tables: dict[str, TableMap]
    stays: StaysMap
    facts: dict[str, Fact] = {}
    outcomes: dict[str, Outcome] = {}
    measurements: dict[str, Measurement] = {}
    treatments: dict[str, Treatment] = {}

    @property
    def variables(self) -> dict[str, Variable]:
        return {**self.facts, **self.measurements, **self.treatments, **self.outcomes}

    @property
    def written_treatments(self) -> dict[str, Treatment]:
        return {name: treatment for name, treatment in self.treatments.items() if treatment.column}

    @property
    def actions(self) -> list[str]:
        """The treatments marked as the action, or else all that have a column."""
        written = self.written_treatments
        return [name for name, treatment in written.items() if treatment.action] or list(written)

    def readers(self) -> Iterator[tuple[str, _Rows]]:
        """Yield everything that reads a table, with the name of what it reads."""
        stays = (self.stays, self.stays.patient_from, self.stays.death)
        yield from (("stays", rows) for rows in stays if rows)
        for name, variable in self.variables.items():
            yield from ((name, source) for source in variable.sources)

    def time_columns(self, table: str) -> set[str]:
        readers = [rows for _, rows in self.readers() if rows.table == table]
        return {getattr(rows, field, None) or "" for rows in readers for field in _TIME_FIELDS}

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.facts, *self.measurements, *self.treatments, *self.outcomes]
        for name in names:
            if names.count(name) > 1 or name.lower() in RESERVED or name.endswith(DECIDED):
                raise ValueError(f"the name {name!r} is taken; choose another")
            if not re.fullmatch(r"[^\W\d]\w*", name):
                raise ValueError(f"the name {name!r} must be letters, digits and underscores")
        has = {key for key in KEYS if getattr(self.stays, key)}
        has |= {"patient"} if self.stays.patient_from else set()
        for name, rows in self.readers():
            if rows.table not in self.tables:
                raise ValueError(f"{name} is read from {rows.table!r}, which is not in [tables]")
            if isinstance(rows, Source) and rows.key not in has:
                raise ValueError(f"{name} is joined by {rows.key}, so [stays] needs `{rows.key}`")
        for name, measurement in self.measurements.items():
            if any(not source.time and source.key == "patient" for source in measurement.sources):
                raise ValueError(f"{name} is joined by patient, so it needs a `time`")
        for name, treatment in self.treatments.items():
            self._check_equivalent(name, treatment)
        if "weight" in self.measurements and self.measurements["weight"].unit != "kg":
            raise ValueError("weight converts doses, so its unit must be kg")
        return self

    def _check_equivalent(self, name: str, treatment: Treatment) -> None:
        for drug in treatment.equivalent_of:
            unit = units.EQUIVALENT_UNITS.get(drug)
            if unit is None or drug not in self.treatments:
                drugs = quoted(units.EQUIVALENT_UNITS)
                raise ValueError(f"{name}: {drug!r} must be a treatment, and one of {drugs}")
            if self.treatments[drug].dose_unit != units.DoseUnit.parse(unit):
                raise ValueError(f"{name}: the unit of {drug} must be {unit}")


def preset_text(name: str) -> str:
    return (files(__package__) / "presets" / f"{name}.toml").read_text(encoding="utf-8")


def preset_map(name: str) -> DataMap:
    return parse_map(tomllib.loads(preset_text(name)), f"the preset {name}")


def parse_map(stored: dict[str, Any], name: str) -> DataMap:
    """Check a mapping file's contents. `name` is for messages."""
    try:
        return DataMap.model_validate(_with_table_defaults(stored))
    except (AttributeError, TypeError):
        raise InputError(f"{name} is not laid out as a mapping; start from a preset") from None
    except ValidationError as error:
        problems = dict.fromkeys(_problem(p["loc"], p["type"], p["msg"]) for p in error.errors())
        raise InputError(f"{name}: " + "; ".join(list(problems)[:5])) from None


def _problem(location: tuple[int | str, ...], kind: str, message: str) -> str:
    place = ".".join(part for part in location if isinstance(part, str))
    plain = {"missing": "is missing", "extra_forbidden": "is not a known key"}
    if kind in plain:
        return f"{place} {plain[kind]}"
    return (f"{place}: " if place else "") + message.removeprefix("Value error, ")


def _with_table_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """Give each source the keys of its table, unless it has its own."""
    tables = stored.get("tables", {})
    inherited = Source.model_fields.keys() - {"table"}

    def complete(source: dict[str, Any]) -> dict[str, Any]:
        table = tables.get(source.get("table"), {})
        defaults = {key: value for key, value in table.items() if key in inherited}
        for rivals in (KEYS, ("unit", "unit_column")):
            if source.keys() & rivals:
                defaults = {key: value for key, value in defaults.items() if key not in rivals}
        filters = {key: defaults.get(key, {}) | source.get(key, {}) for key in ("where", "skip")}
        return defaults | source | filters

    result = stored | {
        "tables": {
            name: {"path": name} | {key: table[key] for key in table if key not in inherited}
            for name, table in tables.items()
        }
    }
    for section in stored.keys() & {"facts", "outcomes", "measurements", "treatments"}:
        result[section] = {
            name: variable | {"from": list(map(complete, _listed(variable.get("from", []))))}
            for name, variable in stored[section].items()
        }
    if stays := stored.get("stays"):
        parts = stays.keys() & {"patient_from", "death"}
        result["stays"] = stays | {key: complete(stays[key]) for key in parts}
    return result
