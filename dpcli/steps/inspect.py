"""Describing an artifact without showing any of its patient rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from dpcli.io.atomic import PIPE, write_bytes
from dpcli.io.containers import Archive, Table
from dpcli.io.storage import digest, read
from dpcli.runtime.text import printable


def inspect(artifact: Table | Archive) -> dict[str, Any]:
    """Return what the artifact is, what it was made from and what it holds, as plain JSON."""
    header = artifact.header
    description: dict[str, Any] = {
        "kind": header.kind,
        "patient_level": artifact.is_patient_level,
        "patient_level_because": header.patient_level_because,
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


MAX_ITEMS = 12  # of a list; --json has them all
MAX_NAME_WIDTH = 40


def command(
    artifact: Annotated[
        Path, typer.Argument(metavar="ARTIFACT", help="Parquet or NPZ, or - for standard input.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with lists whole.")] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="File to write, or - for standard output.")
    ] = PIPE,
) -> None:
    """It shows the kind, settings, input digests, results and layout, and never a patient's row.

    Example: dpcli inspect policy.npz --json
    """

    stored = read(artifact)
    description = inspect(stored)
    text = json.dumps(description, indent=2) if as_json else "\n".join(_lines(description))
    if output == PIPE:
        typer.echo(text.encode())  # a pipe on Windows has an encoding that lacks most letters
    else:
        private = bool(stored.header.patient_level_because)  # a summary can name a rare label
        write_bytes(output, f"{text}\n".encode(), stored.origins, private=private)


def _lines(entries: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Lay out names and values in two columns, indenting whatever has parts."""
    width = min(max(map(len, entries), default=0), MAX_NAME_WIDTH)
    for name, value in entries.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield _line(f"{indent}{name}")
            yield from (_line(f"{indent}  {_cell(item)}") for item in value[:MAX_ITEMS])
            if len(value) > MAX_ITEMS:
                yield f"{indent}  ... ({len(value)} in all)"
        elif isinstance(value, dict) and value and not _is_short(value):
            yield _line(f"{indent}{name}")
            yield from _lines(value, indent + "  ")
        else:
            yield _line(f"{indent}{name:<{width}}  {_cell(value)}")


def _is_short(entries: dict[str, Any]) -> bool:
    nested = any(isinstance(value, dict) for value in entries.values())
    return len(entries) <= 2 and not nested


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict) and value:
        return ", ".join(f"{name} {_cell(part)}" for name, part in value.items())
    if isinstance(value, list) and value:
        rest = f", ... ({len(value)} in all)" if len(value) > MAX_ITEMS else ""
        return f"[{', '.join(map(_cell, value[:MAX_ITEMS]))}{rest}]"
    return "-" if value in (None, [], {}) else str(value)
