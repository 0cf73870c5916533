import pytest

from replay._diff.shapes import compare_shapes


@pytest.mark.parametrize(
    ("recorded", "live", "drift", "notes"),
    [
        ({"a": 1, "b": [1, 2]}, {"b": [7], "a": 2.5}, [], []),
        ({"a": None}, {"a": {"b": 1}}, [], []),
        ({"a": "x"}, {"a": None}, [], ["a is now null"]),
        ({"a": 1}, None, ["the body is now null"], []),
        ({"a": 1}, {"a": True}, ["a was a number, and is now a boolean"], []),
        ([{"a": 1}], {"items": []}, ["the body was a list, and is now an object"], []),
        ([{"a": 1}], [], [], ["the body is empty now, so its items were not compared"]),
        (
            [{"a": 1}, {"a": 1}],
            [{"a": 1}, {"a": "1"}],
            ["[].a was a number, and is now a number or a string"],
            [],
        ),
        (
            [{"a": 1, "b": 1}, {"a": 1}],
            [{"a": 1}],
            [],
            ["[].b, which only some items had, is in none now"],
        ),
        ({"2024-01-01": {"n": 1}}, {"2025-06-07": {"n": 2}}, [], []),
        ({"o_17": {"n": 1}}, {"o_18": {}}, ["*.n is gone"], []),
        ({"line1": "a"}, {}, ["line1 is gone"], []),
        ({"pin": "__REDACTED__1__"}, {"pin": 1234}, [], []),
        ({"a": {"b": 1}}, {"a": {"c": "x"}}, ["a.b is gone"], ["a.c is new"]),
        (
            {"order_id": 1, "sum": 5},
            {"amount": 5, "orderId": 2, "tax": 3},
            [
                "order_id is gone, perhaps renamed to orderId",
                "sum is gone, perhaps renamed to amount",
            ],
            ["tax is new"],
        ),
    ],
)
def test_fields_and_types_count_and_values_do_not(recorded, live, drift, notes):
    changes = compare_shapes(recorded, live)
    assert [change.text for change in changes if change.is_drift] == drift
    assert [change.text for change in changes if not change.is_drift] == notes
