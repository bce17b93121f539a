"""`run`: every step in turn, into one folder, skipping those that are up to date."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numpy as np
import polars as pl
import typer

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.stored_policy import short_strategy
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.access import restrict
from dpcli.io.atomic import write_bytes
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
from dpcli.steps.compare import CompareSettings, compare
from dpcli.steps.compress import CompressSettings, compress
from dpcli.steps.evaluate import EvaluateSettings, evaluate, require_verdict
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import PlanSettings, plan
from dpcli.steps.prepare import prepare
from dpcli.steps.report import render_report
from dpcli.summary.settings import ClusterSettings
from dpcli.support.evidence import counted_rows


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    prepare: PrepareSettings = field(default_factory=PrepareSettings)
    learn_kernel: KernelSettings = field(default_factory=KernelSettings)
    find_dps: SupportSettings = field(default_factory=SupportSettings)
    fit_q: PolicySettings = field(default_factory=PolicySettings)
    evaluate: EvaluateSettings = field(default_factory=EvaluateSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    compare: CompareSettings = field(default_factory=CompareSettings)
    compress: CompressSettings = field(default_factory=CompressSettings)
    plan: PlanSettings = field(default_factory=PlanSettings)
    report: ReportSettings = field(default_factory=ReportSettings)


Made = TypeVar("Made", Table, Archive)
Chooser = TypeVar("Chooser", bound=FeatureSettings)
Toml = Mapping[str, Any] | None
Folder = str | os.PathLike[str] | None
REPORT = "report.html"
FEATURE_OPTIONS = set(FeatureSettings.model_fields)
# The other options of `evaluate` ask further questions, of the policy and the strategies alone.
OF_EVERY_EVALUATION = FEATURE_OPTIONS | {
    "seed",
    "gamma",
    "horizon",
    "steps_per_day",
    "all_rows",
    "simulator",
}


def run(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: RunSettings | None = None,
    *,
    like: Table | Archive | None = None,
    rules: Toml = None,
    overrides: Toml = None,
    strategies: Mapping[str, Toml] | None = None,
    figures: Folder = None,
    tables: Folder = None,
) -> None:
    """Take the table in the file `source` through every step, into the folder `output`.

    Each file has the bytes that its own command would give it. `rules`, `overrides` and each of
    the named `strategies` are TOML files as `tomllib` reads them. `settings.evaluate.require` is
    applied to the policy last, so the report is there to say why a gate was not met.
    """
    settings = settings or RunSettings()
    cohort = read_extract(source, settings.prepare)
    is_raw = cohort.header.kind in ("table", "extract")
    if not is_raw:
        _refuse_another_preparation(cohort, settings.prepare, like)
    origins = cohort.origins + (like.origins if like else ())
    names = [name for name in RUN_FILES if is_raw or name != COHORT]
    with open_folder(Path(output), RUN_FILES, names, origins) as folder:
        made = _Results(folder)
        if is_raw:  # and the extract is let go
            cohort = made.step(COHORT, prepare, (cohort, settings.prepare, like))
            settings = replace(
                settings,
                learn_kernel=_without_applied(settings.learn_kernel, settings.prepare),
                evaluate=_without_applied(settings.evaluate, settings.prepare),
            )
        made.artifacts[COHORT] = cohort
        scores = _analyse(made, cohort, settings, rules, overrides, strategies or {})
        made.report(settings.report, figures, tables)
    note(f"Done: open {Path(output) / REPORT}")
    require_verdict(scores, settings.evaluate)


def _analyse(
    made: "_Results",
    cohort: Table,
    settings: RunSettings,
    rules: Toml,
    overrides: Toml,
    strategies: Mapping[str, Toml],
) -> Table:
    """Make every file between the cohort and the report, and return the policy's evaluation."""
    has_test_rows, has_sites = _survey(cohort)
    step, asked = made.step, settings.evaluate
    # What `evaluate` fits of usual care is fitted once, and let go before the report is drawn.
    score = partial(step, make=evaluate, shared={})
    basic = EvaluateSettings(**asked.model_dump(include=OF_EVERY_EVALUATION))
    if strategies:  # first, so that a mistake in one shows at once
        own = _changed(asked, always=[], policy_column=[], require=None, all_rows=True)
        score("strategies-evaluation.parquet", inputs=(cohort, strategies, own))
        asked = _changed(asked, versus=None)

    kernel = step("kernel.npz", learn_kernel, (cohort, settings.learn_kernel))
    dps = step("dps.parquet", find_dps, (cohort, kernel, settings.find_dps))
    given = settings.fit_q.model_dump(exclude_unset=True)
    learning = PolicySettings.model_validate({"cross_fit": True} | given)
    policy = step("policy.npz", fit_q, (dps, learning, rules))
    scores = score("evaluation.parquet", inputs=(cohort, {"policy": policy}, asked))
    if short := short_strategy(policy):
        made.text("policy.toml", short.to_toml())
        in_short = _changed(basic, rules_only=True)
        score("rules-evaluation.parquet", inputs=(cohort, {"policy": policy}, in_short))

    clusters = step("clusters.parquet", cluster, (dps, settings.cluster))
    if len(Clustered.of(clusters).clusters):
        by_choice = _changed(basic, choices=True, simulator=None)
        score("choices.parquet", inputs=(clusters, {}, by_choice))
    if has_sites or settings.compare.by:
        step("sites.parquet", compare, (clusters, settings.compare))
    mdp = step("mdp.npz", compress, (clusters, settings.compress))
    chosen = step("plan.npz", plan, (mdp, settings.plan, overrides))
    if has_test_rows:
        score("plan-evaluation.parquet", inputs=(clusters, {"plan": chosen}, basic))
    else:
        note("The table has no test rows, so the plan is untested and stays out of the report.")
    return cast(Table, scores)


def _survey(table: Table) -> tuple[bool, bool]:
    """Say whether the table has test rows, and decisions at several sites."""
    cohort = read_cohort(table)
    cohort.train.require("action", "reward")  # now, not minutes later
    sites = np.unique(cohort.trajectories.site[counted_rows(cohort)])
    return not cohort.is_train.all(), len(sites) > 1


def _changed(settings: EvaluateSettings, **changes: Any) -> EvaluateSettings:
    return settings.model_copy(update=changes)


@dataclass(frozen=True)
class _Results:
    """The artifacts of this run so far, by file name."""

    folder: RunFolder
    artifacts: dict[str, Table | Archive] = field(default_factory=dict)

    def step(
        self, name: str, make: Callable[..., Made], inputs: Sequence[Any], **aids: Any
    ) -> Made:
        """Return `make(*inputs)`, from the folder if it is there and into the folder if not.

        `aids` save time, and change no result.
        """
        key, command = _key(name, inputs), make.__name__.replace("_", "-")
        if path := self.folder.find(name, key):
            note(f"[{command}] {name} is up to date.")
            made = storage.read(path)
            made.origins = tuple(self.folder.origins)
            if made.is_patient_level:
                restrict(path, self.folder.origins)
            if isinstance(made, Table) and isinstance(inputs[0], Table):
                made.frame = _sharing_columns(made.frame, inputs[0].frame)
        else:
            note(f"[{command}] {name}")
            made = make(*inputs, **aids)
            self.folder.add(name, key, partial(storage.write, made))
        self.artifacts[name] = made
        return cast(Made, made)

    def text(self, name: str, text: str) -> None:
        if not self.folder.find(name, key := _key(name, [text])):
            origins = self.folder.origins
            self.folder.add(name, key, lambda path: write_bytes(path, text.encode(), origins))

    def report(self, settings: ReportSettings, figures: Folder, tables: Folder) -> None:
        results = list(self.artifacts.values())
        key = _key(REPORT, [results, settings])
        if figures is tables is None and self.folder.find(REPORT, key):
            note(f"[report] {REPORT} is up to date.")
            return
        note(f"[report] {REPORT}")
        page = render_report(results, settings)
        if figures is not None:
            page.write_figures(Path(figures))
        if tables is not None:
            page.write_tables(Path(tables))
        self.folder.add(REPORT, key, page.write)


def _sharing_columns(stored: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Hold once what a step only passed on, as a run that starts afresh does."""
    common = (column for column in earlier if column.name in stored.columns)
    return stored.with_columns(c for c in common if c.equals(stored[c.name], check_dtypes=True))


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
    strategy: Annotated[
        list[Path] | None, typer.Option(help="Treatment rules to evaluate too (repeatable).")
    ] = None,
    figures: Annotated[Path | None, typer.Option(help="Also save the figures here.")] = None,
    tables: Annotated[Path | None, typer.Option(help="Also save a paper's tables here.")] = None,
) -> None:
    """It runs prepare (unless the table is prepared), learn-kernel, find-dps, fit-q, evaluate,
    cluster, compare (where there are sites), compress, plan and report. Listed below are the
    options of prepare. Those of the later steps, such as --delta, --method, --gamma, --clusters
    and --require, are accepted too.

    Example: dpcli run extract.csv --id stay --time hour --dose fluid --lag 1 --death died -o out
    """

    strategies = {path.stem: read_toml(path) for path in strategy or []}
    if len(strategies) < len(strategy or []):
        raise InputError("two --strategy files have the same name; rename one")
    run(
        table,
        output,
        settings,
        like=storage.read(like) if like else None,
        rules=read_toml(rules) if rules else None,
        overrides=read_toml(overrides) if overrides else None,
        strategies=strategies,
        figures=figures,
        tables=tables,
    )
