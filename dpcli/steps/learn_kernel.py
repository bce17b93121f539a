"""`learn-kernel`: learn which states clinicians treat alike."""

from dataclasses import replace

import numpy as np

from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.kernel import KernelSummary, LearnedKernel
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import quoted
from dpcli.io.containers import MIN_PATIENTS, Archive, Table
from dpcli.io.sources import read_table
from dpcli.kernel.scaling import robust_scale, standardise
from dpcli.kernel.scores import action_scores, action_shares
from dpcli.kernel.screening import forest_importance, screening_sample, thesis_importance
from dpcli.kernel.settings import KernelSettings
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.steps.options import Output, TableArgument
from dpcli.support.evidence import counted_rows
from dpcli.support.relevance import only_charted

HELD_OUT_SHARE = 0.15
FEW_HELD_OUT_PATIENTS = 30
FEWEST_PATIENTS, N_STRETCHES = 5, 20
# More rows than these change the result by less than another seed does.
MOST_FITTING_ROWS, MOST_HELD_OUT_ROWS = 500_000, 20_000
MOST_INFLUENCE_ROWS = 1000
# Training sets the width of the kernel to that over which practice changes; this is half of it.
LEAST_SIMILARITY = 0.5


def learn_kernel(table: Table, settings: KernelSettings) -> Archive:
    """Learn, from the train rows, a similarity under which similar states get similar actions."""
    from dpcli.kernel.machine import find_device

    find_device(settings.device)
    cohort = read_cohort(table)
    train = cohort.train
    train.require("action")
    features = choose_features(cohort, settings)
    names = features.names if settings.indicators else features.clinical
    if not names:
        raise InputError(
            "no feature is left for the kernel; check --features, or give --indicators"
        )
    rng = np.random.default_rng(settings.seed)
    rows, held_out = choose_rows(train, rng)
    idle = only_charted(train, features.clinical, rng)
    if not settings.indicators:
        names = [name for name in names if name not in idle] or names
    importance = _screen(train, names, rows[~held_out], settings, rng)
    # What is already running is part of every decision, however rarely anything is.
    ranked = sorted(importance, key=lambda name: not _is_running(train, name))
    chosen = [name for name in names if name not in ranked[settings.max_features :]]
    kernel, results = _fit(train, chosen, rows, held_out, settings, rng)
    sample = _sample(rows, MOST_INFLUENCE_ROWS, rng)
    influence = kernel.influence(_states(train, chosen, sample))
    summary = replace(
        results,
        n_candidates=len(names),
        only_charted=idle,
        screening=importance,
        weights=dict(zip(chosen, influence.tolist(), strict=True)),
        network=bool(kernel.layers),
    )
    _describe(summary)
    record = LearnedKernel(
        source=source_of(table),
        summary=summary,
        features=features,
        kernel=kernel,
        least_similarity=LEAST_SIMILARITY if summary.n_steps and not settings.indicators else 1.0,
    )
    rare = ["the features' medians"] if train.trajectories.n_patients < MIN_PATIENTS else []
    return record.archive(kernel.to_arrays(), settings, {"table": table}, rare)


def _is_running(train: Cohort, name: str) -> bool:
    feature = train.codebook.describe(name)
    return train.doses is not None and feature.kind == "previous" and not feature.steps_back


def choose_rows(train: Cohort, rng: Rng) -> tuple[Ints, Bools]:
    """Return the rows to learn from, and which of them are held out.

    Whole patients are held out, so that remembering a patient earns nothing.
    """
    if not len(known := np.flatnonzero(counted_rows(train))):
        raise InputError(
            "no train row is both eligible and of known action, so none shows a choice"
        )
    group = _groups(train, known)
    n_groups = group.max() + 1
    held_out = rng.permutation(n_groups)[group] < min(HELD_OUT_SHARE * n_groups, n_groups - 1)
    fitting = _sample(known[~held_out], MOST_FITTING_ROWS, rng)
    rows = np.concatenate([fitting, _sample(known[held_out], MOST_HELD_OUT_ROWS, rng)])
    return rows, np.arange(len(rows)) >= len(fitting)


def _groups(train: Cohort, rows: Ints) -> Ints:
    """Number the rows' patients from 0; with too few of those, stretches of consecutive rows."""
    patients, group = np.unique(train.trajectories.patient[rows], return_inverse=True)
    if len(patients) >= FEWEST_PATIENTS:
        return group
    return np.arange(len(rows)) * min(N_STRETCHES, len(rows)) // len(rows)


def _sample(rows: Ints, most: int, rng: Rng) -> Ints:
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def _states(train: Cohort, names: list[str], rows: Ints) -> Floats:
    """Check every row, a column at a time so that a wide table is never copied whole."""
    return np.stack([train.states([name])[rows, 0] for name in names]).T


def _screen(
    train: Cohort, names: list[str], rows: Ints, settings: KernelSettings, rng: Rng
) -> dict[str, float]:
    """Return each feature's importance, the greatest first; nothing if the table is narrow."""
    if len(names) <= settings.max_features:
        return {}
    thesis = settings.screening == "thesis"
    if not thesis:
        rows = rows[screening_sample(train.trajectories.action[rows], rng)]
    states = _states(train, names, rows)
    standard = standardise(states, *robust_scale(states))
    action = train.trajectories.action[rows]
    if thesis:
        importance = thesis_importance(standard, action, rng)
    else:
        importance = forest_importance(standard, action, _groups(train, rows), rng)
    order = np.lexsort((~standard.any(0), -importance))  # constant features lose a tie
    return {names[position]: float(importance[position]) for position in order}


def _fit(
    cohort: Cohort,
    names: list[str],
    rows: Ints,
    held_out: Bools,
    settings: KernelSettings,
    rng: Rng,
) -> tuple[Kernel, KernelSummary]:
    from dpcli.kernel.training import Examples, train

    states = _states(cohort, names, rows)
    action, site = cohort.trajectories.action[rows], cohort.trajectories.site[rows]
    filled = np.stack([cohort.is_filled(name)[rows] for name in names]).T
    center, scale = robust_scale(states, filled)
    standard = standardise(states, center, scale)
    varies, n_actions = standard.any(0), cohort.trajectories.n_actions
    kernel = Kernel(names, center, scale, varies / np.sqrt(2 * len(names)))
    patient = cohort.trajectories.patient[rows]
    results = KernelSummary(
        n_rows=int((~held_out).sum()),
        n_held_out_rows=int(held_out.sum()),
        n_held_out_patients=len(np.setdiff1d(patient[held_out], patient[~held_out])),
        n_unknown_action=int((cohort.trajectories.action < 0).sum()),
    )
    if n_actions == 1 or not varies.any():
        return kernel, results
    examples = Examples(standard, action, _groups(cohort, rows), held_out, n_actions, site)
    model = train(examples, settings, rng)
    usual = np.log(action_shares(action[~held_out], n_actions))
    baseline = action_scores(np.tile(usual, (held_out.sum(), 1)), action[held_out])
    results = replace(
        results,
        **vars(action_scores(model.held_out_log_probability, action[held_out])),
        baseline_accuracy=baseline.accuracy,
        baseline_log_loss=baseline.log_loss,
        n_steps=model.n_steps,
        converged=model.converged,
    )
    return replace(kernel, weights=model.weights * varies, layers=model.layers), results


def _describe(summary: KernelSummary) -> None:
    weights = sorted(summary.weights.items(), key=lambda item: -item[1])
    if idle := [name for name in summary.only_charted if name not in summary.weights]:
        note(f"Left out as often unmeasured, and no guide to the action: {quoted(idle)}")
    if summary.screening:
        note(f"Screening kept {len(weights)} of {summary.n_candidates} features.")
    if summary.n_unknown_action:
        note(f"Left out {summary.n_unknown_action:,} rows whose action is unknown.")
    if summary.log_loss is None or summary.baseline_log_loss is None:
        note("The action or every feature is constant, so the weights are equal, not learned.")
        return
    note("Weights: " + ", ".join(f"{name} {weight:.2g}" for name, weight in weights) + ".")
    n_patients = summary.n_held_out_patients
    whose = f" of {n_patients:,} patients" if n_patients > 1 else ""
    auc = "undefined" if summary.auc is None else f"{summary.auc:.3f}"
    note(
        f"On {summary.n_held_out_rows:,} held-out rows{whose}: accuracy "
        f"{summary.accuracy:.3f}, log-loss {summary.log_loss:.3f}, AUC {auc} (ignoring the "
        f"state: accuracy {summary.baseline_accuracy:.3f}, "
        f"log-loss {summary.baseline_log_loss:.3f})."
    )
    if summary.log_loss > 0.99 * summary.baseline_log_loss:
        note("The features barely predict the action, so the weights say little.")
    if n_patients < FEW_HELD_OUT_PATIENTS:
        note("With so few patients, the weights and scores can change a lot with --seed.")
    if not summary.converged:
        note(f"Training was still improving after {summary.n_steps:,} --training-steps.")


def command(table: TableArgument, output: Output, settings: KernelSettings) -> None:
    """Example: dpcli learn-kernel cohort.parquet -o kernel.npz"""

    storage.write(learn_kernel(read_table(table), settings), output)
