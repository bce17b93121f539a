"""The true value of plans in the simulators, and how often a useless treatment is advised.

python tests/benchmarks/planning.py
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli.artifacts.plan import Planned
from dpcli.artifacts.plan_advice import plan_adviser
from dpcli.artifacts.true_value import true_value
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.simulators.settings import SimulateSettings
from dpcli.simulators.worlds import ROLES
from dpcli.steps.cluster import cluster
from dpcli.steps.compress import compress
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import plan
from dpcli.steps.prepare import prepare
from dpcli.steps.simulate import simulate
from dpcli.summary.settings import ClusterSettings

WORLDS = {
    "sepsis": lambda seed: {"world": "sepsis", "behavior": "mixture", "expert_seed": seed},
    "hypotension": lambda seed: {"world": "hypotension"},
    "hospital": lambda seed: {"world": "hospital", "expert_seed": seed},
    "hospital-no-effect": lambda seed: {"world": "hospital", "expert_seed": seed, "effect": 0},
}
USELESS = ("hospital-no-effect", "no-effect", "placebo")
N_ROLLOUTS = 2000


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


def placebo(n_stays, seed):
    """The hypotension extract, with doses dealt out again at random."""
    extract = simulate(SimulateSettings(world="hypotension", trajectories=n_stays, seed=seed)).frame
    return Table(extract.with_columns(pl.col(ROLES["hypotension"]["dose"]).shuffle(seed)))


def cohort(world, n_stays, seed):
    if world == "no-effect":
        return prepare(no_effect(n_stays, seed), PrepareSettings())
    if world == "placebo":
        return prepare(placebo(n_stays, seed), PrepareSettings(**ROLES["hypotension"]))
    table = simulate(SimulateSettings(**WORLDS[world](seed), trajectories=n_stays, seed=seed))
    roles = ROLES.get(WORLDS[world](seed)["world"])
    return prepare(table, PrepareSettings(**roles or {}))


def score(world, n_stays, seed):
    """Plan with default settings, and test the plan on the held-out patients."""
    table = cohort(world, n_stays, seed)
    kernel = learn_kernel(table, KernelSettings(seed=seed))
    table = cluster(find_dps(table, kernel, SupportSettings(seed=seed)), ClusterSettings(seed=seed))
    made = plan(compress(table))
    summary, gain, verdict = Planned.of(made).summary, 0.0, None
    if summary.n_advised:
        scores = evaluate(table, {"plan": made}, EvaluateSettings()).frame
        verdict = scores.filter("primary")["verdict"][0]
        if world not in USELESS:
            gain = true_value(world, plan_adviser(made, table), made, n_rollouts=N_ROLLOUTS).gain
    return summary.n_advised > 0, verdict == "better", verdict == "worse", summary.gain, gain


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    everything = list(dict.fromkeys([*WORLDS, *USELESS]))
    parser.add_argument("--worlds", nargs="+", choices=everything, default=everything)
    parser.add_argument("--stays", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    print("| World | Advises | `better` | `worse` | Claimed gain | True gain | Worst seed |")
    for world in args.worlds:
        *counts, claimed, true = np.transpose(
            [score(world, args.stays, s) for s in range(args.seeds)]
        )
        tallies = " | ".join(f"{count.sum():.0f} of {args.seeds}" for count in counts)
        gains = f"{claimed.mean():.3f} | {true.mean():.3f} | {true.min():.3f}"
        print(f"| {world} | {tallies} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
