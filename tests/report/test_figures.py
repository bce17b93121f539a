import numpy as np
import pytest

from dpcli.cohort.conditions import parse_conditions
from dpcli.report import layout
from dpcli.report.drawing import fitted_label, house_style
from dpcli.report.figures.forest import forest_plot
from dpcli.report.glossary import Glossary, parse_names
from dpcli.report.sections.comparisons import Line
from dpcli.report.sections.moves import Moves
from dpcli.report.wording import Interval, Scale, decimals_for, percent


def test_the_graph_keeps_the_commonest_next_cluster_and_the_ends_of_common_actions():
    probability = np.array([[0.125, 0.25, 0.5, 0.125], [0.6, 0.0, 0.4, 0.0]])
    observed = np.ones(2, bool)
    first = [(0, 1, 0.25), (0, 2, 0.5), (0, 3, 0.125)]
    assert Moves("a", probability, observed, np.array([True, False])).edges() == first
    assert Moves("a", probability, observed, observed).edges() == [*first, (1, 0, 0.6), (1, 2, 0.4)]


def test_the_graph_has_an_arrow_for_the_hidden_moves():
    moves = Moves("fluid", np.array([[np.nan, 0.75, np.nan]]), np.ones(1, bool), np.ones(1, bool))
    assert moves.edges() == [(0, 1, 0.75), (0, 3, 0.25)]


def test_a_wild_interval_does_not_shrink_the_main_one_to_a_dot():
    scale = Scale("the risk of death", "points")
    main = Line("main", Interval(1, -1, 2), scale, is_main=True)
    with house_style():
        axes = forest_plot([main, Line("wild", Interval(0, -900, 900), scale)]).axes[0]
    assert axes.get_xlim() == pytest.approx((-8.64, 8.64))  # 4 x 2, and a margin of 8%
    assert {"<", ">"} <= {line.get_marker() for line in axes.lines}


def test_the_map_takes_one_row_per_patient_in_a_cluster():
    cluster, patient = np.repeat([1, 2], 100), np.arange(200) % 30
    rows = layout.sample_for_map(cluster, patient, np.random.default_rng(0))
    assert len(rows) == len(set(zip(cluster[rows], patient[rows], strict=True))) == 60


def test_the_map_keeps_groups_apart_even_for_repeated_states_of_one_feature():
    points = np.repeat([[0.0], [5.0]], 30, axis=0)
    places = layout.project(points, np.random.default_rng(0))
    distance = np.linalg.norm(places[:, None] - places, axis=2) + np.diag([np.inf] * 60)
    assert (points[distance.argmin(axis=1)] == points).all()


def test_a_long_label_keeps_both_its_ends():
    assert fitted_label("respiratory_rate_previous_2", 10) == "respirato…\nprevious_2"


def test_rounding_never_claims_none_or_all():
    assert [percent(share) for share in (0, 0.005, 0.5, 0.995, 1)] == [
        "0%",
        "<1%",
        "50%",
        ">99%",
        "100%",
    ]


def test_rewards_other_than_survival_keep_three_digits():
    assert Scale("", "", decimals=decimals_for([0.0123])).change(-0.00456) == "−0.0046"
    assert Scale("", "", decimals=decimals_for([-1234.5])).level(-1234.5) == "−1,234"


def test_a_label_renames_whole_names_only():
    columns = ["urine", "urine_out", "urine_measured", "sex=F"]
    labels = parse_names("--label", ["urine=UO", "sex=F=female", "2=bolus"], [*columns, "1", "2"])
    glossary = Glossary(labels, columns=columns)
    assert glossary.phrase("urine up to 2, urine_out 5, not urine_measured, sex=F") == (
        "UO up to 2, urine_out 5, not UO just measured, female"
    )
    assert [glossary.action(label) for label in (1, 2)] == ["action 1", "bolus"]


def test_doses_and_conditions_are_put_in_words_with_their_units():
    glossary = Glossary(
        labels={"map": "MAP", "ne": "norepinephrine"},
        units={"map": "mmHg", "fluid": "mL", "ne": "mcg/kg/min"},
        columns=["map", "fluid", "ne", "neut", "failure"],
        doses=["fluid", "ne"],
        running=["ne"],
        flags=["failure"],
        step_hours=4,
    )
    assert glossary.action("fluid 0-500 + ne >0.1") == (
        "fluid up to 500 mL + norepinephrine above 0.1 mcg/kg/min"
    )
    assert glossary.feature("neut_ever_measured") == "neut measured so far"
    assert glossary.titled("fluid_previous") == "fluid in the last 4-hour step (mL)"
    assert [glossary.unit(dose + "_total") for dose in ("fluid", "ne")] == ["mL", ""]
    stated = ["map <= 65", "ne_previous <= 0", "map > 55", "failure == true"]
    assert glossary.conditions(parse_conditions(stated)) == (
        "MAP above 55 and up to 65 mmHg; no norepinephrine running; failure"
    )
