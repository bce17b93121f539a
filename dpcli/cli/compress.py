from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output, TableArgument
from dpcli.errors import InputError
from dpcli.settings.compress import CompressSettings


def compress(
    table: TableArgument,
    output: Output,
    settings: CompressSettings,
    visits: Annotated[
        Path | None, typer.Option(help="Also write the compressed trajectories, as Parquet.")
    ] = None,
    edges: Annotated[
        Path | None, typer.Option(help="Also write the edge list, as Parquet.")
    ] = None,
) -> None:
    """Condense clustered trajectories into a summary MDP.

    Example: dpcli compress clusters.parquet -o mdp.npz
    """
    from dpcli.api.compress import compress, edge_table, visit_table
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    targets = [path.resolve() for path in (output, visits, edges) if path]
    if len(set(targets)) < len(targets):
        raise InputError("-o, --visits and --edges must name different files")
    clusters = read_table(table)
    mdp = compress(clusters, settings)
    if visits:
        storage.write(visit_table(clusters, settings), visits)
    if edges:
        storage.write(edge_table(mdp, settings), edges)
    storage.write(mdp, output)  # last, so that Make never sees it newer than a missing table
