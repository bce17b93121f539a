"""Score the default policy and its interval in worlds whose true values can be solved exactly.

Each scenario logs trajectories, learns a policy with default settings, asks `recommend` what to do
in every state, and solves for that policy's value. Where it defers, usual care acts. Exit status 1
means that a target was missed.

    python tests/benchmarks/truth_bench.py
    python tests/benchmarks/truth_bench.py --icu-sepsis dynamics.npz --intervals 20

dynamics.npz is in the PyPI package icu-sepsis, under icu_sepsis/envs/assets/.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import dpcli
from dpcli.policy.tabular import greedy_actions
from dpcli.simulators import sepsis
from dpcli.simulators.finite import FiniteMdp, epsilon_greedy
from dpcli.simulators.world import draw
from dpcli.steps.fit_q import Method


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    mdp: FiniteMdp
    features: pl.DataFrame  # one row per state
    horizon: int
    # Returns (n_experts, n_states, n_actions). Each trajectory follows one of them.
    experts: Callable[[np.random.Generator], np.ndarray]
    trajectories: int
    target: float  # least mean true value
    noise: float = 0.0  # standard deviation added to each feature
    junk: int = 0  # irrelevant features
    widest: float | None = None  # greatest mean width of the value's interval; None: not judged

    def observe(self, states, rng):
        seen = self.features[states]
        if self.noise:
            seen = pl.DataFrame(rng.normal(seen.to_numpy(), self.noise), seen.columns, orient="row")
        junk = {f"lab{i}": rng.normal(size=len(states)) for i in range(self.junk)}
        return seen.with_columns(**junk)

    def log(self, experts, rng, first_id=0):
        mdp, ids, steps = self.mdp, np.arange(self.trajectories), []
        expert = rng.integers(len(experts), size=len(ids))
        state = rng.choice(len(mdp.start), len(ids), p=mdp.start)
        while len(ids) and len(steps) < self.horizon:
            action = draw(experts[expert[ids], state], rng)
            after = draw(mdp.transitions[state * experts.shape[2] + action].toarray(), rng)
            done = mdp.terminal[after]
            rows = self.observe(state, rng).with_columns(trajectory_id=ids + first_id)
            results = {"action": action, "reward": mdp.entry_reward[after], "terminal": done}
            steps.append(rows.with_columns(step=len(steps), **results))
            ids, state = ids[~done], after[~done]
        return pl.concat(steps).sort("trajectory_id", "step")

    def probes(self, rng):
        """Return every state as a table would show it, many times over if that is noisy."""
        return self.observe(np.arange(len(self.features)).repeat(20 if self.noise else 1), rng)

    def value(self, experts, chosen=None):
        """Return the exact value of an action for each probe, or -1 to defer; or of usual care."""
        if chosen is not None:
            chosen = chosen.reshape(len(self.features), -1, 1)
            advised = (chosen == np.arange(experts.shape[2])).mean(axis=1)
            experts = advised + (chosen < 0).mean(axis=1) * experts
        value = partial(self.mdp.value, gamma=self.mdp.gamma, horizon=self.horizon)
        return np.mean([value(expert) for expert in experts])


def mixed_experts(rng):
    """Two experts, each wrong on a different half of the states that the table can tell apart."""
    best = greedy_actions(sepsis.mdp().optimal_q)
    half = np.tile(rng.random(720) < 0.5, 2)
    wrong = (best + np.tile(rng.integers(1, 8, 720), 2)) % 8
    return np.eye(8)[np.where([half, ~half], best, wrong)]


def scenarios(icu_sepsis=None):
    """Return the scenarios, with those of ICU-Sepsis if the path of its dynamics.npz is given."""
    mdp = sepsis.mdp()
    optimal, erratic = (lambda _, e=e: epsilon_greedy(mdp, e) for e in (0, 0.2))
    blind = mdp, sepsis.states().drop("diabetic"), sepsis.HORIZON
    seeing, noisy = (mdp, sepsis.states(), sepsis.HORIZON), {"noise": 0.15, "junk": 5}
    listed = [
        Scenario("sepsis-optimal", *blind, optimal, 1000, 0.37),
        Scenario("sepsis-mixture", *blind, mixed_experts, 1000, 0.24),
        Scenario("sepsis-optimal-noisy", *seeing, optimal, 1000, 0.37, **noisy),
        Scenario("sepsis-erratic-noisy", *seeing, erratic, 5000, 0.33, **noisy, widest=0.10),
    ]
    if icu_sepsis is None:
        return listed
    with np.load(icu_sepsis) as arrays:
        state, clinicians = np.arange(716), arrays["expert_policy"][None]
        moves = csr_array(arrays["tx_mat"].reshape(-1, len(state)))
        icu = FiniteMdp(moves, 1.0 * (state == 714), state >= 713, arrays["d_0"], gamma=1.0)
        centres = pl.DataFrame(arrays["state_cluster_centers"], [f"x{i}" for i in range(47)])
    world = icu, centres, 300, lambda _: clinicians
    return [
        *listed,
        Scenario("icu-sepsis-small", *world, 1000, 0.781),
        Scenario("icu-sepsis", *world, 10_000, 0.818, widest=0.06),
        Scenario("icu-sepsis-noisy", *world, 10_000, 0.812, noise=0.3),
    ]


def trial(scenario, seed, n_intervals, method):
    """Train once. Return both true values, and the primary interval from each fresh test table."""
    rng = np.random.default_rng(seed)
    experts = scenario.experts(rng)
    table = dpcli.Table(scenario.log(experts, rng))
    probes = dpcli.Table(scenario.probes(rng).with_row_index("trajectory_id"))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings())
    dps = dpcli.find_dps(table, kernel, dpcli.SupportSettings())
    policy = dpcli.fit_q(dps, dpcli.PolicySettings(gamma=scenario.mdp.gamma, method=method))
    advice = dpcli.recommend(probes, policy, dpcli.RecommendSettings(count_up_to=1)).frame
    chosen = advice.sort("trajectory_id")["recommended_action"].fill_null(-1).to_numpy()
    intervals = []
    for repeat in range(1, n_intervals + 1):
        test = dpcli.Table(scenario.log(experts, rng, first_id=repeat * scenario.trajectories))
        scores = dpcli.evaluate(test, {"policy": policy}, dpcli.EvaluateSettings()).frame
        intervals.append(scores.filter("primary").select("value_lower", "value_upper").row(0))
    return scenario.value(experts), scenario.value(experts, chosen), intervals


def judge(scenario, seeds, n_intervals=0, method="cautious"):
    """Print one line for the scenario, and return whether it met its targets."""
    n_intervals = n_intervals if scenario.widest else 0
    runs = [trial(scenario, seed, n_intervals, method) for seed in seeds]
    usual, value = np.array([run[:2] for run in runs]).T
    met = value.mean() >= scenario.target
    line = (
        f"{scenario.name:22} usual care {usual.mean():.4f}  policy {value.mean():.4f}  "
        f"target {scenario.target:.3f}  worst gain {(value - usual).min():+.4f}"
    )
    if n_intervals:
        hits = [low <= truth <= high for _, truth, bounds in runs for low, high in bounds]
        width = np.mean([np.diff(bounds) for *_, bounds in runs])
        met = met and np.mean(hits) >= 0.85 and width <= scenario.widest
        line += f"  covered {sum(hits)}/{len(hits)}  width {width:.3f} (limit {scenario.widest})"
    print(line, "ok" if met else "SHORT", flush=True)
    return bool(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", help="names (default: all)")
    parser.add_argument("--icu-sepsis", type=Path, help="dynamics.npz, for three more scenarios")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--intervals", type=int, default=0, help="test tables per trained policy")
    parser.add_argument("--method", choices=get_args(Method), default="cautious")
    args = parser.parse_args()
    by_name = {scenario.name: scenario for scenario in scenarios(args.icu_sepsis)}
    if set(args.scenarios) - set(by_name):
        parser.error(f"choose from {', '.join(by_name)}, or add --icu-sepsis")
    met = [
        judge(by_name[name], range(args.seeds), args.intervals, args.method)
        for name in args.scenarios or by_name
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
