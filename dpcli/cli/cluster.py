from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output, TableArgument
from dpcli.settings.cluster import ClusterSettings


def cluster(
    table: TableArgument,
    output: Output,
    settings: ClusterSettings,
    like: Annotated[
        Path | None, typer.Option(help="Assign the clusters stored in this artifact.")
    ] = None,
) -> None:
    """Group the decision points into a few described clusters, or edit those of a table.

    Example: dpcli cluster dps.parquet --order-by map -o clusters.parquet
    """
    from dpcli.api.cluster import cluster
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    dps = read_table(table)
    storage.write(cluster(dps, settings, storage.read(like) if like else None), output)
