"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Transition table, or - for standard input.")
]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="File to write, or - for standard output.")
]
Rules = Annotated[
    Path | None, typer.Option(help="TOML file of contraindications: actions never to advise.")
]
