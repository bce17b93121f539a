"""Does the verdict hold when irregular events are binned by `extract`?

    python tests/benchmarks/extract_coverage.py [--effect 1] [--steps 1h 4h] [--plain]

The world is that of sample_data/events. With `--effect 0` treatment raises the pressure and changes
no outcome, so every true gain is 0. Otherwise only the truth of never giving a treatment is known,
since no other rule means the same at every step. `--plain` takes the actions from the plain grid.
Each rule is scored with and without the limit on doses that answer an unseen measurement.
"""

import argparse
import runpy
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from dpcli import ExtractSettings, PrepareSettings, extract, prepare
from dpcli.artifacts.extract import Extracted
from dpcli.cohort.conditions import parse_conditions
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.evaluation.assessment import assess, verdict
from dpcli.evaluation.emulation import Regime, Reward, emulate
from dpcli.events.summary import MOST_UNSEEN_DOSES
from dpcli.policy.strategy import Strategy, StrategyRule
from dpcli.runtime.settings import FeatureSettings

SAMPLE = Path(__file__).parents[2] / "sample_data/events"
World = runpy.run_path(str(SAMPLE / "simulate.py"))["World"]
CHARTING = {"irregular": {"gap": (50, 65), "regularity": 6}, "about-hourly": {}}
RULES = {
    "no fluid": ([], "fluid_bolus_ml == 0", "fluid"),
    "no norepinephrine": (
        ["norepinephrine_previous == 0"],
        "norepinephrine == 0",
        "norepinephrine",
    ),
    "fluid below 65": (["map < 65"], "fluid_bolus_ml > 0", None),
    "norepinephrine below 65": (["map < 65"], "norepinephrine > 0", None),
}


def true_gains(world):
    """In points of survival."""
    if not world.effect:
        return dict.fromkeys(RULES, 0.0)
    usual = world.simulate(40_000, 10**6)[1]
    return {
        name: 100 * (replace(world, withhold=withheld).simulate(40_000, 10**6)[1] - usual)
        for name, (*_, withheld) in RULES.items()
        if withheld
    }


def findings(table, names, seed):
    cohort = read_cohort(prepare(table, PrepareSettings()))
    states = cohort.states(choose_features(cohort, FeatureSettings()).names)
    levels = np.array([cohort.doses.levels[label] for label in cohort.labels])
    emulation = emulate(cohort.trajectories, states, seed, levels=levels)
    reward = Reward(cohort.trajectories.reward, 1.0, None, (-1.0, 1.0))
    unseen = Extracted.of(table).unseen_share()
    limited = replace(emulation, unseen_doses=unseen * (unseen > MOST_UNSEEN_DOSES))
    for name, has_limit in product(names, (False, True)):
        when, give, _ = RULES[name]
        rule = StrategyRule(when=parse_conditions(when), give=parse_conditions([give]))
        advice = Strategy([rule]).advise(cohort).over(cohort.labels, len(cohort))
        found = assess(
            limited if has_limit else emulation, Regime(advice.chosen), reward, repeat=False
        )
        lower, upper = found.gain.interval()
        word = verdict(found.gain, found.objection)[0]
        points = [None if found.is_broken else 50 * x for x in (found.gain.value, lower, upper)]
        yield name, has_limit, unseen, *points, word


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effect", type=float, default=0)
    parser.add_argument("--charting", choices=CHARTING, default="irregular")
    parser.add_argument("--steps", nargs="+", default=["1h", "4h"])
    parser.add_argument("--stays", type=int, default=3000)
    parser.add_argument("--seeds", type=int, nargs=2, default=[1, 21], metavar=("FIRST", "STOP"))
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    world = World(effect=options.effect, **CHARTING[options.charting])
    truth, rows = true_gains(world), []
    for seed in range(*options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            for name, events in world.simulate(options.stays, seed)[0].items():
                events.write_parquet(Path(folder, f"{name}.parquet"))
            for step in options.steps:
                table = extract(folder, ExtractSettings(step=step), SAMPLE / "mapping.toml")
                if options.plain:
                    table.frame = table.frame.drop(pl.selectors.ends_with("_decided"))
                rows += [(step, truth[r[0]], *r) for r in findings(table, truth, seed)]
    names = ["step", "truth", "rule", "limit", "unseen", "gain", "lower", "upper", "verdict"]
    truly, word = pl.col("truth"), pl.col("verdict")
    scores = pl.DataFrame(rows, names, orient="row", infer_schema_length=None)
    scores = scores.group_by("step", "limit", "rule").agg(
        pl.mean("unseen", "truth"),
        bias=(pl.col("gain") - truly).mean(),
        width=(pl.col("upper") - pl.col("lower")).median(),
        tables=pl.len(),
        intervals=pl.count("gain"),
        covered=truly.is_between("lower", "upper").sum(),
        verdicts=(word != "inconclusive").sum(),
        wrong=((word == "better") & (truly <= 0) | (word == "worse") & (truly >= 0)).sum(),
    )
    print(scores.sort("step", "limit", "rule").write_csv(separator="\t", float_precision=2))


if __name__ == "__main__":
    main()
