"""The arguments that commands share, and the flags that a settings class stands for."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dpcli.cli.console import showing_progress
from dpcli.settings import Settings, flag

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Transition table, or - for standard input.")
]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="File to write, or - for standard output.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing unless it fails.")]


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _flags(settings: type[Settings]) -> list[inspect.Parameter]:
    parameters = []
    for name, field in settings.model_fields.items():
        bounds = {
            bound: getattr(constraint, bound)
            for constraint in field.metadata
            for bound in ("gt", "ge", "lt", "le")
            if hasattr(constraint, bound)
        }
        switchable = field.annotation is bool and field.default
        names = f"{flag(name)}/{flag('no_' + name)}" if switchable else flag(name)
        option = typer.Option(names, help=field.description, **bounds)
        default = ... if field.is_required() else field.default
        parameters.append(_keyword(name, Annotated[field.annotation, option], default))
    return parameters


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Spread each `Settings` parameter of `function` into flags, and add the common options."""
    declared = inspect.signature(function).parameters.values()
    groups = {
        parameter.name: parameter.annotation
        for parameter in declared
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Settings)
    }
    own = [_keyword(p.name, p.annotation, p.default) for p in declared if p.name not in groups]
    flags = {p.name: p for settings in groups.values() for p in _flags(settings)}

    @wraps(function)
    def command(*, quiet: bool, **values: Any) -> None:
        arguments = {parameter.name: values[parameter.name] for parameter in own}
        for name, settings in groups.items():
            given = {key: values[key] for key in settings.model_fields if values[key] is not None}
            arguments[name] = settings(**given)
        with showing_progress(quiet=quiet):
            function(**arguments)

    parameters = [*own, *flags.values(), _keyword("quiet", Quiet, False)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
