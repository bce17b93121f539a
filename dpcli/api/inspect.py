"""Describing an artifact without showing any of its patient rows."""

from typing import Any

from dpcli.data.artifacts import Archive, Table
from dpcli.data.storage import digest


def inspect(artifact: Table | Archive) -> dict[str, Any]:
    """Return what the artifact is, what it was made from and what it holds, as plain JSON."""
    header = artifact.header
    description: dict[str, Any] = {
        "kind": header.kind,
        "patient_level": artifact.is_patient_level,
        "sha256": digest(artifact),
        "format_version": header.format_version,
        "dpcli_version": header.dpcli_version,
        "seed": header.seed,
        "settings": header.settings,
        "inputs": header.inputs,
        "fitted": sorted(header.fitted),
        "summary": header.summary,
    }
    if isinstance(artifact, Archive):
        arrays = {
            name: {
                "type": "text" if array.dtype.kind == "U" else array.dtype.name,
                "shape": list(array.shape),
            }
            for name, array in sorted(artifact.arrays.items())
        }
        return description | {"arrays": arrays}
    columns = {
        # The full name of an enumerated type would list its values.
        column.name: {"type": column.dtype.base_type().__name__, "missing": column.null_count()}
        for column in artifact.frame
    }
    return description | {"rows": artifact.frame.height, "columns": columns}
