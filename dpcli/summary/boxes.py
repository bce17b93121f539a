"""Situations that are their own wording: a row is in one exactly when it meets its bounds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Bound:
    """`above < value <= up_to`, where None is no limit."""

    feature: str
    above: float | None = None
    up_to: float | None = None
    or_unmeasured: bool = False  # otherwise a value that was only filled in does not meet it
    kind: Literal["value", "flag", "running"] = "value"

    def holds(self, values: Floats, is_filled: Bools) -> Bools:
        inside = np.ones(len(values), bool)
        if self.above is not None:
            inside &= values > np.float32(self.above)
        if self.up_to is not None:
            inside &= values <= np.float32(self.up_to)
        return np.where(is_filled, self.or_unmeasured, inside)

    def __str__(self) -> str:
        name, above = self.feature, self.above
        if self.kind == "running":
            name, above = name.removesuffix("_previous") + " running", above or None
        limits = [
            f"{word} {np.format_float_positional(limit, trim='-')}"
            for word, limit in (("above", above), ("up to", self.up_to))
            if limit is not None
        ]
        if self.kind != "value" and self.up_to == 0:
            text = f"not {name}" if "=" in name else f"no {name}"
        elif self.kind == "flag" or not limits:
            text = name
        else:
            text = f"{name} {' and '.join(limits)}"
        return f"{text} (or not measured)" if self.or_unmeasured else text


@dataclass(frozen=True)
class Boxes:
    """No state is in two boxes."""

    bounds: list[list[Bound]]

    def locate(self, cohort: Cohort) -> Ints:
        """Return each state's box, or -1 where it is in none or is no decision."""
        n_states = cohort.trajectories.n_states
        extra = (0, n_states - len(cohort))
        columns = {
            name: (cohort.states([name])[:, 0], np.pad(cohort.is_filled(name), extra))
            for name in {bound.feature for box in self.bounds for bound in box}
        }
        place = np.full(n_states, -1)
        for number, box in enumerate(self.bounds):
            inside = np.pad(cohort.trajectories.is_eligible, extra, constant_values=True)
            for bound in box:
                inside &= bound.holds(*columns[bound.feature])
            place[inside] = number
        return place
