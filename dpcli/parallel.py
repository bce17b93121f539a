"""The one code path for independent blocks of work: queries, folds, resamples, sweep cells."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dpcli.progress import stage

Block = TypeVar("Block")
Result = TypeVar("Result")


def map_blocks(
    work: Callable[..., Result], blocks: Sequence[Block], *shared: Any, title: str
) -> list[Result]:
    """Return `[work(block, *shared) for block in blocks]`, on every core or on the cluster.

    `work` is a module-level function that returns its result and changes no argument, since it
    may run on another machine, or twice. Blocks and their seeds must not depend on the number of
    workers, so that results do not either.
    """
    from joblib import Parallel, delayed

    results = []
    with stage(title, len(blocks)) as advance:
        parallel = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
        for result in parallel(delayed(work)(block, *shared) for block in blocks):
            results.append(result)
            advance()
    return results
