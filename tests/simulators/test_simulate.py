from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.runtime.errors import InputError
from dpcli.simulators.gridworld import Gridworld
from dpcli.simulators.settings import SimulateSettings, WorldName
from dpcli.simulators.world import play
from dpcli.steps.simulate import simulate


def table(world, **options):
    return simulate(SimulateSettings(world=world, **options))


@pytest.mark.parametrize("world", get_args(WorldName))
def test_the_seed_fixes_the_bytes_and_other_seeds_share_no_id(world):
    first, again, other = (table(world, trajectories=30, seed=seed) for seed in (1, 1, 2))
    assert storage.digest(first) == storage.digest(again)
    assert first.frame[:, 0].n_unique() == 30
    assert not set(first.frame[:, 0]) & set(other.frame[:, 0])


@pytest.mark.parametrize(
    ("world", "options", "exact"),
    [
        ("sepsis", {"behavior": "optimal"}, 0.374512),
        ("sepsis", {"epsilon": 1}, -0.675983),
        ("robot-room", {"behavior": "optimal"}, 0.705),
    ],
)
def test_logged_returns_agree_with_the_exact_value(world, options, exact):
    summary = table(world, trajectories=10_000, **options).header.summary["simulate"]
    assert summary["mean_return"] == pytest.approx(exact, abs=0.02)  # four standard errors


def test_sepsis_hides_diabetes_and_marks_stays_that_run_out_of_time():
    logged = table("sepsis", trajectories=200)
    trajectories = read_cohort(logged).trajectories
    cut_off = trajectories.is_last & ~trajectories.terminal
    assert set(trajectories.step[cut_off]) == {19}
    assert not trajectories.reward[~trajectories.terminal].any()
    assert "diabetic" not in logged.frame.columns
    assert "diabetic" in table("sepsis", trajectories=1, show_diabetes=True).frame.columns


def test_propensity_is_that_of_the_logged_action():
    frame = table("robot-room", epsilon=0.4, propensity=True).frame.filter(x=1, y=1)
    expected = np.where(frame["action"] == "up", 0.7, 0.1)
    np.testing.assert_allclose(frame["propensity"], expected)
    assert (frame["action"] == "up").mean() == pytest.approx(0.7, abs=0.04)


def test_gridworld_follows_equation_5_2_and_never_meets_the_swamp():
    frame = table("gridworld", trajectories=3000).frame
    on_road, row = pl.col("horizontal") <= 0.5, pl.col("vertical").round()
    places = [on_road & (row == 4), on_road & (row == 7), ~on_road, on_road & ~row.is_in([4.0, 7])]
    right = [(frame.filter(place)["action"] == "right").mean() for place in places]
    assert right[:2] == pytest.approx([0.1, 0.3], abs=0.02)
    assert right[2:] == [1, 0]
    assert set(frame.filter("terminal")["reward"]) == {1, 5, 10}
    assert set(frame.filter(~pl.col("terminal"))["reward"]) == {0}


def test_each_step_in_the_swamp_costs_ten():
    def go_right(log, usual_care):
        return np.tile([0.0, 1.0], (len(usual_care), 1))

    log = play(Gridworld(), 20, 100, np.random.default_rng(0), go_right)
    assert set(log.filter(pl.col("horizontal") > 0.5)["reward"]) == {-10}
    assert log["terminal"].sum() == 20


@pytest.fixture(scope="module")
def extract():
    return table("hypotension", trajectories=2000).frame


def test_the_sample_extract_is_the_simulators_output(extract):
    sample = Path(__file__).parents[2] / "sample_data" / "hypotension.csv"
    assert_frame_equal(pl.read_csv(sample), extract)


def test_sicker_patients_get_more_treatment_and_heart_failure_is_ignored(extract):
    rows = extract.with_columns(before=pl.col("map_mmhg").shift().over("stay_id"))
    shock, borderline = rows.filter(pl.col("before") < 55), rows.filter(before=60)
    assert shock["norepi_mcg_kg_min"].min() == 0.3
    assert rows.filter(pl.col("before") >= 65)["norepi_mcg_kg_min"].max() == 0
    for failing in (0, 1):
        given = borderline.filter(heart_failure=failing)["fluid_ml"] > 0
        assert given.mean() == pytest.approx(0.5, abs=0.12)


def test_patients_return_with_their_traits_and_never_after_death(extract):
    stays = extract.unique("stay_id").sort("stay_id")
    patients = stays.group_by("patient_id").agg(
        n_stays=pl.len(),
        n_traits=pl.struct("age", "sex", "heart_failure").n_unique(),
        earlier_deaths=pl.col("died").sum() - pl.col("died").last(),
    )
    assert (patients["n_stays"] > 1).sum() > 100
    assert (patients["n_traits"].max(), patients["earlier_deaths"].max()) == (1, 0)


def test_a_stay_cut_off_by_the_horizon_has_no_outcome():
    short = table("hypotension", trajectories=100, horizon=2)
    n_unknown = short.frame.unique("stay_id")["died"].null_count()
    assert n_unknown == short.header.summary["simulate"]["n_cut_off"] > 0


@pytest.mark.parametrize(
    ("world", "options", "named"),
    [
        ("gridworld", {"behavior": "mixture"}, "--behavior"),
        ("sepsis", {"behavior": "optimal", "epsilon": 0.1}, "--epsilon"),
        ("sepsis", {"slip": 0}, "--slip"),
        ("sepsis", {"expert_seed": 1}, "--expert-seed"),
        ("robot-room", {"show_diabetes": True}, "--show-diabetes"),
        ("hypotension", {"propensity": True}, "--propensity"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(world, options, named):
    with pytest.raises(InputError, match=named):
        table(world, **options)


def test_the_command_writes_to_a_pipe(dpcli):
    done = dpcli("simulate robot-room --behavior optimal --slip 0 --trajectories 1 -o -")
    assert pl.read_parquet(done.stdout)["action"].to_list() == ["up", "up"] + ["right"] * 3
    assert "synthetic" in done.stderr
