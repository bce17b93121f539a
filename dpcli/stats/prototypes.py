"""Partitions by the nearest of some typical states."""

from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.stats.cells import cell_sums

LLOYD_STEPS = 5
ROWS_PER_CENTRE = 30
DISTANCES_PER_BLOCK = 2**19


@dataclass(frozen=True, eq=False)
class Prototypes:
    """One cell per centre. Distances are measured in the float type of `stretch`."""

    stretch: Floats  # (n_features,), multiplies each feature; 0 ignores it
    centres: Floats  # (n_cells, n_features), in the states' own units

    @property
    def n_cells(self) -> int:
        return len(self.centres)

    def cells(self, states: Floats) -> Ints:
        """Return the (n_states, 1) nearest centres."""
        used = np.flatnonzero(self.stretch)
        stretch = self.stretch[used]
        origin = np.median(self.centres[:, used], axis=0).astype(stretch.dtype)
        centres = (self.centres[:, used] - origin) * stretch
        # The nearest centre has the largest x·c - |c|²/2, which is one product given a 1 in x.
        centres = np.column_stack([centres, -np.square(centres).sum(1) / 2])
        nearest = np.empty((len(states), 1), np.int32)
        size = DISTANCES_PER_BLOCK // len(centres) + 1
        for start in range(0, len(states), size):
            block = (states[start : start + size, used] - origin) * stretch
            block = np.column_stack([block, np.ones(len(block), block.dtype)])
            nearest[start : start + size, 0] = (block @ centres.T).argmax(1)
        return nearest


def find_prototypes(states: Floats, stretch: Floats, n_centres: int, rng: Rng) -> Prototypes:
    """Run a few steps of k-means on a sample. A rough answer serves, as several are averaged."""
    n_rows = min(len(states), ROWS_PER_CENTRE * n_centres)
    sample, rows = states[rng.choice(len(states), n_rows, replace=False)], np.arange(n_rows)
    prototypes = Prototypes(stretch.astype(np.float32), sample[:n_centres])
    for _ in range(LLOYD_STEPS):
        cells, n_cells = prototypes.cells(sample), prototypes.n_cells
        sizes = cell_sums(cells, n_cells, rows)[:, 0]
        sums = np.hstack([cell_sums(cells, n_cells, rows, column) for column in sample.T])
        centres = sums[sizes > 0] / sizes[sizes > 0, None]
        prototypes = Prototypes(prototypes.stretch, centres.astype(np.float32))
    return prototypes
