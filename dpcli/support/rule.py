"""Algorithm 2 of the thesis: the actions with enough precedent are safe."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dpcli.kernel.similarity import squared_radius
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng

if TYPE_CHECKING:
    from dpcli.support.precedents import Precedents

MIN_DISAGREEMENT = 0.2
PATIENTS_PER_NEIGHBOR = 10
RADIUS_SAMPLE = 512
MOST_WIDENINGS = 8
LARGEST_RADIUS = 700.0  # exp(-700) is still a float, and a δ of 0 would mean no limit at all


@dataclass(frozen=True)
class SupportRule:
    delta: float
    min_neighbors: int
    fallback: str = "nearest"  # or "all": the safe set of a state where no action has support
    min_delta: float = 1.0  # how far a thin neighbourhood is widened; 1: not at all
    min_disagreement: float = 0.0  # of a decision point


def safe_sets(precedents: "Precedents", queries: Floats, rule: SupportRule) -> tuple[Bools, Bools]:
    """Return the (n_queries, n_actions) safe actions, and which queries have any with support.

    An action has support where `min_neighbors` distinct patients were given it in a
    neighbouring state. The other queries get the rule's fallback.
    """
    safe = precedent_counts(precedents, queries, rule, rule.min_neighbors) >= rule.min_neighbors
    is_supported = np.asarray(safe.any(1))
    unsupported = np.flatnonzero(~is_supported)
    if rule.fallback == "all":
        safe[unsupported] = np.isin(np.arange(precedents.n_actions), precedents.action)
    elif len(unsupported):
        safe[unsupported, precedents.nearest_action(queries[unsupported])] = True
    return safe, is_supported


def precedent_counts(
    precedents: "Precedents", queries: Floats, rule: SupportRule, limit: int
) -> Ints:
    """Count, up to `limit`, the neighbouring patients given each action.

    Neighbours have a similarity of at least `delta`. A departure from the thesis: one δ suits the
    stable majority and leaves the sick with no neighbours. So where the counts add up to fewer
    than `patients_in_reach`, δ is lowered in steps until they do, but not below `min_delta`.
    """
    enough = patients_in_reach(precedents.n_patients, rule.min_neighbors)
    return precedents.count_widening(queries, widening_radii(rule), enough, limit)


def widening_radii(rule: SupportRule) -> list[float]:
    """Return squared radii that double, or grow faster where they have far to go."""
    first, last = squared_radius(rule.delta), min(squared_radius(rule.min_delta), LARGEST_RADIUS)
    if first >= last:
        return [first]
    if first == 0:
        return [0.0, *(last / 4.0 ** np.arange(MOST_WIDENINGS)[::-1]).tolist()]
    n_widenings = min(math.ceil(math.log2(last / first)), MOST_WIDENINGS)
    return np.geomspace(first, last, 1 + n_widenings).tolist()


def patients_in_reach(n_patients: int, min_neighbors: int) -> int:
    """Return 10·n, but at most a quarter of the patients, so that neighbourhoods stay local."""
    return max(1, min(PATIENTS_PER_NEIGHBOR * min_neighbors, n_patients // 4))


def choose_delta(precedents: "Precedents", min_neighbors: int, rng: Rng) -> float:
    """Return the δ at which the median logged state has `patients_in_reach` distinct patients."""
    rows = np.flatnonzero((precedents.action >= 0) & precedents.is_representative)
    sample = rng.choice(rows, min(RADIUS_SAMPLE, len(rows)), replace=False)
    n_patients = patients_in_reach(precedents.n_patients, min_neighbors)
    if n_patients == 1:  # every logged state has its own patient
        return 1.0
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
