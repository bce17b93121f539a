"""The `find-dps` command."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output, TableArgument
from dpcli.errors import InputError
from dpcli.settings.find_dps import SupportSettings


def find_dps(
    table: TableArgument,
    output: Output,
    settings: SupportSettings,
    kernel: Annotated[Path | None, typer.Option(help="Kernel from learn-kernel.")] = None,
    like: Annotated[
        Path | None,
        typer.Option(help="Instead, use the kernel, rule and precedents of a dps file or policy."),
    ] = None,
) -> None:
    """Find each row's safe actions, and the decision points where there are several.

    Example: dpcli find-dps cohort.parquet --kernel kernel.npz -o dps.parquet
    """
    from dpcli.api.find_dps import find_dps, find_dps_like
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    if kernel and not like:
        marked = find_dps(read_table(table), storage.read_archive(kernel, "kernel"), settings)
    elif like and not kernel:
        marked = find_dps_like(read_table(table), storage.read(like), settings)
    else:
        raise InputError("give either --kernel or --like")
    storage.write(marked, output)
