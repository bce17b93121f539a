"""The primary estimate's bias, coverage, width and verdicts, over many fresh tables.

python -m tests.benchmarks.evaluation_coverage [null ...] [--tables 100]
"""

import argparse
from functools import partial

import polars as pl

from dpcli import evaluate
from tests.benchmarks.evaluation_worlds import null_case, one_step_case, sepsis_case, ward_case

CASES = {
    "null": null_case,
    "null-small": partial(null_case, 150),
    "null-noisy": partial(null_case, noise=1.0),
    "null-inertia": partial(null_case, noise=1.0, inertia=3.0),
    "null-cut-off": partial(null_case, cut_off=0.2),
    "one-step": one_step_case,
    "relief": partial(ward_case, 1, relief=0.5, treated=0),
    "poison": partial(ward_case, 0, poison=0.7),
    "sepsis-erratic-noisy": partial(sepsis_case, "sepsis-erratic-noisy"),
    "sepsis-mixture": partial(sepsis_case, "sepsis-mixture"),
}


def measure(name, seeds):
    case = CASES[name]()
    frames = [evaluate(case.draw(seed), {}, case.settings).frame for seed in seeds]
    rows, truth = pl.concat(frames).filter("primary"), case.value - case.usual
    covers = (rows["gain_lower"] <= truth) & (rows["gain_upper"] >= truth)
    print(
        f"| {name} | {len(rows)} | {truth:+.3f} | {(rows['gain'] - truth).mean() or 0:+.3f} "
        f"| {covers.sum()} of {covers.count()} "
        f"| {(rows['gain_upper'] - rows['gain_lower']).mean() or 0:.3f} "
        f"| {(rows['verdict'] == 'better').sum()} | {(rows['verdict'] == 'worse').sum()} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("worlds", nargs="*", help=", ".join(CASES))
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1)
    args = parser.parse_args()
    print("| World | Tables | True gain | Bias | Covered | Width | `better` | `worse` |")
    for name in args.worlds or CASES:
        measure(name, range(args.first_seed, args.first_seed + args.tables))
