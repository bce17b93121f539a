"""What a prepared table's header says about its columns: the doses, and what each feature is."""

import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from dpcli.io.columns import MEASURED_SUFFIX
from dpcli.io.containers import Header
from dpcli.runtime.errors import InputError

FIRST_STEP = "first_step"
PREVIOUS_ACTION = "previous_action"
EVER_MEASURED_SUFFIX = "_ever" + MEASURED_SUFFIX

FeatureKind = Literal[
    "value",
    "level",
    "measured",
    "ever measured",
    "first step",
    "previous",
    "total",
    "recent",
    "unknown steps",
]
CHARTING = ("measured", "ever measured", "first step", "unknown steps")
DOSE_SUFFIXES: dict[str, FeatureKind] = {
    "_previous": "previous",
    "_total": "total",
    "_recent": "recent",
    "_unknown_steps": "unknown steps",
}


@dataclass(frozen=True)
class Doses:
    """How actions were made of doses.

    Level 0 is no dose. Level i is above edge i - 1 (or zero), up to and including edge i.
    """

    names: list[str]
    levels: dict[str, list[int]]  # action label: its level of each dose
    edges: list[list[float]] = field(default_factory=list)  # of each dose, where they are known


class Feature(NamedTuple):
    source: str  # the extract's column that it was made from
    kind: FeatureKind
    steps_back: int = 0  # above 0 in the copies that --history adds


@dataclass(frozen=True)
class _Reading:
    name: str
    is_static: bool


@dataclass(frozen=True)
class _Dose:
    edges: list[float]


@dataclass(frozen=True)
class _Options:
    features: list[str]
    exclude: list[str]
    lag: int


@dataclass(frozen=True)
class RecipeOutline:
    """The part of `prepare`'s recipe that the readers of its table need."""

    settings: _Options
    columns: list[str]
    features: dict[str, str]
    readings: list[_Reading]
    doses: list[_Dose]
    lag_is_guessed: bool = False


@dataclass(frozen=True)
class Codebook:
    """Empty for a table that another program wrote, whose columns are then judged by name."""

    doses: Doses | None = None
    recipe: RecipeOutline | None = None

    @classmethod
    def of(cls, header: Header) -> "Codebook":
        try:
            book = _adapter().validate_python(header.fitted)
        except ValidationError:
            raise InputError(f"the {header.kind} file has a damaged header") from None
        if book.doses and book.recipe and not book.doses.edges:
            edges = [dose.edges for dose in book.recipe.doses]
            return replace(book, doses=replace(book.doses, edges=edges))
        return book

    def describe(self, name: str) -> Feature:
        """Say where a column came from, and what it holds."""
        source = self.recipe.features.get(name) if self.recipe else None
        base, steps_back = name, 0
        if source not in (None, name) and (copy := re.fullmatch(r"(.+)_lag(\d+)", name)):
            base, steps_back = copy[1], int(copy[2])
        if base == FIRST_STEP:
            return Feature(base, "first step")
        if base.startswith(PREVIOUS_ACTION + "="):
            return Feature(source or "action", "previous", steps_back)
        for suffix, kind in DOSE_SUFFIXES.items():
            stem = base.removesuffix(suffix)
            # A name alone does not make a total: `bilirubin_total` is a lab.
            is_plain = kind in ("previous", "unknown steps")
            if stem != base and (stem in self.doses.names if self.doses else is_plain):
                return Feature(stem, kind, steps_back)
        if base.endswith(EVER_MEASURED_SUFFIX):
            return Feature(base.removesuffix(EVER_MEASURED_SUFFIX), "ever measured")
        if base.endswith(MEASURED_SUFFIX):
            return Feature(base.removesuffix(MEASURED_SUFFIX), "measured")
        stem, equals, _ = base.partition("=")
        is_level = equals and base != source
        return Feature(source or stem, "level" if is_level else "value", steps_back)

    @cached_property
    def charted(self) -> list[str]:
        """The features made of measurements that change during a stay, which a lag moves."""
        if self.recipe is None:
            return []
        changing = {reading.name for reading in self.recipe.readings if not reading.is_static}
        return sorted(name for name, source in self.recipe.features.items() if source in changing)


@cache
def _adapter() -> TypeAdapter[Codebook]:
    return TypeAdapter(Codebook)
