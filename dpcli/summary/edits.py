"""Numbering, naming, merging and dropping fitted clusters (appendix A.1 of the thesis)."""

from collections import Counter

import numpy as np

from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.summary.partition import Partition
from dpcli.summary.settings import ClusterSettings


def apply_edits(
    partition: Partition,
    cell: Ints,
    key: Floats | None,
    settings: ClusterSettings,
    *,
    numbered: bool,
) -> Partition:
    """Apply the edits, which all refer to the numbers that the user has seen.

    `cell` and `key` hold each training point's cell and its value of `--order-by`. Clusters
    that are not yet `numbered` first get the numbers that a run without edits would show.
    """
    if not numbered:
        partition = _ordered(partition, cell, key)
    k = len(partition)
    merges = [sorted({_number(n, k, "--merge") for n in m.split(",")}) for m in settings.merge]
    if any(len(group) < 2 for group in merges):
        raise InputError("--merge needs two or more different clusters, as in --merge 5,8")
    dropped = {_number(str(number), k, "--drop") for number in settings.drop}
    uses = Counter([*dropped, *(number for group in merges for number in group)])
    if twice := [number for number, count in uses.items() if count > 1]:
        raise InputError(f"cluster {twice[0]} is in more than one --merge or --drop")
    groups = sorted(merges + [[number] for number in range(1, k + 1) if number not in uses])
    if k and not groups:
        raise InputError("--drop leaves no cluster")
    partition = partition.regroup(groups).rename(_names(settings.rename, groups, k))
    names = [name for name in partition.names if name]
    if len(set(names)) < len(names):
        raise InputError("--rename gives two clusters the same name")
    return partition if key is None else _ordered(partition, cell, key)


def _ordered(partition: Partition, cell: Ints, key: Floats | None) -> Partition:
    """Number by descending mean key, or else by descending size; an empty cluster goes."""
    cluster = partition.numbers[cell]
    sizes = np.bincount(cluster)
    rank = sizes if key is None else np.bincount(cluster, key) / sizes.clip(min=1)
    order = np.argsort(-rank, kind="stable")
    return partition.regroup([[number] for number in order if number and sizes[number]])


def _number(text: str, k: int, flag: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= k):
        raise InputError(f"{flag} takes cluster numbers from 1 to {k}, not {text!r}")
    return int(text)


def _names(renames: list[str], groups: list[list[int]], k: int) -> dict[int, str]:
    new_number = {old: new for new, group in enumerate(groups, 1) for old in group}
    names = {}
    for rename in renames:
        text, equals, name = rename.partition("=")
        if not equals or name.strip().isdecimal():
            raise InputError("--rename takes a number and a name in words, as in '3=septic shock'")
        number = _number(text, k, "--rename")
        if number not in new_number:
            raise InputError(f"cluster {number} is both renamed and dropped")
        names[new_number[number]] = name.strip()
    return names
