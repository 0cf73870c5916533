"""The diff's work grows in step with the conversation. Lines run are counted, not seconds."""

from copy import deepcopy
from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._align import align
from replay._diff.fresh_ids import Exchange, FreshIds
from replay._reports import diff
from tests.support import work
from tests.support.scenes import User, compared, http, scene
from tests.support.servers import call

# Tracing every line of the layers below would take long. Their calls still count.
lines_run = partial(work.lines_run, within="diff")


def conversation(numbers, system):
    script = []
    for n in numbers:
        script += [call("status", id=n), http("POST", "/log", {"n": n}), f"{n}.", User("Next.")]
    return scene(*script, system=system)


@pytest.mark.parametrize(
    "variants",
    [
        lambda turns: ([n % 3 for n in range(turns)], [n % 2 for n in range(turns)]),
        lambda turns: (range(turns), reversed(range(turns))),
    ],
    ids=["repetitive", "reversed"],
)
def test_twice_the_turns_is_about_twice_the_work(variants):
    def work(turns):
        old, new = map(conversation, variants(turns), ("Be kind.", "Be brief."))
        return lines_run(lambda: diff.diff_lines([compared(old, new)]))

    assert work(500) < 2.6 * work(250)


def test_replies_that_are_equal_are_not_searched_for_ids():
    def work(items):
        reply = [{"id": f"sku_{n}", "name": "A red mug"} for n in range(items)]
        old, new = ([Exchange(("find",), {}, deepcopy(reply))] for _ in range(2))
        return lines_run(lambda: FreshIds().learn(old, new, ["Find a mug."]))

    assert work(2000) < 2 * work(2)


def longest_shared(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        above, row = row, [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if item == other else max(row[j], above[j + 1]))
    return row[-1]


@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_sequences_are_lined_up_as_well_as_they_can_be(a, b):
    matches = align(a, b)
    assert all(a[i] == b[j] for i, j in matches)
    assert all(i < k and j < m for (i, j), (k, m) in pairwise(matches))
    assert len(matches) == longest_shared(a, b)
