from pathlib import Path
from typing import Annotated

import typer

from dpcli.cli.options import Output
from dpcli.data.atomic import PIPE, require_writable, write_bytes
from dpcli.errors import InputError
from dpcli.settings.sweep import SweepSettings


def sweep(
    output: Output,
    settings: SweepSettings,
    table: Annotated[
        Path | None,
        typer.Argument(metavar="[TABLE]", help="Transition table, or - for standard input."),
    ] = None,
    kernel: Annotated[
        Path | None, typer.Option(help="Use this kernel, instead of learning one per seed.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Plot to write: .png, .svg or .pdf.  [default: the output, as .png]"),
    ] = None,
) -> None:
    """Try a grid of similarities, precedent counts and methods, over several seeds.

    Example: dpcli sweep --simulator sepsis --delta 0.5 --delta 0.9 --method fqi-mask -o s.parquet
    """
    from dpcli.api.sweep import sweep
    from dpcli.api.sweep_plot import sweep_plot
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    rows = read_table(table) if table else None
    similarity = storage.read_archive(kernel, "kernel") if kernel else None
    plot = _plot_path(plot, output)
    if plot:
        require_writable(
            plot, [at for given in (rows, similarity) if given for at in given.origins]
        )
    result = sweep(rows, settings, similarity)
    if plot:
        write_bytes(plot, sweep_plot(result, plot.suffix[1:].lower()))
    storage.write(result, output)  # last, so that Make never sees it newer than a missing plot


def _plot_path(plot: Path | None, output: Path) -> Path | None:
    if plot is None:
        is_file = output != PIPE and (output.is_file() or not output.exists())
        plot = output.with_suffix(".png") if is_file else None
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or plot == output):
        raise InputError("--plot must end in .png, .svg or .pdf, and differ from the output")
    return plot
