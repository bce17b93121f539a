"""The artifact formats: Parquet or NPZ with a JSON header, never pickle."""

import hashlib
import io
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl

from dpcli import __version__
from dpcli.io.atomic import PIPE, write_bytes
from dpcli.io.containers import (
    FORMAT_VERSION,
    KINDS,
    TRANSITION_KINDS,
    Archive,
    Artifact,
    Header,
    Table,
)
from dpcli.runtime.errors import InputError

HEADER_KEY = "dpcli"
PARQUET_MAGIC, ZIP_MAGIC = b"PAR1", b"PK\x03\x04"


def write(artifact: Table | Archive, target: str | os.PathLike[str]) -> None:
    """Write an artifact to a file, atomically, or to standard output if `target` is `-`."""
    payload = _serialise(artifact)
    write_bytes(Path(target), payload, artifact.origins, private=artifact.is_patient_level)
    artifact.digest = hashlib.sha256(payload).hexdigest()


def read(source: str | os.PathLike[str], *kinds: str) -> Table | Archive:
    """Read an artifact from a file, or from standard input if `source` is `-`.

    With `kinds`, any other kind is refused.
    """
    payload, origin = read_bytes(Path(source))
    artifact = parse(payload, origin, describe(Path(source)))
    if kinds:
        artifact.require(*kinds, name=describe(Path(source)))
    return artifact


def read_archive(source: str | os.PathLike[str], *kinds: str) -> Archive:
    """Read an NPZ artifact of one of the `kinds`."""
    artifact = read(source, *kinds)
    if not isinstance(artifact, Archive):
        raise InputError(f"{describe(Path(source))} is a table, not an NPZ artifact")
    return artifact


def describe(source: Path) -> str:
    return "standard input" if source == PIPE else str(source)


def read_bytes(source: Path) -> tuple[bytes, os.stat_result]:
    if source == PIPE and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("`-` reads standard input; pipe a file into the command")
    try:
        if source == PIPE:
            payload, origin = sys.stdin.buffer.read(), os.fstat(sys.stdin.fileno())
        else:
            with source.open("rb") as file:
                payload, origin = file.read(), os.fstat(file.fileno())
    except OSError as error:
        raise InputError(f"cannot read {describe(source)}: {error.strerror}") from None
    if not payload:
        raise InputError(f"{describe(source)} is empty")
    return payload, origin


def parse(payload: bytes, origin: os.stat_result, name: str) -> Table | Archive:
    """Turn a file's bytes into an artifact. `name` is for messages."""
    artifact: Table | Archive
    if payload.startswith(PARQUET_MAGIC):
        artifact = _parse_table(payload, name)
    elif payload.startswith(ZIP_MAGIC):
        artifact = _parse_archive(payload, name)
    else:
        raise InputError(f"{name} is neither a Parquet nor an NPZ file")
    artifact.origins, artifact.digest = (origin,), hashlib.sha256(payload).hexdigest()
    return artifact


def digest(artifact: Artifact) -> str:
    """Return the SHA-256 of the artifact's file, whether or not it has been written."""
    if artifact.digest is None:
        assert isinstance(artifact, Table | Archive)
        artifact.digest = hashlib.sha256(_serialise(artifact)).hexdigest()
    return artifact.digest


def _serialise(artifact: Table | Archive) -> bytes:
    layout = {"arrays": sorted(artifact.arrays)} if isinstance(artifact, Archive) else {}
    stored = vars(artifact.header) | layout
    if not artifact.header.patient_level_because:
        del stored["patient_level_because"]
    header = json.dumps(stored, sort_keys=True, allow_nan=False)
    assert not _not_finite(artifact), f"not finite: {_not_finite(artifact)}"
    buffer = io.BytesIO()
    if isinstance(artifact, Table):
        # The bytes depend on the chunk layout.
        artifact.frame.rechunk().write_parquet(buffer, metadata={HEADER_KEY: header})
    else:
        arrays = {name: np.asarray(array, order="C") for name, array in artifact.arrays.items()}
        arrays[HEADER_KEY] = np.frombuffer(header.encode(), np.uint8)
        np.savez(buffer, allow_pickle=False, **dict(sorted(arrays.items())))
    return buffer.getvalue()


def _not_finite(artifact: Table | Archive) -> list[str]:
    """Name the results that hold NaN or infinity. A transition table's columns are the user's."""
    if isinstance(artifact, Archive):
        floats = {name: a for name, a in artifact.arrays.items() if a.dtype.kind == "f"}
        return [name for name, array in floats.items() if not np.isfinite(array).all()]
    if artifact.header.kind in TRANSITION_KINDS:
        return []
    return [c.name for c in artifact.frame if c.dtype.is_float() and not c.is_finite().all()]


def _parse_table(payload: bytes, name: str) -> Table:
    try:
        text = pl.read_parquet_metadata(payload).get(HEADER_KEY)
        header = Header(dpcli_version=None) if text is None else _parse_header(text, name, [])
        frame = pl.read_parquet(payload)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{name} is a truncated or damaged Parquet file") from None
    # Whole columns are quicker to gather from. One at a time, so as not to hold the table twice.
    columns = [frame.drop_in_place(column).rechunk() for column in frame.columns]
    return Table(pl.DataFrame(columns), header=header)


def _parse_archive(payload: bytes, name: str) -> Archive:
    try:
        with np.load(io.BytesIO(payload), allow_pickle=False) as stored:
            arrays = dict(stored) if HEADER_KEY in stored else None
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, RuntimeError):
        raise InputError(f"{name} is a truncated or damaged NPZ file") from None
    if arrays is None or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{name} was not written by dpcli")
    header = _parse_header(arrays.pop(HEADER_KEY).tobytes(), name, arrays)
    archive = Archive(arrays, header=header)
    if damaged := _not_finite(archive):
        raise InputError(f"{name} is damaged: {', '.join(damaged)} must be finite")
    return archive


def _parse_header(text: str | bytes, name: str, arrays: Collection[str]) -> Header:
    try:
        stored = {"patient_level_because": []} | json.loads(text)
        newer = stored["format_version"] > FORMAT_VERSION or stored["kind"] not in KINDS
        header = None if newer else Header(**{f.name: stored[f.name] for f in fields(Header)})
        missing = sorted(set(stored.get("arrays", ())) - set(arrays))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} has a damaged dpcli header") from None
    if header is None:
        raise InputError(f"{name} was written by a newer dpcli than {__version__}; upgrade dpcli")
    parts = (header.settings, header.inputs, header.fitted, header.summary)
    if not all(isinstance(part, dict) for part in parts):
        raise InputError(f"{name} has a damaged dpcli header")
    if missing:
        raise InputError(f"{name} is damaged: it lacks the arrays {', '.join(missing)}")
    return header
