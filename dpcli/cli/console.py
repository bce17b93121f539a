"""Showing progress and summaries on stderr: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dpcli.runtime.progress import Stage, logger
from dpcli.runtime.text import printable

if TYPE_CHECKING:
    from rich.progress import TaskID

SECONDS_BETWEEN_LINES = 30


def say(line: str) -> None:
    """Write a line to stderr. A log that is closed or full must not cost the job its result."""
    if sys.stderr is not None:
        try:
            print(printable(line), file=sys.stderr, flush=True)
        except OSError:
            sys.stderr = None  # or Python would fail once more on the way out


class _Lines(logging.Handler):
    """Names each stage once, and again with its progress while it lasts."""

    def __init__(self) -> None:
        super().__init__()
        self.silent_until: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        stage: Stage | None = getattr(record, "stage", None)
        if stage is None:
            say(record.getMessage())
        elif not stage.finished and record.created > self.silent_until.get(stage.title, 0):
            left = stage.time_left(time.monotonic())
            say(f"{stage.title}..." + (f" {stage.done} of {stage.total}, {left}" if left else ""))
            self.silent_until[stage.title] = record.created + SECONDS_BETWEEN_LINES


class _Bars(logging.Handler):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self.bars = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=False,
        )
        self.tasks: dict[Stage, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        stage: Stage | None = getattr(record, "stage", None)
        if stage is None:
            self.bars.console.print(printable(record.getMessage()), soft_wrap=True)
        elif stage not in self.tasks:
            self.bars.start()
            self.tasks[stage] = self.bars.add_task(
                printable(stage.title), total=stage.total, left=""
            )
        elif stage.finished:
            self.bars.remove_task(self.tasks.pop(stage))
            if not self.tasks:  # leave the terminal to the other commands of a pipeline
                self.bars.stop()
        else:
            left = stage.time_left(time.monotonic())
            self.bars.update(self.tasks[stage], completed=stage.done, left=left)


@contextmanager
def showing_progress(*, quiet: bool) -> Iterator[None]:
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    handler = logging.NullHandler() if quiet else _Bars() if on_terminal else _Lines()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
