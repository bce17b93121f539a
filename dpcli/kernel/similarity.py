"""The learned similarity between states (equation 4.1 of the thesis)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError

FARTHEST = 1e17  # keeps every squared distance within float32
BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Kernel:
    """k(x, x') = exp(-|p - p'|²), where p = f(weights · (x - center) / scale).

    f applies tanh(p @ matrix + bias) for each of `layers`, so without a network it does nothing.
    """

    features: list[str]
    center: Floats
    scale: Floats
    weights: Floats
    layers: tuple[tuple[Floats, Floats], ...] = ()

    def __post_init__(self) -> None:
        vectors = (self.center, self.scale, self.weights)
        complete = all(v.shape == (len(self.features),) and np.isfinite(v).all() for v in vectors)
        if not complete or (self.scale <= 0).any():
            raise InputError(
                "the kernel needs one finite center, weight and positive scale per feature; "
                "run `dpcli learn-kernel` again"
            )

    def embed(self, states: Floats) -> Floats:
        """Map (n_states, len(features)) states to float32 points p."""
        width = len(self.layers[-1][1]) if self.layers else len(self.features)
        points = np.empty((len(states), width), np.float32)
        for start in range(0, len(states), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            # Rounding first gives a state the same point whichever float type it arrives in.
            block = (states[rows].astype(np.float32) - self.center) * (self.weights / self.scale)
            for matrix, bias in self.layers:
                block = np.tanh(block @ matrix + bias)
            points[rows] = block.clip(-FARTHEST, FARTHEST)
        return points

    def influence(self, states: Floats) -> Floats:
        """Return how far p moves per `scale` of each feature: its root mean square over `states`.

        Without a network these are the weights. With one, the weights alone mean little, since
        the first layer can undo them.
        """
        block = (states - self.center) * (self.weights / self.scale)
        jacobian = np.diag(self.weights)[None]
        for matrix, bias in self.layers:
            block = np.tanh(block @ matrix + bias)
            jacobian = jacobian @ matrix * (1 - block**2)[:, None]
        return np.sqrt((jacobian**2).sum(2).mean(0))

    def equals(self, other: "Kernel") -> bool:
        return self.to_json() == other.to_json()

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "features": np.array(self.features, str),
            "center": self.center,
            "scale": self.scale,
            "weights": self.weights,
        }
        for number, (matrix, bias) in enumerate(self.layers, 1):
            arrays |= {f"layer{number}_matrix": matrix, f"layer{number}_bias": bias}
        return arrays

    def to_json(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in self.to_arrays().items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Kernel":
        """Read what `to_json` or `to_arrays` gave."""

        def numbers(name: str) -> Floats:
            return np.asarray(stored[name], np.float64)

        layers = takewhile(lambda number: f"layer{number}_matrix" in stored, count(1))
        return cls(
            [str(name) for name in stored["features"]],
            numbers("center"),
            numbers("scale"),
            numbers("weights"),
            tuple((numbers(f"layer{n}_matrix"), numbers(f"layer{n}_bias")) for n in layers),
        )


def squared_radius(delta: float) -> float:
    """Return -ln δ: similarity is at least δ exactly where squared distance is at most this."""
    return float(-np.log(delta)) if delta > 0 else np.inf
