"""The `dpcli` command: its subcommands and its exit statuses."""

import argparse
import errno
import inspect
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from dpcli import __version__
from dpcli.cli.commands import as_typer_command
from dpcli.cli.config import Config, read_sections
from dpcli.cli.console import say
from dpcli.runtime.errors import GateError, InputError, is_out_of_memory
from dpcli.runtime.threads import limit_threads
from dpcli.steps import STEPS

# A full disk can also stop a library, as when numba saves its cache.
NO_ROOM = (errno.EDQUOT, errno.EFBIG, errno.ENOSPC)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dpcli {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Safe, interpretable batch reinforcement learning on clinical data.

    Example: dpcli run extract.csv --id stay_id --time hour --dose fluid_ml --death died -o out
    """


def build_app(asked: str | None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )
    app.callback(help=_help(_root))(_root)
    for name, step in STEPS.items():
        # Only the command that was asked for is imported, which shortens every start.
        command = as_typer_command(name.replace("-", "_")) if name == asked else _root
        app.command(name, help=f"{step.summary}\n\n{_help(command)}", short_help=step.summary)(
            command
        )
    return app


def _help(command: Callable[..., None]) -> str:
    """Return the docstring, with its example kept on one line so that it can be copied."""
    text, _, example = (inspect.getdoc(command) or "").partition("Example:")
    return f"{text}\b\nExample: {' '.join(example.split())}"


def _command_first(arguments: list[str]) -> list[str]:
    """Let options come before the command too, as in `dpcli --quiet run`."""
    for position, argument in enumerate(arguments):
        if argument in STEPS:
            return [argument, *arguments[:position], *arguments[position + 1 :]]
    return arguments


def _jobs(arguments: list[str]) -> int | None:
    """Read --jobs ahead of the other options, since polars fixes its threads when imported."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--jobs", "-j", nargs="?")
    parser.add_argument("--config", type=Path, nargs="?")
    early = parser.parse_known_args(arguments)[0]
    config = read_sections(early.config) if early.config else Config()
    jobs = str(early.jobs or config.values(arguments[0].replace("-", "_")).get("jobs"))
    return int(jobs) or None if jobs.isdecimal() else None


def _fail(message: str, status: int) -> NoReturn:
    say(f"dpcli: {message}")
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    debugging = bool(os.environ.get("DPCLI_DEBUG"))
    if not debugging:  # what libraries have to say can quote patient data
        warnings.simplefilter("ignore")
        logging.getLogger().addHandler(logging.NullHandler())
    arguments = _command_first(sys.argv[1:] if arguments is None else arguments)
    read_sections.cache_clear()
    asked = next(iter(arguments), None)
    try:
        limit_threads(_jobs(arguments) if asked in STEPS else None)
        build_app(asked)(arguments, prog_name="dpcli")
    except InputError as error:
        _fail(f"error: {error}", 2)
    except GateError as error:
        _fail(str(error), 3)
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in polars is no Exception
        if is_out_of_memory(error):
            _fail("error: out of memory; use fewer rows or --features, or lower --jobs", 2)
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            _fail(f"error: cannot write: {error.strerror}", 2)
        if debugging:
            raise
        frames = "".join(traceback.format_tb(error.__traceback__))
        _fail(
            f"a bug in dpcli raised {type(error).__name__}. Its message may quote patient data, "
            f"so it is shown only with DPCLI_DEBUG=1.\n{frames}",
            1,
        )
