"""The true value of plans in the simulators, beside the ways of planning that we do not use.

python tests/benchmarks/planning.py
"""

import argparse
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli.artifacts.plan_advice import plan_adviser
from dpcli.artifacts.true_value import true_value
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.simulators.hypotension import ROLES
from dpcli.simulators.settings import SimulateSettings
from dpcli.steps.cluster import cluster
from dpcli.steps.compress import CompressSettings, compress, visit_table
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import PlanSettings, plan
from dpcli.steps.prepare import prepare
from dpcli.steps.simulate import simulate
from dpcli.summary.settings import ClusterSettings

WORLDS = ("sepsis", "hypotension", "no-effect")
N_ROLLOUTS = 2000
SEPSIS_DOSES = {
    "names": ["vasopressors", "ventilation", "antibiotics"],
    "levels": {action: [action >> bit & 1 for bit in range(3)] for action in range(8)},
}


def no_effect(n_stays, seed):
    """Treatment does nothing, but goes to the sickest and tends to be continued."""
    rng = np.random.default_rng(seed)
    severity, treated, hours = rng.normal(size=n_stays), np.zeros(n_stays, bool), []
    length = rng.integers(2, 13, n_stays)
    for hour in range(12):
        state = {"severity": severity, "was_treated": treated, "noise": rng.normal(size=n_stays)}
        treated = rng.random(n_stays) < expit(1.2 * severity + 2 * treated - 1.2)
        severity = 0.95 * severity + 0.3 * rng.normal(size=n_stays)
        survives = rng.random(n_stays) < expit(1.2 - 1.5 * severity)
        rows = pl.DataFrame(state).with_columns(
            trajectory_id=np.arange(n_stays),
            step=hour,
            action=treated.astype(int),
            reward=(hour == length - 1) * (2.0 * survives - 1),
        )
        hours.append(rows.filter(hour < length))
    return Table(pl.concat(hours))


def clustered(world, n_stays, seed):
    if world == "no-effect":
        table = no_effect(n_stays, seed)
    else:
        experts = {"behavior": "mixture", "expert_seed": seed} if world == "sepsis" else {}
        table = simulate(SimulateSettings(world=world, trajectories=n_stays, seed=seed, **experts))
    if world == "hypotension":
        table = prepare(table, PrepareSettings(**ROLES))
    kernel = learn_kernel(table, KernelSettings(seed=seed))
    return cluster(find_dps(table, kernel, SupportSettings(seed=seed)), ClusterSettings(seed=seed))


def opened_with_whole_visit(table):
    """Relabel each visit's first row with all that the visit gave, so that `plan` reads that."""
    doses = table.header.fitted.get("doses", SEPSIS_DOSES)
    label_of = {
        " + ".join(name for name, dose in zip(doses["names"], bins, strict=True) if dose)
        or "none": label
        for label, bins in doses["levels"].items()
    }
    header = replace(table.header, fitted=table.header.fitted | {"doses": doses})
    changed = visit_table(replace(table, header=header)).frame.filter(
        pl.col("action") != pl.col("first_action")
    )
    whole = changed.select("trajectory_id", "step", whole=pl.col("action").replace_strict(label_of))
    frame = table.frame.join(whole, ["trajectory_id", "step"], "left", maintain_order="left")
    frame = frame.with_columns(
        action=pl.coalesce("whole", "action"),
        safe_actions=pl.concat_list("safe_actions", "whole").list.drop_nulls(),
    )
    return Table(frame.drop("whole"), header=table.header)


def plans(world, table):
    mdp = compress(table)
    yield "default", table, plan(mdp)
    yield "--confidence 0.5", table, plan(mdp, PlanSettings(confidence=0.5))
    yield "--no-balance", table, plan(compress(table, CompressSettings(balance=False)))
    if world != "no-effect":
        relabelled = opened_with_whole_visit(table)
        yield "any time in the visit", relabelled, plan(compress(relabelled))


def score(world, table, made):
    summary = made.header.summary["plan"]
    gain = 0.0
    if world != "no-effect":
        gain = true_value(world, plan_adviser(made, table), made, n_rollouts=N_ROLLOUTS).gain
    advised = summary["n_advised"] / (summary["n_advised"] + summary["n_deferred"])
    return {"advised": advised, "claimed": summary["gain"], "true": gain}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=WORLDS)
    parser.add_argument("--stays", nargs="+", type=int, default=[2000, 8000])
    parser.add_argument("--seeds", type=int, default=6)
    args = parser.parse_args()
    print("| World | Stays | Plan | Clusters advised | Claimed gain | True gain | Worst seed |")
    for world in args.worlds:
        for n_stays in args.stays:
            tables = (clustered(world, n_stays, seed) for seed in range(args.seeds))
            scores = pl.DataFrame(
                {"plan": name} | score(world, source, made)
                for table in tables
                for name, source, made in plans(world, table)
            )
            for (name,), rows in scores.group_by("plan", maintain_order=True):
                print(
                    f"| {world} | {n_stays:,} | {name} | {rows['advised'].mean():.0%} "
                    f"| {rows['claimed'].mean():.3f} | {rows['true'].mean():.3f} "
                    f"| {rows['true'].min():.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
