"""Timing helpers shared by the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Cost:
    wall: float  # seconds
    cpu: float  # seconds, over all threads
    peak_mb: float | None = None  # known for whole commands only

    def __str__(self) -> str:
        memory = "" if self.peak_mb is None else f", {self.peak_mb:,.0f} MB"
        return f"{self.wall:.1f} s wall, {self.cpu:.1f} CPU s{memory}"


def time_call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, Cost]:
    """Call a function in this process, and return its result and its cost."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **keywords)
    return result, Cost(time.perf_counter() - wall, time.process_time() - cpu)


def time_process(
    command: list[str], cwd: os.PathLike | None = None, env: Mapping[str, str] | None = None
) -> Cost:
    """Run a program to its end, and stop the benchmark if it fails."""
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=cwd, env=os.environ | dict(env or {}), stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read().decode()}\n{command} exited with {process.returncode}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)


def time_dpcli(*arguments: Any, **keywords: Any) -> Cost:
    """Run `dpcli ARGUMENTS...` as a whole command, imports and files included."""
    return time_process([sys.executable, "-m", "dpcli", *map(str, arguments)], **keywords)
