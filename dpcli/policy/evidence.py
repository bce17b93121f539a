"""Whether the advantages are real enough to leave usual care for."""

from dataclasses import dataclass

import numpy as np

from dpcli.arrays import Floats, Ints
from dpcli.data.episodes import Episodes


@dataclass(frozen=True)
class Evidence:
    z: float
    strength: float
    habit: float
    habit_z: float
    lasting: float
    lasting_z: float

    @property
    def doubt(self) -> str | None:
        return None


def weigh_evidence(episodes: Episodes, rows: Ints, predicted: Floats, surprise: Floats) -> Evidence:
    n = len(episodes)
    z, e = np.zeros(n), np.zeros(n)
    z[rows], e[rows] = predicted, surprise - predicted
    by = lambda v: np.bincount(episodes.patient, v)
    zs = lambda v: float(v.sum() / (np.sqrt(np.square(v).sum()) + 1e-30))
    c = np.cumsum(z) - z
    before = c - c[episodes.is_first][episodes.trajectory]
    pairs = by(z) ** 2 - by(z * z)
    f = by(before * e)
    return Evidence(
        zs(by(z * (z + e))),
        float(z.std() / (z + e).std()),
        float(pairs.sum() / (1e-30 + (by(abs(z)) ** 2 - by(z * z)).sum())),
        zs(pairs),
        float(f.sum() / (z @ z + 1e-30)),
        zs(f),
    )
