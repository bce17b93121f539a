"""The artifact formats: Parquet or NPZ with a JSON header, never pickle."""

import hashlib
import io
import json
import os
from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, BinaryIO, cast

import numpy as np
import polars as pl

from dpcli import __version__
from dpcli.io import suffixes
from dpcli.io.atomic import write_bytes, writing
from dpcli.io.containers import (
    FORMAT_VERSION,
    KINDS,
    SOURCE_KINDS,
    Archive,
    Artifact,
    Header,
    Table,
)
from dpcli.io.inputs import Input, describe, opened, refusing, require_room
from dpcli.io.spreadsheet import as_delimited
from dpcli.runtime.errors import InputError

HEADER_KEY = "dpcli"
PARQUET_MAGIC, ZIP_MAGIC = b"PAR1", b"PK\x03\x04"
# A fixed size makes the bytes independent of how the columns lie in memory.
ROW_GROUP_ROWS = 131_072
COLUMNS_AT_ONCE = 8


def write(artifact: Table | Archive, target: str | os.PathLike[str]) -> None:
    """Write an artifact to a file, atomically, or to standard output if `target` is `-`.

    A table of results is written as text, without its header, if the name ends in .csv or .tsv.
    """
    path, origins, private = Path(target), artifact.origins, artifact.is_patient_level
    require_suffix(path, artifact.header.kind)
    if separator := suffixes.SEPARATORS.get(path.suffix.lower()):
        assert isinstance(artifact, Table)
        write_bytes(path, as_delimited(artifact.frame, separator), origins, private=private)
    else:
        with writing(path, origins, private=private) as file:
            artifact.digest = _serialise(artifact, file)


def require_suffix(target: Path, kind: str) -> None:
    """Refuse a name that promises a format in which this kind of artifact is not written."""
    suffix, fits_text = target.suffix.lower(), KINDS[kind].fits_text
    if suffix in suffixes.SEPARATORS and not fits_text:
        raise InputError(
            f"a {kind} file carries what later steps need, which {suffix} cannot hold; "
            "end the output's name in .parquet for a table, or else in .npz"
        )
    if suffix in suffixes.UNWRITTEN and not target.stem.endswith(".parquet"):
        raise InputError(
            f"{suffix} files are not written; end the output's name in "
            + (".parquet, .csv or .tsv" if fits_text else ".parquet for a table, or else in .npz")
        )


def read(source: str | os.PathLike[str], *kinds: str) -> Table | Archive:
    """Read an artifact from a file, or from standard input if `source` is `-`.

    With `kinds`, any other kind is refused.
    """
    with opened(Path(source)) as stored:
        artifact = parse(stored)
    if kinds:
        artifact.require(*kinds, name=stored.name)
    return artifact


def read_archive(source: str | os.PathLike[str], *kinds: str) -> Archive:
    """Read an NPZ artifact of one of the `kinds`."""
    artifact = read(source, *kinds)
    if not isinstance(artifact, Archive):
        raise InputError(f"{describe(Path(source))} is a table, not an NPZ artifact")
    return artifact


def parse(source: Input) -> Table | Archive:
    artifact: Table | Archive
    if source.starts_with(PARQUET_MAGIC):
        with refusing(f"{source.name} is a truncated or damaged Parquet file"):
            artifact = _parse_table(source.file, source.name)
    elif source.starts_with(ZIP_MAGIC):
        with refusing(f"{source.name} is a truncated or damaged NPZ file"):
            artifact = _parse_archive(source.file, source.name)
    else:
        raise InputError(f"{source.name} is neither a Parquet nor an NPZ file")
    origin = source.origin
    if origin.contents:  # earlier commands of the pipeline have read these
        origin = replace(origin, contents=(*origin.contents, *artifact.header.inputs.values()))
    artifact.origins, artifact.digest = (origin,), source.digest
    return artifact


def digest(artifact: Artifact) -> str:
    """Return the SHA-256 of the artifact's file, whether or not it has been written."""
    if artifact.digest is None:
        assert isinstance(artifact, Table | Archive)
        artifact.digest = _serialise(artifact, None)
    return artifact.digest


class _Digesting:
    """Passes bytes on to a file, if there is one, so that none need be kept for their digest."""

    def __init__(self, file: BinaryIO | None) -> None:
        self.file, self.digest = file, hashlib.sha256()
        self.failure: OSError | None = None

    def write(self, part: bytes | memoryview) -> int:
        self.digest.update(part)
        try:
            return self.file.write(part) if self.file else len(part)
        except OSError as error:
            self.failure = error
            raise

    def flush(self) -> None:
        pass


def _serialise(artifact: Table | Archive, file: BinaryIO | None) -> str:
    """Write the artifact's bytes to `file`, and return their SHA-256."""
    layout = {"arrays": sorted(artifact.arrays)} if isinstance(artifact, Archive) else {}
    stored = vars(artifact.header) | layout
    if not artifact.header.patient_level_because:
        del stored["patient_level_because"]
    header = json.dumps(stored, sort_keys=True, allow_nan=False)
    assert not _not_finite(artifact), f"not finite: {_not_finite(artifact)}"
    sink = _Digesting(file)
    if isinstance(artifact, Table):
        try:
            artifact.frame.write_parquet(
                cast(BinaryIO, sink), metadata={HEADER_KEY: header}, row_group_size=ROW_GROUP_ROWS
            )
        except (pl.exceptions.PolarsError, OSError) as error:  # polars keeps only the wording
            raise sink.failure or error from None
    else:
        arrays = {name: np.asarray(array, order="C") for name, array in artifact.arrays.items()}
        arrays[HEADER_KEY] = np.frombuffer(header.encode(), np.uint8)
        buffer = io.BytesIO()  # a zip file has other bytes where it cannot seek
        np.savez(buffer, allow_pickle=False, **dict(sorted(arrays.items())))
        sink.write(buffer.getbuffer())
    return sink.digest.hexdigest()


def _not_finite(artifact: Table | Archive) -> list[str]:
    """Name the results that hold NaN or infinity. A transition table's columns are the user's."""
    if isinstance(artifact, Archive):
        floats = {name: a for name, a in artifact.arrays.items() if a.dtype.kind == "f"}
        return [name for name, array in floats.items() if not np.isfinite(array).all()]
    if artifact.header.kind in SOURCE_KINDS:
        return []
    return [c.name for c in artifact.frame if c.dtype.is_float() and not c.is_finite().all()]


def _parse_table(file: IO[bytes], name: str) -> Table:
    text = pl.read_parquet_metadata(file).get(HEADER_KEY)
    file.seek(0)
    if text is None:
        from dpcli.io.arrow import read_parquet

        return Table(read_parquet(file), header=Header(dpcli_version=None))
    header, rows = _parse_header(text, name, []), pl.scan_parquet(file)
    width = len(rows.collect_schema())
    require_room(rows.select(pl.len()).collect().item(), width)
    # Whole columns are quicker to gather from. A few at a time, so as not to hold the table twice.
    starts = range(0, width, COLUMNS_AT_ONCE)
    groups = (pl.nth(range(width)[start : start + COLUMNS_AT_ONCE]) for start in starts)
    columns = [column for group in groups for column in rows.select(group).collect().rechunk()]
    return Table(pl.DataFrame(columns), header=header)


def _parse_archive(file: IO[bytes], name: str) -> Archive:
    with np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored) if HEADER_KEY in stored else None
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
