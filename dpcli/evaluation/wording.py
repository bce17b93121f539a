"""Answers in plain words."""

from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Answer


def direction(gain: float, outcome: Endpoint) -> str:
    """Return the verdict on a gain that is not chance. A plain number has no better direction."""
    words = ("lower", "higher") if outcome.kind == "number" else ("worse", "better")
    return words[gain > 0]


def question_text(row: Answer) -> str:
    return f"{row.policy} against {row.versus or 'usual care'}, on {row.outcome}"


def interval_text(row: Answer, name: str, style: str, scale: float = 1.0) -> str:
    centre, lower, upper = (scale * getattr(row, name + end) for end in ("", "_lower", "_upper"))
    return f"{centre:{style}} ({lower:{style}} to {upper:{style}})"


def gain_text(row: Answer, outcome: Endpoint) -> str:
    if row.gain is None:
        return f"no estimate ({row.reason})"
    if outcome.risk_per_value:
        return f"risk of {outcome.name} {interval_text(row, 'risk_difference', '+.1f', 100)} points"
    return interval_text(row, "gain", "+.3g") + " days" * (outcome.kind == "days")
