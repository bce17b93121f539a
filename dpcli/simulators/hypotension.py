"""A made-up ICU, logged as a raw hourly extract. Its numbers have no clinical meaning.

Pressure falls with a volume deficit, which fluid corrects, and with dilated vessels, which
norepinephrine offsets until they recover. Hours of low pressure and high lactate injure the organs.
In heart failure, fluid corrects little and floods the lungs, and the clinicians ignore that. They
act on the charted pressure and lactate alone, so nothing that confounds is hidden.
"""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.simulators.world import State

FLUID_ML = np.array([0, 500, 0, 0, 1000])
NOREPINEPHRINE = np.array([0, 0, 0.1, 0.3, 0.3])
# How often the clinicians choose each of those five orders.
IN_SHOCK = np.array([0, 0, 0, 0.4, 0.6])  # pressure under 55
BORDERLINE = np.array([0.2, 0.5, 0.3, 0, 0])  # pressure of 55 to 64
HIGH_LACTATE = np.array([0.5, 0.5, 0, 0, 0])  # adequate pressure, lactate above 3
STABLE = np.array([1.0, 0, 0, 0, 0])

DECIMALS = {
    "map_mmhg": 0,
    "heart_rate_bpm": 0,
    "spo2_pct": 0,
    "urine_ml": 0,
    "temperature_c": 1,
    "lactate_mmol_l": 1,
    "creatinine_mg_dl": 1,
}
ROLES: dict[str, Any] = {
    "id": "stay_id",
    "patient": "patient_id",
    "time": "hour",
    "dose": ["fluid_ml", "norepi_mcg_kg_min"],
    "lag": 1,
    "death": "died",
}


class Hypotension:
    gamma = 1.0
    horizon = 24
    actions = pl.DataFrame({"fluid_ml": FLUID_ML, "norepi_mcg_kg_min": NOREPINEPHRINE})
    charts_after_action = True

    def start(self, n_trajectories: int, rng: Rng) -> State:
        n = n_trajectories
        # Neighbouring stays may share their traits; `export` makes them one patient.
        person = np.maximum.accumulate(np.arange(n) * (rng.random(n) > 0.15))
        deficit = rng.gamma(3, 0.5, n)
        return {name: np.full(n, np.nan) for name in [*DECIMALS, "last_lactate"]} | {
            "person": person,
            "age": rng.normal(66, 13, n).clip(18, 89).astype(int)[person],
            "is_female": (rng.random(n) < 0.45)[person],
            "heart_failure": (rng.random(n) < 0.35)[person],
            "hour": np.zeros(n, int),
            "deficit": deficit,  # litres
            "dilation": rng.gamma(5, 2.6, n),  # mmHg
            "drug": np.zeros(n),  # mmHg
            "overload": np.zeros(n),  # litres
            "lactate": 0.8 + 1.3 * deficit,
            "injury": np.zeros(n),  # log odds of death
        }

    def chart(self, state: State) -> pl.DataFrame:
        traits = {
            "patient_id": state["person"],
            "age": state["age"],
            "sex": np.where(state["is_female"], "F", "M"),
            "heart_failure": state["heart_failure"].astype(int),
        }
        frame = pl.DataFrame(traits | {name: state[name] for name in DECIMALS}, nan_to_null=True)
        whole = [name for name, decimals in DECIMALS.items() if decimals == 0]
        return frame.with_columns(pl.col(whole).cast(pl.Int64))

    def usual_care(self, state: State) -> Floats:
        """Nothing is charted before the first hour, so it passes without treatment."""
        pressure, lactate = state["map_mmhg"][:, None], state["last_lactate"][:, None]
        situations = [pressure < 55, pressure < 65, lactate > 3]
        return np.select(situations, [IN_SHOCK, BORDERLINE, HIGH_LACTATE], STABLE)

    def step(self, state: State, action: Ints, rng: Rng) -> tuple[State, Floats, Bools]:
        after = state | _physiology(state, FLUID_ML[action] / 1000, NOREPINEPHRINE[action], rng)
        after |= _measurements(after, rng)
        risk = expit(-3.4 + after["injury"] + 1.8 * after["overload"] + 0.02 * (after["age"] - 66))
        collapse, recovery, fate = rng.random((3, len(action)))
        collapses = collapse < 0.25 * risk**3
        recovers = (after["pressure"] >= 67) & (after["lactate"] < 2.8) & (recovery < 0.4)
        ends = collapses | recovers | (after["hour"] == self.horizon)
        return after, ends * np.where(collapses | (fate < risk), -1.0, 1.0), ends

    def export(self, log: pl.DataFrame) -> pl.DataFrame:
        """Lay the log out as a warehouse would. Only survivors come back for another stay."""
        died = pl.when(pl.col("terminal").any()).then((pl.col("reward") < 0).any())
        person = pl.col("patient_id")
        is_new = (person != person.shift()) | (pl.col("reward").shift() < 0)
        return log.select(
            pl.col("trajectory_id").alias("stay_id"),
            pl.when(is_new.fill_null(True))
            .then("trajectory_id")
            .forward_fill()
            .alias("patient_id"),
            pl.col("step").alias("hour"),
            "age",
            "sex",
            "heart_failure",
            *DECIMALS,
            *self.actions.columns,
            died.over("trajectory_id").cast(pl.Int64).alias("died"),
        )


def _physiology(state: State, fluid: Floats, norepinephrine: Floats, rng: Rng) -> State:
    """Return what an hour with `fluid` litres and this much norepinephrine changes."""
    noise = rng.normal(size=(3, len(fluid)))
    failing = state["heart_failure"]
    retained = np.minimum(fluid * np.where(failing, 0.2, 1.0), state["deficit"])
    deficit = (state["deficit"] - retained) * np.where(failing, 0.85, 0.97)
    dilation = (0.92 * state["dilation"] + 1.2 * noise[0]).clip(0)
    drug = 0.6 * state["drug"] + 45 * norepinephrine
    pressure = 80 - 6 * deficit - dilation + drug + 2 * noise[1]
    shortfall = (65 - pressure).clip(0)
    produced = 0.8 + 1.4 * deficit + 0.2 * shortfall
    lactate = (0.6 * state["lactate"] + 0.4 * produced) * np.exp(0.06 * noise[2])
    harm = 0.05 * shortfall + 0.06 * (lactate - 2).clip(0) + 0.2 * norepinephrine
    return {
        "hour": state["hour"] + 1,
        "deficit": deficit,
        "dilation": dilation,
        "drug": drug,
        "pressure": pressure,
        "lactate": lactate,
        "overload": state["overload"] + (fluid - retained) * np.where(failing, 1.5, 0.3),
        "injury": state["injury"] + harm,
    }


def _measurements(state: State, rng: Rng) -> State:
    """Chart the hour. Labs are drawn on admission, and later more often when pressure is low."""
    noise = rng.normal(size=(len(DECIMALS), len(state["hour"])))
    chance = rng.random((2, len(state["hour"])))
    values = {
        "map_mmhg": state["pressure"] + noise[0],
        "heart_rate_bpm": 78 + 13 * state["deficit"] + 0.4 * state["dilation"] + 5 * noise[1],
        "spo2_pct": (98 - 3 * state["overload"] + 0.7 * noise[2]).clip(60, 100),
        "urine_ml": 80 * np.exp(-0.4 * state["injury"] + 0.12 * noise[3]),
        "temperature_c": 37.3 + 0.6 * noise[4],
        "lactate_mmol_l": state["lactate"] * np.exp(0.04 * noise[5]),
        "creatinine_mg_dl": (0.9 + 0.4 * state["injury"]) * np.exp(0.1 * noise[6]),
    }
    chart = {name: values[name].round(decimals) for name, decimals in DECIMALS.items()}
    admission = state["hour"] == 1
    taken = {
        "temperature_c": state["hour"] % 4 == 1,
        "lactate_mmol_l": admission | (chance[0] < np.where(chart["map_mmhg"] < 65, 0.6, 0.4)),
        "creatinine_mg_dl": chance[1] < np.where(admission, 0.8, 0.15),
    }
    chart |= {name: np.where(is_taken, chart[name], np.nan) for name, is_taken in taken.items()}
    latest = np.where(taken["lactate_mmol_l"], chart["lactate_mmol_l"], state["last_lactate"])
    return chart | {"last_lactate": latest}
