"""The artifact formats: Parquet or NPZ with a JSON header, never pickle."""

import hashlib
import io
import json
import os
import sys
import zipfile
import zlib
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import polars as pl

from dpcli import __version__
from dpcli.data.artifacts import KINDS, Archive, Artifact, Header, Table
from dpcli.data.atomic import PIPE, write_bytes
from dpcli.errors import InputError

FORMAT_VERSION = 1
HEADER_KEY = "dpcli"
PARQUET_MAGIC, ZIP_MAGIC = b"PAR1", b"PK\x03\x04"


def write(artifact: Table | Archive, target: str | os.PathLike[str]) -> None:
    """Write an artifact to a file, atomically, or to standard output if `target` is `-`."""
    payload = _serialise(artifact)
    private = KINDS[artifact.header.kind].patient_level
    write_bytes(Path(target), payload, artifact.origins, private=private)
    artifact.digest = hashlib.sha256(payload).hexdigest()


def read(source: str | os.PathLike[str], *kinds: str) -> Table | Archive:
    """Read an artifact from a file, or from standard input if `source` is `-`.

    With `kinds`, any other kind is refused.
    """
    payload, origin = read_bytes(Path(source))
    artifact = parse(payload, origin, describe(Path(source)))
    if kinds:
        artifact.require(*kinds)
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
    try:
        if source == PIPE:
            payload, origin = sys.stdin.buffer.read(), os.fstat(sys.stdin.fileno())
        else:
            payload, origin = source.read_bytes(), source.stat()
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
    stamp = {"format_version": FORMAT_VERSION, "dpcli_version": __version__}
    header = json.dumps(stamp | asdict(artifact.header), sort_keys=True, allow_nan=False)
    buffer = io.BytesIO()
    if isinstance(artifact, Table):
        # The bytes depend on the chunk layout.
        artifact.frame.rechunk().write_parquet(buffer, metadata={HEADER_KEY: header})
    else:
        arrays = {name: np.asarray(array, order="C") for name, array in artifact.arrays.items()}
        for name, array in arrays.items():
            assert array.dtype.kind != "f" or np.isfinite(array).all(), f"{name} is not finite"
        arrays[HEADER_KEY] = np.frombuffer(header.encode(), np.uint8)
        np.savez(buffer, allow_pickle=False, **dict(sorted(arrays.items())))
    return buffer.getvalue()


def _parse_table(payload: bytes, name: str) -> Table:
    try:
        text = pl.read_parquet_metadata(payload).get(HEADER_KEY)
        header = Header() if text is None else _parse_header(text, name)
        return Table(pl.read_parquet(payload), header=header)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{name} is a truncated or damaged Parquet file") from None


def _parse_archive(payload: bytes, name: str) -> Archive:
    try:
        with np.load(io.BytesIO(payload), allow_pickle=False) as stored:
            arrays = dict(stored) if HEADER_KEY in stored else None
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, NotImplementedError):
        raise InputError(f"{name} is a truncated or damaged NPZ file") from None
    if arrays is None:
        raise InputError(f"{name} was not written by dpcli")
    header = _parse_header(arrays.pop(HEADER_KEY).tobytes(), name)
    return Archive(arrays, header=header)


def _parse_header(text: str | bytes, name: str) -> Header:
    try:
        stored = json.loads(text)
        newer = stored["format_version"] > FORMAT_VERSION or stored["kind"] not in KINDS
        header = None if newer else Header(**{f.name: stored[f.name] for f in fields(Header)})
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} has a damaged dpcli header") from None
    if header is None:
        raise InputError(f"{name} was written by a newer dpcli than {__version__}; upgrade dpcli")
    return header
