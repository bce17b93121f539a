"""`dpcli prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.settings.prepare import PrepareSettings


def prepare(
    extract: Annotated[
        Path,
        typer.Argument(
            metavar="EXTRACT",
            help="Parquet file or folder, CSV or TSV (gzipped or not), or - for standard input.",
        ),
    ],
    output: Output,
    settings: PrepareSettings,
    like: Annotated[
        Path | None,
        typer.Option(help="Follow the recipe in this artifact, such as a policy, fitting nothing."),
    ] = None,
) -> None:
    """Turn a raw extract into a transition table.

    Example: dpcli prepare extract.csv --id stay_id --time hour --dose fluid_ml --death died
    -o cohort.parquet
    """
    from dpcli.api.prepare import prepare
    from dpcli.data import storage
    from dpcli.data.sources import read_extract

    table = read_extract(extract, settings)
    storage.write(prepare(table, settings, storage.read(like) if like else None), output)
