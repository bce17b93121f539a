"""`report`: one page that shows an analysis to clinicians."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from dpcli.io import storage
from dpcli.io.atomic import write_bytes
from dpcli.io.containers import Archive, Table
from dpcli.report.drawing import Chart, house_style, render
from dpcli.report.results import gather
from dpcli.report.settings import ReportSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note, silenced, stage
from dpcli.steps import RUN_FILES
from dpcli.steps.options import Output
from dpcli.steps.recommend import policy_adviser

FIGURE_FORMATS = ("pdf", "png", "svg")


@dataclass(frozen=True, eq=False)
class Report:
    html: str
    charts: list[Chart]
    settings: ReportSettings
    origins: tuple[os.stat_result, ...]

    def write(self, target: str | os.PathLike[str]) -> None:
        """Write the page to a file, atomically, or to standard output if `target` is `-`."""
        self._write(Path(target), self.html.encode())

    def write_figures(self, folder: str | os.PathLike[str]) -> None:
        """Save each figure of the page in `folder`, which is made if need be."""
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
        formats = [self.settings.figure_format] if self.settings.figure_format else FIGURE_FORMATS
        with house_style(), stage("Saving the figures", len(self.charts)) as advance:
            for chart in self.charts:
                for suffix in formats:
                    self._write(
                        Path(folder, f"{chart.name}.{suffix}"), render(chart.figure, suffix)
                    )
                advance()

    def _write(self, target: Path, payload: bytes) -> None:
        # With suppression off, a page can describe single patients.
        write_bytes(target, payload, self.origins, private=self.settings.min_count <= 1)


def render_report(
    artifacts: Sequence[Table | Archive], settings: ReportSettings | None = None
) -> Report:
    """Describe whichever of one analysis's artifacts are given, at most one of each kind."""
    settings = settings or ReportSettings()
    results = gather(artifacts, settings)
    policy = results.artifacts.get("policy")
    adviser = policy_adviser(policy) if isinstance(policy, Archive) else None
    with house_style(), stage("Drawing the report"), silenced():
        from dpcli.report.page import build_page  # matplotlib is first imported in the house style

        html, charts = build_page(results, adviser)
    hidden = (
        f"counts under {settings.min_count} are hidden"
        if settings.min_count > 1
        else "small counts are NOT hidden"
    )
    note(f"The report covers {', '.join(results.artifacts)}, in {len(charts)} figures; {hidden}.")
    origins = tuple(origin for artifact in artifacts for origin in artifact.origins)
    return Report(html, charts, settings, origins)


def command(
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
    """Example: dpcli report out -o report.html --figures figures"""

    page = render_report(
        [storage.read(path) for source in sources for path in _files(source)], settings
    )
    if figures:
        page.write_figures(figures)
    page.write(output)  # last, so that Make never sees it newer than a missing figure


def _files(source: Path) -> list[Path]:

    if not source.is_dir():
        return [source]
    stored = [source / name for name in RUN_FILES if not name.endswith(".html")]
    found = [path for path in stored if path.is_file()]
    if not found:
        raise InputError(f"the folder {source} holds none of the files that `dpcli run` writes")
    return found
