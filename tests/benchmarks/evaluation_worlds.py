"""Worlds in which a policy's true value is known, for the benchmarks of `evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import expit

import dpcli
from dpcli.io.containers import Table
from dpcli.policy.tabular import greedy_actions
from dpcli.simulators.ward import Ward
from dpcli.steps.evaluate import EvaluateSettings
from tests.benchmarks.traps import ROLES
from tests.benchmarks.truth_bench import scenarios


@dataclass(frozen=True)
class Case:
    draw: Callable[[int], Table]  # a fresh test table for each seed above 0
    settings: EvaluateSettings
    value: float
    usual: float


def sepsis_case(name):
    """Score the best action among those that usual care sometimes takes, in a finite world."""
    scenario = next(one for one in scenarios() if one.name == name)
    mdp, experts = scenario.mdp, scenario.experts(np.random.default_rng(0))
    fixed = greedy_actions(np.where(experts.mean(axis=0) >= 0.02, mdp.optimal_q, -1e9))
    # Scaled, so that the advice survives the noise that is added to every feature.
    marked = replace(scenario, features=scenario.features.with_columns(advice=1000 * fixed))

    def draw(seed):
        log = marked.log(experts, np.random.default_rng(seed))
        return Table(log.with_columns((pl.col("advice") / 1000).round().cast(pl.Int64)))

    settings = EvaluateSettings(policy_column=["advice"], gamma=mdp.gamma)
    return Case(draw, settings, scenario.value(experts, fixed), scenario.value(experts))


def ward_case(always, **options):
    ward = Ward(**options)
    large = replace(ward, stays=100_000).simulate(np.random.default_rng(0)).filter(hour=0)
    usual, roles = 1 - 2 * large["died"].mean(), dpcli.PrepareSettings(**ROLES, lag=0)

    def draw(seed):
        return dpcli.prepare(Table(ward.simulate(np.random.default_rng(seed))), roles)

    settings = EvaluateSettings(always=[str(always)], all_rows=True)
    return Case(draw, settings, usual + ward.gain(always), usual)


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
