"""The failures that are the user's to fix. Anything else is a bug."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input or usage (exit status 2).

    The message names columns, counts and the remedy, never a cell value or an identifier.
    """


class GateError(RuntimeError):
    """A requested gate, such as `--require better`, was not met (exit status 3)."""


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Say which option or rule a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


# How torch, Python's threads, the dynamic loader, LLVM and polars say that an allocation failed.
_NO_MEMORY = re.compile(
    r"(can't|cannot|could not|failed to|unable to) (allocate|map segment|spawn|start new thread)"
    r"|out of memory|not enough memory|bad_alloc",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Say whether this failure, or one that led to it, was a lack of memory."""
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or bool(_NO_MEMORY.search(str(error)))
        or is_out_of_memory(error.__cause__ or error.__context__)
    )
