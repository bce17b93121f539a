"""Putting bytes in a file or a pipe so that nothing is lost, half-written or over-shared."""

import glob
import hashlib
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from dpcli.io.access import Origin, entries, restrict
from dpcli.runtime.errors import InputError

PIPE = Path("-")


def require_writable(target: Path, origins: Sequence[Origin]) -> None:
    """Refuse a target that cannot be written, or that is one of the inputs."""
    if target == PIPE:
        if sys.stdout is None or sys.stdout.isatty():
            raise InputError("`-o -` writes a binary file; pipe or redirect it")
        return
    try:
        if target.is_dir():
            raise InputError(f"the output {target} is a folder; give a file name")
        if not target.parent.is_dir():
            raise InputError(f"the folder of the output {target} does not exist")
        if not _is_stream(target) and not os.access(target.resolve().parent, os.W_OK):
            raise InputError(f"the folder of the output {target} is read-only")
        piped = {digest for origin in origins for digest in origin.contents}
        if is_one_of(target, origins) or (piped and file_digest(target) in piped):
            raise InputError(f"the output {target} is also an input; choose another name")
        require_outside(target, origins)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def require_outside(target: Path, origins: Sequence[Origin]) -> None:
    """Refuse a target in a folder that was read as one table."""
    folders = [origin for origin in origins if stat.S_ISDIR(origin.status.st_mode)]
    places = (target.resolve(), *target.resolve().parents, *target.parent.resolve().parents)
    if any(is_one_of(place, folders) for place in (target.parent, *places)):
        raise InputError(
            f"the output {target} is inside an input folder, where the next run would take it for "
            "a part of the table; write it elsewhere"
        )


def is_one_of(path: Path, origins: Sequence[Origin]) -> bool:
    if not (path.is_file() or path.is_dir()):
        return False
    status = path.stat()
    return any(os.path.samestat(status, origin.status) for origin in origins)


def file_digest(path: Path) -> str:
    """Return a file's SHA-256, or nothing if it is no file or cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def write_bytes(
    target: Path,
    payload: bytes | memoryview,
    origins: Sequence[Origin] = (),
    *,
    private: bool = False,
) -> None:
    with writing(target, origins, private=private) as file:
        file.write(payload)


@contextmanager
def writing(target: Path, origins: Sequence[Origin], *, private: bool) -> Iterator[BinaryIO]:
    """Replace `target` whole or not at all. A `private` file is as closed as its origins."""
    require_writable(target, origins)
    try:
        if target == PIPE:
            with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
                yield pipe
        elif _is_stream(target):
            with target.open("wb") as pipe:
                yield pipe
        else:
            with _replacing(target.resolve(), origins if private else ()) as file:
                yield file
    except OSError as error:
        name = "standard output" if target == PIPE else target
        raise InputError(f"cannot write {name}: {error.strerror}") from None


def lock(file: BinaryIO, *, wait: bool) -> bool:
    """Hold a file against other jobs until it is closed, and say whether that succeeded."""
    from filelock import lock_descriptor

    return lock_descriptor(file.fileno(), blocking=wait)


def _is_stream(target: Path) -> bool:
    """Tell a named pipe or a device, which is written into, from a file, which is replaced."""
    return target.exists() and not target.is_file()


@contextmanager
def _replacing(target: Path, origins: Sequence[Origin]) -> Iterator[BinaryIO]:
    prefix = f".{target.name[:50]}."  # short enough for any file system, even in UTF-8
    _remove_abandoned(target.parent, prefix)
    draft = target.with_name(f"{prefix}{os.urandom(6).hex()}.partial")
    with suppress(FileNotFoundError):  # an output that someone has closed stays closed
        origins = [*origins, Origin.of(target)]
    try:
        # The draft starts closed, since whoever opened it early could go on reading. An empty
        # sample shows what the umask and the folder's defaults would have given it.
        with (sample := draft.with_suffix(".sample")).open("xb") as file:
            usual = entries(file.fileno())
        sample.unlink(missing_ok=True)
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            with suppress(OSError):  # without locks, nothing is taken for abandoned either
                lock(file, wait=True)
            with suppress(OSError):  # a file system that keeps no permissions
                restrict(draft, origins, usual)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file
                file.close()
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Delete what killed jobs left. A live one holds its lock from before its first byte."""
    for sample in folder.glob(f"{glob.escape(prefix)}*.sample"):
        with suppress(OSError):
            sample.unlink()
    for draft in folder.glob(f"{glob.escape(prefix)}*.partial"):
        with suppress(OSError):
            with draft.open("r+b") as file:
                is_abandoned = lock(file, wait=False) and draft.stat().st_size
            if is_abandoned:
                draft.unlink()
