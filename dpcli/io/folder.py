"""The folder that `run` fills: it resumes, and never holds a mix of two results.

Each file is written under a hidden name first. Publishing removes the files that are out of date,
from the report backwards, and then reveals the new ones, from the first step forwards. So the
visible files are always the first steps of one run, and all of it if the report is there.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dpcli.io.access import Origin, restrict
from dpcli.io.atomic import (
    PIPE,
    file_digest,
    is_one_of,
    lock,
    require_outside,
    require_writable,
    write_bytes,
)
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note

COHORT = "cohort.parquet"
LEDGER, LOCK = ".run.json", ".run.lock"


class RunFolder:
    """A `key` is a digest of all that decides a file's bytes: step, settings and inputs."""

    def __init__(self, path: Path, files: Sequence[str], origins: Sequence[Origin]) -> None:
        self.path, self.files, self.origins = path, files, origins
        self.ledger = _read_ledger(path / LEDGER)  # key: SHA-256 of the file that it gave
        self.current: dict[str, str] = {}  # this run's files so far, with their keys
        self.pending: set[str] = set()

    def find(self, name: str, key: str) -> Path | None:
        """Return the file that an earlier run made for `key`, if it is intact, and keep it."""
        for path in (self.path / name, self._hidden(name)):
            if key in self.ledger and file_digest(path) == self.ledger[key]:
                self.current[name] = key
                if path.name != name:
                    self.pending.add(name)
                return path
        return None

    def add(self, name: str, key: str, write: Callable[[Path], None]) -> None:
        """Write a new file. It shows at once only if no file of an earlier run must make way."""
        write(self._hidden(name))
        self.current[name] = key
        self.pending.add(name)
        self.ledger[key] = file_digest(self._hidden(name))
        self._write_ledger()
        if not self._out_of_date():
            self._publish()

    def finish(self) -> None:
        self._publish()
        for name in self.files:
            self._hidden(name).unlink(missing_ok=True)
        if self.ledger.keys() != set(self.current.values()):
            self.ledger = {key: self.ledger[key] for key in self.current.values()}
            self._write_ledger()

    def _publish(self) -> None:
        with _refusing_failures(self.path):
            for name in reversed(self._out_of_date()):
                if name in self.pending:  # an output that someone has closed stays closed
                    restrict(self._hidden(name), [Origin.of(self.path / name)])
                (self.path / name).unlink()
            for name in sorted(self.pending, key=self.files.index):
                self._hidden(name).replace(self.path / name)
        self.pending.clear()

    def _out_of_date(self) -> list[str]:
        """Name the visible files that are not known to belong to this run."""
        visible = [name for name in self.files if (self.path / name).is_file()]
        return [
            name
            for name in visible
            if name in self.pending or not (name in self.current or self._is_users(name))
        ]

    def _is_users(self, name: str) -> bool:
        """A run on a prepared table writes no cohort, so one that is there may be the user's."""
        path = self.path / name
        if is_one_of(path, self.origins):
            return True
        return name == COHORT and file_digest(path) not in self.ledger.values()

    def _hidden(self, name: str) -> Path:
        return self.path / f".{name}.pending"

    def _write_ledger(self) -> None:
        write_bytes(self.path / LEDGER, json.dumps(self.ledger, indent=1, sort_keys=True).encode())


@contextmanager
def open_folder(
    path: Path, files: Sequence[str], names: Sequence[str], origins: Sequence[Origin]
) -> Iterator[RunFolder]:
    """Create the folder and hold it against other runs, to write `names` from `origins`.

    `files` are all that a run can leave there, in the order of their steps.
    """
    if path == PIPE or (path.exists() and not path.is_dir()):
        raise InputError(f"the output of `run` is a folder, which {path} is not")
    with _refusing_failures(path):
        require_outside(path, origins)
        path.mkdir(parents=True, exist_ok=True)
        for name in names:
            require_writable(path / name, origins)
        held = (path / LOCK).open("ab")
    with held:
        with _refusing_failures(path):
            if not lock(held, wait=False):
                note(f"Waiting for another run to finish with {path}.")
                lock(held, wait=True)
        folder = RunFolder(path, files, origins)
        yield folder
        folder.finish()


@contextmanager
def _refusing_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def _read_ledger(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):  # without it, every step just runs again
        return dict(json.loads(path.read_bytes()))
    return {}
