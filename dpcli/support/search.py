"""The compiled loops of the neighbour search.

A tile of queries walks a tree together, so one pass of vector instructions tests a box against
all of them. Distances are float32, and whatever rounding could decide is settled in float64.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.compiled import compiled
from dpcli.support.tiles import CHUNK, TILE, Tree

SLACK = 1e-3  # more than the relative rounding error of a float32 sum of 10,000 squares
SETTLED = -1.0  # a radius that nothing is within
MAX_DEPTH = 64


@compiled(inline="always")
def _any_within(
    tiles: Floats, tile: int, queries: Floats, group: int, lane: int, bound: float, out: Floats
) -> bool:
    """Sum one query's squared distances to a tile into `out`, giving up once all pass `bound`."""
    for slot in range(TILE):
        out[slot] = 0
    for chunk in range(tiles.shape[1]):
        within = False
        for slot in range(TILE):
            total = out[slot]
            for d in range(CHUNK):
                step = tiles[tile, chunk, d * TILE + slot] - queries[group, chunk, d * TILE + lane]
                total += step * step
            out[slot] = total
            within |= total <= bound
        if not within:
            break
    return within


@compiled()
def _exact(tiles: Floats, tile: int, slot: int, queries: Floats, group: int, lane: int) -> float:
    total = 0.0
    for chunk in range(tiles.shape[1]):
        for d in range(CHUNK):
            point = np.float64(tiles[tile, chunk, d * TILE + slot])
            total += (point - queries[group, chunk, d * TILE + lane]) ** 2
    return total


@compiled(inline="always")
def _reaching(
    low: Floats, high: Floats, node: int, queries: Floats, group: int, reach: Floats, gaps: Floats
) -> int:
    """Return a bit for each query of a tile that is within its `reach` of a node's box."""
    for lane in range(TILE):
        gaps[lane] = 0
    for d in range(low.shape[1]):
        start, end = low[node, d], high[node, d]
        for lane in range(TILE):
            value = queries[group, d // CHUNK, d % CHUNK * TILE + lane]
            inside = value if value < end else end
            gap = value - (inside if inside > start else start)
            gaps[lane] += gap * gap
    lanes = 0
    for lane in range(TILE):
        lanes |= (gaps[lane] <= reach[lane]) << lane
    return lanes


@compiled(inline="always")
def _is_new(seen: Ints, patient: int, group: int, lane: int) -> int:
    """Record that a query met a patient, and return 1 the first time."""
    met = seen[patient, 1] if seen[patient, 0] == group + 1 else 0
    seen[patient, 0], seen[patient, 1] = group + 1, met | 1 << lane
    return 1 - (met >> lane & 1)


@compiled(fastmath={"contract"})
def _walk(
    tree: Tree, queries: Floats, radius: Floats, limit: Ints, counts: Ints, seen: Ints
) -> None:
    """Count patients up to each query's `limit`; with no room for `seen`, find the nearest."""
    nearest = len(seen) == 0
    tiles, patient, low, high, axis = tree
    # Allocated here, so that the compiler knows that they overlap nothing and uses registers.
    gaps, distances = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    reach, stack = np.empty(TILE, np.float32), np.empty(MAX_DEPTH, np.int64)
    for group in range(len(queries)):
        for lane in range(TILE):
            reach[lane] = radius[group, lane] * (1 + SLACK)
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node, tile = stack[depth], stack[depth] - len(axis)
            lanes = _reaching(low, high, node, queries, group, reach, gaps)
            if lanes and tile < 0:  # go first to the side of one of those queries
                d, lane = axis[node], trailing_zeros(lanes)
                side = queries[group, d // CHUNK, d % CHUNK * TILE + lane] > high[2 * node, d]
                stack[depth], stack[depth + 1] = 2 * node + 1 - side, 2 * node + side
                depth += 2
            while lanes and 0 <= tile < len(tiles):
                lane, lanes, slots = trailing_zeros(lanes), lanes & (lanes - 1), 0
                if _any_within(tiles, tile, queries, group, lane, reach[lane], distances):
                    for slot in range(TILE):
                        slots |= (distances[slot] <= reach[lane]) << slot
                while slots and reach[lane] >= 0:
                    slot, slots = trailing_zeros(slots), slots & (slots - 1)
                    if nearest or distances[slot] >= radius[group, lane] * (1 - SLACK):
                        exact = _exact(tiles, tile, slot, queries, group, lane)
                        if exact > radius[group, lane]:
                            continue
                    if nearest:
                        radius[group, lane], counts[group, lane] = exact, 1
                        reach[lane] = exact * (1 + SLACK) if exact else SETTLED
                    else:
                        counts[group, lane] += _is_new(seen, patient[tile, slot], group, lane)
                        if counts[group, lane] == limit[group, lane]:
                            reach[lane] = SETTLED


def count_patients(
    tree: Tree, queries: Floats, radius: Floats, limit: Ints, n_patients: int
) -> Ints:
    """Count each query's distinct patients within its squared `radius`, up to its `limit`.

    `queries` come from `as_tiles`, and the other arrays are (len(queries), TILE).
    """
    counts = np.zeros((len(queries), TILE), np.int32)
    seen = np.zeros((n_patients, 2), np.int64)  # the last tile to meet each, and which queries did
    _walk(tree, queries, radius, limit.astype(np.int32), counts, seen)
    return counts


def shrink_to_nearest(tree: Tree, queries: Floats, radius: Floats) -> Bools:
    """Lower each query's squared `radius` to the nearest point within it; mark those with one."""
    found = np.zeros(radius.shape, np.int32)
    _walk(tree, queries, radius, found, found, np.zeros((0, 2), np.int64))
    return found > 0


@compiled(fastmath={"contract"})
def lower_to_patients(tree: Tree, queries: Floats, first: int, nearest: Floats) -> None:
    """Lower `nearest[i]` to the distances of patient `first + i` from one tile of queries."""
    tiles, patient, distances = tree.tiles, tree.patient, np.empty(TILE, np.float32)
    for tile in range(len(tiles)):
        for slot in range(TILE):
            who = patient[tile, slot] - first
            if 0 <= who < len(nearest):
                _any_within(queries, 0, tiles, tile, slot, np.float32(np.inf), distances)
                for lane in range(TILE):
                    old, new = nearest[who, lane], distances[lane]
                    nearest[who, lane] = new if new < old else old
