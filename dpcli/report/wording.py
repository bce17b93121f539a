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


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


@dataclass(frozen=True)
class Scale:
    """Shows returns as survival where they are -1 for death and +1 otherwise, else as they are."""

    is_survival: bool
    decimals: int = 1

    @classmethod
    def suited_to(cls, values: Sequence[float], *, is_survival: bool) -> "Scale":
        if is_survival:
            return cls(True)
        largest = float(np.abs(values).max(initial=0)) or 1.0
        return cls(False, max(2 - int(np.floor(np.log10(largest))), 0))

    @property
    def name(self) -> str:
        return "survival" if self.is_survival else "total reward"

    @property
    def unit(self) -> str:
        return "percentage points" if self.is_survival else "per stay"

    def level(self, value: float) -> str:
        if self.is_survival:
            return number(50 * (value + 1), self.decimals) + "%"
        return number(value, self.decimals)

    def gain(self, difference: float) -> float:
        return 50 * difference if self.is_survival else difference

    def change(self, difference: float) -> str:
        return number(self.gain(difference), self.decimals, signed=True)

    def interval(self, lower: float, upper: float) -> str:
        return f"{self.change(lower)} to {self.change(upper)}"
