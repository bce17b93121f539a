"""The one place where numeric libraries are held to one thread each.

A sum that they split over threads rounds differently for each number of threads, so the cores are
filled by independent blocks instead. A library that is loaded already is told directly, and one
that loads later reads the environment.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

NUMERIC_THREADS = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_this_thread = threading.local()


def limit_threads(jobs: int | None) -> None:
    """Set the limits for a process of our own, before it imports the libraries."""
    os.environ.update(dict.fromkeys(NUMERIC_THREADS, "1"))
    if jobs is not None:
        most = str(min(jobs, os.cpu_count() or 1))
        os.environ.update(POLARS_MAX_THREADS=most, LOKY_MAX_CPU_COUNT=most)


def limit_this_thread() -> None:
    """Limit a thread that runs blocks, for good: OpenMP keeps a limit for each thread."""
    if not hasattr(_this_thread, "is_limited"):
        limit_threads(None)
        threadpool_limits(1)
        _this_thread.is_limited = True


@contextmanager
def one_thread() -> Iterator[None]:
    """Set the limits for the length of a step, in a process that is someone else's."""
    with ExitStack() as restore:
        for name in NUMERIC_THREADS:
            restore.callback(_set_variable, name, os.environ.get(name))
        limit_threads(None)
        if torch := sys.modules.get("torch"):  # its own copy of MKL is hidden from threadpoolctl
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        restore.enter_context(threadpool_limits(1))
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
