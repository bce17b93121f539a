"""Worlds in which a policy's true value is known, for the benchmarks of `evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import expit

from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Archive, Table
from dpcli.policy.tabular import greedy_actions
from dpcli.runtime.progress import silenced
from dpcli.simulators import hypotension, sepsis
from dpcli.simulators.finite import FiniteMdp, FiniteWorld, epsilon_greedy, mixture_of_experts
from dpcli.simulators.world import play
from dpcli.steps.evaluate import EvaluateSettings


@dataclass(frozen=True)
class Case:
    draw: Callable[[int], Table]  # a fresh test table for each seed above 0
    settings: EvaluateSettings
    value: float
    usual: float
    policies: dict[str, Archive] = field(default_factory=dict)


def train(table, gamma=None):
    from dpcli.kernel.settings import KernelSettings
    from dpcli.steps.find_dps import SupportSettings, find_dps
    from dpcli.steps.fit_q import PolicySettings, fit_q
    from dpcli.steps.learn_kernel import learn_kernel

    dps = find_dps(table, learn_kernel(table, KernelSettings()), SupportSettings())
    return fit_q(dps, PolicySettings(gamma=gamma))


def finite_case(mdp, experts, features, horizon, *, n_trajectories, noise=0.0, n_junk=0, trained):
    """Score the default policy, or else the best action among those that usual care knows."""
    n_states, n_actions = mdp.reward.shape
    actions = pl.DataFrame({"action": np.arange(n_actions)})
    world = FiniteWorld(
        mdp, experts, pl.DataFrame({"index": np.arange(n_states)}), actions, horizon
    )
    known = experts.mean(axis=0) >= 0.08
    fixed = greedy_actions(np.where(known, mdp.optimal_q, -1e9))

    def observe(index, rng):
        seen = features.to_numpy()[index] + noise * rng.normal(size=(len(index), features.width))
        junk = {f"lab{i}": rng.normal(size=len(index)) for i in range(n_junk)}
        return pl.DataFrame(seen, features.columns, orient="row").with_columns(**junk)

    def draw(seed):
        rng = np.random.default_rng(seed)
        log = play(world, n_trajectories, horizon, rng)
        index = log["index"].to_numpy()
        log = log.drop("index", "propensity").hstack(observe(index, rng))
        log = log.with_columns(pl.col("trajectory_id") + seed * n_trajectories)
        return Table(log if trained else log.with_columns(advice=fixed[index]))

    def value(advised):
        deferred = 1 - advised.sum(axis=1, keepdims=True)
        return np.mean(
            [mdp.value(advised + deferred * e, gamma=mdp.gamma, horizon=horizon) for e in experts]
        )

    usual = value(np.zeros((n_states, n_actions)))
    if not trained:
        settings = EvaluateSettings(policy_column=["advice"], gamma=mdp.gamma)
        return Case(draw, settings, value(np.eye(n_actions)[fixed]), usual)
    from dpcli.artifacts.stored_policy import policy_adviser

    policy, n_views = train(draw(0), mdp.gamma), 100 if noise else 1
    views = observe(np.arange(n_states).repeat(n_views), np.random.default_rng(0))
    cohort = read_cohort(Table(views.with_row_index("trajectory_id")))
    advice = policy_adviser(policy).advise(cohort)
    chosen = advice.chosen[np.argsort(cohort.rows)] @ np.eye(n_actions)[advice.labels]
    advised = chosen.reshape(n_states, n_views, n_actions).mean(axis=1)
    return Case(draw, EvaluateSettings(), value(advised), usual, {"policy": policy})


def icu_sepsis(dynamics: Path, trained, noise=0.0):
    """ICU-Sepsis (Choudhary, Gupta and Thomas), from `dynamics.npz` of the icu-sepsis package."""
    with np.load(dynamics) as arrays:
        state = np.arange(716)
        moves = csr_array(arrays["tx_mat"].reshape(-1, 716))
        mdp = FiniteMdp(moves, (state == 714) * 1.0, state >= 713, arrays["d_0"], 1.0)
        experts = np.where(mdp.terminal[:, None], 1 / 25, arrays["expert_policy"])[None]
        features = pl.DataFrame(arrays["state_cluster_centers"], [f"x{i}" for i in range(47)])
    sizes = {"n_trajectories": 10_000, "noise": noise}
    return finite_case(mdp, experts, features, 300, **sizes, trained=trained)


def sepsis_erratic_noisy(trained):
    mdp, sizes = sepsis.mdp(), {"n_trajectories": 5000, "noise": 0.15, "n_junk": 5}
    return finite_case(mdp, epsilon_greedy(mdp, 0.2), sepsis.states(), 20, **sizes, trained=trained)


def sepsis_mixture(trained):
    mdp = sepsis.mdp()
    experts = mixture_of_experts(mdp, np.random.default_rng(0))
    return finite_case(mdp, experts, sepsis.states(), 20, n_trajectories=1000, trained=trained)


def hypotension_case():
    """The default policy on a prepared extract, whose states are not Markov."""
    from dpcli.artifacts.stored_policy import policy_adviser
    from dpcli.artifacts.true_value import true_value
    from dpcli.preparation.settings import PrepareSettings
    from dpcli.simulators.settings import SimulateSettings
    from dpcli.steps.prepare import prepare
    from dpcli.steps.simulate import simulate

    def extract(seed, size):
        return simulate(SimulateSettings(world="hypotension", trajectories=size, seed=seed))

    policy = train(prepare(extract(0, 4000), PrepareSettings(**hypotension.ROLES)))
    truth = true_value("hypotension", policy_adviser(policy), policy, n_rollouts=30_000)

    def draw(seed):
        with silenced():
            return prepare(extract(seed, 2000), PrepareSettings(), policy)

    settings = EvaluateSettings(all_rows=True)
    return Case(draw, settings, truth.value, truth.usual_care, {"policy": policy})


def useless_treatment(n_stays, rng, noise=0.0, cut_off=0.0, inertia=0.0):
    """Treatment goes to the sickest and does nothing.

    With `noise`, severity is measured badly and the table holds the previous treatment, which then
    betrays severity. With `cut_off`, that share of the sicker patients is lost at each step.
    With `inertia`, that much log odds favours the previous choice, which the table then lacks.
    """
    stay, severity = np.arange(n_stays), rng.normal(size=n_stays)
    treated, steps = np.zeros(n_stays, bool), []
    while len(stay):
        seen = severity + noise * rng.normal(size=len(stay))
        state = {"severity": seen, "lab": rng.normal(size=len(stay))}
        state |= {"was_treated": treated} if noise and not inertia else {}
        treated = rng.random(len(stay)) < expit(1.2 * seen - 1.5 + inertia * treated)
        ends = (rng.random(len(stay)) < 0.2) | (len(steps) == 11)
        died = rng.random(len(stay)) < expit(1.5 * severity - 1.5)
        outcome = {"reward": ends * (1.0 - 2 * died), "terminal": ends, "action": treated * 1}
        steps.append(pl.DataFrame({"trajectory_id": stay} | state | outcome))
        steps[-1] = steps[-1].with_columns(step=len(steps) - 1)
        going = ~ends & (rng.random(len(stay)) >= cut_off * (seen > 0))
        stay, treated = stay[going], treated[going]
        severity = 0.9 * severity[going] + 0.436 * rng.normal(size=len(stay))
    return pl.concat(steps)


def null_case(n_stays=2000, **options):
    # Severity is standard normal at every step, so the value is one integral.
    severity, weight = np.polynomial.hermite_e.hermegauss(60)
    value = float(np.average(1 - 2 * expit(1.5 * severity - 1.5), weights=weight))

    def draw(seed):
        return Table(useless_treatment(n_stays, np.random.default_rng(seed), **options))

    return Case(draw, EvaluateSettings(always=["0"]), value, value)


def confounded_once(n_patients, rng):
    """One decision. Treatment adds 1 + x0 / 2, and goes to those who will fare worst."""
    x = rng.normal(size=(n_patients, 6))
    risk = x[:, 0] + 0.5 * x[:, 1]
    treated = rng.random(n_patients) < expit(risk + 0.5 * (x[:, 2] > 0) - 0.25)
    untreated = -2 * risk + np.abs(x[:, 2]) - (2 / np.pi) ** 0.5 + rng.normal(size=n_patients)
    return pl.DataFrame(x, orient="row").with_columns(
        trajectory_id=np.arange(n_patients),
        action=treated * 1,
        reward=untreated + treated * (1 + x[:, 0] / 2),
    )


def one_step_case():
    large = confounded_once(2_000_000, np.random.default_rng(0))
    usual = (large["action"] * (1 + large["column_0"] / 2)).mean()

    def draw(seed):
        return Table(confounded_once(2000, np.random.default_rng(seed)))

    return Case(draw, EvaluateSettings(always=["1"]), 1.0, usual)
