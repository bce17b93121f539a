"""Evaluation files with chosen results. A gain of 0.1 is 5 points fewer deaths."""

from dpcli.artifacts.evaluation import Candidate, Evaluation, EvaluationSummary, Protocol
from dpcli.cohort.conditions import parse_conditions
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Finding
from dpcli.policy.strategy import Member, Strategy, StrategyRule
from dpcli.report.settings import ReportSettings


def finding(policy, gain, half_width=0.04, **values):
    ends = dict.fromkeys(("gain", "gain_lower", "gain_upper"))
    verdict = "inconclusive"
    if gain is not None:
        ends = {"gain": gain, "gain_lower": gain - half_width, "gain_upper": gain + half_width}
        ends |= {"value": 0.6 + gain, "usual_care_value": 0.6}
        verdict = verdict if abs(gain) <= half_width else "better" if gain > 0 else "worse"
    row = {"estimator": "g-estimation", "primary": True, "outcome": "death", "n_patients": 1000}
    return Finding(
        policy=policy, **row | ends | {"verdict": verdict} | values
    ).with_risk_difference(0.5)


def candidate(name, kind="strategy", when="map < 65", give="norepi > 0", member=None, **values):
    rule = StrategyRule(when=parse_conditions(when), give=parse_conditions(give))
    strategy = Strategy([rule], member) if kind in ("strategy", "rules") else None
    return Candidate(name=name, kind=kind, strategy=strategy, **values)


def evaluation(candidates, rows, inputs=None):
    summary = EvaluationSummary(
        gamma=1.0,
        horizon=None,
        is_survival=True,
        n_comparisons=len(candidates),
        adjustment="bonferroni",
        features=["map"],
        protocol=Protocol(outcomes=[Endpoint("death", "mortality")]),
        candidates=candidates,
    )
    return Evaluation(summary=summary).table(Finding.frame(rows), ReportSettings(), inputs or {})


def family(gains):
    """Starting below each of some pressures."""
    candidates = [
        candidate(f"start {cut}", when=f"map < {cut}", member=Member("start", "limit", cut))
        for cut in gains
    ]
    rows = [finding(f"start {cut}", gain) for cut, gain in gains.items()]
    return evaluation(candidates, rows)
