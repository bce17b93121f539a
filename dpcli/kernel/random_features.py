"""Random Fourier features: z(p) · z(q) approximates exp(-|p - q|²)."""

from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Floats, Rng


@dataclass(frozen=True, eq=False)
class RandomFeatures:
    """z(p) = amplitude · cos(p @ frequencies + phases), with an error of about 1/√n_features."""

    frequencies: Floats  # (n_dimensions, n_features)
    phases: Floats  # (n_features,)

    @classmethod
    def draw(cls, n_dimensions: int, n_features: int, rng: Rng) -> "RandomFeatures":
        """Frequencies come from N(0, 2I), the Fourier transform of exp(-d²)."""
        return cls(
            rng.normal(0, np.sqrt(2), (n_dimensions, n_features)).astype(np.float32),
            rng.uniform(0, 2 * np.pi, n_features).astype(np.float32),
        )

    @property
    def amplitude(self) -> float:
        return (2 / len(self.phases)) ** 0.5

    def project(self, points: Floats) -> Floats:
        return self.amplitude * np.cos(points @ self.frequencies + self.phases)
