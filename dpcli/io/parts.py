"""Finding every part of a table that Spark, Hive, DuckDB or Arrow wrote as a folder.

A partition's name can be a patient's id, so messages never show a part's path.
"""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from dpcli.io.access import Origin
from dpcli.io.containers import Table
from dpcli.io.inputs import opened, refusing
from dpcli.runtime.errors import InputError

SPARK_NULL = "__HIVE_DEFAULT_PARTITION__"
DELTA_LOG = "_delta_log"
# Anything else in the folder is a part, whatever its name, and must be readable.
NOT_DATA = re.compile(
    r"^[._][^=]*$|^(readme|licen[cs]e|manifest$|sha256sums|md5sums|thumbs\.db|desktop\.ini|~\$)"
    r"|(\$folder\$|\.(crc|html|ipynb|log|md|md5|pdf|png|py|r|sh|sha256|sql|toml|ya?ml))$"
    r"|(manifest|meta|metadata|schema)\.json$",
    re.IGNORECASE,
)


def find_parts(folder: Path) -> tuple[list[Path], list[Origin]]:
    """Return the parts in order, through any links, and the folders that hold them."""
    try:
        found = list(_walk(folder, ()))
        folders = [Origin.of(path) for path in (folder, *found) if path.is_dir()]
        parts = [path for path in found if not path.is_dir()]
    except OSError as error:
        raise InputError(f"cannot read all of the folder {folder}: {error.strerror}") from None
    if not parts:
        raise InputError(f"the folder {folder} holds no table")
    if any(path.name.endswith(".metadata.json") for path in folder.glob("metadata/*")):
        raise _versioned("Apache Iceberg")
    return parts, folders


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    place = folder.resolve()
    if place in above:
        raise InputError("a link in the input folder leads back to a folder that holds it")
    for log, system in ((DELTA_LOG, "Delta Lake"), (".hoodie", "Apache Hudi")):
        if any((outer / log).is_dir() for outer in (place, *place.parents)):
            raise _versioned(system)
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if not NOT_DATA.search(path.name) or (path.is_dir() and path.name[0] not in "._"):
            yield path
            if path.is_dir():
                yield from _walk(path, (*above, place))


def _versioned(system: str) -> InputError:
    remedy = "give the table's own folder" if system == "Delta Lake" else "export it as Parquet"
    return InputError(
        f"the input folder has files of a table in {system}, which keeps deleted rows; {remedy}"
    )


def partition(part: Path) -> dict[str, str | None]:
    """Return the columns that a part's `column=value` folders stand for."""
    pairs = (map(unquote, name.split("=", 1)) for name in part.parent.parts if "=" in name)
    return {column: None if value == SPARK_NULL else value for column, value in pairs}


def read_delta(folder: Path) -> Table:
    """Read the present version of a Delta Lake table. Its log stands for its content."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{folder} is a Delta Lake table, whose files also hold deleted rows; to read it, "
            "pip install '.[delta]' in the clone"
        ) from None
    import pyarrow as pa

    from dpcli.io.arrow import from_arrow

    with refusing(f"{folder} is a damaged Delta Lake table, or needs features that are not read"):
        dataset = DeltaTable(folder.resolve()).to_pyarrow_dataset()
        files = sorted(dataset.get_fragments(), key=lambda file: file.path)  # in a fixed order
        tables = [file.to_table(schema=dataset.schema) for file in files]
        frame = from_arrow(pa.concat_tables([dataset.schema.empty_table(), *tables]))
    digest, origins = hashlib.sha256(), [Origin.of(folder)]
    for path in sorted((folder / DELTA_LOG).glob("*.json")):
        with opened(path) as entry:
            digest.update(entry.digest.encode())
    origins += map(Origin.of, folder.rglob("*.parquet"))
    return Table(frame, origins=tuple(origins), digest=digest.hexdigest())
