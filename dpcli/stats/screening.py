"""Which features a target depends on, in any shape, judged by its means in a few bins of each."""

import numpy as np

from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.compiled import compiled
from dpcli.stats.bins import N_BINS

N_GROUPS = 8
MOST_ROWS = 20_000
N_ROUNDS = 6
LEAST_Z = 3.0
PLAIN_Z = 50.0  # beyond this a feature needs no more evidence


def screen(codes: Ints, target: Floats) -> tuple[Ints, Floats]:
    """Return the features from the most related on, and each one's strength from 0 to 1.

    For a few rounds the leader's share of the (n_rows, n_outputs) target is taken out, and the
    others are judged again. Otherwise a running infusion and its copies would drown all else.
    """
    stride = len(codes) // MOST_ROWS + 1
    groups, residual = _grouped(codes[::stride]), target[::stride].astype(np.float32)
    leaders: list[int] = []
    strength = np.zeros(codes.shape[1])
    for _ in range(min(N_ROUNDS, len(strength))):
        z, means = _association(groups, residual)
        z[leaders] = 0
        strength[~np.isin(np.arange(len(z)), leaders)] = 0
        strength += (z > LEAST_Z) * z
        if z.max() <= LEAST_Z:
            break
        leaders.append(leader := int(z.argmax()))
        residual = residual - means[leader, groups[:, leader]]
    others = [feature for feature in np.argsort(-strength, kind="stable") if feature not in leaders]
    relative = strength / np.clip(strength.max(initial=0), 1, PLAIN_Z)
    return np.array(leaders + others, int), relative.clip(max=1)


def _grouped(codes: Ints) -> Ints:
    """Merge each feature's bins into groups of about equal size."""
    counts = np.array([np.bincount(column, minlength=N_BINS) for column in codes.T]).reshape(
        -1, N_BINS
    )
    group = (np.cumsum(counts, 1) - counts / 2) * N_GROUPS // (len(codes) + 1)
    group[:, 1:] = np.maximum(group[:, 1:], 1)  # so that a rare flag's zeros stand alone
    return np.ascontiguousarray(group.astype(np.uint8)[np.arange(codes.shape[1]), codes])


def _association(groups: Ints, target: Floats) -> tuple[Floats, Floats]:
    """Return each feature's chi-squared as a z-score, and the target's mean in its groups."""
    centred = target - target.mean(0)
    sums = np.zeros((groups.shape[1], N_GROUPS, target.shape[1] + 1), np.float32)
    _sum_by_group(groups, np.c_[centred, np.ones(len(target), np.float32)], sums)
    sums, sizes = sums[..., :-1], sums[..., -1:]
    means, spread = sums / sizes.clip(1), target.std(0) + 0.01 * target.std() + 1e-12
    chance = (target.std(0) > 0).sum() * ((sizes > 0).sum((1, 2)) - 1)
    return ((sums * means / spread**2).sum((1, 2)) - chance) / np.sqrt(2 * chance + 1), means


@compiled()
def _sum_by_group(groups: Ints, values: Floats, sums: Floats) -> None:
    for row in range(len(groups)):
        for feature in range(groups.shape[1]):
            group = groups[row, feature]
            for output in range(values.shape[1]):
                sums[feature, group, output] += values[row, output]
