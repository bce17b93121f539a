"""Strategies, contrasts, subgroups and other outcomes, against a ward where they can be tried."""

import numpy as np
import polars as pl
import pytest

from dpcli import EvaluateSettings, PrepareSettings, Table, evaluate, prepare, require_verdict
from dpcli.artifacts.evaluation import Evaluation
from dpcli.evaluation.findings import Finding
from dpcli.runtime.errors import GateError, InputError
from tests.evaluation.pressors import Guideline, cohort, simulate, stays

GUIDELINES = {"strict": Guideline(), "grace": Guideline(grace=1), "nudge": Guideline(odds=3)}
DOCUMENTS = {name: guideline.document for name, guideline in GUIDELINES.items()}
STRICT = {"strict": DOCUMENTS["strict"]}


@pytest.fixture(scope="module")
def extract():
    return simulate(5000, seed=0)


@pytest.fixture(scope="module")
def ask(extract):
    table, shared = cohort(extract), {}

    def ask(policies, changed=None, **options):
        asked = Table(changed(table.frame), header=table.header) if changed else table
        return Finding.read(evaluate(asked, policies, EvaluateSettings(**options), shared).frame)

    return ask


@pytest.fixture(scope="module")
def truth():
    return {name: stays(simulate(100_000, 1, g)) for name, g in ({None: None} | GUIDELINES).items()}


def one(rows, **question):
    question = {"primary": True, "day": None, "group": None} | question
    (row,) = [row for row in rows if all(getattr(row, k) == v for k, v in question.items())]
    return row


def assert_finds(row, change):
    """Within three standard errors, of an interval narrow enough to show the effect."""
    margin = row.risk_difference_upper - row.risk_difference
    assert abs(row.risk_difference - change) < 1.5 * margin < 1.5 * abs(change)


@pytest.mark.parametrize("name", GUIDELINES)
def test_a_strategy_gets_its_true_change_in_risk_from_every_patient(ask, extract, truth, name):
    row = one(ask({name: DOCUMENTS[name]}))
    assert_finds(row, truth[name]["death"].mean() - truth[None]["death"].mean())
    assert (row.verdict, row.outcome, row.n_patients) == ("better", "death", 5000)
    assert row.reference_risk == pytest.approx(stays(extract)["death"].mean())
    assert row.risk_ratio == pytest.approx(row.risk / row.reference_risk)


def test_versus_gives_the_paired_difference(ask, truth):
    rows = ask(DOCUMENTS, versus="grace")
    row, reference = one(rows, policy="strict"), one(rows, policy="grace")
    assert_finds(row, truth["strict"]["death"].mean() - truth["grace"]["death"].mean())
    assert row.reference_risk == pytest.approx(reference.risk) and reference.gain == 0
    plain = [row for row in rows if row.analysis == "against usual care"]
    assert row.gain == pytest.approx(plain[0].gain - plain[1].gain)
    assert row.standard_error < np.hypot(plain[0].standard_error, plain[1].standard_error)


def test_a_family_has_a_band_between_its_own_intervals_and_bonferronis(ask):
    rows = ask({"start": {"vary": {"x": [68, 69, 70, 71]}} | Guideline("{x}").document})
    assert [row.policy for row in rows] == ["start@68", "start@69", "start@70", "start@71"]
    for row in rows:
        assert 1.02 < (row.band_upper - row.gain) / (row.gain_upper - row.gain) < 2.4 / 1.96


def test_subgroups_are_formed_at_baseline_and_show_who_gains(ask, extract, truth):
    rows = ask(STRICT, by=["map < 73"])
    low, high = (one(rows, group=group) for group in ("map < 73", "map >= 73"))
    assert low.n_patients == len(extract.filter(pl.col("step") == 0, pl.col("map") < 73))
    assert low.gain > high.gain and low.interaction_p_value < 0.05
    young = [truth[name].filter(~pl.col("old"))["death"].mean() for name in ("strict", None)]
    assert_finds(one(ask(STRICT, by=["old"]), group="0"), young[0] - young[1])


def test_other_outcomes_go_by_their_names_with_death_competing(ask, extract, truth):
    days = {"free_of": ["pressor"], "free_days": 4, "day": [2], "steps_per_day": 2}
    rows, seen = ask(STRICT, outcome=["aki"], negative_control=["bedsore"], **days), stays(extract)
    for column, question in (("aki", {}), ("death_by_day_2", {"outcome": "death", "day": 2})):
        row = one(rows, **{"outcome": "aki"} | question)
        assert row.reference_risk == pytest.approx(seen[column].mean())
        assert_finds(row, truth["strict"][column].mean() - truth[None][column].mean())
    assert one(rows, outcome="aki").verdict == "worse"
    assert one(rows, outcome="death").verdict == "better"
    free = one(rows, outcome="days alive and free of pressor, to day 4")
    assert free.usual_care_value == pytest.approx(seen["days_free"].mean())


def test_an_effect_on_a_negative_control_withholds_the_verdict(ask):
    row = one(ask(STRICT, negative_control=["aki"]), outcome="death")
    assert (row.verdict, row.passes_checks) == ("inconclusive", False)
    assert "negative control aki" in row.reason


def test_an_outcome_that_is_missing_in_the_sick_is_not_read_as_absent(ask, extract):
    def blanked(frame):
        is_lost = (pl.col("map").first().over("trajectory_id") < 68) & (
            pl.col("trajectory_id") % 3 > 0
        )
        return frame.with_columns(bedsore=pl.when(~is_lost).then("bedsore"))

    row = one(ask(STRICT, blanked, outcome=["bedsore"]), outcome="bedsore")
    assert row.reference_risk == pytest.approx(stays(extract)["bedsore"].mean(), abs=0.015)


def test_a_rule_that_nobody_follows_gets_no_number_but_a_milder_stand_in(ask):
    def never_above_80(frame):
        return frame.with_columns(
            action=pl.when(pl.col("map") < 74).then("action").otherwise(pl.lit("none"))
        )

    rows = ask({"always": Guideline(200).document}, never_above_80)
    assert one(rows).gain is None and "poor overlap" in one(rows).reason
    (milder,) = [row for row in rows if row.milder_than == "always"]
    assert "nudge" in milder.policy and milder.passes_checks and not milder.primary


def test_a_choice_is_credited_with_its_effect_and_not_with_its_patients():
    rng, n = np.random.default_rng(0), 4000
    sick, cluster = rng.random(n), rng.integers(1, 3, n)
    treated = rng.random(n) < 0.1 + 0.8 * sick
    reward = -3 * sick + treated * (cluster == 1) * 0.4 + rng.normal(0, 0.5, n)
    frame = pl.DataFrame(
        {
            "sick": sick,
            "kind": cluster * 1.0,
            "cluster": cluster,
            "action": treated * 1,
            "reward": reward,
        }
    )
    table = Table(frame.with_row_index("trajectory_id"))
    rows = Finding.read(evaluate(table, {}, EvaluateSettings(choices=True)).frame)
    assert reward[treated & (cluster == 1)].mean() < reward[cluster == 1].mean()
    gains = {(row.cluster, row.choice): row.gain for row in rows}
    expected = {(1, "0"): -0.2, (1, "1"): 0.2, (2, "0"): 0, (2, "1"): 0}
    assert gains == pytest.approx(expected, abs=0.05)


def test_an_undecided_answer_says_how_many_patients_would_decide_it():
    table = cohort(simulate(400, 0, effect=0))
    evaluation = evaluate(
        table, STRICT, settings := EvaluateSettings(require="better", sensitivity=True)
    )
    rows = Finding.read(evaluation.frame)
    row = one(rows)
    needed = 400 * (2.8 * row.standard_error / row.gain_sought) ** 2
    assert row.patients_needed == pytest.approx(needed, rel=0.05)
    assert one(rows, primary=False, analysis="other folds").gain != row.gain
    with pytest.raises(GateError, match="strict is inconclusive"):
        require_verdict(evaluation, settings)


def test_an_event_is_dated_by_its_time_and_never_by_the_end_of_the_record():
    extract = simulate(400, 0).with_columns(
        aki=pl.col("aki").any().over("trajectory_id"),
        step=pl.col("step") * 12 + 100,
        aki_time=100 + 24 * (1 + pl.col("trajectory_id") % 10),
    )
    roles = {"dose": ["pressor"], "lag": 0, "death": "aki", "carry": ["aki_time"]}
    table = prepare(Table(extract.drop("died", "bedsore")), PrepareSettings(**roles))
    with pytest.raises(InputError, match="--day needs to know when"):
        evaluate(table, STRICT, EvaluateSettings(day=[3], steps_per_day=2))
    found = evaluate(
        table, STRICT, EvaluateSettings(day=[3], steps_per_day=2, outcome=["aki@aki_time"])
    )
    early = extract.filter("aki", pl.col("aki_time") <= 172)["trajectory_id"].n_unique()
    assert one(Finding.read(found.frame), day=3).reference_risk == pytest.approx(early / 400)
    assert Evaluation.of(found).summary.protocol.outcomes[0].name == "aki"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"versus": "late"}, "--versus must name"),
        ({"by": ["aki"]}, "changes during a stay"),
        ({"by": ["outcome"]}, "not known before"),
        ({"by": ["sex"]}, "'sex' is not a feature"),
        ({"by": ["map < 5"]}, "two groups"),
        ({"outcome": ["stroke"]}, "prepare --carry"),
        ({"outcome": ["map"]}, "the same all through a stay"),
        ({"outcome": ["aki"], "negative_control": ["aki"]}, "named twice"),
        ({"free_of": ["pressor"]}, "--steps-per-day"),
        ({"choices": True}, "dpcli cluster"),
    ],
)
def test_a_question_that_the_table_cannot_answer_is_refused(ask, options, message):
    with pytest.raises(InputError, match=message):
        ask(STRICT, **options)


def test_a_strategy_may_not_read_a_column_that_was_only_carried(ask):
    with pytest.raises(InputError, match=r"strategy 's': rule 1: 'aki' was only carried"):
        ask({"s": {"rule": [{"when": "aki == true", "action": "none"}]}})


def test_a_stay_that_is_cut_off_has_its_outcome_counted_once():
    extract = simulate(1500, 2).with_columns(pl.col("aki").any().over("trajectory_id"))
    is_lost = (pl.col("trajectory_id") % 2 == 0) & (pl.len().over("trajectory_id") > 2)
    frame = (table := cohort(extract)).frame.with_columns(is_lost=is_lost)
    frame = frame.filter(~pl.col("is_lost") | (pl.col("step") < 2)).drop("is_lost")
    settings = EvaluateSettings(outcome=["aki"])
    rows = Finding.read(evaluate(Table(frame, header=table.header), STRICT, settings).frame)
    risk = one(rows, outcome="aki").reference_risk
    assert risk == pytest.approx(stays(extract)["aki"].mean(), abs=0.03)
