"""`dpcli run`."""

from pathlib import Path
from typing import Annotated

import typer

from dpcli.settings.cluster import ClusterSettings
from dpcli.settings.compress import CompressSettings
from dpcli.settings.evaluate import EvaluateSettings
from dpcli.settings.find_dps import SupportSettings
from dpcli.settings.fit_q import PolicySettings
from dpcli.settings.learn_kernel import KernelSettings
from dpcli.settings.plan import PlanSettings
from dpcli.settings.prepare import PrepareSettings
from dpcli.settings.report import ReportSettings
from dpcli.settings.run import RunSettings


def run(
    table: Annotated[
        Path,
        typer.Argument(metavar="TABLE", help="Extract or prepared table, or - for standard input."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder to write.")],
    prepare: PrepareSettings,
    learn_kernel: KernelSettings,
    find_dps: SupportSettings,
    fit_q: PolicySettings,
    evaluate: EvaluateSettings,
    cluster: ClusterSettings,
    compress: CompressSettings,
    plan: PlanSettings,
    report: ReportSettings,
    like: Annotated[
        Path | None, typer.Option(help="Artifact whose recipe prepare follows.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(help="Contraindications, for fit-q.")] = None,
    overrides: Annotated[Path | None, typer.Option(help="Experts' overrides, for plan.")] = None,
    figures: Annotated[Path | None, typer.Option(help="Also save the figures here.")] = None,
) -> None:
    """Go from an extract to a report, skipping the steps that are up to date.

    It runs prepare (unless the table is prepared), learn-kernel, find-dps, fit-q, evaluate,
    cluster, compress, plan and report. Listed below are the options of prepare. Those of the later
    steps, such as --delta, --method, --gamma, --clusters and --require, are accepted too.

    Example: dpcli run extract.csv --id stay_id --time hour --dose fluid_ml --death died -o out
    """
    from dpcli.api.run import run
    from dpcli.data import storage
    from dpcli.data.toml import read_toml

    settings = RunSettings(
        prepare=prepare,
        learn_kernel=learn_kernel,
        find_dps=find_dps,
        fit_q=fit_q,
        evaluate=evaluate,
        cluster=cluster,
        compress=compress,
        plan=plan,
        report=report,
    )
    run(
        table,
        output,
        settings,
        like=storage.read(like) if like else None,
        rules=read_toml(rules) if rules else None,
        overrides=read_toml(overrides) if overrides else None,
        figures=figures,
    )
