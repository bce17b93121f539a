"""Algorithm 2 of the thesis: the actions with enough precedent are safe."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Rng

if TYPE_CHECKING:
    from dpcli.support.precedents import Precedents

PATIENTS_PER_NEIGHBOR = 10
RADIUS_SAMPLE = 512
LARGEST_RADIUS = 700.0  # exp(-700) is still a float, and a δ of 0 would mean no limit at all


@dataclass(frozen=True)
class SupportRule:
    delta: float
    min_neighbors: int
    fallback: str = "nearest"  # or "all": the safe set of a state where no action has support

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SupportRule":
        return cls(**stored)


def safe_sets(precedents: "Precedents", queries: Floats, rule: SupportRule) -> tuple[Bools, Bools]:
    """Return the (n_queries, n_actions) safe actions, and which queries have any with support.

    An action has support where `min_neighbors` distinct patients were given it in a state of
    similarity at least `delta`. The other queries get the rule's fallback.
    """
    safe = precedents.count(queries, rule.delta, rule.min_neighbors) >= rule.min_neighbors
    is_supported = np.asarray(safe.any(1))
    unsupported = np.flatnonzero(~is_supported)
    if rule.fallback == "all":
        safe[unsupported] = np.isin(np.arange(precedents.n_actions), precedents.action)
    elif len(unsupported):
        safe[unsupported, precedents.nearest_action(queries[unsupported])] = True
    return safe, is_supported


def patients_in_reach(n_patients: int, min_neighbors: int) -> int:
    """Return 10·n, but at most a quarter of the patients, so that neighbourhoods stay local."""
    return max(1, min(PATIENTS_PER_NEIGHBOR * min_neighbors, n_patients // 4))


def choose_delta(precedents: "Precedents", min_neighbors: int, rng: Rng) -> float:
    """Return the δ at which the median logged state has `patients_in_reach` distinct patients."""
    rows = np.flatnonzero(precedents.action >= 0)
    sample = rng.choice(rows, min(RADIUS_SAMPLE, len(rows)), replace=False)
    n_patients = patients_in_reach(precedents.n_patients, min_neighbors)
    reach = precedents.reach(precedents.points[sample], n_patients)
    return _short_delta(float(np.quantile(reach, 0.5, method="inverted_cdf")))


def _short_delta(radius: float) -> float:
    """Round exp(-radius) down to a number short enough to print exactly and to type again.

    On discrete states many pairs lie at exactly this radius. The margin takes in all of them,
    whatever their rounding errors.
    """
    if radius == 0:
        return 1.0
    delta = math.exp(-min(max(radius * 1.001, 1e-12), LARGEST_RADIUS))
    digits = 2 - math.floor(math.log10(min(delta, 1 - delta)))
    return math.floor(delta * 10**digits) / 10**digits
