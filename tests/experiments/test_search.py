"""The search for culprits, on simulated pass rates. scripts/measure-bisect runs more trials."""

from collections import Counter
from itertools import cycle

import pytest

from replay._experiments.search import Search, Tally
from scripts.measure_bisect import Setting, trial


@pytest.mark.parametrize("sizes", [(1,), (2,)])
def test_is_right_in_95_of_100_trials_when_the_rate_falls_from_90_to_30(sizes):
    verdicts = Counter(trial(Setting("", sizes), seed)[0] for seed in range(100))
    assert verdicts["right"] >= 95


def test_blames_nothing_where_the_test_is_only_flaky():
    flaky = Setting("", (), old=0.6, broken=0.6)
    assert {trial(flaky, seed)[0] for seed in range(30)} == {"right"}


def test_goes_on_while_the_other_edits_still_break_the_test():
    search = Search(lambda kept: not (kept is None or {1, 2} <= kept or 7 in kept), lambda: 9)
    assert search.run() == "found"
    assert search.culprits == [{1, 2}, {7}]
    assert search.rest_passes


def test_a_single_edit_is_confirmed_too():
    search = Search(lambda kept: kept == frozenset(), lambda: 1)
    assert search.run() == "found"
    assert search.culprits == [{0}]
    assert search.tallies[frozenset({0})].failed >= 4


def test_a_difference_that_fresh_runs_do_not_bear_out_is_not_confirmed():
    search = Search(lambda kept: kept is not None, lambda: 4)
    assert search.run() == "unconfirmed"
    assert search.culprits == []


def test_equal_rates_are_no_difference():
    outcomes = cycle([True, True, True, True, False, False])
    assert Search(lambda kept: next(outcomes), lambda: 4).run() == "no difference"


def test_fishers_test_gives_the_tea_tasters_odds():
    assert Tally(3, 1).beats(Tally(1, 3), 17.1 / 70)
    assert not Tally(3, 1).beats(Tally(1, 3), 16.9 / 70)
