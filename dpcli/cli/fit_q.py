"""The `fit-q` command."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output, TableArgument
from dpcli.settings.fit_q import PolicySettings

Rules = Annotated[
    Path | None, typer.Option(help="TOML file of contraindications: actions never to advise.")
]


def fit_q(
    table: TableArgument, output: Output, settings: PolicySettings, rules: Rules = None
) -> None:
    """Learn a policy that keeps to actions with precedent, from the output of find-dps.

    Example: dpcli fit-q dps.parquet -o policy.npz
    """
    from dpcli.api.fit_q import fit_q
    from dpcli.data import storage
    from dpcli.data.sources import read_table
    from dpcli.data.toml import read_toml

    document = None if rules is None else read_toml(rules)
    storage.write(fit_q(read_table(table), settings, document), output)
