"""Run prepare to cluster on the eICU demo under several seeds, and compare the situations.

python tests/benchmarks/situations.py eicu_demo/hourly.parquet
"""

import argparse
from itertools import combinations

import polars as pl

import dpcli
from dpcli.artifacts.clusters import Clustered
from dpcli.summary.situations import agreement

ROLES = {
    "id": "stay_id",
    "patient": "uniquepid",
    "time": "hour",
    "site": "hospitalid",
    "dose": ["fluid_ml", "vaso_ne_equiv"],
    "death": "died_in_hospital",
    "exclude": ["died_in_icu", "n_vasopressors", "has_*"],
}
HOURS = {
    "MAP below 65": pl.col("map") < 65,
    "on a vasopressor": pl.col("vaso_ne_equiv_previous") > 0,
    "lactate 3 or more": pl.col("lact") >= 3,
}


def clustered(extract, seed):
    cohort = dpcli.prepare(extract, dpcli.PrepareSettings(**ROLES, seed=seed))
    kernel = dpcli.learn_kernel(cohort, dpcli.KernelSettings(seed=seed))
    dps = dpcli.find_dps(cohort, kernel, dpcli.SupportSettings(seed=seed))
    return dpcli.cluster(dps, dpcli.ClusterSettings(seed=seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("extract")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    extract, labels = dpcli.read_extract(args.extract), []
    for seed in range(args.seeds):
        table = clustered(extract, seed)
        record = Clustered.of(table)
        labels.append(table.frame["cluster"].to_numpy())
        print(f"seed {seed}: printed agreement {record.summary.stability:.2f}")
        for rule, profile in zip(
            record.clusters.descriptions, record.summary.profiles, strict=True
        ):
            print(f"  {rule.text}: {profile.disagreement:.0%} differ, {profile.patients} patients")
        for name, condition in HOURS.items():
            rows = table.frame.filter("is_eligible", condition)
            print(
                f"  {name}: {(rows['cluster'] > 0).mean():.0%} in a situation, "
                f"{rows['is_decision_point'].mean():.0%} decision points, "
                f"{rows['is_supported'].mean():.0%} with precedent"
            )
    print("between seeds:", *(f"{agreement(*pair):.2f}" for pair in combinations(labels, 2)))


if __name__ == "__main__":
    main()
