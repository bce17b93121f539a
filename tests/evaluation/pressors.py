"""An invented ward in which the truth about strategies is found by following them.

A pressor helps a patient whose pressure is low, and harms the kidneys. In the old it also does a
lasting harm that no chart shows. A bedsore present on admission is a negative control: it goes with
severity, and no treatment can change it. A row holds the measurements made before its action.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli import PrepareSettings, Table, prepare

N_STEPS, STEPS_PER_DAY = 8, 2


@dataclass(frozen=True)
class Guideline:
    """Give the pressor below a pressure. It is followed here without any of dpcli's code."""

    below: float = 70
    grace: int = 0
    odds: float | None = None

    @property
    def document(self):
        rule = {"when": f"map < {self.below}", "give": "pressor > 0", "grace": self.grace}
        return {"rule": [rule | ({"odds": self.odds} if self.odds else {})]}

    def chance(self, usual, pressure, n_missed):
        urged = 1 if self.odds is None else self.odds * usual / (self.odds * usual + 1 - usual)
        return np.where((pressure < self.below) & (n_missed >= self.grace), urged, usual)


def simulate(n, seed, guideline=None, *, effect=1.0, discharges=True):
    """Return the extract. One seed gives the same patients and luck under every guideline."""
    rng = np.random.default_rng(seed)
    old, severity = rng.random(n) < 0.4, rng.normal(size=n)
    bedsore = rng.random(n) < expit(-1.5 + 0.8 * severity)
    given, total, n_missed = np.zeros((3, n))
    present, aki, rows = np.ones(n, bool), np.zeros(n, bool), []
    for step in range(N_STEPS):
        noise, luck = rng.normal(size=(3, n)), rng.random((4, n))
        pressure = (70 - 6 * severity + 3 * given + 4 * noise[0]).round()
        lactate = np.exp(0.4 + 0.3 * severity + 0.2 * noise[1]).round(1)
        chance = expit(-1.4 + (65 - pressure) / 8 + 1.5 * given + 0.4 * (lactate - 1.5))
        if guideline:
            chance = guideline.chance(chance, pressure, n_missed)
        given = 1.0 * (luck[0] < chance)
        if guideline:
            n_missed = (n_missed + 1) * (pressure < guideline.below) * (1 - given)
        total = total + given
        severity = 0.85 * severity + 0.45 * noise[2] - 0.8 * effect * given * (pressure < 72)
        aki = aki | (luck[1] < expit(-3.6 + 0.3 * severity + 0.6 * effect * total))
        died = luck[2] < expit(-3.0 + 0.9 * severity + 0.3 * effect * total * old)
        seen = {"old": old, "map": pressure, "lactate": lactate, "pressor": given}
        outcomes = {"aki": aki, "bedsore": bedsore, "died": died}
        frame = pl.DataFrame({"trajectory_id": np.arange(n)} | seen | outcomes)
        rows.append(frame.with_columns(step=step).filter(present))
        leaves = discharges & (pressure > 75) & (given == 0) & (luck[3] < 0.2)
        present = present & ~died & ~leaves
    return pl.concat(rows).sort("trajectory_id", "step")


def cohort(extract):
    settings = PrepareSettings(dose=["pressor"], lag=0, death="died", carry=["aki", "bedsore"])
    return prepare(Table(extract), settings)


def stays(extract):
    """Return each stay's outcomes."""
    died, is_early = pl.col("died").any(), pl.col("step") < 2 * STEPS_PER_DAY
    days_free = (N_STEPS - pl.col("pressor").sum()) / STEPS_PER_DAY
    return extract.group_by("trajectory_id", maintain_order=True).agg(
        old=pl.col("old").first(),
        death=died,
        death_by_day_2=(pl.col("died") & is_early).any(),
        aki=pl.col("aki").any(),
        bedsore=pl.col("bedsore").any(),
        days_free=days_free * ~died,
    )
