"""Bias, error, coverage and width of every estimator, over many fresh test tables.

python tests/benchmarks/evaluation_coverage.py --tables 100 --icu-sepsis dynamics.npz
"""

import argparse
from pathlib import Path

import evaluation_worlds as worlds
import polars as pl

from dpcli.steps.evaluate import evaluate

CASES = {
    "icu-sepsis": lambda a: worlds.icu_sepsis(a.icu_sepsis, not a.fixed),
    "icu-sepsis-noisy": lambda a: worlds.icu_sepsis(a.icu_sepsis, not a.fixed, noise=0.3),
    "sepsis-erratic-noisy": lambda a: worlds.sepsis_erratic_noisy(not a.fixed),
    "sepsis-mixture": lambda a: worlds.sepsis_mixture(not a.fixed),
    "hypotension": lambda a: worlds.hypotension_case(),
    "null": lambda a: worlds.null_case(),
    "null-small": lambda a: worlds.null_case(150),
    "null-noisy": lambda a: worlds.null_case(noise=1.0),
    "null-inertia": lambda a: worlds.null_case(noise=1.0, inertia=3.0),
    "null-cut-off": lambda a: worlds.null_case(cut_off=0.2),
    "one-step": lambda a: worlds.one_step_case(),
}


def measure(case, seeds):
    frames = [evaluate(case.draw(seed), case.policies, case.settings).frame for seed in seeds]
    error = pl.col("value") - case.value

    def covers(name, truth):
        return ((pl.col(f"{name}_lower") <= truth) & (pl.col(f"{name}_upper") >= truth)).mean()

    return (
        pl.concat(frames)
        .group_by("estimator", maintain_order=True)
        .agg(
            bias=error.mean(),
            rmse=(error**2).mean().sqrt(),
            coverage=covers("value", case.value),
            width=(pl.col("value_upper") - pl.col("value_lower")).mean(),
            gain_coverage=covers("gain", case.value - case.usual),
            better=(pl.col("verdict") == "better").mean(),
            worse=(pl.col("verdict") == "worse").mean(),
            action_flag=pl.col("markov_action_fails").mean(),
            outcome_flag=pl.col("markov_outcome_fails").mean(),
        )
    )


def show(name, case, results):
    first = results.row(0, named=True)
    print(
        f"\n{name}: true value {case.value:.3f}, usual care {case.usual:.3f}; Markov flags on "
        f"{first['action_flag']:.0%} (action) and {first['outcome_flag']:.0%} (outcome) of tables"
    )
    print("| Estimator | Bias | RMSE | Coverage | Width | Gain coverage | Better | Worse |")
    for row in results.iter_rows(named=True):
        print(
            "| `{estimator}` | {bias:+.3f} | {rmse:.3f} | {coverage:.0%} | {width:.3f} | "
            "{gain_coverage:.0%} | {better:.0%} | {worse:.0%} |".format(**row),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("worlds", nargs="*", help=", ".join(CASES))
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--icu-sepsis", type=Path, help="dynamics.npz of the icu-sepsis package")
    parser.add_argument(
        "--fixed", action="store_true", help="score a fixed rule, not fit-q's policy"
    )
    args = parser.parse_args()
    for name in args.worlds or [name for name in CASES if args.icu_sepsis or "icu" not in name]:
        case = CASES[name](args)
        show(name, case, measure(case, range(args.first_seed, args.first_seed + args.tables)))
