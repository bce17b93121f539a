"""The `dpcli` command: its subcommands and its exit statuses."""

import os
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from dpcli import __version__
from dpcli.cli.console import printable
from dpcli.cli.options import as_command
from dpcli.errors import GateError, InputError

COMMANDS = (
    "run",
    "prepare",
    "learn-kernel",
    "find-dps",
    "fit-q",
    "recommend",
    "evaluate",
    "cluster",
    "compress",
    "plan",
    "report",
    "inspect",
    "simulate",
    "sweep",
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dpcli {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Safe, interpretable batch reinforcement learning on clinical data."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_root)
    for name in names:
        function = name.replace("-", "_")
        app.command(name)(as_command(getattr(import_module(f"dpcli.cli.{function}"), function)))
    return app


def _fail(message: str, status: int) -> None:
    print(f"dpcli: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    # Building only the command that was asked for shortens every start.
    asked = tuple(name for name in COMMANDS if sys.argv[1:2] == [name])
    try:
        build_app(asked or COMMANDS)(prog_name="dpcli")
    except InputError as error:
        _fail(f"error: {error}", 2)
    except GateError as error:
        _fail(str(error), 3)
    except Exception as error:
        if os.environ.get("DPCLI_DEBUG"):
            raise
        frames = "".join(traceback.format_tb(error.__traceback__))
        _fail(
            f"a bug in dpcli raised {type(error).__name__}. Its message may quote patient data, "
            f"so it is shown only with DPCLI_DEBUG=1.\n{frames}",
            1,
        )
