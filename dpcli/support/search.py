"""The compiled loops of the neighbour search.

A tile of queries walks a tree together, so one pass of vector instructions tests a box against
all of them. Distances are float32, and whatever rounding could decide is settled in float64.
"""

import numpy as np

from dpcli.arrays import Floats, Ints
from dpcli.compiled import compiled
from dpcli.support.tiles import TILE, Tree

UNROLL = 4  # points are padded with zeros to a multiple of this many dimensions
SLACK = 1e-3  # more than the relative rounding error of a float32 sum of 10,000 squares
SETTLED = -1.0  # a reach that nothing is within
MAX_DEPTH = 64


@compiled(fastmath={"contract"})
def _distances(
    tiles: Floats, tile: int, queries: Floats, group: int, lane: int, out: Floats
) -> None:
    """Write the squared distances from one query to a tile's points."""
    for slot in range(TILE):
        out[slot] = 0
    for chunk in range(tiles.shape[1] // UNROLL):
        d = UNROLL * chunk
        q0, q1 = queries[group, d, lane], queries[group, d + 1, lane]
        q2, q3 = queries[group, d + 2, lane], queries[group, d + 3, lane]
        for slot in range(TILE):
            a, b = tiles[tile, d, slot] - q0, tiles[tile, d + 1, slot] - q1
            c, e = tiles[tile, d + 2, slot] - q2, tiles[tile, d + 3, slot] - q3
            out[slot] = out[slot] + a * a + b * b + c * c + e * e


@compiled(fastmath={"contract"})
def _gaps(low: Floats, high: Floats, node: int, queries: Floats, group: int, out: Floats) -> None:
    """Write the squared distances from a tile of queries to a node's box."""
    for lane in range(TILE):
        out[lane] = 0
    for d in range(low.shape[1]):
        start, end = low[node, d], high[node, d]
        for lane in range(TILE):
            value = queries[group, d, lane]
            inside = value if value < end else end
            gap = value - (inside if inside > start else start)
            out[lane] += gap * gap


@compiled()
def walk(
    tree: Tree,
    queries: Floats,
    radius: Floats,
    limit: int,
    counts: Ints,
    seen: Ints,
    gaps: Floats,
    distances: Floats,
    reach: Floats,
    stack: Ints,
) -> None:
    """Count each query's patients within its squared `radius`, and stop at `limit`.

    With a limit of 0, shrink `radius` to the nearest point within it instead; `counts` is then
    positive where there is one. `radius` and `counts` are (n_groups, TILE). `seen` is
    (n_patients, 2): the last group that met a patient, plus one, and a bit for each query that did.
    """
    tiles, patient, low, high, axis = tree
    first_leaf = len(low) // 2
    for group in range(len(queries)):
        for lane in range(TILE):
            reach[lane] = radius[group, lane] * (1 + SLACK)
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if low[node, 0] > high[node, 0]:
                continue
            _gaps(low, high, node, queries, group, gaps)
            for lane in range(TILE):
                if gaps[lane] > reach[lane]:
                    continue
                if node < first_leaf:  # visit first the child on this query's side
                    side = queries[group, axis[node], lane] > high[2 * node, axis[node]]
                    stack[depth], stack[depth + 1] = 2 * node + 1 - side, 2 * node + side
                    depth += 2
                    break
                tile = node - first_leaf
                _distances(tiles, tile, queries, group, lane, distances)
                bound, any_near = reach[lane], False
                for slot in range(TILE):
                    any_near |= distances[slot] <= bound
                if not any_near:
                    continue
                for slot in range(TILE):
                    if distances[slot] > reach[lane]:
                        continue
                    if limit == 0 or distances[slot] >= radius[group, lane] * (1 - SLACK):
                        exact = 0.0
                        for d in range(tiles.shape[1]):
                            step = np.float64(tiles[tile, d, slot]) - queries[group, d, lane]
                            exact += step * step
                        if exact > radius[group, lane]:
                            continue
                        if limit == 0:
                            radius[group, lane], counts[group, lane] = exact, 1
                            reach[lane] = exact * (1 + SLACK) if exact else SETTLED
                            continue
                    who = patient[tile, slot]
                    met = seen[who, 1] if seen[who, 0] == group + 1 else 0
                    seen[who, 0], seen[who, 1] = group + 1, met | 1 << lane
                    counts[group, lane] += 1 - (met >> lane & 1)
                    if counts[group, lane] == limit:
                        reach[lane] = SETTLED
                        break


def search(tree: Tree, queries: Floats, radius: Floats, limit: int, n_patients: int) -> Ints:
    """Run `walk` on tiles of queries, and return its counts."""
    counts = np.zeros(radius.shape, np.int32)
    seen, stack = np.zeros((n_patients, 2), np.int64), np.zeros(MAX_DEPTH, np.int64)
    walk(tree, queries, radius, limit, counts, seen, *np.zeros((3, TILE), np.float32), stack)
    return counts


@compiled()
def lower_to_patients(tree: Tree, queries: Floats, distances: Floats, nearest: Floats) -> None:
    """Lower (n_patients, TILE) `nearest` to each patient's distance from one tile of queries."""
    for tile in range(len(tree.tiles)):
        for slot in range(TILE):
            _distances(queries, 0, tree.tiles, tile, slot, distances)
            who = tree.patient[tile, slot]
            for lane in range(TILE):
                old, new = nearest[who, lane], distances[lane]
                nearest[who, lane] = new if new < old else old
