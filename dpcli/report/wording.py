"""Numbers as a reader should meet them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


def percent(share: float) -> str:
    """Round to a whole percent, but never to a 0% or 100% that is untrue."""
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def number(value: float, decimals: int, *, signed: bool = False) -> str:
    rounded = round(float(value), decimals) + 0.0  # no -0.0
    return f"{rounded:{'+' if signed and rounded else ''},.{decimals}f}".replace("-", "−")


def plain(value: float, digits: int = 6) -> str:
    """Give a measurement to so many significant digits, with no exponent or trailing zero."""
    text = np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")
    return text.replace("-", "−")


def odds(ratio: float, decimals: int = 2) -> str:
    return number(ratio, decimals if ratio < 10 else 0) if ratio >= 0.005 else "<0.01"


def p_value(chance: float) -> str:
    return "< 0.001" if chance < 0.001 else f"= {plain(chance, 2)}"


def counted(count: int | str) -> str:
    return count if isinstance(count, str) else f"{count:,}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% limits."""

    value: float
    lower: float
    upper: float

    @property
    def includes_zero(self) -> bool:
        return self.lower <= 0 <= self.upper


@dataclass(frozen=True)
class Scale:
    """How changes in one outcome are given: a risk in percentage points, else in its own unit."""

    name: str
    unit: str
    factor: float = 1.0  # from a gain to a change in what is named; negative for a risk
    decimals: int = 1

    @property
    def is_risk(self) -> bool:
        return self.factor < 0

    def of(self, *gains: float | None) -> Interval | None:
        """Restate a gain and its limits, unless the estimate broke down."""
        changes = [self.factor * gain for gain in gains if gain is not None]
        return Interval(changes[0], *sorted(changes[1:])) if len(changes) == 3 else None

    def level(self, value: float) -> str:
        return number(value, self.decimals) + "%" * self.is_risk

    def change(self, value: float) -> str:
        return number(value, self.decimals, signed=True)

    def limits(self, change: Interval) -> str:
        return f"{self.change(change.lower)} to {self.change(change.upper)}"

    def estimate(self, change: Interval) -> str:
        return f"{self.change(change.value)} ({self.limits(change)})"


def decimals_for(values: Sequence[float]) -> int:
    """Return the decimals that give the largest value three significant digits."""
    largest = float(np.abs(values).max(initial=0)) or 1.0
    return max(2 - int(np.floor(np.log10(largest))), 0)
