import numpy as np
import polars as pl
import pytest

from dpcli.artifacts.dps import DecisionPoints, SupportSummary
from dpcli.artifacts.kernel import KernelSummary, LearnedKernel
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import workers
from dpcli.runtime.settings import FeatureSettings
from dpcli.steps.cluster import cluster
from dpcli.summary.descriptions import describe
from dpcli.summary.partition import likely_merges
from dpcli.summary.settings import ClusterSettings
from dpcli.support.rule import SupportRule

CENTRES = np.array([[50, 6.0], [60, 1.5], [75, 5.0], [90, 2.0]])


def decision_points(n_rows=600, seed=0, weight=1.0):
    """Four groups, named by the column `group`; a tenth of the rows are no decision points."""
    rng = np.random.default_rng(seed)
    group = rng.choice(4, n_rows, p=[0.1, 0.2, 0.3, 0.4])
    states = CENTRES[group] + rng.normal(size=(n_rows, 2)) * [1.5, 0.2]
    frame = pl.DataFrame(states, ["map", "lactate"]).with_columns(
        trajectory_id=np.arange(n_rows),
        group=pl.Series(group).cast(pl.String),
        is_decision_point=np.arange(n_rows) % 10 > 0,
        split=np.where(np.arange(n_rows) % 4, "train", "test"),
    )
    kernel = Kernel(["map", "lactate"], np.zeros(2), np.array([15.0, 2.0]), np.full(2, weight))
    features = choose_features(read_cohort(Table(frame)), FeatureSettings())
    rule = SupportRule(0.5, 5)
    record = DecisionPoints(
        similarity=LearnedKernel(summary=KernelSummary(), features=features, kernel=kernel),
        summary=SupportSummary(**vars(rule)),
        support=rule,
    )
    return record.table(frame, FeatureSettings(), {})


def numbering(table):
    """Return each group's cluster, checking that it has just one."""
    pairs = (
        table.frame.filter("is_decision_point").select("group", "cluster").unique().sort("group")
    )
    assert pairs["group"].is_unique().all()
    return pairs["cluster"].to_list()


@pytest.fixture(scope="module")
def clustered():
    return cluster(decision_points(), ClusterSettings(order_by="map"))


def test_the_sweep_finds_the_planted_groups(clustered):
    assert numbering(clustered) == [4, 3, 2, 1]
    assert clustered.frame.filter(~pl.col("is_decision_point"))["cluster"].unique().to_list() == [0]
    summary = clustered.header.summary["cluster"]
    errors = [row["error"] for row in summary["sweep"]]
    assert errors == sorted(errors, reverse=True)
    assert summary["stability"] == 1
    assert summary["suggested_merges"] == []
    for rule in clustered.header.fitted["clusters"]["descriptions"]:
        assert min(rule["precision"], rule["recall"]) > 0.95


@pytest.mark.parametrize("weight", [0.01, 100])
def test_the_accidental_scale_of_the_kernel_does_not_matter(weight):
    found = cluster(decision_points(weight=weight), ClusterSettings(clusters=4))
    assert numbering(found) == [4, 3, 2, 1]  # by descending size


def test_the_error_is_that_of_exact_kernel_k_means():
    table = cluster(decision_points(), ClusterSettings(clusters=4, kernel_scale=1))
    rows = table.frame.filter("is_decision_point", split="train")
    error = 0.0
    for members in rows.partition_by("cluster"):
        points = members.select("map", "lactate").to_numpy() / [15, 2]
        similarity = np.exp(-((points[:, None] - points) ** 2).sum(2))
        error += (1 - similarity.mean()) * len(members) / len(rows)
    assert table.header.summary["cluster"]["sweep"][0]["error"] == pytest.approx(error, rel=0.15)


def test_edits_keep_the_fit_and_reach_new_rows(clustered, tmp_path):
    edits = ClusterSettings(merge=["2,4"], drop=[1], rename=["3=mild", "4=shock"], seed=9)
    edited = cluster(clustered, edits)
    assert numbering(edited) == [1, 2, 1, 0]
    assert edited.header.fitted["clusters"]["names"] == ["shock", "mild"]
    centres = [table.header.fitted["clusters"]["centres"] for table in (edited, clustered)]
    assert centres[0] == centres[1]
    storage.write(edited, tmp_path / "edited.parquet")
    fresh = cluster(decision_points(seed=1), like=storage.read(tmp_path / "edited.parquet"))
    assert numbering(fresh) == [1, 2, 1, 0]


def test_names_follow_their_clusters_when_renumbered(clustered):
    renumbered = cluster(clustered, ClusterSettings(order_by="lactate", rename=["4=shock"]))
    assert numbering(renumbered) == [1, 4, 2, 3]
    assert renumbered.header.fitted["clusters"]["names"] == ["shock", "", "", ""]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"merge": ["1,9"]}, "from 1 to 4"),
        ({"merge": ["2,2"]}, "two or more"),
        ({"merge": ["1,2"], "drop": [2]}, "more than one"),
        ({"drop": [1, 2, 3, 4]}, "no cluster"),
        ({"rename": ["shock"]}, "a number and a name"),
        ({"rename": ["1=a", "2=a"]}, "same name"),
        ({"order_by": "group"}, "not numeric"),
        ({"order_by": "sbp"}, "no column 'sbp'"),
    ],
)
def test_bad_edits_are_refused(clustered, edits, message):
    with pytest.raises(InputError, match=message):
        cluster(clustered, ClusterSettings(**edits))


def test_row_order_test_rows_and_threads_do_not_change_the_fit():
    table, settings = decision_points(), ClusterSettings(sweep=[3, 7])
    moved = table.frame.reverse().with_columns(pl.col("map") + 30 * (pl.col("split") == "test"))
    with workers(jobs=1):
        plain = cluster(table, settings)
    with workers(jobs=3):
        other = cluster(Table(moved, header=table.header), settings)
    assert plain.header.fitted == other.header.fitted


@pytest.mark.parametrize("n_points", [0, 1, 3])
def test_fewer_decision_points_than_clusters(n_points):
    table = decision_points()
    marked = pl.col("trajectory_id").is_between(1, n_points)
    table.frame = table.frame.with_columns(is_decision_point=marked)
    found = cluster(table, ClusterSettings(clusters=5))
    assert sorted(found.frame["cluster"].unique()) == list(range(n_points + 1))


def test_a_description_recovers_the_rule_behind_its_cluster():
    rng = np.random.default_rng(0)
    pressure, dose = rng.integers(40, 90, 5000), rng.random(5000) * (rng.random(5000) < 0.5)
    score, flag = rng.integers(3, 16, 5000), rng.random(5000) < 0.5
    label = np.select([(abs(pressure - 62) <= 7) & (dose == 0), (score >= 13) & flag], [1, 2], 3)
    label[(label == 1) & (score >= 13) & flag] = 2
    states = np.c_[pressure, dose, score, flag].astype(np.float32)
    first, second, _ = describe(states, ["map", "vaso", "gcs", "sedated"], label, rng)
    assert (second.text, second.precision, second.recall) == ("gcs above 12, sedated", 1, 1)
    assert first.text == "map 55 to 69, no vaso"
    meets = (abs(pressure - 62) <= 7) & (dose == 0)
    assert (first.precision, first.recall) == (pytest.approx(np.mean(label[meets] == 1)), 1)


def test_only_clusters_that_overlap_on_every_feature_are_suggested_for_merging():
    label = np.repeat([1, 2, 3], 200)
    points = (
        np.random.default_rng(0).normal(size=(600, 2))
        + np.array([[0, 0], [0, 5], [1, 0]])[label - 1]
    )
    assert likely_merges(points, label) == [(1, 3)]


def test_a_range_is_closed_where_the_decision_points_end():
    pressure = np.tile(np.arange(40, 100), 50)
    label = np.select([pressure < 55, pressure < 60, pressure < 65], [0, 1, 2], 0)
    found = describe(pressure[:, None].astype(float), ["map"], label, np.random.default_rng(0))
    assert [rule.text for rule in found] == ["map 55 to 59", "map 60 to 64"]
