"""Showing progress and summaries on stderr: bars on a terminal, plain lines in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dpcli.progress import Stage, logger

if TYPE_CHECKING:
    from rich.progress import TaskID


def printable(text: str) -> str:
    """Spell out control characters, so that a column name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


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
            self.tasks[stage] = self.bars.add_task(printable(stage.title), total=stage.total)
        elif stage.finished:
            self.bars.remove_task(self.tasks.pop(stage))
            if not self.tasks:  # leave the terminal to the other commands of a pipeline
                self.bars.stop()
        else:
            self.bars.update(self.tasks[stage], completed=stage.done)


@contextmanager
def showing_progress(*, quiet: bool) -> Iterator[None]:
    handler = logging.NullHandler() if quiet else _Bars() if sys.stderr.isatty() else _Lines()
    logger.setLevel(logging.DEBUG if isinstance(handler, _Bars) else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
