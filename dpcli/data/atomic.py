"""Putting bytes in a file or a pipe so that nothing is lost, half-written or over-shared."""

import os
import secrets
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from dpcli.errors import InputError

PIPE = Path("-")


def require_writable(target: Path, origins: Sequence[os.stat_result]) -> None:
    """Refuse a target that cannot be written, or that is one of the inputs."""
    if target == PIPE:
        if sys.stdout.isatty():
            raise InputError("`-o -` writes a binary file; pipe or redirect it")
        return
    if target.is_dir():
        raise InputError(f"the output {target} is a folder; give a file name")
    if not target.parent.is_dir():
        raise InputError(f"the folder of the output {target} does not exist")
    if target.exists() and any(os.path.samestat(target.stat(), origin) for origin in origins):
        raise InputError(f"the output {target} is also an input; choose another name")


def write_bytes(
    target: Path, payload: bytes, origins: Sequence[os.stat_result] = (), *, private: bool = False
) -> None:
    """Replace `target` whole or not at all. A `private` file is as closed as its origins."""
    require_writable(target, origins)
    try:
        if target == PIPE:
            with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
                pipe.write(payload)
        elif target.exists() and not target.is_file():  # a named pipe or a device
            target.write_bytes(payload)
        else:
            _replace(target.resolve(), payload, origins if private else None)
    except OSError as error:
        name = "standard output" if target == PIPE else target
        raise InputError(f"cannot write {name}: {error.strerror}") from None


def _replace(target: Path, payload: bytes, origins: Sequence[os.stat_result] | None) -> None:
    partial = target.with_name(f".{target.name}.{secrets.token_hex(6)}.partial")
    mode = 0o666 if origins is None else _shared_mode(origins, _new_file_group(target.parent))
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.write(payload)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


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
