"""Which side's answer a merged cassette gives to a request that both sides recorded."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from replay._cassette.cassette import Cassette, Origin
from replay._interaction.messages import Response
from replay._playback.merging import merge
from replay._settings import Settings
from tests.support.scenes import http


def side(day, answer, **origin):
    read = replace(http("GET", "/orders/1"), response=Response(200, body=answer.encode()))
    return Cassette([read], day, Origin(recorded_at=datetime(2026, 1, day, tzinfo=UTC), **origin))


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ("open", "open", [("open", False)]),
        ("paid", "paid", [("paid", False)]),
        ("paid", "open", [("paid", False)]),
        ("open", "paid", [("paid", False)]),
        ("lost", "paid", [("paid", False), ("lost", True)]),
    ],
)
def test_a_new_answer_beats_the_ancestors(earlier, later, expected, swapped):
    sides = [side(2, earlier), side(3, later)]
    if swapped:
        sides.reverse()
    merged = merge(*sides, side(1, "open"), Settings())
    assert [(each.response.text, each.spare) for each in merged.interactions] == expected
    assert merged.revision == 3


def test_what_one_side_recorded_is_not_left_live():
    old = side(3, "open", left_live=("children", "websockets"))
    assert merge(old, side(2, "open"), None, Settings()).origin.left_live == ()
