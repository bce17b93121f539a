"""Whether each policy beats usual care, and how far to trust the answer."""

from typing import Any

import polars as pl

from dpcli.evaluation import overlap
from dpcli.evaluation.names import ESTIMATORS
from dpcli.evaluation.robustness import STRONGEST
from dpcli.report.drawing import Chart
from dpcli.report.figures.forest import Estimate, forest_plot
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.report.suppression import Suppression
from dpcli.report.wording import Scale, number, percent

Row = dict[str, Any]
FRAGILE = 1.5  # an odds ratio that an unrecorded bedside impression could well reach


def verdict_section(results: Results) -> Section:
    frame, hide = results.frame("evaluation"), results.suppression
    if frame.is_empty():
        return None
    header = results.artifacts["evaluation"].header
    summary = header.summary["evaluate"]
    primary = frame.filter("primary")
    levels = [*primary["value"], *primary["usual_care_value"]]
    scale = Scale.suited_to(levels, is_survival=summary["is_survival"])
    n_patients = summary.get("n_patients", 0)  # a simulator needs none
    groups = frame.partition_by("policy", maintain_order=True)
    return {
        "scale": scale,
        "patients": hide.count(n_patients) if n_patients else None,
        "all_learned": sum(role.startswith("policy ") for role in header.inputs) == len(groups),
        "horizon": summary["horizon"],
        "gamma": summary["gamma"],
        "covers_plan": "plan" in header.summary,
        "policies": [
            _policy(rows, scale, hide, f"estimators-{index}" if index > 1 else "estimators")
            for index, rows in enumerate(groups, 1)
        ],
    }


def _policy(rows: pl.DataFrame, scale: Scale, hide: Suppression, chart_name: str) -> Row:
    main = rows.filter("primary").row(0, named=True)
    if hide.is_small(rows["n_patients"].fill_null(0).to_numpy()).any():
        rows = rows.filter(pl.col("estimator") == "simulator")
    estimated = rows.filter(pl.col("ess").is_not_null()).to_dicts()
    diagnosed = estimated[-1] if estimated else None
    always_defers = diagnosed is not None and diagnosed["share_defers"] == 1
    levels = [scale.level(main[key]) for key in ("usual_care_value", "value")]
    return {
        "name": main["policy"],
        "verdict": main["verdict"],
        "reason": main["reason"].replace("`", ""),
        "is_simulated": main["estimator"] == "simulator",
        "always_defers": always_defers and not main["gain"],
        "is_hidden": rows.is_empty(),
        "gain": scale.change(main["gain"]),
        "interval": scale.interval(main["gain_lower"], main["gain_upper"]),
        "levels": None if _betrays_deaths(main, diagnosed, scale, hide) else levels,
        "chart": None
        if always_defers or len(rows) < 2
        else _forest(rows.to_dicts(), scale, hide, chart_name),
        "checks": _checks(diagnosed, hide) if diagnosed else None,
    }


def _betrays_deaths(main: Row, diagnosed: Row | None, scale: Scale, hide: Suppression) -> bool:
    """Usual care's survival times the number of patients is a count of deaths."""
    if diagnosed is None or not scale.is_survival:
        return False
    n, survival = diagnosed["n_patients"], (main["usual_care_value"] + 1) / 2
    return bool(hide.is_small([round(n * survival), round(n * (1 - survival))]).any())


def _forest(rows: list[Row], scale: Scale, hide: Suppression, name: str) -> Chart:
    estimates = [
        _estimate(row, scale)
        for row in sorted(rows, key=lambda row: not row["primary"])
        # The others are model estimates, but this is the plain mean of a group of patients.
        if row["estimator"] != "observed" or row["ess"] >= max(hide.min_count, 1)
    ]
    figure = forest_plot(estimates, f"Change in {scale.name} ({scale.unit})")
    return Chart(name, "Gain over usual care by each method", figure)


def _estimate(row: Row, scale: Scale) -> Estimate:
    gain, lower, upper = row["gain"], row["gain_lower"], row["gain_upper"]
    return Estimate(
        name=ESTIMATORS.get(row["estimator"]) or row["estimator"],
        gain=scale.gain(gain),
        lower=scale.gain(lower),
        upper=scale.gain(upper),
        primary=row["primary"],
        is_thin=row["ess"] is not None and row["ess"] < overlap.LEAST_PATIENTS,
        text=f"{scale.change(gain)} ({scale.interval(lower, upper)})",
    )


def _checks(row: Row, hide: Suppression) -> Row:
    def effective(ess: float) -> str:
        return hide.count(max(round(ess), 1))

    shares = [row[f"share_{name}"] for name in ("deviates", "defers", "agrees")]
    # Where a share of the rows is less than a few patients' worth, it may be a few patients.
    patients = [share * row["n_patients"] for share in shares]
    strength = row["sensitivity"]
    return {
        "shares": hide.shares(shares, patients),
        "ess": effective(row["ess"]),
        "ess_advised": effective(row["ess_advised"]),
        "enough_patients": min(row["ess"], row["ess_advised"]) >= overlap.LEAST_PATIENTS,
        "heaviest": percent(row["max_weight_share"]),
        "evenly_weighted": row["max_weight_share"] <= overlap.LARGEST_WEIGHT_SHARE,
        "extrapolated": percent(row["share_extrapolated"]),
        "is_supported": row["share_extrapolated"] <= overlap.LARGEST_UNSEEN_SHARE,
        "history_matters": [what for what in ("action", "outcome") if row[f"markov_{what}_fails"]],
        "sensitivity": "more than " * (strength >= STRONGEST) + number(strength, 1),
        "sensitivity_verdict": row["sensitivity_verdict"] and number(row["sensitivity_verdict"], 1),
        "is_fragile": (row["sensitivity_verdict"] or STRONGEST) < FRAGILE,
        "hangs_on_one_patient": row["hangs_on_one_patient"],
    }
