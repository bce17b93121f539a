"""Check grace periods, nudges, contrasts, subgroups and other outcomes against simulated truth.

    python -m tests.benchmarks.strategy_coverage --tables 100 [--effect 0]

Risks are in points and days in hundredths. With --effect 0 every verdict is false.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import polars as pl

from dpcli import EvaluateSettings, evaluate
from dpcli.evaluation.findings import Finding
from tests.evaluation.pressors import STEPS_PER_DAY, Guideline, cohort, simulate, stays

GUIDELINES = {"strict": Guideline(), "grace": Guideline(grace=1), "nudge": Guideline(odds=3)}
FAMILY = {f"start@{below}": Guideline(below) for below in (62, 66, 70, 74)}
MORE = EvaluateSettings(
    outcome=["aki"],
    negative_control=["bedsore"],
    free_of=["pressor"],
    free_days=4,
    day=[2],
    steps_per_day=STEPS_PER_DAY,
    by=["old"],
)


def true_means(guideline, effect):
    """Return the truth by (outcome, day, group)."""
    found = stays(simulate(500_000, 999, guideline, effect=effect))
    means = {(name, None, None): found[name].mean() for name in ("death", "aki", "bedsore")}
    for old in (0, 1):
        means["death", None, str(old)] = found.filter(pl.col("old") == bool(old))["death"].mean()
    means["death", 2, None] = found["death_by_day_2"].mean()
    means["days alive and free of pressor, to day 4", None, None] = found["days_free"].mean()
    return means


def answers(table):
    documents, shared = {name: one.document for name, one in GUIDELINES.items()}, {}
    family = {"vary": {"x": [each.below for each in FAMILY.values()]}} | Guideline("{x}").document
    for policies, settings in (
        (documents, MORE),
        (documents, EvaluateSettings(versus="grace")),
        ({"start": family}, EvaluateSettings()),
    ):
        rows = Finding.read(evaluate(table, policies, settings, shared).frame)
        yield from (row for row in rows if row.primary and row.policy != row.versus)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--stays", type=int, default=2000)
    parser.add_argument("--effect", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0, help="of the first table")
    args = parser.parse_args()
    everyone = {None: None} | GUIDELINES | FAMILY
    means = {name: true_means(one, args.effect) for name, one in everyone.items()}
    results, bands, interactions, started = defaultdict(list), [], [], time.process_time()
    for seed in range(args.seed, args.seed + args.tables):
        within = []
        for row in answers(cohort(simulate(args.stays, seed, effect=args.effect))):
            if (key := (row.outcome, row.day, row.group)) not in means[None]:
                continue
            truth = means[row.policy][key] - means[row.versus][key]
            name = "gain" if row.risk is None else "risk_difference"
            found = [getattr(row, name + end) for end in ("", "_lower", "_upper")]
            results[row.policy, row.versus, *key].append(
                (truth, *found, row.verdict != "inconclusive")
            )
            if row.policy in FAMILY and row.gain is not None:
                within.append(row.band_lower <= -2 * truth <= row.band_upper)
            if (row.policy, row.group) == ("strict", "0"):
                interactions.append((row.interaction_p_value or 1) < 0.05)
        bands.append(all(within))
    print("| Question | Truth | Bias | RMSE | Covered | Width | Verdicts |")
    for key, found in results.items():
        found = np.array(found, float)
        truth, value, lower, upper, is_decided = found[~np.isnan(found[:, 1])].T
        print(
            f"| {', '.join(str(part) for part in key if part is not None)} | {100 * truth[0]:+.1f} "
            f"| {100 * (value - truth).mean():+.2f} "
            f"| {100 * np.sqrt(np.square(value - truth).mean()):.2f} "
            f"| {((lower <= truth) & (truth <= upper)).sum()} of {len(truth)} "
            f"| {100 * (upper - lower).mean():.1f} | {is_decided.sum():.0f} |"
        )
    print(f"The band held the whole curve in {sum(bands)} of {len(bands)} tables.")
    print(f"The test of interaction rejected in {sum(interactions)} of {len(interactions)}.")
    print(f"{(time.process_time() - started) / args.tables:.1f} CPU seconds a table")
