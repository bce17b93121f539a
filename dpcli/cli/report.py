from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.errors import InputError
from dpcli.settings.report import ReportSettings


def report(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE_OR_FOLDER...",
            help="Artifacts of one analysis, a folder that `run` filled, or - for standard input.",
        ),
    ],
    output: Output,
    settings: ReportSettings,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure in this folder.")
    ] = None,
) -> None:
    """Write one self-contained HTML page that shows an analysis to clinicians.

    Example: dpcli report out -o report.html --figures figures
    """
    from dpcli.api.report import report
    from dpcli.data import storage

    page = report([storage.read(path) for source in sources for path in _files(source)], settings)
    if figures:
        page.write_figures(figures)
    page.write(output)  # last, so that Make never sees it newer than a missing figure


def _files(source: Path) -> list[Path]:
    from dpcli.data.folder import FILES, REPORT

    if not source.is_dir():
        return [source]
    found = [source / name for name in FILES if name != REPORT and (source / name).is_file()]
    if not found:
        raise InputError(f"the folder {source} holds none of the files that `dpcli run` writes")
    return found
