"""How long steps say what they are doing, without knowing who listens.

Everything goes to the `dpcli` logger. The command line renders it; a Python caller sees it after
`logging.basicConfig(level=logging.INFO)`.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

logger = logging.getLogger("dpcli")
_audible = ContextVar("audible", default=True)
logger.addFilter(lambda record: _audible.get())


@dataclass(eq=False)
class Stage:
    """A piece of work that a terminal can draw as a bar."""

    title: str
    total: int | None
    done: int = 0
    finished: bool = False
    started: float = field(default_factory=time.monotonic)

    def time_left(self, now: float) -> str:
        """Say how long the other parts will take at the pace so far, if that can be known."""
        if not self.total or not 0 < self.done < self.total:
            return ""
        seconds = (now - self.started) * (self.total - self.done) / self.done
        amount, unit = (seconds, "s") if seconds < 90 else (seconds / 60, "min")
        return f"about {max(amount, 1):.0f} {unit} left"


def note(line: str) -> None:
    """Add a line to the step's summary. It must hold no patient value or identifier."""
    logger.info("%s", line)


@contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Announce a piece of work, and yield a function to call after each of its `total` parts."""
    state = Stage(title, total)

    def advance() -> None:
        state.done += 1
        logger.debug("%s", title, extra={"stage": state})

    logger.info("%s...", title, extra={"stage": state})
    try:
        yield advance
    finally:
        state.finished = True
        logger.debug("%s", title, extra={"stage": state})


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's notes and stages, as when a whole step is one part of a larger job."""
    token = _audible.set(False)
    try:
        yield
    finally:
        _audible.reset(token)
