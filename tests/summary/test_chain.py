import numpy as np
import polars as pl
import pytest

from dpcli.artifacts.plan_advice import plan_adviser
from dpcli.artifacts.true_value import true_value
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.simulators.hypotension import ROLES
from dpcli.simulators.settings import SimulateSettings
from dpcli.steps.cluster import cluster
from dpcli.steps.compress import compress
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import PlanSettings, plan
from dpcli.steps.prepare import prepare
from dpcli.steps.simulate import simulate
from dpcli.summary.settings import ClusterSettings


def clustered(table):
    return cluster(find_dps(table, learn_kernel(table, KernelSettings()), SupportSettings()))


@pytest.fixture(scope="module")
def sepsis():
    table = clustered(simulate(SimulateSettings(world="sepsis", behavior="mixture")))
    return table, plan(compress(table))


def test_the_plan_beats_mixed_experts_in_sepsis(sepsis):
    table, made = sepsis
    assert true_value("sepsis", plan_adviser(made, table), made).gain > 0.05


def test_the_plan_beats_usual_care_in_hypotension():
    extract = simulate(SimulateSettings(world="hypotension", trajectories=4000))
    table = clustered(prepare(extract, PrepareSettings(**ROLES)))
    made = plan(compress(table))
    truth = true_value("hypotension", plan_adviser(made, table), made, n_rollouts=2000)
    assert truth.gain > 2 * truth.gain_error


def test_advice_is_the_same_however_the_rows_are_placed(sepsis):
    table, made = sepsis
    features = table.header.fitted["features"]["names"]
    adviser = plan_adviser(made, table)
    expected = adviser.advise(read_cohort(table))
    assert expected.chosen.any()
    assert not (expected.chosen & ~expected.safe).any()
    bare = Table(table.frame.select("trajectory_id", "step", *features))
    renumbered = cluster(table, ClusterSettings(order_by="glucose"))
    for other in (bare, Table(table.frame), renumbered):
        assert np.array_equal(adviser.advise(read_cohort(other)).chosen, expected.chosen)
    with pytest.raises(InputError, match="no patient rows"):
        plan_adviser(made).advise(read_cohort(bare))


def test_the_commands_pipe_and_take_an_overrides_file(sepsis, dpcli, tmp_path):
    storage.write(sepsis[0], tmp_path / "clusters.parquet")
    (tmp_path / "experts.toml").write_text('[cluster."[b]shock"]\nforce = 6\n')
    named = dpcli("cluster clusters.parquet --rename '1=[b]shock' -o -").stdout
    mdp = dpcli("compress - -o - --visits visits.parquet --edges edges.parquet", stdin=named).stdout
    done = dpcli("plan - --overrides experts.toml -o plan.npz", stdin=mdp)
    assert "1 [b]shock" in done.stderr
    assert "Override 'cluster 1: force 6' costs" in done.stderr
    visits, edges = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("visits", "edges"))
    assert edges["count"].sum() == len(visits)


def test_a_plan_refuses_its_training_rows_under_other_action_labels(demo):
    cohort = storage.read(demo / "cohort.parquet")
    made = plan(storage.read(demo / "mdp.npz"), PlanSettings(confidence=0.5))
    assert plan_adviser(made, cohort).advise(read_cohort(cohort)).chosen.any()
    renamed = Table(cohort.frame.with_columns(pl.col("action").replace("none", "a")))
    with pytest.raises(InputError, match="table that the plan was made from"):
        plan_adviser(made, renamed).advise(read_cohort(cohort))
