import numpy as np
import polars as pl
import pytest

from dpcli.cohort.advice import Advice, from_column
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError


def cohort_with(advice):
    frame = pl.DataFrame({"trajectory_id": range(len(advice)), "advice": advice})
    return read_cohort(Table(frame.with_columns(action=pl.col("trajectory_id") % 2)))


def test_a_rule_keeps_usual_proportions_and_a_nudge_multiplies_the_odds():
    usual = np.tile([0.5, 0.3, 0.2], (3, 1))
    chosen = np.array([[0, 0, 0], [0, 1, 1], [0, 1, 1]], bool)
    advice = Advice(["a", "b", "c"], chosen, odds=np.array([np.inf, np.inf, 3]))
    expected = [[0.5, 0.3, 0.2], [0, 0.6, 0.4], [0.25, 0.45, 0.3]]
    assert advice.probabilities(usual) == pytest.approx(np.array(expected))


def test_actions_that_the_table_lacks_share_the_last_column():
    advice = Advice([2, 7, 1], np.eye(3, dtype=bool)).over([1, 2])
    assert advice.chosen.argmax(axis=1).tolist() == [1, 2, 0]


def test_a_column_holds_an_action_a_list_or_null():
    single = from_column("advice").advise(cohort_with([1.0, None, 0.0]))
    assert single.chosen.tolist() == [[False, True], [False, False], [True, False]]
    several = from_column("advice").advise(cohort_with([[0, 1], None, [], [1]]))
    assert several.chosen.sum(axis=1).tolist() == [2, 0, 0, 1]


def test_a_column_with_one_unknown_label_is_refused():
    with pytest.raises(InputError, match="'2' in 12 rows, not among the table's actions: 0, 1"):
        from_column("advice").advise(cohort_with([1, 2] * 12))
