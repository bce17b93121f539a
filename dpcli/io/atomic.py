"""Putting bytes in a file or a pipe so that nothing is lost, half-written or over-shared."""

import fcntl
import glob
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dpcli.runtime.errors import InputError

PIPE = Path("-")


def require_writable(target: Path, origins: Sequence[os.stat_result]) -> None:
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
        if is_one_of(target, origins):
            raise InputError(f"the output {target} is also an input; choose another name")
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def is_one_of(path: Path, origins: Sequence[os.stat_result]) -> bool:
    return path.is_file() and any(os.path.samestat(path.stat(), origin) for origin in origins)


def write_bytes(
    target: Path,
    payload: bytes | memoryview,
    origins: Sequence[os.stat_result] = (),
    *,
    private: bool = False,
) -> None:
    """Replace `target` whole or not at all. A `private` file is as closed as its origins."""
    require_writable(target, origins)
    try:
        if target == PIPE:
            with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
                pipe.write(payload)
        elif _is_stream(target):
            target.write_bytes(payload)
        else:
            _replace(target.resolve(), payload, origins if private else ())
    except OSError as error:
        name = "standard output" if target == PIPE else target
        raise InputError(f"cannot write {name}: {error.strerror}") from None


def restrict(path: Path, origins: Sequence[os.stat_result]) -> None:
    """Take from a file the permissions that one of its origins does not grant."""
    info = path.stat()
    mode = stat.S_IMODE(info.st_mode)
    if excess := mode & ~_shared_mode(origins, info.st_gid) & 0o066:
        path.chmod(mode & ~excess)


def _is_stream(target: Path) -> bool:
    """Tell a named pipe or a device, which is written into, from a file, which is replaced."""
    return target.exists() and not target.is_file()


def _replace(target: Path, payload: bytes | memoryview, origins: Sequence[os.stat_result]) -> None:
    prefix = f".{target.name[:50]}."  # short enough for any file system, even in UTF-8
    _remove_abandoned(target.parent, prefix)
    partial = target.with_name(f"{prefix}{os.urandom(6).hex()}.partial")
    with suppress(FileNotFoundError):  # an output that someone has closed stays closed
        origins = [*origins, target.stat()]
    mode = _shared_mode(origins, _new_file_group(target.parent))
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            with suppress(OSError):  # without locks, nothing is taken for abandoned either
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(payload)
            file.flush()
            os.fsync(file.fileno())
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Delete what killed jobs left. A live one holds its lock from before its first byte."""
    for partial in folder.glob(f"{glob.escape(prefix)}*.partial"):
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if partial.stat().st_size:
                partial.unlink()


def _new_file_group(folder: Path) -> int:
    info = folder.stat()
    inherits = sys.platform != "linux" or info.st_mode & stat.S_ISGID
    return info.st_gid if inherits else os.getegid()


def _shared_mode(origins: Sequence[os.stat_result], group: int) -> int:
    """Return the permissions that every origin grants. A pipe grants none to others."""
    mode = 0o666
    for origin in origins:
        granted = origin.st_mode if stat.S_ISREG(origin.st_mode) else 0
        if origin.st_gid != group:  # our group's members were just "others" to that file
            others = granted & (granted >> 3) & 0o007
            granted = others << 3 | others
        mode &= granted | 0o600
    return mode
