"""What is compared: the table's reward, or another outcome turned into a reward per row.

Whoever dies or leaves first has not had an event, so its risk is the cumulative incidence with
death as a competing risk: the total effect, which includes whatever works through survival.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Bools, Floats

DEATH = "death"
DEATH_WORDS = r"(?<![a-z])(?:die[ds]|dead|dod|exitus)(?![a-z])|death|mortal|decease|expire"
# Such a column says how a stay ended, without naming any event.
ENDING_WORDS = r"(?:vital_?|discharge_?)?(?:status|outcome)|.*discharge_?status|y|event|label"


@dataclass(frozen=True)
class Endpoint:
    """An outcome. Its value is higher where the outcome is better, or else larger."""

    name: str
    # mortality: -1 for the event and 1 without. event: 0 for the event and 1 without.
    kind: Literal["mortality", "event", "days", "number", "reward"]
    is_negative_control: bool = False

    @property
    def risk_per_value(self) -> float | None:
        """The risk is (1 - value) times this. None if the outcome is no risk."""
        return {"mortality": 0.5, "event": 1.0}.get(self.kind)


def event_name(column: str | None) -> str:
    """Name the event of `prepare --death`: death, unless its column is called something else."""
    words = (column or DEATH).lower()
    is_death = re.search(DEATH_WORDS, words) or re.fullmatch(ENDING_WORDS, words)
    return DEATH if is_death or not column else column


def at_end(values: Floats, trajectories: Trajectories) -> Floats:
    """Pay each trajectory's value where it ends. One that is cut off gets a forecast instead."""
    return np.where(trajectories.terminal, values[trajectories.trajectory], 0.0)


def first_step_marked(marked: Bools, trajectories: Trajectories) -> Floats:
    """Return the step of each trajectory's first marked row, and infinity where it has none."""
    steps = np.where(marked, trajectories.step, np.inf)
    return np.minimum.reduceat(steps, np.flatnonzero(trajectories.is_first))


def event_free(time: Floats, trajectories: Trajectories, until: float = np.inf) -> Floats:
    """Return rewards that sum to 1 for a trajectory with no event by `until`, and otherwise to 0.

    `time` holds the steps from time zero to each trajectory's event, and infinity for none. An
    event is charged on the row in which it happens, so that later rows are not asked to explain it.
    """
    n_rows = np.bincount(trajectories.trajectory)
    # What comes after a stay was cut off is forecast from like stays, and must not count twice.
    is_followed = (time <= n_rows) | trajectories.terminal[trajectories.is_last]
    happens = np.isfinite(time) & (time <= until) & is_followed
    step = np.clip(np.ceil(time[happens]) - 1, 0, n_rows[happens] - 1).astype(int)
    reward = trajectories.is_first.astype(float)
    reward[np.flatnonzero(trajectories.is_first)[happens] + step] -= 1
    return reward


def days_alive_and_free(
    is_treated: Bools, died: Bools, trajectories: Trajectories, days: float, steps_per_day: float
) -> Floats:
    """Return rewards that sum to the days without a treatment among the first `days`, or 0 if dead.

    `died` is per trajectory. Time after a survivor's last row counts as free.
    """
    within = np.clip(days * steps_per_day - trajectories.step, 0, 1)
    treated = np.bincount(trajectories.trajectory, is_treated * within) / steps_per_day
    return at_end(np.where(died, 0.0, days - treated), trajectories)
