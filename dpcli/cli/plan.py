from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.settings.plan import PlanSettings


def plan(
    mdp: Annotated[
        Path, typer.Argument(metavar="MDP", help="Summary MDP, or - for standard input.")
    ],
    output: Output,
    settings: PlanSettings,
    overrides: Annotated[
        Path | None,
        typer.Option(help="TOML file that forces, forbids or defers, or sets end-state rewards."),
    ] = None,
) -> None:
    """Choose an action for each cluster of a summary MDP, or defer to usual care.

    Example: dpcli plan mdp.npz --overrides experts.toml -o plan.npz
    """
    from dpcli.api.plan import plan
    from dpcli.data import storage
    from dpcli.data.toml import read_toml

    summary = storage.read_archive(mdp, "mdp")
    storage.write(plan(summary, settings, read_toml(overrides) if overrides else None), output)
