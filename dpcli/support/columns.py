"""Safe sets as a column of lists in a table, and as a mask."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import Label, as_text, label_texts
from dpcli.runtime.arrays import Bools
from dpcli.runtime.errors import InputError


def safe_mask(cohort: Cohort, labels: Sequence[Label]) -> Bools:
    """Read the `safe_actions` column as a (len(cohort), len(labels)) mask."""
    if "safe_actions" not in cohort or cohort.column("safe_actions").dtype != pl.List:
        raise InputError("the table has no list column 'safe_actions'; run `dpcli find-dps` first")
    sets = cohort.column("safe_actions")
    row = np.repeat(np.arange(len(cohort)), sets.list.len().fill_null(0).to_numpy())
    members = as_text(sets.drop_nulls().explode(empty_as_null=False))
    code = members.replace_strict(
        label_texts(labels), range(len(labels)), default=-1, return_dtype=pl.Int64
    ).to_numpy()
    mask = np.zeros((len(cohort), len(labels)), bool)
    mask[row[code >= 0], code[code >= 0]] = True
    return mask


def label_lists(mask: Bools, labels: Sequence[Label]) -> pl.Series:
    """Turn an (n_rows, len(labels)) mask into a column of lists of labels."""
    packed = np.packbits(mask, axis=1)
    keys = np.ascontiguousarray(packed).view(f"S{packed.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    lists = [list(compress(labels, marks)) for marks in mask[first]]
    return pl.Series(lists, dtype=pl.List(pl.Series(labels).dtype)).gather(place)
