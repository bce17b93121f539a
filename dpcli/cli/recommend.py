"""The `recommend` command."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.fit_q import Rules
from dpcli.cli.options import Output, TableArgument
from dpcli.settings.recommend import RecommendSettings


def recommend(
    table: TableArgument,
    output: Output,
    settings: RecommendSettings,
    policy: Annotated[Path, typer.Option(help="Policy from fit-q.")],
    rules: Rules = None,
) -> None:
    """Advise an action, or defer to usual care, for each row, with the reason and the evidence.

    Example: dpcli recommend tonight.parquet --policy policy.npz -o advice.parquet
    """
    from dpcli.api.recommend import recommend
    from dpcli.data import storage
    from dpcli.data.sources import read_table
    from dpcli.data.toml import read_toml

    document = None if rules is None else read_toml(rules)
    advice = recommend(
        read_table(table), storage.read_archive(policy, "policy"), settings, document
    )
    storage.write(advice, output)
