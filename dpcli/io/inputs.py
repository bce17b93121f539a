"""Opening a file or standard input, and refusing what cannot be read."""

import hashlib
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from dpcli.io.access import Origin
from dpcli.io.atomic import PIPE
from dpcli.io.columns import MAX_ROWS, quoted, require_at_most
from dpcli.runtime.errors import InputError, is_out_of_memory

BYTES_PER_CELL = 4


@dataclass(frozen=True)
class Input:
    """An open file, which can be read more than once."""

    file: IO[bytes]
    name: str  # for messages
    origin: Origin
    digest: str

    @property
    def size(self) -> int:
        size = self.file.seek(0, io.SEEK_END)
        self.file.seek(0)
        return size

    def starts_with(self, magic: bytes | tuple[bytes, ...]) -> bool:
        start = self.file.read(16)
        self.file.seek(0)
        return start.startswith(magic)


def describe(source: Path) -> str:
    return "standard input" if source == PIPE else str(source)


@contextmanager
def opened(source: Path, name: str | None = None) -> Iterator[Input]:
    """Open a file, or standard input for `-`. Only what comes through a pipe is held in memory."""
    name = name or describe(source)
    if source == PIPE and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("`-` reads standard input; pipe a file into the command")
    with ExitStack() as stack:
        try:
            if source == PIPE:
                file: IO[bytes] = sys.stdin.buffer
            else:  # no buffer, since polars reads from where the descriptor stands
                file = stack.enter_context(source.open("rb", buffering=0))
            origin = Origin.of(file.fileno())
            if is_piped := source == PIPE or not source.is_file():
                file = io.BytesIO(file.read())
            digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        found = Input(file, name, replace(origin, contents=(digest,) if is_piped else ()), digest)
        if not found.size:
            raise InputError(f"{name} is empty")
        yield found


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """Put `message` in place of a reader's own failures, which are many and can quote cells."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, InputError | ImportError) or is_out_of_memory(error):
            raise
        raise InputError(message) from None


def require_distinct_names(names: Iterable[str]) -> None:
    if repeated := [name for name, n in Counter(names).items() if name and n > 1]:
        raise InputError(f"the table has several columns named {quoted(repeated)}; rename them")


def require_room(n_rows: int, n_columns: int) -> None:
    """Refuse a table before it is read: polars ends the process if an allocation fails."""
    require_at_most(MAX_ROWS, n_rows, "rows", "use a sample of the patients")
    np.empty(n_rows * n_columns * BYTES_PER_CELL, np.uint8)  # never touched, so it costs nothing
