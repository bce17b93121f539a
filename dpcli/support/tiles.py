"""Arranging points for the search: tiles of nearby points, under a k-d tree of boxes."""

from typing import NamedTuple

import numpy as np

from dpcli.runtime.arrays import Floats, Ints

TILE = 64  # points side by side in vector registers; also the bits of one mask
CHUNK = 8  # dimensions summed between two chances to give up on a tile
TILES_PER_BLOCK = 64  # fits the processor's cache
SPREAD_SAMPLE = 32


class Tree(NamedTuple):
    """Node i has children 2i and 2i + 1. The root is 1, and tile t is node len(low) / 2 + t."""

    tiles: Floats  # from `as_tiles`
    patient: Ints  # (n_tiles, TILE)
    low: Floats  # (n_nodes, n_leading_dimensions): the corners of the box around a node's points
    high: Floats
    axis: Ints  # (n_nodes / 2,): the dimension that best separates a node's children


def build_tree(points: Floats, patient: Ints, rows: Ints, dimensions: Ints) -> Tree:
    """Index `points[rows]`. Any order of `rows` is correct; that of `nearby_order` is fast."""
    slots = fill_tiles(rows)
    tiles = as_tiles(points, rows, dimensions)
    leaves = tiles.reshape(len(tiles), -1, TILE)[:, : len(dimensions)]
    n_leaves = 1 << (len(slots) - 1).bit_length()
    low = np.full((2 * n_leaves, points.shape[1]), np.inf, np.float32)  # empty until filled
    high = -low
    low[n_leaves:][: len(slots)], high[n_leaves:][: len(slots)] = leaves.min(2), leaves.max(2)
    level = n_leaves // 2
    while level:
        left, right = slice(2 * level, 4 * level, 2), slice(2 * level + 1, 4 * level, 2)
        low[level : 2 * level] = np.minimum(low[left], low[right])
        high[level : 2 * level] = np.maximum(high[left], high[right])
        level //= 2
    # Dimensions that are hardly ever split on cost as much to test as the others, and prune little.
    separation = low[1::2] - high[::2]
    split_on = separation.argmax(1)[np.isfinite(separation[:, 0])]
    width = max(CHUNK, int(np.quantile(split_on, 0.9)) + 1) if len(split_on) else CHUNK
    low, high, axis = low[:, :width].copy(), high[:, :width].copy(), separation[:, :width].argmax(1)
    return Tree(tiles, patient[slots].astype(np.int32), low, high, axis)


def as_tiles(points: Floats, rows: Ints, dimensions: Ints) -> Floats:
    """Store `points[rows]` column-wise, as (n_tiles, n_chunks, CHUNK * TILE), padded with zeros.

    Column `dimensions[d]` of a tile's point i is at [d // CHUNK, d % CHUNK * TILE + i].
    """
    slots, n_chunks = fill_tiles(rows), -(-points.shape[1] // CHUNK)
    tiles = np.zeros((len(slots), n_chunks * CHUNK, TILE), np.float32)
    for start in range(0, len(slots), TILES_PER_BLOCK):
        block = slice(start, start + TILES_PER_BLOCK)
        tiles[block, np.argsort(dimensions)] = points.take(slots[block], axis=0).transpose(0, 2, 1)
    return tiles.reshape(len(slots), n_chunks, CHUNK * TILE)


def take_slots(tiles: Floats, slots: Ints) -> Floats:
    """Make new tiles of the points in `slots`, (n_tiles, TILE), which count through the old."""
    points = tiles.reshape(len(tiles), -1, TILE)[slots // TILE, :, slots % TILE]
    return np.ascontiguousarray(points.transpose(0, 2, 1)).reshape(len(slots), *tiles.shape[1:])


def widest_first(points: Floats) -> Ints:
    """Order the dimensions by spread, so that the first chunk of a sum rules out most points."""
    low, high = np.quantile(points[:: len(points) // 2000 + 1], [0.05, 0.95], axis=0)
    return np.argsort(low - high, kind="stable")


def fill_tiles(rows: Ints) -> Ints:
    """Repeat the last row to fill the last tile: a repeat adds no patient and is no nearer."""
    return np.pad(rows, (0, -len(rows) % TILE), mode="edge").reshape(-1, TILE)


def nearby_order(points: Floats, rows: Ints) -> Ints:
    """Order `rows` as the leaves of a k-d tree, halving each run along its widest dimension."""
    rows = rows.copy()
    half = 1 << max(len(rows) - 1, 0).bit_length() >> 1
    while half >= TILE:
        n_whole = len(rows) - len(rows) % (2 * half)
        for runs in (rows[:n_whole].reshape(-1, 2 * half), rows[None, n_whole:]):
            if len(runs) and runs.shape[1] > half:
                runs[:] = _halve(points, runs, half)
        half //= 2
    return rows


def _halve(points: Floats, runs: Ints, half: int) -> Ints:
    n_sampled = max(SPREAD_SAMPLE, half // SPREAD_SAMPLE)
    sample = points.take(runs[:, :: runs.shape[1] // n_sampled].T, axis=0)
    widest = np.abs(sample - sample.mean(0)).sum(0).argmax(1)
    order = np.argpartition(points.take(runs * points.shape[1] + widest[:, None]), half, axis=1)
    return np.take_along_axis(runs, order, axis=1)


def distinct_rows(points: Floats) -> tuple[Ints, Ints]:
    """Return rows that stand for all float32 `points`, and for each point its place among them."""
    multipliers = np.random.default_rng(0).integers(2**63, size=points.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", points.view(np.uint32), multipliers)
    order = np.argsort(hashes, kind="stable")
    is_new = np.ones(len(points), bool)
    suspects = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
    is_new[suspects] = (points[order[suspects]] != points[order[suspects - 1]]).any(1)
    place = np.empty(len(points), np.int64)
    place[order] = np.cumsum(is_new) - 1
    return order[is_new], place
