"""The `find-dps` command."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output, TableArgument
from dpcli.settings.find_dps import SupportSettings


def find_dps(
    table: TableArgument,
    output: Output,
    settings: SupportSettings,
    kernel: Annotated[Path, typer.Option(help="Kernel from learn-kernel.")],
) -> None:
    """Find each row's safe actions, and the decision points where there are several.

    Example: dpcli find-dps cohort.parquet --kernel kernel.npz -o dps.parquet
    """
    from dpcli.api.find_dps import find_dps
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    marked = find_dps(read_table(table), storage.read_archive(kernel, "kernel"), settings)
    storage.write(marked, output)
