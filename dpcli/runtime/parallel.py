"""The one code path for independent blocks of work: queries, folds, resamples, sweep cells."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dpcli.runtime.progress import silenced, stage
from dpcli.runtime.threads import limit_this_thread

if TYPE_CHECKING:
    from dpcli.runtime.scheduler import Scheduler

Block = TypeVar("Block")
Result = TypeVar("Result")

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)
_scheduler: "ContextVar[Scheduler | None]" = ContextVar("scheduler", default=None)


@contextmanager
def workers(jobs: int | None = None, scheduler: "Scheduler | None" = None) -> Iterator[None]:
    """Run blocks in at most `jobs` threads (None: one per core), or on a Dask cluster."""
    with ExitStack() as restore:
        restore.callback(_jobs.reset, _jobs.set(jobs))
        restore.callback(_scheduler.reset, _scheduler.set(scheduler))
        yield


def cluster_size() -> int:
    """Return the number of Dask workers, or 1 without a cluster. Results must not depend on it."""
    scheduler = _scheduler.get()
    return 1 if scheduler is None else len(scheduler.threads())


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
            outcomes = _in_threads(run, blocks, _jobs.get())
        for result in outcomes:
            results.append(result)
            advance()
    return results


def _run_block(work: Callable[..., Result], shared: tuple[Any, ...], block: Any) -> Result:
    with workers(jobs=1), silenced():
        return work(block, *shared)


def _in_threads(
    run: Callable[[Block], Result], blocks: Sequence[Block], n_threads: int | None
) -> Iterable[Result]:
    from joblib import Parallel, cpu_count, delayed

    def run_limited(block: Block) -> Result:
        limit_this_thread()
        return run(block)

    if (n_threads := n_threads or cpu_count()) == 1:
        return map(run, blocks)
    parallel = Parallel(n_jobs=n_threads, backend="threading", return_as="generator")
    return parallel(delayed(run_limited)(block) for block in blocks)
