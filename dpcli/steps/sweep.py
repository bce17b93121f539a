"""`sweep`: how the decision points and the policy's value depend on δ, n and the method."""

from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.answering import true_rows
from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.stored_policy import policy_adviser
from dpcli.artifacts.sweep import SweepSummary, Swept, seed_means
from dpcli.artifacts.true_value import true_value
from dpcli.cohort.transitions import read_cohort
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Finding
from dpcli.io import storage
from dpcli.io.atomic import PIPE, require_writable, write_bytes
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.kernel.settings import KernelSettings
from dpcli.policy.learning import Regressor
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks
from dpcli.runtime.progress import note, silenced, stage
from dpcli.runtime.settings import FeatureSettings, flag
from dpcli.simulators.settings import SampleSettings, SimulateSettings, WorldName, WorldSettings
from dpcli.simulators.truth import TrueValue
from dpcli.simulators.worlds import ROLES, make_world
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from dpcli.steps.find_dps import MIN_DISAGREEMENT, MIN_NEIGHBORS, SupportSettings, find_dps
from dpcli.steps.fit_q import Method, PolicySettings, RegressorName, fit_q, shared_regressor
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.options import Output
from dpcli.steps.prepare import prepare
from dpcli.steps.simulate import simulate
from dpcli.support.marks import training_precedents
from dpcli.support.rule import choose_delta


class SweepSettings(SampleSettings, FeatureSettings):
    delta: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        default=[],
        description="Least similarity of a neighbour (repeatable). By default, five radii from a "
        "quarter to four times the one chosen from the data.",
    )
    min_neighbors: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(
        default=[MIN_NEIGHBORS],
        min_length=1,
        description="Neighbouring patients that make an action safe (repeatable).",
    )
    min_disagreement: float = Field(
        default=MIN_DISAGREEMENT, ge=0, lt=1, description="As for `find-dps`."
    )
    method: list[Method] = Field(
        default=["cautious"], min_length=1, description="Method of `fit-q` (repeatable)."
    )
    regressor: RegressorName = Field(default="auto", description="Regressor of `fit-q`.")
    gamma: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Discount per step. By default the simulator's, or else that of `fit-q`.",
    )
    seeds: int = Field(
        default=3, ge=1, le=1000, description="Repeat with this many seeds, from --seed on."
    )
    simulator: WorldName | None = Field(
        default=None,
        description="Score by true value in this world. Without a table, each seed simulates one.",
    )
    rollouts: int = Field(
        default=2000, ge=2, le=1_000_000, description="Trajectories per value that is not exact."
    )


RADII = (4.0, 2.0, 1.0, 0.5, 0.25)
# Where states repeat, the chosen radius is 0 and its multiples would all be the same cell.
DISCRETE_DELTAS = (0.0, 0.5, 0.7, 0.9, 1.0)
IGNORE_SAFE_SETS = ("fqi", "bcq")
CELL = {
    "seed": pl.Int64,
    "radius": pl.Float64,
    "delta": pl.Float64,
    "min_neighbors": pl.Int64,
    "method": pl.String,
    "share_decision_points": pl.Float64,
    "share_unsupported": pl.Float64,
}
SCORES = (
    *("estimator", "value", "value_lower", "value_upper", "usual_care_value"),
    *("gain", "gain_lower", "gain_upper", "ess", "verdict"),
)

Row = dict[str, Any]
Support = tuple[float, int, float]  # δ, n, and how far a thin neighbourhood may lower δ
Grid = list[tuple[float | None, Support]]  # each with its multiple of the chosen radius, if any
Key = tuple[Method, Support | None]  # all that a policy depends on, within a seed


@dataclass(frozen=True, eq=False)
class _Trial:
    """What the cells of one seed share."""

    seed: int
    table: Table
    kernel: Archive
    min_disagreement: float

    def marked(self, support: Support) -> Table:
        delta, n, least = support
        settings = SupportSettings(
            delta=delta,
            min_neighbors=n,
            min_delta=least,
            min_disagreement=self.min_disagreement,
            seed=self.seed,
        )
        return find_dps(self.table, self.kernel, settings)


def sweep(table: Table | None, settings: SweepSettings, kernel: Archive | None = None) -> Table:
    """Return a row per seed, δ, n and method. `table` may be None with `settings.simulator`.

    Each seed learns its own kernel unless one is given.
    """
    _check(table, settings)
    if settings.simulator and settings.gamma is None:
        gamma = make_world(settings.simulator, WorldSettings()).gamma
        settings = settings.model_copy(update={"gamma": gamma})
    seeds = range(settings.seed, settings.seed + settings.seeds)
    rows = []
    with stage("Learning the kernels"), silenced():
        trials = map_blocks(_start, seeds, table, kernel, settings, title="Learning the kernels")
    with stage("Sweeping each seed", len(trials)) as advance:
        for trial, grid in zip(trials, _grids(trials, settings), strict=True):
            with silenced():
                rows += _rows(trial, grid, settings)
            advance()
    schema = CELL | {name: Finding.frame([]).schema[name] for name in SCORES}
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in schema}, schema)
    _describe(frame, is_estimate=settings.simulator is None)
    inputs = {role: given for role, given in (("table", table), ("kernel", kernel)) if given}
    return Swept(
        source=source_of(table) if table else None,
        similarity=LearnedKernel.of(kernel) if kernel else None,
        summary=SweepSummary(settings.seeds, len(frame) // settings.seeds),
    ).table(frame, settings, inputs)


def _check(table: Table | None, settings: SweepSettings) -> None:
    if settings.seed + settings.seeds > 2**31:
        raise InputError("--seed plus --seeds must stay below 2^31")
    if table is None:
        if settings.simulator is None:
            raise InputError("give a transition table to sweep on, or --simulator")
        return
    if idle := [flag(name) for name in _given(settings, SampleSettings) if name != "seed"]:
        raise InputError(f"with a table nothing is simulated, so leave out {', '.join(idle)}")
    cohort = read_cohort(table)
    cohort.require("action", "reward")
    if settings.simulator is None and cohort.is_train.all():
        raise InputError(
            "the table has no test rows to estimate values on; run `dpcli prepare` to split it"
        )


def _given(settings: SweepSettings, group: type[Any]) -> dict[str, Any]:
    return settings.model_dump(include=set(group.model_fields), exclude_defaults=True)


def _start(
    seed: int, table: Table | None, kernel: Archive | None, settings: SweepSettings
) -> _Trial:
    if table is None:
        options = _given(settings, SampleSettings) | {"world": settings.simulator, "seed": seed}
        table = simulate(SimulateSettings.model_validate(options))
        if settings.simulator in ROLES:
            table = prepare(table, PrepareSettings(**ROLES[settings.simulator], test_share=0))
    if kernel is None:
        kernel = learn_kernel(table, KernelSettings(seed=seed, **_given(settings, FeatureSettings)))
    return _Trial(seed, table, kernel, settings.min_disagreement)


def _rows(trial: _Trial, grid: Grid, settings: SweepSettings) -> list[Row]:
    """Fit and score each distinct policy once, however many cells it stands in."""
    methods = list(dict.fromkeys(settings.method))
    supports = list(dict.fromkeys(support for _, support in grid))
    owner: dict[Key, Support] = {}
    for support, method in product(supports, methods):
        owner.setdefault(_key(method, support, settings), support)
    blocks = [(one, [key for key in owner if owner[key] == one]) for one in supports]
    regressor = _shared_regressor(trial, supports[0], settings)
    fitted = map_blocks(_fit, blocks, trial, regressor, settings, title="Fitting")
    shares = dict(zip(supports, (found for found, _ in fitted), strict=True))
    policies = {key: policy for _, some in fitted for key, policy in some.items()}
    scores = dict(zip(policies, _score(list(policies.values()), trial, settings), strict=True))
    return [
        scores[_key(method, support, settings)]
        | shares[support]
        | {"seed": trial.seed, "radius": radius, "method": method}
        for (radius, support), method in product(grid, methods)
    ]


def _grids(trials: list[_Trial], settings: SweepSettings) -> list[Grid]:
    counts = sorted(set(settings.min_neighbors))
    chosen = [] if settings.delta else [_chosen_deltas(trial, counts) for trial in trials]
    if settings.delta or any(1 in by_count.values() for by_count in chosen):
        deltas = sorted(set(settings.delta or DISCRETE_DELTAS))
        return [[(None, (delta, n, 1.0)) for n in counts for delta in deltas] for _ in trials]
    floors = [LearnedKernel.of(trial.kernel).least_similarity for trial in trials]
    return [
        [(r, (delta ** (r**2), n, least)) for n, delta in by_count.items() for r in RADII]
        for by_count, least in zip(chosen, floors, strict=True)
    ]


def _chosen_deltas(trial: _Trial, counts: list[int]) -> dict[int, float]:
    train = read_cohort(trial.table).train
    precedents = training_precedents(train, LearnedKernel.of(trial.kernel).kernel)
    return {n: choose_delta(precedents, n, np.random.default_rng(trial.seed)) for n in counts}


def _key(method: Method, support: Support, settings: SweepSettings) -> Key:
    is_free = method in IGNORE_SAFE_SETS and settings.regressor != "kernel"
    return method, None if is_free else support


def _shared_regressor(trial: _Trial, support: Support, settings: SweepSettings) -> Regressor | None:
    if settings.regressor == "kernel":
        return None
    # Only cautious asks more of it: the evidence for its gate.
    method = "cautious" if "cautious" in settings.method else settings.method[0]
    return shared_regressor(trial.marked(support), _policy_settings(method, trial, settings))


def _policy_settings(method: Method, trial: _Trial, settings: SweepSettings) -> PolicySettings:
    return PolicySettings(
        method=method, regressor=settings.regressor, gamma=settings.gamma, seed=trial.seed
    )


def _fit(
    block: tuple[Support, list[Key]],
    trial: _Trial,
    regressor: Regressor | None,
    settings: SweepSettings,
) -> tuple[Row, dict[Key, Archive]]:
    support, keys = block
    dps = trial.marked(support)
    policies = {
        key: fit_q(dps, _policy_settings(key[0], trial, settings), regressor=regressor)
        for key in keys
    }
    return asdict(DecisionPoints.of(dps).summary), policies


def _score(policies: list[Archive], trial: _Trial, settings: SweepSettings) -> list[Row]:
    named = {str(position): policy for position, policy in enumerate(policies)}
    if settings.simulator:
        truths = map_blocks(_truth, policies, trial.seed, settings, title="Scoring")
        found = true_rows(dict(zip(named, truths, strict=True)), Endpoint("reward", "reward"))
        return list(map(vars, found))
    evaluation = evaluate(trial.table, named, EvaluateSettings(seed=trial.seed))
    return [vars(row) for row in Finding.read(evaluation.frame) if row.is_headline]


def _truth(policy: Archive, seed: int, settings: SweepSettings) -> TrueValue:
    assert settings.simulator
    adviser = policy_adviser(policy)
    return true_value(settings.simulator, adviser, policy, seed=seed, n_rollouts=settings.rollouts)


def _describe(frame: pl.DataFrame, *, is_estimate: bool) -> None:
    means = seed_means(frame)
    axis, kind = means.columns[0], "Estimated" if is_estimate else "True"
    if n_missing := frame["value"].null_count():
        note(f"{n_missing} of {len(frame)} policies are too far from usual care to be estimated.")
    if (means := means.drop_nulls("value")).is_empty():
        return
    note(
        f"{kind} values, as means over {frame['seed'].n_unique()} seeds; "
        f"usual care has {means['usual_care_value'][0]:.3f}."
    )
    for (method,), cells in means.group_by("method", maintain_order=True):
        best = cells.row(cells["value"].arg_max() or 0, named=True)
        note(
            f"{method}: from {min(cells['value']):.3f} to {best['value']:.3f}, the highest at "
            f"{axis} {best[axis]:g} and --min-neighbors {best['min_neighbors']}."
        )
    if is_estimate:
        note("The highest of many estimates is too high: confirm any choice on new patients.")


def command(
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
    """Example: dpcli sweep --simulator sepsis --delta 0.5 --delta 0.9 -o s.parquet"""

    rows = read_table(table) if table else None
    similarity = storage.read_archive(kernel, "kernel") if kernel else None
    plot = _plot_path(plot, output)
    if plot:
        require_writable(
            plot, [at for given in (rows, similarity) if given for at in given.origins]
        )
    result = sweep(rows, settings, similarity)
    if plot:
        from dpcli.report.figures.sweep import sweep_plot

        write_bytes(plot, sweep_plot(result, plot.suffix[1:].lower()))
    storage.write(result, output)  # last, so that Make never sees it newer than a missing plot


def _plot_path(plot: Path | None, output: Path) -> Path | None:
    if plot is None:
        is_file = output != PIPE and (output.is_file() or not output.exists())
        plot = output.with_suffix(".png") if is_file else None
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or plot == output):
        raise InputError("--plot must end in .png, .svg or .pdf, and differ from the output")
    return plot
