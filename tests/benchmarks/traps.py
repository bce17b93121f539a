"""Ordinary extracts on which `evaluate`, with default settings, must not give a wrong verdict.

In each, the table holds all that steered treatment, and the true gain is known. A trap is passed if
at most a fifth of its tables go wrong, and the intervals are no wider on average than its limit. A
table goes wrong if its interval misses the truth. Where the file is ambiguous, a refusal or
`inconclusive` is also right, provided that the message has the trap's `hint`.

    python -m tests.benchmarks.traps [late-harm ...] [--tables 10] [--first-seed 0]
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

import dpcli
from dpcli.runtime.arrays import Rng
from dpcli.simulators.ward import Ward

ROLES = {"id": "stay", "time": "hour", "action": "treat", "death": "died"}
DOSED = {"id": "stay", "time": "hour", "dose": ["treat"], "death": "died"}
SCORED = {"id": "stay", "action": "treat", "reward": "score"}
IS_LAST = pl.col("hour") == pl.col("hour").max().over("stay")


@dataclass(frozen=True)
class Trap:
    name: str
    table: Callable[[Rng], pl.DataFrame]
    widest: float  # mean width of the gain's interval, on the scale of the return
    roles: dict = field(default_factory=ROLES.copy)
    always: str = "0"
    truth: Callable[[], float | None] = lambda: 0.0  # None: only `better` is wrong
    hint: str | None = None
    horizon: int | None = None


def missing_score(rng: Rng) -> pl.DataFrame:
    """A trial of a useless drug. The score is missing, by chance, more often in the treated."""
    x, treat = rng.normal(size=1000), rng.integers(2, size=1000)
    score = np.where(rng.random(1000) < 0.05 + 0.15 * treat, np.nan, rng.normal(70 + 5 * x, 8))
    return pl.DataFrame(
        {"stay": range(1000), "x": x, "treat": treat, "score": score}, nan_to_null=True
    )


def person_period(rng: Rng) -> pl.DataFrame:
    """`died` is 0 during follow-up, 1 on the row of death, and empty on the row of loss."""
    table = Ward(hours=5, treated=0.6, dying=-2.2, leaving=-30, lost_if_treated=0.25).simulate(rng)
    return table.with_columns(died=pl.when(IS_LAST).then("died").otherwise(0))


def rows_after_death(rng: Rng) -> pl.DataFrame:
    """Stays are padded to 8 rows: `died` stays 1, the chart is carried on, nothing is given."""
    table = Ward(hours=8, treated=0.8, dying=-3, leaving=-30).simulate(rng)
    table = table.with_columns(died=pl.when(IS_LAST).then("died").otherwise(0))
    grid = table.select("stay").unique().join(pl.DataFrame({"hour": range(8)}), how="cross")
    padded = grid.join(table.cast({"hour": pl.Int64}), ["stay", "hour"], how="left").sort(
        "stay", "hour"
    )
    return padded.with_columns(pl.col("x0", "died").forward_fill(), pl.col("treat").fill_null(0))


def propensity_score(rng: Rng) -> pl.DataFrame:
    """`propensity` is the chance of treatment, as in epidemiology, not of the logged action."""
    table = Ward(hours=6, treated=0, dying=-2.5, leaving=-30).simulate(rng)
    return table.with_columns(propensity=1 / (1 + (-pl.col("x0")).exp()))


def charted_after_the_dose(rng: Rng) -> pl.DataFrame:
    """The lag is right, but the first dose answered a state that no row shows."""
    return Ward(stays=4000).simulate(rng).with_columns(pl.col("x0").shift(-1).over("stay"))


def penalised_by_the_hour(rng: Rng) -> pl.DataFrame:
    """The drug only kills, which ends the penalties."""
    table = Ward(stays=3000, poison=1.5).simulate(rng)
    return table.with_columns(minus_sofa=-(6 + 2 * pl.col("x0")).round().clip(0, 24))


def u_shape(charted: np.ndarray) -> np.ndarray:
    return (np.abs(charted[:, :3]) - 0.8).sum(1)


LATE_HARM = Ward(relief=0.25, late_harm=0.35, leaving=-3.3, treated=-1.8)
TRAPS = [
    Trap("missing-score", missing_score, 2.0, SCORED),
    Trap("person-period", person_period, 0.2, always="1"),
    Trap(
        "lost-while-recovering",
        Ward(4000, 3, start=2.5, treated=-2.5, lost_if_treated=0.2).simulate,
        0.15,
        always="1",
    ),
    Trap("rows-after-death", rows_after_death, 0.2, always="1"),
    Trap("propensity-score", propensity_score, 0.3, hint="propensity"),
    Trap("late-harm", LATE_HARM.simulate, 0.3, truth=lambda: LATE_HARM.gain(0)),
    Trap("charted-before-the-dose", Ward().simulate, 0.2, DOSED, "none", hint="--lag"),
    Trap("charted-after-the-dose", charted_after_the_dose, 0.15, DOSED | {"lag": 1}, "none"),
    Trap("u-shaped-one-step", Ward(5000, 1, u_shape, 40, treated=-0.8, dying=-1.4).simulate, 0.08),
    Trap("u-shaped", Ward(danger=u_shape, n_charted=30).simulate, 0.3),
    Trap("hospitals", Ward(site_spread=1).simulate, 0.25),
    Trap(
        "short-horizon", Ward(dying=-50, leaving=-3.3, hastens_leaving=1).simulate, 0.25, horizon=24
    ),
    Trap(
        "death-ends-the-penalty",
        penalised_by_the_hour,
        np.inf,
        ROLES | {"reward": "minus_sofa"},
        "1",
        lambda: None,
    ),
]


def ask(trap: Trap, table: pl.DataFrame) -> dict | str:
    """Return the primary row, or the message of a refusal."""
    settings = dpcli.EvaluateSettings(always=[trap.always], horizon=trap.horizon, all_rows=True)
    try:
        cohort = dpcli.prepare(dpcli.Table(table), dpcli.PrepareSettings(**trap.roles))
        return dpcli.evaluate(cohort, {}, settings).frame.filter("primary").row(0, named=True)
    except dpcli.InputError as error:
        return str(error)


def is_right(trap: Trap, truth: float | None, answer: dict | str) -> bool:
    if isinstance(answer, str):
        return trap.hint is not None and trap.hint in answer
    if trap.hint and answer["verdict"] == "inconclusive" and trap.hint in answer["reason"]:
        return True
    if truth is None:
        return answer["verdict"] != "better"
    return answer["gain"] is not None and answer["gain_lower"] <= truth <= answer["gain_upper"]


def judge(trap: Trap, seeds: range) -> bool:
    """Print one line for the trap and return whether it was passed."""
    truth = trap.truth()
    answers = [ask(trap, trap.table(np.random.default_rng(seed))) for seed in seeds]
    wrong = sum(not is_right(trap, truth, answer) for answer in answers)
    rows = [answer for answer in answers if isinstance(answer, dict) and answer["gain"] is not None]
    gain = np.mean([row["gain"] for row in rows]) if rows else np.nan
    width = np.mean([row["gain_upper"] - row["gain_lower"] for row in rows]) if rows else 0
    passed = bool(wrong <= 0.2 * len(seeds) and width <= trap.widest)
    print(
        f"{trap.name:24} wrong {wrong}/{len(seeds)}  refused {len(answers) - len(rows)}  "
        f"truth {np.nan if truth is None else truth:+.3f}  gain {gain:+.3f}  width {width:.3f} "
        f"verdicts {sum(row['verdict'] != 'inconclusive' for row in rows)}  "
        f"(limit {trap.widest})  {'ok' if passed else 'SHORT'}",
        flush=True,
    )
    return passed


if __name__ == "__main__":
    by_name = {trap.name: trap for trap in TRAPS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("traps", nargs="*", help=", ".join(by_name))
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    chosen = [by_name[name] for name in args.traps or by_name]
    seeds = range(args.first_seed, args.first_seed + args.tables)
    passed = [judge(trap, seeds) for trap in chosen]
    sys.exit(not all(passed))
