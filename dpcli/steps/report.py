"""`report`: one page that shows an analysis to clinicians."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from dpcli.io import storage
from dpcli.io.access import Origin
from dpcli.io.atomic import write_bytes
from dpcli.io.containers import MIN_PATIENTS, Archive, Table
from dpcli.io.spreadsheet import as_delimited
from dpcli.report.charts import list_charts
from dpcli.report.contents import Contents, summarise
from dpcli.report.drawing import Chart, house_style, render
from dpcli.report.page import build_page
from dpcli.report.results import gather
from dpcli.report.settings import ReportSettings
from dpcli.report.tables import PaperTable, paper_tables
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note, silenced, stage
from dpcli.runtime.text import printable
from dpcli.steps import RUN_FILES, STEPS
from dpcli.steps.options import Output

FIGURE_FORMATS = ("pdf", "png", "svg")
BYTE_ORDER_MARK = "\ufeff".encode()  # without it, Excel misreads whatever is not ASCII


@dataclass(frozen=True, eq=False)
class Report:
    html: str
    contents: Contents  # its numbers, after suppression
    charts: list[Chart]
    tables: dict[str, PaperTable]
    settings: ReportSettings
    origins: tuple[Origin, ...]

    def write(self, target: str | os.PathLike[str]) -> None:
        """Write the page to a file, atomically, or to standard output if `target` is `-`."""
        self._write(Path(target), self.html.encode())

    def write_figures(self, folder: str | os.PathLike[str]) -> None:
        """Save each figure in `folder`, which is made if need be."""
        _make(folder)
        formats = [self.settings.figure_format] if self.settings.figure_format else FIGURE_FORMATS
        with house_style(), stage("Saving the figures", len(self.charts)) as advance:
            for chart in self.charts:
                for suffix in formats:
                    self._write(
                        Path(folder, f"{chart.name}.{suffix}"), render(chart.figure, suffix)
                    )
                advance()

    def write_tables(self, folder: str | os.PathLike[str]) -> None:
        """Save each of a paper's tables as CSV in `folder`, which is made if need be."""
        _make(folder)
        for table in self.tables.values():
            # Two actions can be given one name, which a frame's columns cannot.
            rows = [
                [printable(cell) or None for cell in row] for row in (table.columns, *table.rows)
            ]
            schema = {str(place): pl.String for place in range(len(table.columns))}
            text = as_delimited(pl.DataFrame(rows, schema, orient="row")).partition(b"\n")[2]
            self._write(Path(folder, f"{table.name}.csv"), BYTE_ORDER_MARK + text)

    def _write(self, target: Path, payload: bytes) -> None:
        # With less suppression, a page can describe single patients.
        write_bytes(target, payload, self.origins, private=self.settings.min_count < MIN_PATIENTS)


def _make(folder: str | os.PathLike[str]) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None


def render_report(
    artifacts: Sequence[Table | Archive], settings: ReportSettings | None = None
) -> Report:
    """Describe whichever of one analysis's artifacts are given, with any evaluations."""
    settings = settings or ReportSettings()
    results = gather(artifacts, settings, list(STEPS))
    with stage("Drawing the report"), silenced():
        contents = summarise(results)
        charts, tables = list_charts(contents), paper_tables(contents)
        html = build_page(contents, charts, tables, list(STEPS))
    kinds = ", ".join(dict.fromkeys(file.header.kind for file in results.files))
    hidden = (
        f"counts under {settings.min_count} are hidden"
        if settings.min_count > 1
        else "small counts are NOT hidden"
    )
    note(f"The report covers {kinds}; {hidden}.")
    origins = tuple(origin for artifact in artifacts for origin in artifact.origins)
    return Report(html, contents, charts, tables, settings, origins)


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
    tables: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also save a paper's tables in this folder, as CSV."),
    ] = None,
) -> None:
    """Example: dpcli report out -o report.html --figures figures --tables tables"""
    page = render_report(
        [storage.read(path) for source in sources for path in _files(source)], settings
    )
    if figures:
        page.write_figures(figures)
    if tables:
        page.write_tables(tables)
    page.write(output)  # last, so that Make never sees it newer than a missing figure


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    stored = [source / name for name in RUN_FILES if name.endswith((".parquet", ".npz"))]
    found = [path for path in stored if path.is_file()]
    if not found:
        raise InputError(f"the folder {source} holds none of the files that `dpcli run` writes")
    return found
