"""Reading a table from wherever it was saved."""

import os
from pathlib import Path

from dpcli.data import storage
from dpcli.data.artifacts import TRANSITION_KINDS, Table


def read_table(source: str | os.PathLike[str]) -> Table:
    """Read a table of patient rows from a file, or from standard input if `source` is `-`."""
    table = storage.read(Path(source), *TRANSITION_KINDS)
    assert isinstance(table, Table)
    return table
