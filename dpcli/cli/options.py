"""The options of every command, and the flags that settings stand for."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from dpcli.runtime.settings import Settings, flag


def keyword(
    name: str, annotation: Any, default: Any = inspect.Parameter.empty
) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _option(name: str, kind: Any, description: str, *short: str, **rest: Any) -> inspect.Parameter:
    option = typer.Option(flag(name), *short, help=description, **rest)
    return keyword(name, Annotated[kind, option], False if kind is bool else None)


COMMON = (
    _option("quiet", bool, "Print nothing unless it fails.", "-q"),
    _option("jobs", int | None, "Most threads to use.  [default: one per core]", "-j", ge=1),
)
# For the commands whose blocks of work are worth sending to other machines.
CLUSTER = (
    _option("scheduler", str | None, "Dask scheduler to send the work to.", metavar="ADDRESS"),
    _option("tls_ca_file", Path | None, "Certificate authority of the cluster.", exists=True),
    _option("tls_cert", Path | None, "Certificate to show the cluster.", exists=True),
    _option("tls_key", Path | None, "Private key of that certificate.", exists=True),
    _option("allow_unencrypted", bool, "Let patient data cross the network without TLS."),
)


def flags(settings: type[Settings], *, hidden: bool) -> list[inspect.Parameter]:
    """Return an option for each field, with its help, bounds and default."""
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
        option = typer.Option(names, help=field.description, hidden=hidden, **bounds)
        default = ... if field.is_required() else field.default
        parameters.append(keyword(name, Annotated[field.annotation, option], default))
    return parameters
