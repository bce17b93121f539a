"""Write the synthetic event tables in this folder: python sample_data/events/simulate.py

Four invented hospitals treat low blood pressure in continuous time. Pressure is charted at
irregular times, and clinicians answer each reading within minutes. Time under 68 mmHg kills, and
so does fluid in heart failure. Nothing here comes from a patient.
"""

import gzip
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

TICK = 5  # minutes
HOSPITALS = np.array(["North", "South", "East", "West"])
FLUID_HABIT = np.array([0.0, 0.9, -0.1, -0.5])  # on the log odds of a bolus
PRESSOR_HABIT = np.array([0.0, -0.9, 0.1, 0.5])
RATES = np.array([0.0, 0.08, 0.16, 0.3])  # of norepinephrine, in mcg/kg/min


@dataclass(frozen=True)
class World:
    effect: float = 1.0  # at 0 treatment still raises the pressure, but changes no outcome
    gap: tuple[float, float] = (60, 70)  # mean minutes to the next reading: if low, and if not
    regularity: float = 40.0  # the gamma shape of those gaps; 1 is memoryless
    mean_hours: float = 12.0
    withhold: str | None = None  # "fluid" or "norepinephrine", to find what that would gain

    def simulate(self, n: int, seed: int) -> tuple[dict[str, pl.DataFrame], float]:
        """Return the tables of n stays, and their mean chance of survival."""
        rng = np.random.default_rng(seed)
        severity, site = rng.normal(size=n), rng.integers(len(HOSPITALS), size=n)
        patient = np.arange(n) - (rng.random(n) < 0.05) * (np.arange(n) % 2)  # some come back
        age = rng.normal(66, 14, n).clip(18, 95).round()[patient]
        weight = rng.normal(80, 15, n).clip(40, 160).round()[patient]
        has_heart_failure = (rng.random(n) < 0.25)[patient]
        hours = (self.mean_hours * rng.gamma(6, 1 / 6, n)).clip(2, 3 * self.mean_hours)
        n_ticks = (hours * 60 / TICK).astype(int)

        untreated = 70 - 4 * severity + rng.normal(0, 7, n)
        from_fluid, litres, deficit = np.zeros((3, n))
        level, since, next_reading = np.zeros((3, n), int)
        next_lab = rng.integers(-24, -12, n)
        events = defaultdict(list)

        def record(table: str, who: np.ndarray, **columns: np.ndarray | float) -> None:
            events[table].append(
                {"stay": np.flatnonzero(who)}
                | {name: np.broadcast_to(values, n)[who] for name, values in columns.items()}
            )

        def noise(sd: float) -> np.ndarray:
            return rng.normal(0, sd, n)

        for tick in range(-24, n_ticks.max()):
            minute, is_here = tick * TICK, (tick >= 0) & (tick < n_ticks)
            lift = from_fluid + 60 * RATES[level]
            shortfall = np.maximum(68 - untreated - self.effect * lift, 0)
            deficit += is_here * shortfall * TICK / 60
            is_drawn = (tick == next_lab) & (tick < n_ticks)
            record(
                "labs",
                is_drawn,
                drawn=minute,
                resulted=minute + rng.integers(25, 60, n),
                lactate=np.exp(0.6 + 0.35 * severity + 0.03 * shortfall + noise(0.2)),
                creatinine=np.exp(0.15 + 0.25 * severity + 0.003 * deficit + noise(0.25)),
            )
            next_lab = np.where(is_drawn, tick + rng.integers(60, 120, n), next_lab)

            is_read = is_here & (tick == next_reading)
            reading = (untreated + lift + noise(2)).round()
            pulse = (90 + 7 * severity + 0.5 * (70 - untreated) + noise(7)).round()
            at = minute + rng.integers(0, 3, n) * (tick > 0)
            record("vitals", is_read, at=at, map=reading, heart_rate=pulse)
            gap = rng.gamma(self.regularity, np.where(reading < 65, *self.gap) / self.regularity)
            next_reading[is_read] = tick + (gap / TICK).round().clip(2).astype(int)[is_read]

            can_act, low = is_read & (tick + 1 < n_ticks), (65 - reading) / 5
            acts_at = minute + 3 + rng.integers(0, 5, n)
            wants = -0.9 + 0.9 * np.minimum(low, 1.5) + FLUID_HABIT[site]
            wants -= 0.4 * has_heart_failure + 0.4 * litres
            gives = can_act & (rng.random(n) < expit(wants)) & (self.withhold != "fluid")
            volume = rng.choice([250, 500, 1000], n, p=[0.25, 0.5, 0.25])
            record("fluids", gives, at=acts_at, volume=volume)
            litres += gives * volume / 1000
            from_fluid += gives * volume * np.where(has_heart_failure, 0.003, 0.008)

            draw = rng.random(n)
            is_raised = draw < expit(-1.0 + 0.9 * np.minimum(low, 1.5) + PRESSOR_HABIT[site])
            is_lowered = ~is_raised & (draw > expit(1.0 + 0.6 * low))
            new = (level + can_act * (1 * is_raised - is_lowered)).clip(0, len(RATES) - 1)
            new *= (tick + 1 < n_ticks) & (self.withhold != "norepinephrine")
            until = np.where(can_act, acts_at, n_ticks * TICK)
            is_over = (new != level) & (level > 0)
            record("infusions", is_over, start=since, end=until, rate=RATES[level])
            since, level = np.where(new != level, until, since), new

            if tick >= 0:  # pressure wanders about its own level, over about 3 hours
                untreated += (71 - 4 * severity - untreated) * TICK / 180 + noise(1.7)
                from_fluid *= np.exp(-TICK / 75)

        risk = -2.6 + 0.4 * severity + 0.025 * (age - 65) + 0.3 * has_heart_failure
        risk += 0.06 * np.minimum(deficit, 70) + self.effect * 0.7 * litres * has_heart_failure
        stays = pl.DataFrame(
            {
                "stay": np.arange(n),
                "patient_id": np.char.mod("P%05d", patient),
                "hospital": HOSPITALS[site],
                "admitted": (np.sort(rng.integers(0, 500_000, n)) + np.arange(n) % 2 * 30_000),
                "minutes": n_ticks * TICK,
                "age": age.astype(int),
                "sex": rng.choice(["F", "M"], n)[patient],
                "weight_kg": weight.astype(int),
                "heart_failure": np.where(has_heart_failure, "yes", "no"),
                "died": rng.random(n) < expit(risk),
            }
        )
        tables = {
            table: pl.DataFrame({c: np.concatenate([p[c] for p in parts]) for c in parts[0]})
            for table, parts in events.items()
        }
        return _as_exported(stays, tables, rng), float(expit(-risk).mean())


def _as_exported(
    stays: pl.DataFrame, events: dict[str, pl.DataFrame], rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    """Give the events dates, and the habits of real tables: mixed units and corrected orders."""
    # Whoever comes back had survived the stay before.
    is_last = pl.col("patient_id").is_last_distinct()
    stays = stays.with_columns(
        stay_id=pl.col("stay") + 1001,
        patient_id=pl.when(pl.col("died") & ~is_last)
        .then(pl.col("patient_id") + "B")
        .otherwise("patient_id"),
    )

    def time(minutes: str | int) -> pl.Expr:
        offset = pl.col(minutes) if isinstance(minutes, str) else minutes
        return pl.lit(datetime(2030, 1, 1)) + pl.duration(minutes=pl.col("admitted") + offset)

    def sometimes(frame: pl.DataFrame, share: float) -> pl.Series:
        return pl.Series(rng.random(len(frame)) < share)

    vitals, labs, fluids, infusions = (
        events[name].join(stays, on="stay", maintain_order="left").sort("stay", maintain_order=True)
        for name in ("vitals", "labs", "fluids", "infusions")
    )
    is_east, is_west = pl.col("hospital") == "East", pl.col("hospital") == "West"
    flushed = vitals.filter(sometimes(vitals, 0.003)).with_columns(map=300.0, heart_rate=None)
    labs = labs.unpivot(["lactate", "creatinine"], index=[*stays.columns, "drawn", "resulted"])
    is_molar = is_east & (pl.col("variable") == "creatinine")
    mistakes = infusions.filter(sometimes(infusions, 0.03)).with_columns(pl.col("rate") * 10)
    orders = pl.concat(
        part.with_columns(status=pl.lit(status))
        for part, status in ((infusions, "given"), (mistakes, "rewritten"))
    )
    return {
        "stays": stays.select(
            "stay_id",
            "patient_id",
            "hospital",
            time(0).alias("admitted"),
            time("minutes").alias("discharged"),
            *("age", "sex", "weight_kg", "heart_failure"),
            status=pl.when("died").then(pl.lit("dead")).otherwise(pl.lit("alive")),
        ),
        "vitals": pl.concat([vitals, flushed], how="vertical_relaxed")
        .select("stay_id", time("at").alias("charted"), pl.col("map", "heart_rate").cast(int))
        .sort("stay_id", "charted", "map"),
        "labs": labs.select(
            "patient_id",
            drawn=time("drawn"),
            resulted=time("resulted"),
            test="variable",
            value=pl.when(is_molar).then(pl.col("value") * 88.4).otherwise("value").round(1),
            unit=pl.when(pl.col("variable") == "lactate")
            .then(pl.lit("mmol/L"))
            .otherwise(pl.when(is_molar).then(pl.lit("umol/L")).otherwise(pl.lit("mg/dL"))),
        ).sort("patient_id", "drawn", "test"),
        "fluids": fluids.select("stay_id", given=time("at"), volume_ml="volume"),
        "infusions": orders.select(
            "stay_id",
            drug=pl.lit("norepinephrine"),
            started=time("start"),
            stopped=time("end"),
            rate=(pl.col("rate") * pl.when(is_west).then("weight_kg").otherwise(1)).round(2),
            unit=pl.when(is_west).then(pl.lit("mcg/min")).otherwise(pl.lit("mcg/kg/min")),
            status="status",
        ).sort("stay_id", "started", "status"),
    }


def as_csv(table: pl.DataFrame) -> bytes:
    return table.write_csv(datetime_format="%Y-%m-%d %H:%M:%S").encode()


def sample() -> dict[str, pl.DataFrame]:
    return World().simulate(3000, seed=0)[0]


if __name__ == "__main__":
    for name, table in sample().items():
        path = Path(__file__).with_name(f"{name}.csv.gz")
        path.write_bytes(gzip.compress(as_csv(table), mtime=0))
