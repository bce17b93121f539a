"""Run lmtp and `evaluate` on the same small tables, against the simulated truth.

    python -m tests.benchmarks.lmtp_peer --rscript PATH --learners SL.glm,SL.ranger --tables 5

It needs R with lmtp (r-lmtp and r-ranger on conda-forge). Without --rscript it scores dpcli.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import dpcli
from tests.evaluation.pressors import N_STEPS, Guideline, cohort, simulate, stays


def widened(extract):
    extract = extract.with_columns(
        pl.col("old", "died").cast(int),
        low=(pl.col("map") < Guideline().below).cast(int),  # so that no learner has to find it
        total=(pl.col("pressor").cum_sum() - pl.col("pressor")).over("trajectory_id"),
    )
    values = ["map", "low", "lactate", "total", "pressor", "died"]
    wide = extract.pivot("step", index=["trajectory_id", "old"], values=values)
    return wide.with_columns(pl.col(f"died_{step}").fill_null(1) for step in range(N_STEPS))


def by_lmtp(extract, rscript, learners):
    with tempfile.TemporaryDirectory() as folder:
        widened(extract).write_csv(path := Path(folder) / "wide.csv")
        command = [rscript, Path(__file__).with_suffix(".R"), path, learners]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    change, error, seconds = map(float, printed.split()[-3:])
    return change, change - 1.96 * error, change + 1.96 * error, seconds


def by_dpcli(extract):
    started = time.process_time()
    settings = dpcli.EvaluateSettings(all_rows=True)
    rows = dpcli.evaluate(cohort(extract), {"rule": Guideline().document}, settings).frame
    found = rows.filter("primary").select("^risk_difference.*$").row(0)
    return *found, time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript")
    parser.add_argument("--learners", default="SL.glm,SL.ranger")
    parser.add_argument("--tables", type=int, default=20)
    parser.add_argument("--stays", type=int, default=2000)
    args = parser.parse_args()
    followed, usual = (
        stays(simulate(1_000_000, 999, guideline, discharges=False))["death"].mean()
        for guideline in (Guideline(), None)
    )
    truth, results = followed - usual, []
    for seed in range(args.tables):
        extract = simulate(args.stays, seed, discharges=False)
        found = by_lmtp(extract, args.rscript, args.learners) if args.rscript else by_dpcli(extract)
        results.append(found)
        print(f"table {seed}:", *(f"{number:.4f}" for number in found), flush=True)
    change, lower, upper, seconds = np.array(results).T
    print(
        f"truth {100 * truth:+.2f} points, bias {100 * (change.mean() - truth):+.2f}, "
        f"root mean square error {100 * np.sqrt(np.square(change - truth).mean()):.2f}, "
        f"covered {((lower <= truth) & (truth <= upper)).sum()} of {args.tables}, "
        f"width {100 * (upper - lower).mean():.1f}, median {np.median(seconds):.1f} CPU seconds"
    )
