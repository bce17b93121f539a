"""Turning each command's function into a Typer command with settings, config and common options."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from dpcli.cli.config import Config, read_config
from dpcli.cli.console import showing_progress
from dpcli.cli.options import CLUSTER, COMMON, flags, keyword
from dpcli.io.access import Origin
from dpcli.io.atomic import PIPE, require_writable
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import workers
from dpcli.runtime.settings import Settings, flag
from dpcli.steps import STEPS
from dpcli.steps.options import Output

ALIKE_IN_EVERY_STEP = {"exclude", "features", "gamma", "keep", "seed"}
# What `run` takes from a step's section besides its settings.
FILES_OF_STEPS = {
    "like": "prepare",
    "rules": "fit_q",
    "strategy": "evaluate",
    "overrides": "plan",
    "figures": "report",
    "tables": "report",
}


@dataclass(frozen=True)
class Command:
    function: Callable[..., None]
    own: dict[str, inspect.Parameter]  # what the function declares, apart from its settings
    groups: dict[str, type[Settings]]
    parameters: dict[str, inspect.Parameter]  # everything that the command line accepts


@cache
def load(name: str) -> Command:
    """Import a step's command, and spread its `Settings` into flags."""
    step = STEPS[name.replace("_", "-")]
    function = step.load().command
    declared = inspect.signature(function).parameters.values()
    whole = function.__annotations__.get("settings")
    groups = {"settings": whole} if whole else {}
    if is_dataclass(whole):  # the settings of `run` have a field for each of its steps
        groups = {part.name: part.type for part in fields(whole)}
    own = {
        p.name: keyword(p.name, p.annotation, p.default) for p in declared if p.name != "settings"
    }
    config = typer.Option(
        "--config", help="TOML file of options.", is_eager=True, callback=_apply_config
    )
    parameters = dict(own)
    for group, settings in groups.items():
        # The later steps of `run` have too many options to list, and a --help of their own.
        for parameter in flags(settings, hidden=name == "run" and group != "prepare"):
            parameters.setdefault(parameter.name, parameter)
    common = (keyword("config", Annotated[Path | None, config], None), *COMMON)
    parameters |= {p.name: p for p in (common + CLUSTER if step.distributes else common)}
    return Command(function, own, groups, parameters)


def as_typer_command(name: str) -> Callable[..., None]:
    command = load(name)

    @wraps(command.function)
    def call(*, context: typer.Context, **values: Any) -> None:
        arguments = {key: values[key] for key in command.own}
        if parts := {group: _settings(context, name, group, values) for group in command.groups}:
            whole = command.function.__annotations__["settings"]
            arguments["settings"] = parts["settings"] if "settings" in parts else whole(**parts)
        if "output" in command.own and command.own["output"].annotation is Output:
            _require_output(name, values)
        with showing_progress(quiet=values["quiet"]), _workers(values):
            try:
                command.function(**arguments)
            except EOFError as error:  # Typer would take it for Ctrl-D, and only say "Aborted!"
                raise RuntimeError("a file ended early") from error

    parameters = [keyword("context", typer.Context), *command.parameters.values()]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _apply_config(context: typer.Context, source: Path | None) -> Path | None:
    if source is not None:
        name, *others = (command.replace("-", "_") for command in (str(context.info_name), *STEPS))
        context.obj = read_config(
            source, [name, *others], lambda command: load(command).parameters.keys() - {"config"}
        )
        context.default_map = _configured(context, name)
        if name == "run":
            for key, step in FILES_OF_STEPS.items():
                context.default_map[key] = _configured(context, step, name).get(key)
    return source


def _configured(context: typer.Context, *commands: str) -> dict[str, Any]:
    """Return the config's values for the last of `commands`. One value will do for a list."""
    parameters = load(commands[-1]).parameters
    return {
        key: [value] if _is_list(parameters[key].annotation) and type(value) is not list else value
        for key, value in (context.obj or Config()).values(*commands).items()
        if key in parameters
    }


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))


def _settings(context: typer.Context, name: str, group: str, values: dict[str, Any]) -> Settings:
    """Build settings from what the user gave. A group named after a step reads its section too."""
    settings = load(name).groups[group]
    typed = {
        key: values[key]
        for key in settings.model_fields
        if (source := context.get_parameter_source(key)) and source.name == "COMMANDLINE"
    }
    for key in sorted(typed.keys() - ALIKE_IN_EVERY_STEP):
        steps = [step for step, other in load(name).groups.items() if key in other.model_fields]
        if len(steps) > 1:
            sections = " or ".join(f"[{step.replace('_', '-')}]" for step in steps)
            raise InputError(f"{flag(key)} is ambiguous here; set it under {sections} in --config")
    given = _configured(context, group, name) | typed
    return settings(**{key: given[key] for key in settings.model_fields if key in given})


def _require_output(name: str, values: dict[str, Any]) -> None:
    """Refuse a bad output before the work, not after it."""
    from dpcli.io.containers import KINDS
    from dpcli.io.storage import require_suffix

    output: Path = values["output"]
    others = list(_paths(value for key, value in values.items() if key != "output"))
    require_writable(output, [Origin.of(path) for path in others if path.is_file()])
    if output != PIPE and any(output.resolve() == path.resolve() for path in others):
        raise InputError(f"the output {output} is named twice; choose another name")
    for kind, about in KINDS.items():
        if f"`dpcli {name.replace('_', '-')}`" in about.made_by:
            require_suffix(output, kind)


def _paths(values: Iterable[Any]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, list):
            yield from _paths(value)
        elif isinstance(value, Path) and value != PIPE:
            yield value


@contextmanager
def _workers(values: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        scheduler = None
        if values.get("scheduler") is not None:
            from dpcli.runtime.scheduler import connect

            options = {parameter.name: values[parameter.name] for parameter in CLUSTER}
            scheduler = stack.enter_context(connect(options.pop("scheduler"), **options))
        with workers(values["jobs"], scheduler):
            yield
