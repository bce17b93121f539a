import numpy as np

from dpcli.report.suppression import Part, Suppression

ELEVEN = Suppression(11)


def test_counts_from_one_to_ten_are_hidden():
    spelt = [ELEVEN.count(n) for n in (0, 1, 10, 11, 1200)]
    assert spelt == [0, "fewer than 11", "fewer than 11", 11, 1200]


def test_a_count_close_to_its_total_is_hidden():
    assert [ELEVEN.count(n, of=100) for n in (89, 90, 100)] == [89, "nearly all", 100]


def test_a_lone_small_part_takes_the_next_smallest_with_it():
    assert ELEVEN.shown_parts([50, 3, 20, 0]).tolist() == [True, False, False, True]


def test_small_parts_that_add_up_to_enough_hide_each_other():
    assert ELEVEN.shown_parts([50, 6, 5]).tolist() == [True, False, False]
    assert ELEVEN.shown_parts([50, 5, 5]).tolist() == [False, False, False]


def test_a_row_is_hidden_to_cover_the_small_cell_of_another():
    # With only the first row hidden, its 2 deaths would be the total less the other rows.
    # The third row has no deaths to cover them with.
    survived_died = [[40, 2], [100, 30], [12, 0], [60, 15]]
    assert ELEVEN.shown_rows(survived_died).tolist() == [False, True, True, False]


def test_a_threshold_of_zero_hides_nothing():
    assert Suppression(0).shown_parts([1, 2, 300]).all()


def test_neither_a_shown_cell_nor_the_remainder_is_ever_small():
    rng = np.random.default_rng(0)
    for _ in range(300):
        table = rng.geometric(0.05, (rng.integers(1, 7), rng.integers(1, 4))) - 1
        shown = ELEVEN.shown_rows(table)
        totals = table.sum(axis=0)
        remainder = (totals - table[shown].sum(axis=0))[totals >= 11]  # small totals are not shown
        assert not any(0 < n < 11 for n in [*table[shown].ravel(), *remainder])


def test_a_quantile_needs_enough_patients_on_both_sides():
    values = np.arange(41.0)
    found = ELEVEN.quantiles(values, np.arange(41), [0.1, 0.25, 0.5, 0.8])
    np.testing.assert_array_equal(found, [np.nan, 10, 20, np.nan])
    assert np.isnan(ELEVEN.quantiles(values, np.arange(41) % 10, [0.5])).all()


def test_the_commonest_part_is_not_the_one_pooled_to_cover_a_rare_one():
    # It goes on for hours, so fewer patients had it than had the second.
    parts = ELEVEN.parts(["continue", "lower", "stop"], [70, 27, 3], [20, 25, 3])
    assert parts == [Part("continue", 0.7), Part("lower", 0.3, pooled=True)]
