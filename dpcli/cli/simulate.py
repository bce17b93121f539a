from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.settings.simulate import LogSettings, SimulateSettings, WorldName

WorldArgument = Annotated[
    WorldName, typer.Argument(metavar="WORLD", help="gridworld, sepsis, robot-room or hypotension.")
]


def simulate(world: WorldArgument, output: Output, settings: LogSettings) -> None:
    """Write a synthetic table from a world whose answers are known.

    Example: dpcli simulate sepsis --behavior mixture -o sepsis.parquet
    """
    from dpcli.api.simulate import simulate
    from dpcli.data import storage

    storage.write(simulate(SimulateSettings(world=world, **settings.model_dump())), output)
