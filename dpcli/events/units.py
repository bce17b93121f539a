"""Reading units and lengths of time, and converting between them."""

import re
from dataclasses import dataclass

SECONDS = {
    spelling: seconds
    for seconds, spellings in (
        (1, "s sec second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for spelling in spellings.split()
}
_QUANTITIES = {
    spelling: (dimension, size)
    for dimension, size, spellings in (
        ("mass", 1e3, "kg"),
        ("mass", 453.59237, "lb lbs"),
        ("mass", 1.0, "g gm gram grams"),
        ("mass", 1e-3, "mg"),
        ("mass", 1e-6, "mcg ug"),
        ("mass", 1e-9, "ng"),
        ("volume", 1.0, "l liter liters litre litres"),
        ("volume", 0.1, "dl"),
        ("volume", 1e-3, "ml cc"),
        ("units", 1.0, "u iu unit units"),
        ("units", 1e-3, "mu milliunits milli-units"),
        ("moles", 1e-3, "mmol"),
        ("moles", 1e-6, "umol mcmol"),
        ("pressure", 1.0, "mmhg"),
        ("pressure", 7.50062, "kpa"),
    )
    for spelling in spellings.split()
}
# As MIMIC-III's older system writes them: "mcgkgmin", "Uhr".
_RUN_TOGETHER = re.compile(r"^(mcg|mg|ng|ml|u)(kg)?(min|hr)$")
_DEGREES = re.compile(r"^(?:°|deg(?:rees?)?\.?)?(c|f)(?:elsius|ahrenheit)?$")

# Each drug's rate in the given unit, times its factor, is mcg/kg/min of norepinephrine.
_CATECHOLAMINES = {"norepinephrine": 1.0, "epinephrine": 1.0, "vasopressin": 2.5}
EQUIVALENTS = {
    # Goradia et al., J Crit Care 61:233-240 (2021)
    "goradia-2021": _CATECHOLAMINES
    | {"phenylephrine": 0.1, "dopamine": 0.01, "angiotensin": 0.01, "metaraminol": 1 / 8},
    # Kotani et al., Crit Care 27:29 (2023)
    "kotani-2023": _CATECHOLAMINES
    | {"phenylephrine": 0.06, "dopamine": 0.01, "angiotensin": 0.0025, "metaraminol": 1 / 8},
    "ricu": _CATECHOLAMINES | {"phenylephrine": 0.1, "dopamine": 1 / 150},
}
EQUIVALENT_UNITS = dict.fromkeys(EQUIVALENTS["goradia-2021"], "mcg/kg/min") | {
    "vasopressin": "units/min",
    "angiotensin": "ng/kg/min",
}


def seconds(length: str) -> float:
    """Read a length of time, such as "90m", "1.5h" or "3 days"."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", str(length).strip().lower())
    if not parts or parts[2] not in SECONDS:
        raise ValueError("give a length of time such as 30m, 4h or 1d")
    return float(parts[1]) * SECONDS[parts[2]]


def spelling(unit: str) -> str:
    unit = re.sub(r"\s", "", unit.lower().replace(" per ", "/"))
    unit = unit.replace("µ", "u").replace("μ", "u")
    if parts := _RUN_TOGETHER.match(unit):
        return "/".join(filter(None, parts.groups()))
    return _DEGREES.sub(r"°\1", unit)


def measurement_conversion(
    unit: str, wanted: str, factors: dict[str, float]
) -> tuple[float, float] | None:
    """Return (a, b) such that a * x + b is in the wanted unit. `factors` are the mapping's own."""
    unit, wanted = spelling(unit), spelling(wanted)
    if (unit, wanted) == ("°f", "°c"):
        return 5 / 9, -160 / 9
    if (unit, wanted) == ("°c", "°f"):
        return 9 / 5, 32.0
    for known, factor in [(wanted, 1.0), *factors.items()]:
        (dimensions, size), (known_dimensions, known_size) = _ratio(unit), _ratio(spelling(known))
        if dimensions == known_dimensions:
            return factor * size / known_size, 0.0
    return None


def _ratio(unit: str) -> tuple[list[str], float]:
    """A part that is not known here is a dimension of its own."""
    times = {name: ("time", float(size)) for name, size in SECONDS.items() if len(name) > 1}
    parts = [(_QUANTITIES | times).get(part, (part, 1.0)) for part in unit.split("/")]
    size = parts[0][1]
    for _, divisor in parts[1:]:
        size /= divisor
    return [dimension for dimension, _ in parts], size


@dataclass(frozen=True)
class DoseUnit:
    """An amount, perhaps per kilogram, perhaps per length of time."""

    dimension: str
    size: float
    is_per_kg: bool
    seconds: float | None  # None: an amount, not a rate

    @classmethod
    def parse(cls, unit: str) -> "DoseUnit | None":
        amount, *per = spelling(unit).split("/")
        times = [part for part in per if part != "kg"]
        if len(times) > 1 or per.count("kg") > 1 or not SECONDS.keys() >= set(times):
            return None
        dimension, size = _QUANTITIES.get(amount, (amount, 1.0))
        return cls(dimension, size, "kg" in per, SECONDS[times[0]] if times else None)


def dose_conversion(
    unit: str, wanted: DoseUnit, factors: dict[str, float]
) -> tuple[float, int, bool] | None:
    """Return (factor, power, is_rate): x * factor * weight**power is the wanted unit's amount.

    For a rate it is that amount each second. `factors` say how much of the wanted amount is in
    one of another kind, as for a drug's concentration: {"ml": 16}.
    """
    if (given := DoseUnit.parse(unit)) is None:
        return None
    sizes = {wanted.dimension: 1 / wanted.size}
    for other, factor in factors.items():
        if known := DoseUnit.parse(other):
            sizes[known.dimension] = factor / known.size
    if given.dimension not in sizes:
        return None
    factor = given.size * sizes[given.dimension] / (given.seconds or 1)
    return factor, given.is_per_kg - wanted.is_per_kg, given.seconds is not None
