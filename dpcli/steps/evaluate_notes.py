"""An evaluation in plain words, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from dpcli.evaluation.robustness import STRONGEST
from dpcli.runtime.progress import note
from dpcli.steps.evaluate_rows import Row


def describe(frame: pl.DataFrame, summary: Mapping[str, Any]) -> None:
    for line in _setting(summary):
        note(line)
    for (name,), rows in frame.group_by("policy", maintain_order=True):
        primary = rows.filter("primary").row(0, named=True)
        note(f"{name}: {primary['verdict']} ({primary['reason']}).")
        estimated = rows.filter(pl.col("ess").is_not_null()).tail(1)
        lines = [*_answer(primary), *map(_estimator, rows.iter_rows(named=True))]
        for line in lines + [line for row in estimated.to_dicts() for line in _diagnostics(row)]:
            note(f"  {line}")
    if "n_patients" in summary:
        note(_markov(frame.row(0, named=True)))


def _setting(summary: Mapping[str, Any]) -> Iterator[str]:
    if "n_patients" not in summary:
        return
    yield (
        f"Scored on {summary['n_trajectories']:,} trajectories of {summary['n_patients']:,} "
        f"patients, over {summary['horizon']:,} steps with gamma {summary['gamma']:g}, adjusting "
        f"for {len(summary['features'])} features; propensities are {summary['propensities']}."
    )
    if n_left_out := summary["n_left_out"]:
        yield f"Left out {n_left_out:,} trajectories of patients that a policy was trained on."
    if n_cut_off := summary["n_cut_off"]:
        yield f"Extrapolated {n_cut_off:,} stays that were cut off before the horizon."
    if summary["is_survival"] and (n_open := summary["n_open_at_horizon"]):
        yield f"{n_open:,} stays are still open at the horizon; usual care follows."
    if (n_comparisons := summary["n_comparisons"]) > 1:
        yield (
            f"Each interval is 95% on its own. Verdicts allow for {n_comparisons} comparisons "
            "(Bonferroni), so the chance of any false one stays at 5%."
        )


def _interval(row: Row, name: str, style: str, scale: float = 1.0) -> str:
    if row[name] is None:
        return "not estimable"
    centre, lower, upper = (scale * row[name + suffix] for suffix in ("", "_lower", "_upper"))
    return f"{centre:{style}} ({lower:{style}} to {upper:{style}})"


def _answer(row: Row) -> Iterator[str]:
    if row["gain"] is None:
        return
    yield (
        f"Value {_interval(row, 'value', '.3f')} against usual care's "
        f"{row['usual_care_value']:.3f}: a gain of {_interval(row, 'gain', '+.3f')}."
    )
    if "survival" in row:
        yield (
            f"Survival {_interval(row, 'survival', '.1%')} against "
            f"{row['usual_care_survival']:.1%}: {_interval(row, 'gain', '+.1f', 50)} points."
        )


def _estimator(row: Row) -> str:
    ess = "" if row["ess"] is None else f"  ESS {row['ess']:,.0f}"
    mark = "*" if row["primary"] else " "
    return f"{mark} {row['estimator']:<11} gain {_interval(row, 'gain', '+.3f')}{ess}"


def _diagnostics(row: Row) -> Iterator[str]:
    yield (
        f"Positivity: it agrees with usual care on {row['share_agrees']:.1%} of rows, deviates on "
        f"{row['share_deviates']:.1%} and defers on {row['share_defers']:.1%}; on "
        f"{row['share_unsupported']:.1%} its action has no support. The weighted data are worth "
        f"{row['ess']:,.0f} patients, and the heaviest carries {row['max_weight_share']:.1%}."
    )
    if row["sensitivity"] is None:
        return
    strength = "more than " * (row["sensitivity"] >= STRONGEST) + f"{row['sensitivity']:.2f}"
    to_undecide = row["sensitivity_verdict"]
    yield (
        f"Hidden confounding: an unrecorded factor would have to change the odds of treatment "
        f"{strength}-fold to erase the estimated difference"
        + (f", and {to_undecide:.2f}-fold to undo the verdict" if to_undecide else "")
        + " (marginal sensitivity model; first order, each step on its own)."
    )
    effect = "changes" if row["hangs_on_one_patient"] else "does not change"
    yield (
        f"Influence: leaving out one patient {effect} the verdict, and moves the gain by at most "
        f"{row['max_patient_shift']:.2g}."
    )


def _markov(row: Row) -> str:
    if not row["markov_action_fails"]:
        return "Markov: no sign that earlier rows predict the action once the state is known."
    return (
        f"Markov: earlier rows still predict the action ({row['markov_action']:.1%} less error), "
        "so clinicians use something that the state lacks. The estimates allow for the previous "
        "action; `prepare --history 2` gives the policy and the estimates more of the past."
    )
