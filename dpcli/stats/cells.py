"""Sums within the cells of several partitions at once, and reading them back per state.

`cells` has shape (n_states, n_partitions), and numbers cells across all the partitions.
"""

import numpy as np

from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.compiled import compiled


def cell_sums(
    cells: Ints,
    n_cells: int,
    rows: Ints,
    values: Floats | None = None,
    column: Ints | None = None,
    n_columns: int = 1,
) -> Floats:
    """Return (n_cells, n_columns) sums over `rows`; counts, without `values`.

    `values` and `column` (say, the action) have one entry per entry of `rows`.
    """
    sums = np.zeros((n_cells, n_columns))
    values = np.ones(len(rows)) if values is None else np.ascontiguousarray(values, np.float64)
    column = np.zeros(len(rows), np.int64) if column is None else np.asarray(column, np.int64)
    _scatter(cells, np.asarray(rows, np.int64), values, column, sums)
    return sums


def cell_patients(
    cells: Ints, n_cells: int, rows: Ints, patient: Ints, column: Ints, n_columns: int
) -> Floats:
    """Like `cell_sums` without values, but count each patient once in a cell and column."""
    order = np.argsort(patient, kind="stable")
    counts = np.zeros((n_cells, n_columns), np.float32)
    latest = np.full(counts.shape, -1, np.int32)
    rows, patient, column = (np.asarray(a, np.int64)[order] for a in (rows, patient, column))
    _count_patients(cells, rows, patient, column, latest, counts)
    return counts


def look_up(cells: Ints, table: Floats) -> Floats:
    """Return, per state, the sum of its cells' rows of a (n_cells, n_columns) table."""
    found = np.zeros((len(cells), table.shape[1]), np.float32)
    _gather(cells, np.ascontiguousarray(table, np.float32), found)
    return found


@compiled()
def _scatter(cells: Ints, rows: Ints, values: Floats, column: Ints, sums: Floats) -> None:
    for i in range(len(rows)):
        row, value, at = rows[i], values[i], column[i]
        for partition in range(cells.shape[1]):
            sums[cells[row, partition], at] += value


@compiled()
def _count_patients(
    cells: Ints, rows: Ints, patient: Ints, column: Ints, latest: Ints, counts: Floats
) -> None:
    for i in range(len(rows)):
        for partition in range(cells.shape[1]):
            cell = cells[rows[i], partition]
            counts[cell, column[i]] += latest[cell, column[i]] != patient[i]
            latest[cell, column[i]] = patient[i]


@compiled()
def _gather(cells: Ints, table: Floats, found: Floats) -> None:
    for row in range(len(cells)):
        if table.shape[1] == 1:  # the inner loop below would cost more than its one addition
            total = 0.0
            for partition in range(cells.shape[1]):
                total += table[cells[row, partition], 0]
            found[row, 0] = total
            continue
        for partition in range(cells.shape[1]):
            cell = cells[row, partition]
            for at in range(table.shape[1]):
                found[row, at] += table[cell, at]
