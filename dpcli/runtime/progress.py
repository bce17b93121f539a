"""How long steps say what they are doing, without knowing who listens.

Everything goes to the `dpcli` logger. The command line renders it; a Python caller sees it after
`logging.basicConfig(level=logging.INFO)`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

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
