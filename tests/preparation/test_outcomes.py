"""The ways in which extracts write deaths and missing outcomes, and what each is worth."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from dpcli.artifacts.cohort import Prepared
from dpcli.cohort.transitions import read_cohort
from dpcli.runtime.errors import InputError

N = None


def stays(name, *cells):
    """One stay for each list of cells."""
    return {
        "stay": [stay for stay, rows in enumerate(cells) for _ in rows],
        "hour": [hour for rows in cells for hour in range(len(rows))],
        name: [cell for rows in cells for cell in rows],
    }


def by_stay(table, name="reward"):
    return table.frame.group_by("trajectory_id", maintain_order=True).agg(name)[name].to_list()


@pytest.mark.parametrize(
    ("died", "rewards"),
    [
        ([[0, 0, N], [0, 0, 0], [0, 1]], [[0, 0, N], [0, 0, 1], [0, -1]]),
        ([[0, 0, N], [0, 0, 0], [1, 1]], [[0, 0, N], [0, 0, 1], [0, -1]]),
        ([[0, 1, 1], [1, 1, 1], [0, 0, 0]], [[0, -1], [-1], [0, 0, 1]]),
        ([[0, 1, N], [0, N, N], [0, 0, 0]], [[0, -1], [0, N], [0, 0, 1]]),
        ([[N, 1, 1], [N, N, N], [N, N, 0]], [[0, -1], [0, 0, N], [0, 0, 1]]),
        ([[1, N, N], [0, N, N], [N, N]], [[0, 0, -1], [0, 0, 1], [0, N]]),
    ],
    ids=["lost", "lost among repeats", "padded", "padded with blanks", "at the end", "first row"],
)
def test_each_way_of_writing_deaths(by_hand, died, rewards):
    table = by_hand(stays("died", *died), death="died")
    assert by_stay(table) == rewards
    trajectories = read_cohort(table).trajectories
    is_known = [stay[-1] is not None for stay in rewards]
    assert trajectories.is_observed[trajectories.is_last].tolist() == is_known
    assert trajectories.terminal[trajectories.is_last].tolist() == is_known
    dropped = Prepared.of(table).summary.dropped_rows
    n_dropped = dropped.get("after_death", 0) + dropped.get("after_loss_to_follow_up", 0)
    assert n_dropped == sum(map(len, died)) - sum(map(len, rewards))


def test_one_stray_zero_does_not_cut_every_death_to_one_row(by_hand):
    table = by_hand(stays("died", [0, 1, 1], *[[1, 1, 1]] * 30, [0, 0, 0]), death="died")
    assert by_stay(table)[:2] == [[0, -1], [0, 0, -1]]


@pytest.mark.parametrize(
    ("died", "cause"),
    [
        ([[1, 1], [N, N], [N, N]], "--missing-death alive"),
        ([[0, 1], [0, N], [0, N]], "--missing-death alive"),
        ([[N, N], [N, N]], "gives no trajectory an outcome"),
        ([[0, 1], *[[1, 1]] * 3, [0, 0]], "one way or the other"),
    ],
)
def test_ambiguous_deaths_are_refused(by_hand, died, cause):
    with pytest.raises(InputError, match=cause):
        by_hand(stays("died", *died), death="died")


@pytest.mark.parametrize(("meaning", "reward"), [("alive", 1), ("unknown", N)])
def test_the_option_says_what_a_blank_death_means(by_hand, meaning, reward):
    table = by_hand(stays("died", [1, 1], [N, N]), death="died", missing_death=meaning)
    assert by_stay(table) == [[0, -1], [0, reward]]


def test_a_final_score_counts_once_and_a_missing_one_is_not_zero(by_hand):
    at_the_end = by_hand(stays("score", [N, 70], [N, N], [N, N, 50]), reward="score")
    assert by_stay(at_the_end) == [[0, 70], [0, N], [0, 0, 50]]
    cells = stays("score", [N, 70], [N, N], [N, N, 50])
    assert by_stay(by_hand(cells, reward="score", missing_reward="zero")) == by_stay(at_the_end)
    repeated = by_hand(stays("score", *([k] * 3 for k in range(12)), [N] * 2), reward="score")
    assert by_stay(repeated)[-2:] == [[0, 0, 11], [0, N]]
    with pytest.raises(InputError, match="empty in every row"):
        by_hand(stays("score", [N, N], [N]), reward="score")


def test_a_shortened_stay_keeps_its_final_score(by_hand):
    table = by_hand(stays("score", [N, N, 70], [N, N, N], [50]), reward="score", max_steps=2)
    assert by_stay(table) == [[0, 70], [0, N], [50]]


@pytest.mark.parametrize("levels", [(-9, -2), (1, 4), (-3, 5)])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_dying_never_pays(by_hand, levels, gamma):
    """Among all stays of up to four steps, a death is worse than any other way to go on."""
    paths = [path for n in range(1, 5) for path in product(levels, repeat=n)]
    cases = list(product(paths, (0, 1)))
    columns = stays("r", *(path for path, _ in cases))
    columns["died"] = [died for path, died in cases for _ in path]
    rewards = by_stay(by_hand(columns, reward="r", death="died"))
    worth = {c: np.dot(r, gamma ** np.arange(len(r))) for c, r in zip(cases, rewards, strict=True)}
    for path, (longer, died) in product(paths, cases):
        if longer[: len(path)] == path:
            assert worth[longer, died] - worth[path, 1] >= (-1e-9 if died else 0.5)


def test_a_death_is_the_worst_final_score(by_hand):
    columns = stays("score", [N, 70], [N, N], [N, N], [N, 20]) | {"died": [0, 0, 1, 1, 0, 0, 1, 1]}
    table = by_hand(columns, reward="score", death="died")
    assert by_stay(table) == [[0, 70], [0, 0], [0, N], [0, 0]]
    assert not Prepared.of(table).mortality


def test_the_dead_get_no_next_step(make_extract, prepared):
    tonight = make_extract(1)
    tonight = tonight.with_columns(died=pl.when(pl.col("stay") % 2 == 0).then(True))
    frame = prepared(tonight, like=prepared(make_extract()), next_step=True).frame
    added = frame.group_by("trajectory_id").last()
    is_dead = added["trajectory_id"] % 2 == 0
    assert (added["outcome"].eq_missing("dead") == is_dead).all()
    assert (added["is_eligible"] == ~is_dead).all()
