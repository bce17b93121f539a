"""Algorithm 1 of the thesis: learn the kernel under which logged actions are easiest to predict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam

from dpcli.kernel.machine import Machine, starting_weights
from dpcli.kernel.scores import action_shares, design_effect, share_between
from dpcli.kernel.settings import KernelSettings
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.progress import stage

PILOT_STEPS, STEPS_PER_CHECK = 100, 50
PATIENCE, LEAST_GAIN = 5, 3e-4  # stop when this many checks together gain less than this
AVERAGING = 0.04  # the newest step's share in the running average of the parameters
RIDGE = 0.05
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}
SMALL_WEIGHT = 0.05  # the sparsity penalty is L1 below this, and logarithmic above


@dataclass(frozen=True, eq=False)
class Examples:
    standard: Floats  # (n_rows, n_features) standardised states
    action: Ints
    group: Ints  # rows of one group, such as a patient, may be correlated
    held_out: Bools
    n_actions: int
    site: Ints


@dataclass(frozen=True, eq=False)
class Trained:
    weights: Floats
    layers: tuple[tuple[Floats, Floats], ...]
    held_out_log_probability: Floats  # (n_held_out, n_actions)
    n_steps: int
    converged: bool


def train(examples: Examples, settings: KernelSettings, rng: Rng) -> Trained:
    """Minimise cross-entropy by mini-batches, until it stops falling on the held-out rows.

    Departures from the thesis: the loss has its logarithm, an intercept, a sparsity penalty on
    the weights and a ridge on the coefficients. The penalties fade as independent evidence grows,
    and a short pilot run shows how much of that there is. Each site's habit is an offset, so that
    a feature earns nothing by telling sites apart.
    """
    loss = _Loss(examples, settings, rng)
    machine = loss.machine
    descend = partial(_descend, loss.on_a_batch, machine.start, settings.learning_rate)
    pilot = next(islice(descend(), PILOT_STEPS - 1, None))
    loss.set_penalties(_redundancy(examples, np.exp(loss.log_probability(pilot))))
    best, n_steps, converged = _stop_early(descend(), loss.held_out, settings.training_steps)
    weights, _, _, layers = machine.unpack(best)
    network = tuple((_array(matrix), _array(bias)) for matrix, bias in layers)
    return Trained(_array(weights), network, loss.log_probability(best), n_steps, converged)


def _redundancy(examples: Examples, held_out_probability: Floats) -> Floats:
    """Return how many rows make one piece of independent evidence about each feature.

    Errors that persist through a stay mislead about its constant features more than about those
    that change by the hour (Moulton's formula).
    """
    held_out = examples.held_out
    group = examples.group[held_out]
    effect = design_effect(held_out_probability, examples.action[held_out], group)
    return 1 + (effect - 1) * share_between(examples.standard[held_out], group)


def _site_habits(examples: Examples, share: Floats) -> Floats:
    """Return how much likelier each action is at each site, in logs. One patient's worth of the
    overall shares is added to each site, so that no action is impossible there."""
    fitting, n_sites = ~examples.held_out, int(examples.site.max()) + 1
    if n_sites == 1:
        return np.zeros((1, len(share)))
    counts = np.tile(share * fitting.sum() / len(np.unique(examples.group[fitting])), (n_sites, 1))
    np.add.at(counts, (examples.site[fitting], examples.action[fitting]), 1)
    return np.log(counts / counts.sum(1, keepdims=True) / share)


class _Loss:
    def __init__(self, examples: Examples, settings: KernelSettings, rng: Rng) -> None:
        self.settings, self.rng, self.fitting = settings, rng, np.flatnonzero(~examples.held_out)
        share = action_shares(examples.action[self.fitting], examples.n_actions)
        emphasis = 1 / share / len(share) if settings.class_weights else np.ones(len(share))
        start = starting_weights(examples.standard)
        self.machine = Machine(start, np.log(share * emphasis), settings, rng)
        self.class_weight = self.machine.tensor(emphasis)
        self.inputs = self.machine.tensor(examples.standard)
        self.targets = torch.as_tensor(examples.action, device=self.machine.device)
        self.site = torch.as_tensor(examples.site, device=self.machine.device).long()
        self.habits = self.machine.tensor(_site_habits(examples, share))
        self.held = self._rows(np.flatnonzero(examples.held_out))
        self.set_penalties(np.ones(examples.standard.shape[1]))

    def set_penalties(self, redundancy: Floats) -> None:
        n_independent = len(self.fitting) / redundancy
        self.strength = self.machine.tensor(self.settings.sparsity / np.sqrt(n_independent))
        self.ridge = RIDGE * self.settings.random_features / 2 / float(n_independent.min())

    def on_a_batch(self, flat: Tensor) -> Tensor:
        inputs, habits, targets = self._rows(
            self.rng.choice(self.fitting, self.settings.batch_size)
        )
        misfit = cross_entropy(
            self.machine.logits(flat, inputs) + habits, targets, self.class_weight
        )
        weights, coefficients, _, _ = self.machine.unpack(flat)
        return misfit + self._sparsity(weights) + self.ridge * coefficients.square().sum()

    def held_out(self, flat: Tensor) -> float:
        """With the sparsity penalty, or training would stop before noise had been shrunk."""
        inputs, habits, targets = self.held
        misfit = cross_entropy(
            self.machine.predict(flat, inputs) + habits, targets, self.class_weight
        )
        return float(misfit + self._sparsity(self.machine.unpack(flat)[0]))

    def log_probability(self, flat: Tensor) -> Floats:
        """Of the held-out rows, without habits or class weights, so that all models compare."""
        logits = self.machine.predict(flat, self.held[0]) - self.class_weight.log()
        return _array(logits.log_softmax(1))

    def _rows(self, rows: Ints) -> tuple[Tensor, Tensor, Tensor]:
        index = torch.as_tensor(rows, device=self.machine.device)
        return self.inputs[index], self.habits[self.site[index]], self.targets[index]

    def _sparsity(self, weights: Tensor) -> Tensor:
        """Plain L1, if strong enough to remove noise, also removes features that matter rarely."""
        return SMALL_WEIGHT * (self.strength @ (weights / SMALL_WEIGHT).log1p())


def _descend(loss: Callable[[Tensor], Tensor], start: Tensor, rate: float) -> Iterator[Tensor]:
    """Run Adam, and yield a running average of its steps, which cancels mini-batch noise.

    The class `torch.optim.Adam` imports torch's compiler, which costs a second; the function
    behind it does not.
    """
    flat, average = start.clone().requires_grad_(), start.clone()
    mean, square, n_taken = (
        [torch.zeros_like(start)],
        [torch.zeros_like(start)],
        [start.new_zeros(())],
    )
    for step in count(1):
        (gradient,) = torch.autograd.grad(loss(flat), flat)
        with torch.no_grad():
            adam([flat], [gradient], mean, square, [], n_taken, lr=rate, fused=True, **ADAM)
            average.lerp_(flat, max(AVERAGING, 1 / step))
        yield average


def _stop_early(
    steps: Iterator[Tensor], held_out_loss: Callable[[Tensor], float], n_steps: int
) -> tuple[Tensor, int, bool]:
    """Return the best parameters, the steps taken, and whether the loss had stopped falling."""
    losses: list[float] = []
    with stage("Learning the kernel", n_steps // STEPS_PER_CHECK) as advance:
        for step, flat in enumerate(islice(steps, n_steps), 1):
            if step % STEPS_PER_CHECK and step < n_steps:
                continue
            loss = held_out_loss(flat)
            if not losses or loss < min(losses):
                best = flat.clone()
            losses.append(loss)
            if len(losses) > PATIENCE and min(losses[:-PATIENCE]) - min(losses) < LEAST_GAIN:
                return best, step, True
            advance()
    return best, n_steps, False


def _array(values: Tensor) -> Floats:
    return values.cpu().numpy().astype(np.float64)
