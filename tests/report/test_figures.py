import numpy as np
import pytest

from dpcli.report import layout
from dpcli.report.drawing import fitted_label, house_style
from dpcli.report.figures.forest import Estimate, forest_plot
from dpcli.report.figures.transitions import Moves
from dpcli.report.glossary import Glossary
from dpcli.report.wording import Scale, percent


def test_the_graph_keeps_the_commonest_next_cluster_and_the_ends_of_common_actions():
    probability = np.array([[0.1, 0.3, 0.5, 0.1], [0.6, 0.0, 0.4, 0.0]])
    observed = np.ones(2, bool)
    first = [(0, 1, 0.3), (0, 2, 0.5), (0, 3, 0.1)]
    assert Moves("a", probability, observed, np.array([0.5, 0.029])).edges() == first
    both = Moves("a", probability, observed, np.array([0.5, 0.03])).edges()
    assert both == [*first, (1, 0, 0.6), (1, 2, 0.4)]


def test_a_wild_interval_does_not_shrink_the_main_one_to_a_dot():
    main = Estimate("main", 1, -1, 2, primary=True, is_thin=False, text="")
    wild = Estimate("wild", 0, -900, 900, primary=False, is_thin=True, text="")
    with house_style():
        axes = forest_plot([main, wild], "points").axes[0]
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


@pytest.mark.parametrize("n_nodes", [2, 8, 20])
def test_graph_nodes_that_coincide_are_parted(n_nodes):
    places = layout.spread_out(np.zeros((n_nodes, 2)))
    distance = np.linalg.norm(places[:, None] - places, axis=2)[np.triu_indices(n_nodes, 1)]
    assert distance.min() > 0.12
    assert 0 <= places.min() <= places.max() <= 1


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
    assert Scale.suited_to([0.0123], is_survival=False).change(-0.00456) == "−0.0046"
    assert Scale.suited_to([-1234.5], is_survival=False).level(-1234.5) == "−1,234"


def test_a_label_renames_whole_names_only():
    columns = ["urine", "urine_out", "urine_measured", "sex=F"]
    glossary = Glossary.parse(["urine=UO", "sex=F=female", "2=bolus"], columns, ["1", "2"])
    assert glossary.phrase("urine up to 2, urine_out 5, not urine_measured, sex=F") == (
        "UO up to 2, urine_out 5, not UO measured, female"
    )
    assert [glossary.action(label) for label in (1, 2)] == ["action 1", "bolus"]
