"""`run`: every step in turn, into one folder, skipping those that are up to date."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import typer

from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.atomic import restrict
from dpcli.io.containers import Archive, Table
from dpcli.io.folder import COHORT, RunFolder, open_folder
from dpcli.io.sources import read_extract
from dpcli.io.toml import read_toml
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.report.settings import ReportSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.installation import code_digest
from dpcli.runtime.progress import note
from dpcli.runtime.settings import FeatureSettings, Settings, flag
from dpcli.steps import RUN_FILES
from dpcli.steps.cluster import cluster
from dpcli.steps.compress import CompressSettings, compress
from dpcli.steps.evaluate import EvaluateSettings, evaluate, require_verdict
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import PlanSettings, plan
from dpcli.steps.prepare import prepare
from dpcli.steps.report import render_report
from dpcli.summary.settings import ClusterSettings


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    prepare: PrepareSettings = field(default_factory=PrepareSettings)
    learn_kernel: KernelSettings = field(default_factory=KernelSettings)
    find_dps: SupportSettings = field(default_factory=SupportSettings)
    fit_q: PolicySettings = field(default_factory=PolicySettings)
    evaluate: EvaluateSettings = field(default_factory=EvaluateSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    compress: CompressSettings = field(default_factory=CompressSettings)
    plan: PlanSettings = field(default_factory=PlanSettings)
    report: ReportSettings = field(default_factory=ReportSettings)


Made = TypeVar("Made", Table, Archive)
Chooser = TypeVar("Chooser", bound=FeatureSettings)
Toml = Mapping[str, Any] | None
REPORT = "report.html"
FEATURE_OPTIONS = set(FeatureSettings.model_fields)


def run(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: RunSettings | None = None,
    *,
    like: Table | Archive | None = None,
    rules: Toml = None,
    overrides: Toml = None,
    figures: str | os.PathLike[str] | None = None,
) -> None:
    """Take the table in the file `source` through every step, into the folder `output`.

    Each file has the bytes that its own command would give it. `settings.evaluate.require` is
    applied last, so the report is there to say why a gate was not met.
    """
    settings = settings or RunSettings()
    cohort = read_extract(source, settings.prepare)
    is_raw = cohort.header.kind == "table"
    if not is_raw:
        _refuse_another_preparation(cohort, settings.prepare, like)
    origins = cohort.origins + (like.origins if like else ())
    with open_folder(
        Path(output), RUN_FILES, RUN_FILES if is_raw else RUN_FILES[1:], origins
    ) as folder:
        if is_raw:
            cohort = _step(folder, COHORT, prepare, cohort, settings.prepare, like)
            settings = replace(
                settings,
                learn_kernel=_without_applied(settings.learn_kernel, settings.prepare),
                evaluate=_without_applied(settings.evaluate, settings.prepare),
            )
        read_cohort(cohort).train.require("action", "reward")  # now, not minutes later
        step = partial(_step, folder)
        kernel = step("kernel.npz", learn_kernel, cohort, settings.learn_kernel)
        dps = step("dps.parquet", find_dps, cohort, kernel, settings.find_dps)
        policy = step("policy.npz", fit_q, dps, settings.fit_q, rules)
        scores = step("evaluation.parquet", evaluate, cohort, {"policy": policy}, settings.evaluate)
        clusters = step("clusters.parquet", cluster, dps, settings.cluster)
        mdp = step("mdp.npz", compress, clusters, settings.compress)
        chosen = step("plan.npz", plan, mdp, settings.plan, overrides)
        results = (cohort, kernel, dps, policy, scores, clusters, mdp, chosen)
        _report(folder, results, settings.report, figures)
    note(f"Done: open {Path(output) / REPORT}")
    require_verdict(scores, settings.evaluate)


def _refuse_another_preparation(
    table: Table, asked: PrepareSettings, like: Table | Archive | None
) -> None:
    """Options that agree with the table are let through: one --config may serve both commands."""
    given = asked.model_dump(mode="json", exclude_unset=True, exclude={*FEATURE_OPTIONS, "seed"})
    differing = [flag(key) for key in given if given[key] != table.header.settings.get(key)]
    if like is not None and storage.digest(like) != table.header.inputs.get("like"):
        differing.append("--like")
    if differing:
        raise InputError(
            f"the table has been prepared already, so {', '.join(differing)} cannot apply; "
            "give `run` the raw extract"
        )


def _without_applied(settings: Chooser, applied: PrepareSettings) -> Chooser:
    """Drop a choice of features that `prepare` has already made."""
    same = {key for key in FEATURE_OPTIONS if getattr(settings, key) == getattr(applied, key)}
    return type(settings)(**settings.model_dump(exclude_unset=True, exclude=same))


def _step(folder: RunFolder, name: str, make: Callable[..., Made], *arguments: Any) -> Made:
    """Return `make(*arguments)`, from the folder if it is there and into the folder if not."""
    key, command = _key(name, arguments), make.__name__.replace("_", "-")
    if path := folder.find(name, key):
        note(f"[{command}] {name} is up to date.")
        stored = storage.read(path)
        stored.origins = tuple(folder.origins)
        if stored.is_patient_level:
            restrict(path, folder.origins)
        return cast(Made, stored)
    note(f"[{command}]")
    made = make(*arguments)
    folder.add(name, key, partial(storage.write, made))
    return made


def _report(
    folder: RunFolder,
    results: Sequence[Table | Archive],
    settings: ReportSettings,
    figures: str | os.PathLike[str] | None,
) -> None:
    key = _key(REPORT, [results, settings])
    if figures is None and folder.find(REPORT, key):
        note(f"[report] {REPORT} is up to date.")
        return
    note("[report]")
    page = render_report(results, settings)
    if figures is not None:
        page.write_figures(Path(figures))
    folder.add(REPORT, key, page.write)


def _key(name: str, arguments: Sequence[Any]) -> str:
    text = json.dumps([code_digest(), name, arguments], default=_identity)
    return hashlib.sha256(text.encode()).hexdigest()


def _identity(argument: Any) -> Any:
    if isinstance(argument, Table | Archive):
        return storage.digest(argument)
    return argument.model_dump(mode="json") if isinstance(argument, Settings) else repr(argument)


def command(
    table: Annotated[
        Path,
        typer.Argument(metavar="TABLE", help="Extract or prepared table, or - for standard input."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder to write.")],
    settings: RunSettings,
    like: Annotated[
        Path | None, typer.Option(help="Artifact whose recipe prepare follows.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(help="Contraindications, for fit-q.")] = None,
    overrides: Annotated[Path | None, typer.Option(help="Experts' overrides, for plan.")] = None,
    figures: Annotated[Path | None, typer.Option(help="Also save the figures here.")] = None,
) -> None:
    """It runs prepare (unless the table is prepared), learn-kernel, find-dps, fit-q, evaluate,
    cluster, compress, plan and report. Listed below are the options of prepare. Those of the later
    steps, such as --delta, --method, --gamma, --clusters and --require, are accepted too.

    Example: dpcli run extract.csv --id stay_id --time hour --dose fluid_ml --death died -o out
    """

    run(
        table,
        output,
        settings,
        like=storage.read(like) if like else None,
        rules=read_toml(rules) if rules else None,
        overrides=read_toml(overrides) if overrides else None,
        figures=figures,
    )
