"""Policy iteration on the summary semi-MDP, leaving usual care only for a clear gain."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, ndtri

from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

LEAK = 1e-10  # keeps the equations solvable where gamma is 1 and a loop never ends
TIE = 1e-7  # relative to the largest reward
ENDLESS = 1e6
MAX_ITERATIONS = 200  # it takes a handful, unless rounding in an endless loop breaks ties


@dataclass(frozen=True, eq=False)
class Problem:
    """Q(option) = reward + discount · V, with the end states folded into the reward.

    The leading axis holds the data and then the resamples. Option i is what node i falls back on.
    """

    node: Ints  # (n_options,)
    reward: Floats  # (n_draws, n_options)
    discount: Floats  # (n_draws, n_options, n_nodes)
    allowed: Bools  # (n_options,): the alternatives to falling back
    excess_variance: Floats  # of an option's advantage, in units of its fallback's variance

    @property
    def fallback(self) -> Ints:
        n_draws, _, n_nodes = self.discount.shape
        return np.tile(np.arange(n_nodes), (n_draws, 1))

    def values(self, choice: Ints) -> Floats:
        """Solve V = r + D V exactly. `choice` gives each node's option, per draw or for all."""
        draw = np.arange(len(self.reward))[:, None]
        system = np.eye(self.discount.shape[2]) - (1 - LEAK) * self.discount[draw, choice]
        values = np.linalg.solve(system, self.reward[draw, choice][..., None])[..., 0]
        if np.abs(values).max() > ENDLESS * np.abs(self.reward).max():
            raise InputError(
                "the summary MDP has a loop that earns reward for ever; "
                "run `dpcli compress` with --gamma below 1"
            )
        return values

    def action_values(self, values: Floats) -> Floats:
        return self.reward + (self.discount @ values[..., None])[..., 0]

    def advantages(self, choice: Ints) -> tuple[Floats, Floats]:
        """Return each draw's advantages over the fallbacks, with `choice` later on, and the errors.

        A few patients who all did well show no variance in a resample, so the error is never
        below what it would be if their outcomes varied as the whole cluster's do.
        """
        q = self.action_values(self.values(choice))
        advantage = q - q[:, self.node]
        floor = q[1:, self.node].var(axis=0, ddof=1) * self.excess_variance
        return advantage, np.sqrt(np.maximum(advantage[1:].var(axis=0, ddof=1), floor))


def solve(problem: Problem, confidence: float) -> Ints:
    """Return each draw's option at each node, (n_draws, n_nodes).

    Each alternative is charged z standard errors of its advantage, and that penalised semi-MDP is
    solved exactly. z is one-sided, with Šidák's correction for the node's number of alternatives.
    The errors depend on the later choices, so they are taken again after a first solution.
    A draw keeps to its fallbacks throughout unless `_choice_matters`.
    """
    n_rivals = np.bincount(problem.node, problem.allowed)[problem.node].clip(min=1)
    z = ndtri(confidence ** (1 / n_rivals)) * (confidence > 0.5)
    choice = problem.fallback
    for _ in range(2):
        _, error = problem.advantages(choice[0])
        choice = _iterate(replace(problem, reward=problem.reward - problem.allowed * z * error))
    if confidence == 0.5:
        return choice
    return np.where(_choice_matters(problem, confidence)[:, None], choice, problem.fallback)


def _choice_matters(problem: Problem, confidence: float) -> Bools:
    """Test in each draw that some advantage over the fallbacks, at any node, is not zero.

    The largest |z| finds one strong effect (with Šidák's correction), and the sum of squares finds
    many weak ones (as a scaled chi-square with its mean and variance, after Satterthwaite). A
    useless treatment passes either with a chance of at most (1 - confidence) / 2.
    """
    advantage, error = problem.advantages(problem.fallback[0])
    tested, level = problem.allowed & (error > 0), (1 - confidence) / 4
    is_certain = np.asarray((advantage[:, problem.allowed & ~tested] > 0).any(axis=1))
    if not tested.any():
        return is_certain
    z, n = advantage[:, tested] / error[tested], tested.sum()
    noise = z[1:] - z[1:].mean(axis=0)
    noise /= np.linalg.norm(noise, axis=0).clip(min=TIE)
    scale = max(np.square(noise.T @ noise).sum() / n, 1)
    is_strong = np.abs(z).max(axis=1) > ndtri((1 + (1 - level) ** (1 / n)) / 2)
    return is_certain | is_strong | (np.square(z).sum(axis=1) > scale * chdtri(n / scale, level))


def _iterate(problem: Problem) -> Ints:
    tie = TIE * np.abs(problem.reward).max()
    problem = replace(problem, reward=problem.reward - 2 * tie * problem.allowed)
    choice = problem.fallback
    candidates = [
        np.r_[node, np.flatnonzero(problem.allowed & (problem.node == node))]
        for node in range(choice.shape[1])
    ]
    for _ in range(MAX_ITERATIONS):
        q = problem.action_values(problem.values(choice))
        best = np.column_stack([options[q[:, options].argmax(axis=1)] for options in candidates])
        improves = np.take_along_axis(q, best, 1) > np.take_along_axis(q, choice, 1) + tie
        if not improves.any():
            break
        choice = np.where(improves, best, choice)
    return choice
