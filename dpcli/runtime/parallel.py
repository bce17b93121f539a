"""The one code path for independent blocks of work: queries, folds, resamples, sweep cells."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dpcli.runtime.progress import silenced, stage

if TYPE_CHECKING:
    from dpcli.runtime.scheduler import Scheduler

Block = TypeVar("Block")
Result = TypeVar("Result")

# A sum that these libraries split over threads rounds differently for each number of threads.
NUMERIC_THREADS = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)
_scheduler: "ContextVar[Scheduler | None]" = ContextVar("scheduler", default=None)


def limit_threads(jobs: int | None) -> None:
    """Set the thread limits that libraries read when they load, so call it before importing them.

    Numeric libraries get one thread each, since the cores are filled by blocks.
    """
    os.environ.update(dict.fromkeys(NUMERIC_THREADS, "1"))
    if jobs is not None:
        most = str(min(jobs, os.cpu_count() or 1))
        os.environ.update(POLARS_MAX_THREADS=most, LOKY_MAX_CPU_COUNT=most)


@contextmanager
def workers(jobs: int | None = None, scheduler: "Scheduler | None" = None) -> Iterator[None]:
    """Run blocks in at most `jobs` threads (None: one per core), or on a Dask cluster."""
    with ExitStack() as restore:
        restore.callback(_jobs.reset, _jobs.set(jobs))
        restore.callback(_scheduler.reset, _scheduler.set(scheduler))
        yield


def map_blocks(
    work: Callable[..., Result],
    blocks: Sequence[Block],
    *shared: Any,
    title: str,
    local: bool = False,
) -> list[Result]:
    """Return `[work(block, *shared) for block in blocks]`, on every core or on the cluster.

    `work` is a module-level function that returns its result and changes no argument, since it
    may run on another machine, or twice. Blocks and their seeds must not depend on the number of
    workers, so that results do not either. `local` blocks are too quick to be worth sending to a
    cluster. A call from inside a block runs its own blocks in turn.
    """
    scheduler = None if local else _scheduler.get()
    results = []
    with stage(title, len(blocks)) as advance:
        run: Callable[[Block], Result] = partial(_run_block, work, shared)
        outcomes: Iterable[Result]
        if len(blocks) <= 1:  # leave the cores to any blocks inside it
            outcomes = (work(block, *shared) for block in blocks)
        elif scheduler is not None:
            outcomes = _in_threads(scheduler.share(run), blocks, scheduler.capacity())
        else:
            outcomes = _in_threads(run, blocks, _jobs.get() or -1)
        for result in outcomes:
            results.append(result)
            advance()
    return results


def _run_block(work: Callable[..., Result], shared: tuple[Any, ...], block: Any) -> Result:
    with workers(jobs=1), silenced():
        return work(block, *shared)


def _in_threads(
    run: Callable[[Block], Result], blocks: Sequence[Block], n_threads: int
) -> Iterable[Result]:
    if n_threads == 1:
        return map(run, blocks)
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs=n_threads, backend="threading", return_as="generator")
    return parallel(delayed(run)(block) for block in blocks)
