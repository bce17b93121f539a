from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.errors import InputError
from dpcli.settings.evaluate import EvaluateSettings


def evaluate(
    output: Output,
    settings: EvaluateSettings,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="TABLE",
            help="Transition table, or - for standard input. Optional with --simulator.",
        ),
    ] = None,
    policy: Annotated[
        list[Path] | None, typer.Option(help="Policy or plan to score (repeatable).")
    ] = None,
) -> None:
    """Estimate whether policies beat usual care, on patients they were not trained on.

    Example: dpcli evaluate cohort.parquet --policy policy.npz -o evaluation.parquet
    """
    from dpcli.api.evaluate import evaluate, require_verdict
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    paths = policy or []
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--policy names the same file twice")
    rows = read_table(table) if table else None
    archives = [storage.read_archive(path, "policy", "plan") for path in paths]
    evaluation = evaluate(rows, dict(zip(_names(paths), archives, strict=True)), settings)
    storage.write(evaluation, output)
    require_verdict(evaluation, settings)


def _names(paths: list[Path]) -> list[str]:
    """Name policies after their files, and number namesakes: an artifact holds no paths."""
    stems = [path.stem for path in paths]
    return [
        stem if stems.count(stem) == 1 else f"{stem} ({stems[: position + 1].count(stem)})"
        for position, stem in enumerate(stems)
    ]
