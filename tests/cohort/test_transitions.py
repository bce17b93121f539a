import numpy as np
import polars as pl
import pytest

from dpcli.cohort.trajectories import NO_STATE, UNKNOWN_ACTION
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError

FRAME = pl.DataFrame(
    {
        "trajectory_id": [4242, 4242, 4243, 4243, 4244],
        "step": [0, 1, 0, 1, 0],
        "action": [0, 20, None, 30, 0],
        "reward": [0.0, 1.0, 0.0, 0.0, -1.0],
        "terminal": [False, True, False, False, True],
        "x": [1.0, 2.0, 3.0, 4.0, 5.0],
    }
)


def cohort_of(**columns):
    changed = (pl.Series(name, values) for name, values in columns.items())
    return read_cohort(Table(FRAME.with_columns(changed)))


def test_action_codes_with_gaps_invent_no_actions():
    cohort = cohort_of()
    assert cohort.labels == [0, 20, 30]
    assert cohort.trajectories.action.tolist() == [0, 1, UNKNOWN_ACTION, 2, 0]


def test_a_cut_off_stay_does_not_run_into_the_next_patient():
    trajectories = cohort_of().trajectories
    assert trajectories.next_state.tolist() == [1, NO_STATE, 3, NO_STATE, NO_STATE]
    assert trajectories.has_target.tolist() == [True, True, True, False, True]


def test_an_explicit_next_state_gives_a_cut_off_row_its_target():
    cohort = cohort_of(next_x=[2.0, None, None, 9.0, None])
    assert cohort.states(["x"])[cohort.trajectories.next_state[[0, 2, 3]], 0].tolist() == [2, 4, 9]


def test_the_discount_is_one_only_where_all_reward_comes_last():
    assert cohort_of().trajectories.default_gamma == 1
    assert cohort_of(reward=[0.5, 1, 0, 0, -1.0]).trajectories.default_gamma == 0.98


@pytest.mark.parametrize("id_type", [pl.Int32, pl.Float64, pl.String, pl.Decimal(10, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_id_type_never_matter(id_type, seed):
    frame = FRAME.sample(fraction=1, shuffle=True, seed=seed).cast({"trajectory_id": id_type})
    cohort, plain = read_cohort(Table(frame)), cohort_of()
    assert cohort.states(["x"]).ravel().tolist() == [1, 2, 3, 4, 5]
    assert cohort.fingerprints(["x"]).tolist() == plain.fingerprints(["x"]).tolist()
    assert cohort.in_table_order(cohort.column("x")).equals(frame["x"])


def test_ids_beyond_a_floats_precision_stay_apart():
    ids = [2**62, 2**62, 2**62 + 1, 2**62 + 1, 2**62 + 2]
    assert cohort_of(trajectory_id=ids).trajectory.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"step": [0, 0, 0, 1, 0]}, "1 rows repeat.*'trajectory_id' and 'step'"),
        ({"terminal": [True] * 5}, "'terminal' is true on 2 rows in the middle"),
        ({"trajectory_id": [4242, 4242, None, 4243, 4244]}, "'trajectory_id' is missing in 1"),
        ({"patient_id": [4242, 4243, 1, 1, 2]}, "'patient_id' changes"),
        ({"split": ["train", "test", "test", "test", "test"]}, "1 patients on both sides"),
        ({"split": ["validation"] * 5}, "neither 'train' nor 'test'"),
    ],
)
def test_a_broken_table_is_refused_by_column_without_naming_a_patient(columns, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        cohort_of(**columns)
    assert "424" not in str(refusal.value)


@pytest.mark.parametrize("bad", [None, np.nan, np.inf, 1e30])
def test_an_unusable_value_is_refused_with_the_remedy(bad):
    with pytest.raises(InputError, match=r"'x'.*1 of 5 rows.*dpcli prepare"):
        cohort_of(x=[1.0, bad, 3.0, 4.0, 5.0]).states(["x"])


@pytest.mark.parametrize("action", [np.arange(501), np.arange(51) / 7])
def test_a_continuous_dose_is_no_action(action):
    frame = pl.DataFrame({"trajectory_id": np.arange(len(action)), "action": action})
    with pytest.raises(InputError, match="--dose"):
        read_cohort(Table(frame))


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_last_reward_is_unobserved_and_not_zero(missing):
    cohort = cohort_of(reward=[0.0, missing, 0, 0, -1.0])
    cohort.require("reward")
    assert cohort.trajectories.is_observed.tolist() == [1, 0, 1, 1, 1]
    assert cohort.trajectories.terminal.tolist() == [0, 0, 0, 0, 1]
    assert cohort.trajectories.has_target.tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "reward", [[None, 1.0, 0, 0, 1], [0.0, np.inf, 0, 0, 1.0], [0.0, None, 0, None, None]]
)
def test_other_missing_rewards_are_refused(reward):
    with pytest.raises(InputError, match="column 'reward' is missing"):
        cohort_of(reward=reward).require("reward")


def test_sums_and_shifts_stay_within_a_trajectory():
    trajectories, x = cohort_of().trajectories, FRAME["x"].to_numpy()
    assert trajectories.following(x).tolist() == [2, 0, 4, 0, 0]
    assert trajectories.preceding(x, -1).tolist() == [-1, 1, -1, 3, -1]
    assert trajectories.forward(x, 0.5).tolist() == [1, 2.5, 3, 5.5, 5]
    assert trajectories.backward(x, 0.5).tolist() == [2, 2, 5, 4, 5]
    assert trajectories.totals(x).tolist() == [3, 7, 5]


def test_a_site_keeps_its_code_in_a_subset():
    cohort = cohort_of(site_id=["b", "b", None, None, "a"])
    assert cohort.site_labels == ["(unknown)", "a", "b"]
    assert cohort.subset(cohort.trajectory != 1).trajectories.site.tolist() == [2, 2, 1]
