"""Algorithm 1 of the thesis: learn the kernel under which logged actions are easiest to predict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dpcli.arrays import Bools, Floats, Ints, Rng
from dpcli.errors import InputError
from dpcli.kernel.random_features import RandomFeatures
from dpcli.kernel.scores import action_shares
from dpcli.progress import stage
from dpcli.settings.learn_kernel import KernelSettings

NETWORK_WIDTHS = (32, 16)
STEPS_PER_CHECK = 50
PATIENCE = 5  # checks without a gain
LEAST_GAIN = 3e-4
AVERAGING = 0.04  # the newest step's share in the running average of the parameters
RIDGE = 0.03
COEFFICIENT_STEP = 0.3  # random features are correlated, so their coefficients need short steps
STARTING_SIMILARITY, LARGEST_STARTING_WEIGHT = 0.01, 2.5
SMALL_WEIGHT = 0.05  # the penalty is L1 below this, and logarithmic above
PREDICTION_ROWS = 1024  # their random features stay in the processor's cache


@dataclass(frozen=True, eq=False)
class ActionModel:
    """p(a | x) = softmax(z(f(weights · x)) @ coefficients + intercept), on standardised x."""

    weights: Floats
    layers: tuple[tuple[Floats, Floats], ...]
    held_out_log_probability: Floats  # (n_held_out, n_actions)
    n_steps: int
    converged: bool


class _Machine:
    """The kernel machine as a function of one flat vector of parameters."""

    def __init__(
        self, n_inputs: int, log_prior: Floats, settings: KernelSettings, rng: Rng
    ) -> None:
        self.device = find_device(settings.device)
        widths = (n_inputs, *NETWORK_WIDTHS) if settings.network else (n_inputs,)
        fourier = RandomFeatures.draw(widths[-1], settings.random_features, rng)
        self.frequencies, self.phases = map(self.tensor, (fourier.frequencies, fourier.phases))
        self.gain = COEFFICIENT_STEP * fourier.amplitude
        parts = [
            np.full(n_inputs, np.log(_starting_weight(n_inputs, settings.network))),
            np.zeros((settings.random_features, len(log_prior))),
            log_prior,
        ]
        for n_in, n_out in pairwise(widths):
            parts += [rng.normal(0, n_out**-0.5, (n_in, n_out)), np.zeros(n_out)]
        self.shapes = [part.shape for part in parts]
        self.sizes = [part.size for part in parts]
        self.start = self.tensor(np.concatenate([part.ravel() for part in parts]))

    def tensor(self, values: Floats) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def unpack(self, flat: Tensor) -> tuple[Tensor, Tensor, Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the weights, coefficients, intercept and network layers."""
        log_weights, coefficients, intercept, *network = (
            part.view(shape)
            for part, shape in zip(flat.split(self.sizes), self.shapes, strict=True)
        )
        layers = list(zip(network[::2], network[1::2], strict=True))
        return log_weights.exp(), self.gain * coefficients, intercept, layers

    def logits(self, flat: Tensor, standard: Tensor) -> Tensor:
        weights, coefficients, intercept, layers = self.unpack(flat)
        points = standard * weights
        for matrix, bias in layers:
            points = torch.addmm(bias, points, matrix).tanh()
        waves = torch.addmm(self.phases, points, self.frequencies).cos()
        return torch.addmm(intercept, waves, coefficients)

    def predict(self, flat: Tensor, standard: Tensor) -> Tensor:
        return torch.cat([self.logits(flat, rows) for rows in standard.split(PREDICTION_ROWS)])


def _starting_weight(n_inputs: int, network: bool) -> float:
    """Start narrow: descent widens a narrow kernel, but a wide one never sees fine structure.

    Two standard normal states have a mean similarity of (1 + 4w²)^(-d/2). A network instead
    starts where its tanh is not yet flat.
    """
    if network:
        return (2 * n_inputs) ** -0.5
    return min(LARGEST_STARTING_WEIGHT, (STARTING_SIMILARITY ** (-2 / n_inputs) - 1) ** 0.5 / 2)


def _size(weights: Tensor) -> Tensor:
    """Plain L1, if strong enough to remove noise, also removes features that matter rarely."""
    return SMALL_WEIGHT * (weights / SMALL_WEIGHT).log1p().sum()


def find_device(name: str) -> torch.device:
    """Resolve `--device`, refusing one that this machine or this build of torch lacks."""
    if name == "cpu":
        return torch.device(name)
    present = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return present or torch.device("cpu")
    kind, _, index = name.partition(":")
    if not present or present.type != kind or int(index or 0) >= torch.accelerator.device_count():
        raise InputError(f"torch finds no device {name!r} here; use --device cpu or --device auto")
    return torch.device(kind, int(index or 0))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums change with the number of threads, and batches this small gain little from more."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(n_threads)


def _descend(loss: Callable[[Tensor], Tensor], start: Tensor, rate: float) -> Iterator[Tensor]:
    """Run Adam, and yield a running average of its steps, which cancels mini-batch noise.

    Building a `torch.optim` optimiser imports torch's compiler, which takes as long as training.
    """
    flat, average = start.clone().requires_grad_(), start.clone()
    mean, square = torch.zeros_like(start), torch.zeros_like(start)
    for step in count(1):
        (gradient,) = torch.autograd.grad(loss(flat), flat)
        with torch.no_grad():
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient.square(), 0.001)
            size = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            flat.addcdiv_(mean, square.sqrt().add_(1e-8), value=-size)
            average.lerp_(flat, max(AVERAGING, 1 / step))
        yield average


def _stop_early(
    steps: Iterator[Tensor], held_out_loss: Callable[[Tensor], float], start: Tensor, n_steps: int
) -> tuple[Tensor, int, bool]:
    """Return the best parameters, the steps taken, and whether the loss had stopped falling."""
    best, losses = start, [held_out_loss(start)]
    with stage("Learning the kernel", n_steps // STEPS_PER_CHECK) as advance:
        for step, flat in enumerate(islice(steps, n_steps), 1):
            if step % STEPS_PER_CHECK and step < n_steps:
                continue
            loss = held_out_loss(flat)
            best = flat.clone() if loss < min(losses) else best
            losses.append(loss)
            if len(losses) > PATIENCE and min(losses[:-PATIENCE]) - min(losses) < LEAST_GAIN:
                return best, step, True
            advance()
    return best, n_steps, False


def train(
    standard: Floats,
    action: Ints,
    held_out: Bools,
    n_actions: int,
    settings: KernelSettings,
    rng: Rng,
) -> ActionModel:
    """Minimise cross-entropy by mini-batches, until it stops falling on the `held_out` rows.

    Departures from the thesis: the loss has its logarithm, an intercept, a sparsity penalty on the
    weights and a ridge on the coefficients; both penalties fade as the rows grow.
    """
    fitting = np.flatnonzero(~held_out)
    share = action_shares(action[fitting], n_actions)
    emphasis = 1 / share / n_actions if settings.class_weights else np.ones(n_actions)
    machine = _Machine(standard.shape[1], np.log(share * emphasis), settings, rng)
    inputs, targets = machine.tensor(standard), torch.as_tensor(action, device=machine.device)
    held = torch.as_tensor(held_out, device=machine.device)
    held_inputs, held_targets = inputs[held], targets[held]
    class_weight = machine.tensor(emphasis)
    l1 = settings.sparsity / len(fitting) ** 0.5
    ridge = RIDGE / len(fitting) * settings.random_features / 2

    def loss(flat: Tensor) -> Tensor:
        batch = torch.as_tensor(rng.choice(fitting, settings.batch_size), device=machine.device)
        weights, coefficients, _, _ = machine.unpack(flat)
        misfit = cross_entropy(machine.logits(flat, inputs[batch]), targets[batch], class_weight)
        return misfit + l1 * _size(weights) + ridge * coefficients.square().sum()

    def held_out_loss(flat: Tensor) -> float:
        misfit = cross_entropy(machine.predict(flat, held_inputs), held_targets, class_weight)
        return float(misfit + l1 * _size(machine.unpack(flat)[0]))

    with _one_thread():
        steps = _descend(loss, machine.start, settings.learning_rate)
        best, n_steps, converged = _stop_early(
            steps, held_out_loss, machine.start, settings.training_steps
        )
        # Undoing the class weights gives probabilities that compare with an unweighted model's.
        logits = machine.predict(best, held_inputs) - class_weight.log()
        weights, _, _, layers = machine.unpack(best)
        network = tuple((_array(matrix), _array(bias)) for matrix, bias in layers)
        return ActionModel(
            _array(weights), network, _array(logits.log_softmax(1)), n_steps, converged
        )


def _array(values: Tensor) -> Floats:
    return values.cpu().numpy().astype(np.float64)
