"""The true value of every method's policy: in finite worlds, the hospitals and the wards.

    python -m tests.benchmarks.policies scenarios --icu-sepsis dynamics.npz
    python -m tests.benchmarks.policies scenarios --d3rlpy OTHER_VENV/bin/python
    python -m tests.benchmarks.policies hospital --stays 2500 --methods cautious
    python -m tests.benchmarks.policies wards

Each prints Markdown rows. With --d3rlpy the peer's algorithms are scored in place of ours.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

import dpcli
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.simulators.hospital import ROLES, Hospitals, tailored
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.fit_q import Method, PolicySettings, fit_q, shared_regressor
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.recommend import RecommendSettings, recommend
from tests.benchmarks.hospital_bench import following
from tests.benchmarks.peer_problem import PEER_SCRIPT, write_problem
from tests.benchmarks.truth_bench import scenarios
from tests.benchmarks.wards import WARDS

VARIANTS = {method: {"method": method} for method in get_args(Method)} | {
    "cautious, no gate": {"gate": False},
    "cautious, margin 0.5": {"margin": 0.5},
    "safe-fqi-mask, extra-trees": {"method": "safe-fqi-mask", "regressor": "extra-trees"},
    "safe-fqi-mask, kernel": {"method": "safe-fqi-mask", "regressor": "kernel"},
}
PEERS = ("DiscreteBCQ", "DiscreteCQL", "DoubleDQN", "DiscreteBC")


def decision_points(log, min_neighbors=None):
    table = Table(log)
    kernel = learn_kernel(table, KernelSettings())
    return find_dps(table, kernel, SupportSettings(min_neighbors=min_neighbors))


def advised(policy, rows):
    """Return each row's action, or -1 to defer."""
    advice = recommend(Table(rows), policy, RecommendSettings(count_up_to=1)).frame
    return advice["recommended_action"].fill_null(-1).to_numpy()


def our_actions(log, probes, world, args):
    dps = decision_points(log, args.min_neighbors)
    blend = shared_regressor(dps, PolicySettings(gamma=world.gamma))
    for name in args.methods:
        options = VARIANTS[name]
        regressor = None if "regressor" in options else blend
        policy = fit_q(dps, PolicySettings(gamma=world.gamma, **options), regressor=regressor)
        yield name, advised(policy, probes.with_row_index("trajectory_id"))


def peer_actions(log, probes, world, seed, args):
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"n_actions": int(log["action"].max()) + 1, "gamma": world.gamma, "seed": seed}
        write_problem(Path(folder), log, probes=probes.to_numpy().astype(np.float32), **sizes)
        for name in args.peers:
            command = [args.d3rlpy, PEER_SCRIPT, name, str(args.steps)]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            yield f"d3rlpy {name}", np.load(Path(folder, "actions.npy"))


def true_values(scenario, seed, args):
    """Log the same table as truth_bench.py does for this seed, and solve for each policy."""
    rng, world = np.random.default_rng(seed), scenario.mdp
    experts = scenario.experts(rng)
    log, probes = (
        scenario.log(experts, rng),
        scenario.probes(rng).drop("trajectory_id", strict=False),
    )
    policies = (
        peer_actions(log, probes, world, seed, args)
        if args.d3rlpy
        else our_actions(log, probes, world, args)
    )
    values = {"usual care": scenario.value(experts)}
    values |= {name: scenario.value(experts, chosen) for name, chosen in policies}
    print(scenario.name, seed, {k: round(float(v), 4) for k, v in values.items()}, file=sys.stderr)
    return values


def score_scenarios(args):
    chosen = [s for s in scenarios(args.icu_sepsis) if not args.only or s.name in args.only]
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    runs = [[true_values(scenario, seed, args) for seed in seeds] for scenario in chosen]
    print("| Method |", " | ".join(scenario.name for scenario in chosen), "|")
    for name in runs[0][0]:
        values = [[run[name] for run in by_seed] for by_seed in runs]
        print(f"| {name} |", " | ".join(f"{np.mean(v):.3f} ({min(v):.3f})" for v in values), "|")


def score_hospital(args):
    print("| Seed | Policy | Rows deferred | True gain in survival, points |")
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        world = Hospitals(seed=seed, effect=args.effect)
        extract = world.simulate(args.stays, seed)[0]
        table = dpcli.prepare(Table(extract), dpcli.PrepareSettings(**ROLES, site="site"))
        dps = find_dps(table, learn_kernel(table, KernelSettings()), SupportSettings())
        print(f"| {seed} | tailored | | {100 * world.gain(tailored, n=args.rollouts):+.1f} |")
        blend = shared_regressor(dps, PolicySettings(method="fqi"))
        for name in args.methods:
            settings = PolicySettings(cross_fit=True, **VARIANTS[name])
            shares = settings.iterates and settings.regressor == "auto"
            policy = fit_q(dps, settings, regressor=blend if shares else None)
            with tempfile.TemporaryDirectory() as folder:
                stored, cohort = Path(folder, "policy.npz"), Path(folder, "cohort.parquet")
                dpcli.write(policy, stored)
                dpcli.write(table, cohort)
                gain = world.gain(following(stored, extract, cohort), n=args.rollouts)
            deferred = policy.header.summary["fit_q"]["share_deferred"]
            print(f"| {seed} | {name} | {deferred:.0%} | {100 * gain:+.1f} |", flush=True)


def score_wards(args):
    print("| Ward | Rows deferred | Gain (worst seed) | Rows deferred without the gate | Gain |")
    for name, ward in WARDS.items():
        runs = []
        for seed in range(args.seeds):
            dps = decision_points(ward.log(args.stays, np.random.default_rng(seed)))
            runs.append([])
            shared = shared_regressor(dps, PolicySettings())
            for gate in (True, False):
                policy = fit_q(dps, PolicySettings(gate=gate), regressor=shared)
                deferred = policy.header.summary["fit_q"]["share_deferred"]
                is_moot = deferred == 1 or not (
                    ward.effect or ward.benefit or ward.protection or ward.crossed
                )
                runs[-1] += [deferred, 0.0 if is_moot else ward.gain(partial(advised, policy))]
        mean, worst = np.mean(runs, axis=0), np.min(runs, axis=0)
        cells = (f"{mean[at]:.0%} | {mean[at + 1]:.3f} ({worst[at + 1]:.3f})" for at in (0, 2))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    finite = commands.add_parser("scenarios")
    finite.add_argument("--icu-sepsis", type=Path, help="its dynamics.npz")
    finite.add_argument("--only", nargs="*", help="names of scenarios")
    finite.add_argument("--seeds", type=int, default=3)
    finite.add_argument("--first-seed", type=int, default=0)
    finite.add_argument("--methods", nargs="*", default=list(VARIANTS), choices=VARIANTS)
    finite.add_argument("--min-neighbors", type=int)
    finite.add_argument("--d3rlpy", help="absolute path of a Python that has d3rlpy")
    finite.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    finite.add_argument("--steps", type=int, default=20_000)
    finite.set_defaults(run=score_scenarios)
    hospital = commands.add_parser("hospital")
    hospital.add_argument("--stays", type=int, default=10_000)
    hospital.add_argument("--effect", type=float, default=1.0)
    hospital.add_argument("--seeds", type=int, default=1)
    hospital.add_argument("--first-seed", type=int, default=1)
    hospital.add_argument("--rollouts", type=int, default=4000)
    hospital.add_argument("--methods", nargs="*", default=get_args(Method), choices=VARIANTS)
    hospital.set_defaults(run=score_hospital)
    wards = commands.add_parser("wards")
    wards.add_argument("--stays", type=int, default=5000)
    wards.add_argument("--seeds", type=int, default=10)
    wards.set_defaults(run=score_wards)
    args = parser.parse_args()
    args.run(args)
