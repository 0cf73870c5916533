"""Getting a body's bytes back from a file whose keys an editor has sorted.

The document has a table with one order for each set of keys. A body that departs from it has a
list of its own, with one order for each object that has such a set, as they come in the body.
"""

from collections import deque
from typing import Any

from replay._cassette.damage import expect, strings
from replay._cassette.json_text import Row

Order = tuple[str, ...]
Table = dict[frozenset[str], Order]


def note(value: Any, table: Table) -> list[Row]:
    """Adds the value's orders to the table, and returns those that the body must carry itself."""
    orders: list[Order] = []
    _collect(value, orders)
    departing = {
        keys
        for order in dict.fromkeys(orders)
        if table.setdefault(keys := frozenset(order), order) != order
    }
    if not departing:
        return []
    own = [order for order in orders if frozenset(order) in departing]
    # The last order of a set goes on applying, so a set with only one needs it only once.
    distinct = dict.fromkeys(own)
    return [Row(order) for order in (distinct if len(distinct) == len(departing) else own)]


def _collect(value: Any, orders: list[Order]) -> None:
    if type(value) is dict:
        if len(value) > 1:
            orders.append(tuple(value))
        value = value.values()
    for child in value:
        if type(child) is dict or type(child) is list:
            _collect(child, orders)


def write(table: Table) -> list[Row]:
    return [Row(order) for order in table.values()]


def read(stored: object) -> list[Order]:
    rows = expect(stored, list, "key_order")
    return [tuple(dict.fromkeys(strings(row, "key_order", at))) for at, row in enumerate(rows)]


def restore(value: Any, table: Table, own: list[Order]) -> Any:
    waiting: dict[frozenset[str], deque[Order]] = {}
    for order in own:
        waiting.setdefault(frozenset(order), deque()).append(order)

    def visit(node: Any) -> Any:
        if type(node) is list:
            return [visit(child) for child in node]
        if type(node) is not dict:
            return node
        if queue := waiting.get(keys := frozenset(node)):
            order = queue.popleft() if len(queue) > 1 else queue[0]
        else:
            order = table.get(keys) or tuple(node)
        return {key: visit(node[key]) for key in order}

    return visit(value)
