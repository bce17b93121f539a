import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice, Adviser
from dpcli.io.containers import Header, Table
from dpcli.report.results import gather
from dpcli.report.sections.policy import policy_section
from dpcli.report.settings import ReportSettings

LABELS = ["fluid", "wait", "rare"]
FIT = {
    "n_rows": 2000,
    "share_changed": 0.25,
    "share_deferred": 0.748,
    "share_agrees": 0.002,
    "converged": True,
    "doubt": None,
    "reasons": {"clear gain": 504, "consensus": 1496},
    "changes": [
        {"from": "wait", "to": "fluid", "rows": 400, "patients": 400},
        {"from": "fluid", "to": "wait", "rows": 95, "patients": 95},
        {"from": "wait", "to": "rare", "rows": 5, "patients": 5},
    ],
}


def advise(cohort):
    """Fluid by a plain rule, waiting by no rule at all, and a rare action for five patients."""
    score, failure = cohort.states(["score", "failure"]).T
    patient = cohort.column("trajectory_id").to_numpy()
    fluid, rare = (score <= 3) & (failure == 0), score == 99
    chosen = np.column_stack([fluid, ~fluid & ~rare & (patient % 7 == 0), rare])
    return Advice(LABELS, chosen)


def section():
    rng = np.random.default_rng(0)
    score = np.r_[[99] * 5, rng.integers(10, size=1995)]
    frame = pl.DataFrame({"score": score, "failure": rng.integers(2, size=2000)})
    table = Table(frame.with_row_index("trajectory_id"), header=Header(summary={"fit_q": FIT}))
    adviser = Adviser(advise, 1.0, ["score", "failure"], np.zeros(0, np.uint64))
    return policy_section(gather([table], ReportSettings()), adviser)


def test_only_advice_that_follows_a_rule_in_enough_patients_is_described():
    [rule] = section()["rules"]
    assert set(rule.pop("when").split(", ")) == {"score up to 3", "no failure"}
    assert rule == {"advised": "fluid", "precision": 1.0, "recall": 1.0}


def test_rare_changes_and_shares_are_hidden_with_their_complements():
    shown = section()
    assert [change["patients"] for change in shown["changes"]] == ["400"]
    assert shown["shares"] == [0.25, None, None]
    assert shown["reasons"] == []  # 504 less the 500 changes would be the 4 that agree
