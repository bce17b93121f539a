"""Kernel k-means over a range of K, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from dpcli.kernel.random_features import RandomFeatures
from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.summary.partition import Quality

DEFAULT_SWEEP = (*range(2, 13), 14, 17, 20)
N_RANDOM_FEATURES = 500
TYPICAL_SQUARED_DISTANCE = 0.5
N_COMPONENTS = 32
N_JUDGED = 1000
CLEAR_SILHOUETTE = 0.5
STRONG_SILHOUETTE = 0.7  # asked of two clusters, which any one flag gives
STABLE = 0.6
PATIENTS_PER_CLUSTER = 100


@dataclass(frozen=True, eq=False)
class _Sample:
    points: Floats  # distinct, on the leading components of kernel space
    repeats: Floats
    residual: float  # the variance that those components leave out
    judged: Ints  # the points on which silhouette and stability are measured
    distances: Floats  # between them


def typical_scale(points: Floats, rng: Rng) -> float:
    """Return the scale that gives the median pair of unequal points a similarity of exp(-0.5).

    The kernel's own scale is an accident of training. Where it is large, every pair is equally
    unlike and k-means returns a few specks and one remainder.
    """
    first, second = points[rng.integers(len(points), size=(2, 5000))].astype(np.float64)
    squared = ((first - second) ** 2).sum(axis=1)
    if not squared.any():
        return 1.0
    return float(np.sqrt(TYPICAL_SQUARED_DISTANCE / np.median(squared[squared > 0])))


def kernel_space(n_dims: int, scale: float, rng: Rng) -> RandomFeatures:
    """Return features in which ordinary k-means is k-means with exp(-scale² |p - q|²)."""
    features = RandomFeatures.draw(n_dims, N_RANDOM_FEATURES, rng)
    return RandomFeatures(features.frequencies * scale, features.phases)


def sweep(
    lifted: Floats, repeats: Ints, ks: Sequence[int], n_trials: int, rng: Rng
) -> dict[int, tuple[Quality, Floats]]:
    """Return each K's quality and its (K, n_features) centres.

    `lifted` holds distinct points in kernel space, each standing for `repeats` rows. Every trial
    has its own start and its own random weights on the rows, so stability reflects both.
    """
    share = repeats / repeats.sum()
    mean = share @ lifted
    centred = (lifted - mean).astype(np.float32)
    variances, axes = np.linalg.eigh((centred.T * share.astype(np.float32)) @ centred)
    axes = axes[:, -N_COMPONENTS:]
    points = centred @ axes
    judged = rng.permutation(np.repeat(np.arange(len(points)), repeats))[:N_JUDGED]
    residual = max(float(variances[:-N_COMPONENTS].sum()), 0.0)
    distances = cdist(points[judged], points[judged])
    sample = _Sample(points, repeats.astype(float), residual, judged, distances)
    seed = int(rng.integers(2**31))
    fits = map_blocks(_fit, ks, sample, n_trials, seed, title="Clustering decision points")
    return {
        quality.k: (quality, (mean + centres @ axes.T).astype(np.float32))
        for quality, centres in fits
    }


def _fit(k: int, sample: _Sample, n_trials: int, seed: int) -> tuple[Quality, Floats]:
    rng = np.random.default_rng([seed, k])
    errors, labels, models = [], [], []
    for _ in range(n_trials):
        model = KMeans(k, n_init=1, tol=1e-3, random_state=int(rng.integers(2**31)))
        model.fit(sample.points, sample_weight=rng.gamma(sample.repeats))
        inertia = -model.score(sample.points, sample_weight=sample.repeats)
        errors.append(sample.residual + inertia / sample.repeats.sum())
        labels.append(model.labels_[sample.judged])
        models.append(model)
    best = KMeans(k, init=models[np.argmin(errors)].cluster_centers_, n_init=1, tol=1e-3)
    best.fit(sample.points, sample_weight=sample.repeats)
    silhouettes = [_silhouette(sample.distances, trial) for trial in labels]
    quality = Quality(
        k=k,
        error=float(np.mean(errors)),
        error_sd=float(np.std(errors, ddof=1)),
        silhouette=float(np.mean(silhouettes)),
        silhouette_sd=float(np.std(silhouettes, ddof=1)),
        stability=float(np.mean([adjusted_rand_score(*pair) for pair in combinations(labels, 2)])),
    )
    return quality, best.cluster_centers_


def _silhouette(distances: Floats, labels: Ints) -> float:
    if not 1 < len(np.unique(labels)) < len(labels):
        return 0.0
    return float(silhouette_score(distances, labels, metric="precomputed"))


def choose_k(qualities: Sequence[Quality], n_patients: int) -> int:
    """Take the best silhouette where it shows distinct groups, and else the most detail that lasts.

    On a continuum the silhouette always favours two clusters, which say little. There the choice
    is the largest K that is stable and leaves enough patients to each cluster.
    """
    clearest = max(qualities, key=lambda quality: quality.silhouette)
    if clearest.silhouette >= (STRONG_SILHOUETTE if clearest.k == 2 else CLEAR_SILHOUETTE):
        return clearest.k
    largest = max(n_patients // PATIENTS_PER_CLUSTER, min(quality.k for quality in qualities))
    affordable = [quality for quality in qualities if quality.k <= largest]
    stable = [quality.k for quality in affordable if quality.stability >= STABLE]
    return max(stable) if stable else max(affordable, key=lambda quality: quality.stability).k
