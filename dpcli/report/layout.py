"""Placing decision points on a two-dimensional map."""

import numpy as np

from dpcli.runtime.arrays import Floats, Ints, Rng

MAP_POINTS = 600
PERPLEXITY = 30
JITTER = 0.012


def sample_for_map(cluster: Ints, patient: Ints, rng: Rng) -> Ints:
    """Choose rows: as many from each cluster, and at most one per patient within it.

    A patient's rows are nearly alike, so several would draw a thread that shows one person.
    """
    numbers = np.unique(cluster)
    chosen = []
    for number in numbers:
        rows = rng.permutation(np.flatnonzero(cluster == number))
        firsts = np.sort(np.unique(patient[rows], return_index=True)[1])
        chosen.append(rows[firsts[: max(MAP_POINTS // len(numbers), 20)]])
    return np.concatenate(chosen)


def project(points: Floats, rng: Rng) -> Floats:
    """Return t-SNE coordinates from about 0 to 1, for three or more points."""
    from sklearn.manifold import TSNE

    # It needs two dimensions, and some spread in each.
    noise = rng.standard_normal((len(points), points.shape[1] + 1))
    points = np.pad(points, ((0, 0), (0, 1))) + 1e-3 * (points.std() or 1.0) * noise
    perplexity = min(PERPLEXITY, (len(points) - 1) / 2)
    tsne = TSNE(perplexity=perplexity, max_iter=400, angle=0.7, random_state=rng.integers(2**31))
    places = _fill_square(tsne.fit_transform(points))
    # Repeated states would otherwise sit on one spot, hidden under their cluster's number.
    return places + rng.normal(scale=JITTER, size=places.shape)


def centre(points: Floats) -> Floats:
    """Return the point nearest to the rest: a mean can fall between a cluster's islands."""
    return points[np.linalg.norm(points[:, None] - points, axis=2).sum(axis=1).argmin()]


def _fill_square(points: Floats) -> Floats:
    extent = np.ptp(points, axis=0)
    middle = points.min(axis=0) + extent / 2
    return 0.5 + (points - middle) / np.where(extent > 0, extent, 1)
