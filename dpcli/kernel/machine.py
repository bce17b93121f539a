"""The kernel machine of Algorithm 1: softmax(z(f(weights · x)) @ coefficients + intercept)."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dpcli.kernel.random_features import RandomFeatures
from dpcli.kernel.settings import KernelSettings
from dpcli.runtime.arrays import Floats, Rng
from dpcli.runtime.errors import InputError

NETWORK_WIDTHS = (32, 16)
# Adam moves every parameter alike, so those that need shorter steps are stored in smaller units.
COEFFICIENT_UNIT, NETWORK_UNIT = 0.3, 0.05
STARTING_NEIGHBORS, STARTING_SIMILARITY = 60, (0.01, 0.4)
LARGEST_STARTING_WEIGHT = 2.5
LEVEL_DISTANCE = 0.8
PREDICTION_ROWS = 1024  # their random features stay in the processor's cache


class Machine:
    """The kernel machine as a function of one flat vector of parameters."""

    def __init__(
        self, weights: Floats, log_prior: Floats, settings: KernelSettings, rng: Rng
    ) -> None:
        self.device = find_device(settings.device)
        widths = (len(weights), *(NETWORK_WIDTHS if settings.network else ()))
        fourier = RandomFeatures.draw(widths[-1], settings.random_features, rng)
        self.frequencies, self.phases = map(self.tensor, (fourier.frequencies, fourier.phases))
        self.gain = COEFFICIENT_UNIT * fourier.amplitude
        parts = [
            np.log(weights),
            np.zeros((settings.random_features, len(log_prior))),
            log_prior,
        ]
        for n_in, n_out in pairwise(widths):
            parts += [rng.normal(0, n_out**-0.5 / NETWORK_UNIT, (n_in, n_out)), np.zeros(n_out)]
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
        network = [NETWORK_UNIT * part for part in network]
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


def starting_weights(standard: Floats) -> Floats:
    """Start narrow: descent widens a narrow kernel, but a wide one never sees fine structure.

    Two standard normal states have a mean similarity of (1 + 4w²)^(-d/2). Each row must still have
    neighbours, and a discrete feature's adjacent levels must overlap, or no gradient could show
    that a feature is irrelevant.
    """
    similarity = np.clip(STARTING_NEIGHBORS / len(standard), *STARTING_SIMILARITY)
    narrow = (similarity ** (-2 / standard.shape[1]) - 1) ** 0.5 / 2
    weights = np.full(standard.shape[1], min(narrow, LARGEST_STARTING_WEIGHT))
    for position, column in enumerate(standard[:: len(standard) // 50_000 + 1].T):
        if len(gaps := np.diff(np.unique(column))):
            weights[position] = min(weights[position], LEVEL_DISTANCE / np.median(gaps))
    return weights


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
