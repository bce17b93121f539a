"""Invented hospitals whose extract has the habits of real ones, and whose truth is known.

Stays are long and mostly stable. Infusions carry on. Labs are drawn when a patient looks ill, and
each site charts in its own way. Sites differ in case mix, in outcomes, and in the pressure at which
they start norepinephrine. Two harms never show in the chart: norepinephrine in the old, and fluid
in heart failure. Clinicians act only on the chart so far and on their site's habit, so nothing
hidden confounds treatment. A row holds an hour's doses and the measurements charted after them.
The numbers have no clinical meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.simulators.world import State, draw, log_rows

NOREPI = np.array([0.0, 0.1, 0.2])
FLUID = np.array([0.0, 500.0])
TRAITS = ("site", "age", "male", "weight", "heart_failure")
MEASURED = (
    *("map", "sbp", "hr", "resp", "temp", "urine", "lactate"),
    *("creatinine", "wbc", "sodium", "bands", "pco2", "base_excess"),
)
ROLES: dict[str, Any] = {
    "id": "stay_id",
    "time": "hour",
    "dose": ["fluid_ml", "norepi"],
    "lag": 1,
    "death": "died",
}


@dataclass(frozen=True, eq=False)
class Bedside:
    """What is known when an hour's doses are chosen. Arrays have one entry per stay."""

    hour: int
    present: Bools
    site: Ints
    age: Floats
    heart_failure: Bools
    map: Floats
    lactate: Floats  # the latest charted, or 1.6 before any
    level: Ints  # index into NOREPI, last hour
    chart: list[pl.DataFrame]  # the earlier hours' rows


# A strategy marks the (stay, NOREPI, FLUID) choices that are allowed. Clinicians choose among
# those in their usual proportions, so allowing all is usual care.
Strategy = Callable[[Bedside], np.ndarray]


@dataclass(frozen=True)
class Hospitals:
    """A patient's course goes on after they leave, unlogged, until the horizon decides it."""

    effect: float = 1.0  # 0: treatment moves the charted pressure and nothing else
    spread: float = 1.0  # 0: all sites treat alike, though they still differ in patients and charts
    n_sites: int = 20
    hours: int = 48
    seed: int = 0  # of the sites

    gamma = 1.0
    actions = pl.DataFrame({"fluid_ml": np.tile(FLUID, 3), "norepi": NOREPI.repeat(2)})
    charts_after_action = True

    @property
    def horizon(self) -> int:
        return self.hours

    @cached_property
    def sites(self) -> State:
        rng, n = np.random.default_rng(self.seed), self.n_sites
        keen = rng.permutation(np.linspace(-1, 1, n))
        return {
            "threshold": 64 + 6 * self.spread * keen,
            "fluid": np.exp(0.6 * self.spread * rng.normal(size=n)),
            "case_mix": rng.normal(0, 0.3, n),
            "risk": 0.2 * keen + rng.normal(0, 0.2, n),
            "labs": rng.uniform(0.5, 1.6, n),
            "bands": rng.random(n) < 0.4,
            "gases": rng.random(n) < 0.5,
            "urine": rng.random(n) < 0.6,
        }

    def simulate(
        self, n: int, seed: int, strategy: Strategy | None = None
    ) -> tuple[pl.DataFrame, pl.DataFrame, Floats]:
        """Return the extract, each row's true `disagreement`, and each stay's chance of survival.

        Disagreement is the chance of not getting the commonest choice, at a random site. One seed
        gives the same patients and luck under every strategy.
        """
        rng = np.random.default_rng(seed)
        state, chart, truth = self.start(n, rng), list[pl.DataFrame](), []
        for hour in range(self.hours):
            chances, disagreement = self.usual_care(state), np.zeros(n)
            if hour and strategy:
                allowed = strategy(_bedside(state, chart))
                chances = (chances.reshape(n, 3, 2) * allowed).reshape(n, -1)
            elif hour:
                at_sites = [self.practice(_bedside(state, chart), s) for s in range(self.n_sites)]
                disagreement = 1 - np.mean(at_sites, axis=0).max(axis=(1, 2))
            action = draw(chances, rng)
            state, reward, _ = self.step(state, action, rng)
            rows = log_rows(self, hour, self.chart(state), action)
            chart.append(self.export(rows).drop("died"))
            keys = chart[-1].select("stay_id", "hour")
            truth.append(keys.with_columns(disagreement=disagreement[state["is_charted"]]))
        extract = pl.concat(chart).sort("stay_id", "hour")
        extract = extract.with_columns(died=reward[extract["stay_id"].to_numpy()] < 0)
        return extract, pl.concat(truth).sort("stay_id", "hour"), self._survival(state)

    def gain(self, strategy: Strategy, n: int = 40_000, seed: int = 999) -> float:
        """Return the true change in survival over usual care."""
        usual = self.simulate(n, seed, lambda seen: np.ones((1, 1, 1)))[2]
        return float((self.simulate(n, seed, strategy)[2] - usual).mean())

    def practice(self, seen: Bedside, site: Ints | int) -> Floats:
        """Return the probability of each (stay, NOREPI, FLUID) choice at that site."""
        gap = self.sites["threshold"][site] + 1.5 * (seen.lactate.clip(0, 6) - 2) - seen.map
        up = (0.002 + 0.5 * expit(gap / 2)) * (seen.level < 2)
        down = (0.01 + 0.4 * expit((-gap - 13) / 2.5)) * (seen.level > 0)
        norepi, stays = np.full((len(gap), 3), 0.001), np.arange(len(gap))
        norepi[stays, seen.level] += 1 - up - down
        norepi[stays, (seen.level + 1).clip(max=2)] += up
        norepi[stays, (seen.level - 1).clip(min=0)] += down
        norepi /= norepi.sum(axis=1, keepdims=True)
        wish = 0.04 + 0.25 * expit((66 - seen.map) / 3) * np.where(seen.heart_failure, 0.7, 1)
        fluid = (self.sites["fluid"][site] * wish).clip(max=0.7)
        return norepi[:, :, None] * np.c_[1 - fluid, fluid][:, None, :]

    def start(self, n_trajectories: int, rng: Rng) -> State:
        n = n_trajectories
        state: State = {
            "site": rng.integers(self.n_sites, size=n),
            "age": rng.normal(66, 14, n).clip(18, 95).round(),
            "heart_failure": rng.random(n) < 0.25,
            "male": rng.random(n) < 0.55,
            "weight": rng.normal(80, 18, n).clip(40).round(),
        }
        frailty = rng.normal(self.sites["case_mix"][state["site"]], 1)
        state |= {"frailty": frailty, "severity": frailty, "last_lactate": np.full(n, 1.6)}
        state |= dict.fromkeys(("wobble", "tank", "harm"), np.zeros(n))
        state |= dict.fromkeys(("hour", "level"), np.zeros(n, int))
        state |= dict.fromkeys(("present", "alive", "is_charted"), np.ones(n, bool))
        return state | dict.fromkeys(MEASURED, np.full(n, np.nan))

    def chart(self, state: State) -> pl.DataFrame:
        columns = {name: state[name] for name in (*TRAITS, *MEASURED, "is_charted")}
        return pl.DataFrame(columns, nan_to_null=True).with_columns(site=pl.format("H{}", "site"))

    def usual_care(self, state: State) -> Floats:
        """Nothing is charted before the first hour, so it passes without treatment."""
        if not state["hour"][0]:
            return np.eye(len(self.actions))[state["hour"]]
        return self.practice(_bedside(state, []), state["site"]).reshape(-1, len(self.actions))

    def step(self, state: State, action: Ints, rng: Rng) -> tuple[State, Floats, Bools]:
        n, present = len(action), state["present"]
        luck, noise = rng.random((7, n)), rng.normal(size=(16, n))
        level, fluid = np.divmod(action * present * (state["hour"] > 0), 2)
        wobble, tank = 0.7 * state["wobble"] + 3 * noise[0], 0.75 * state["tank"] + 4 * fluid
        untreated, lift = 75 - 7 * state["severity"] + wobble, 7 * level + tank
        pressure = (untreated + lift + 2 * noise[1]).round()
        shock = (70 - untreated - self.effect * lift).clip(0) * (present | (self.effect == 0))
        severity = 0.96 * state["severity"] + 0.02 * state["frailty"] - 0.01 + 0.005 * shock
        severity = severity + 0.17 * noise[2]
        silent_harm = level * np.where(state["age"] >= 70, 0.06, 0.002)
        silent_harm += 0.3 * fluid * state["heart_failure"]
        alive = state["alive"] & (luck[4] > 0.0004 * np.exp(1.3 * severity))
        leaves = (state["hour"] >= 8) & (level == 0) & (pressure > 72) & (luck[5] < 0.05)
        after = state | {"level": level, "wobble": wobble, "tank": tank, "severity": severity}
        after |= self._measurements(after, pressure, luck, noise) | {
            "hour": state["hour"] + 1,
            "harm": state["harm"] + 0.012 * shock + self.effect * silent_harm,
            "alive": alive,
            "is_charted": present,
            "present": present & alive & ~leaves,
        }
        ends = after["hour"] == self.hours
        if not ends.any():
            return after, np.zeros(n), ends
        return after, np.where(rng.random(n) > self._survival(after), -1.0, 1.0), ends

    def export(self, log: pl.DataFrame) -> pl.DataFrame:
        died = pl.when(pl.col("terminal").any()).then((pl.col("reward") < 0).any())
        rows = log.with_columns(died=died.over("trajectory_id")).filter("is_charted")
        rows = rows.rename({"trajectory_id": "stay_id", "step": "hour"})
        return rows.select("stay_id", "hour", *TRAITS, *MEASURED, *self.actions.columns, "died")

    def _measurements(self, state: State, pressure: Floats, luck: Floats, noise: Floats) -> State:
        severity, frailty = state["severity"], state["frailty"]
        site = {name: by_site[state["site"]] for name, by_site in self.sites.items()}
        routine = site["labs"] * (0.05 + 0.4 * (state["hour"] == 0))
        drawn = luck[0] < routine + 0.25 * (pressure < 65) + 0.1 * (state["level"] > 0)
        panel, gas = luck[1] < routine, drawn & site["gases"]
        lactate = np.exp(0.45 + 0.35 * severity + 0.15 * noise[3]).round(1)
        measured: dict[str, tuple[Floats, Bools | bool]] = {
            "map": (pressure, True),
            "sbp": (1.45 * pressure + 9 * noise[4], luck[2] < 0.9),
            "hr": (88 + 8 * severity + 12 * noise[5], luck[2] < 0.95),
            "resp": (19 + 2 * severity + 4 * noise[6], luck[2] < 0.8),
            "temp": (37 + 0.7 * noise[7], luck[2] < 0.3),
            "urine": (np.exp(4 - 0.3 * severity + 0.6 * noise[8]), site["urine"] & (luck[3] < 0.5)),
            "lactate": (lactate, drawn),
            "creatinine": (np.exp(0.1 + 0.25 * frailty + 0.3 * noise[9]), panel),
            "wbc": (11 + 1.5 * frailty + 3 * noise[10], panel),
            "sodium": (139 + 4 * noise[11], panel),
            "bands": (np.exp(1.5 + noise[12]), panel & site["bands"]),
            "pco2": (40 + 7 * noise[13], gas),
            "base_excess": (-2 * severity + 3 * noise[14], gas),
        }
        chart = {name: np.where(done, v, np.nan).round(1) for name, (v, done) in measured.items()}
        return chart | {"last_lactate": np.where(drawn, lactate, state["last_lactate"])}

    def _survival(self, state: State) -> Floats:
        risk = -2.6 + 0.4 * state["frailty"] + 0.5 * state["severity"] + 0.02 * (state["age"] - 66)
        return state["alive"] * expit(-(risk + self.sites["risk"][state["site"]] + state["harm"]))


def _bedside(state: State, chart: list[pl.DataFrame]) -> Bedside:
    same = {name: state[name] for name in ("present", "site", "age", "heart_failure", "map")}
    hour, lactate, level = int(state["hour"][0]), state["last_lactate"], state["level"]
    return Bedside(hour=hour, lactate=lactate, level=level, chart=chart, **same)


ON, BOLUS = (NOREPI > 0)[:, None], (FLUID > 0)[None, :]


@dataclass(frozen=True, eq=False)
class Guideline:
    """One rule, both as the body of a strategy file's `[[rule]]` and as a `Strategy`."""

    toml: str
    applies: Callable[[Bedside], Bools]
    gives: Bools

    def __call__(self, seen: Bedside) -> Bools:
        allowed = ~self.applies(seen)[:, None, None] | self.gives
        return np.broadcast_to(allowed, (len(seen.map), len(NOREPI), len(FLUID)))


GUIDELINES = {
    "no-fluid-in-heart-failure": Guideline(
        'when = "heart_failure == true"\ngive = "fluid_ml == 0"', lambda s: s.heart_failure, ~BOLUS
    ),
    "start-below-65": Guideline('when = "map < 65"\ngive = "norepi > 0"', lambda s: s.map < 65, ON),
    "hold-off-in-the-old": Guideline(
        'when = ["age >= 70", "map >= 60", "norepi_previous == 0"]\ngive = "norepi == 0"',
        lambda s: (s.age >= 70) & (s.map >= 60) & (s.level == 0),
        ~ON,
    ),
}


def tailored(seen: Bedside) -> Bools:
    """A good strategy, written with knowledge of the world."""
    old, failing, pressure = (
        x[:, None, None] for x in (seen.age >= 70, seen.heart_failure, seen.map)
    )
    norepi = np.where(old, (pressure < 62) | ~ON, (pressure >= 76) | ON)
    return norepi & np.where(failing, ~BOLUS, (pressure >= 72) | BOLUS)
