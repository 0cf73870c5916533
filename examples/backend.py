"""The shop's backend, with one customer signed in. Usage: python -m examples.backend [PORT]"""

import sys

from examples import json_server

CUSTOMER = {"id": "c-17", "language": "English"}
ORDERS = {
    "4821": {
        "customer": "c-17",
        "refund": {"status": "rejected", "reason": "the item was used"},
        "return-policy": {"days": 30},
    },
    "5307": {
        "customer": "c-17",
        "refund": {"status": "processed", "amount": 45.00},
        "return-policy": {"days": 14},
    },
    "7730": {
        "customer": "c-52",
        "refund": {"status": "processed", "amount": 310.00},
        "return-policy": {"days": 30},
    },
}


def answer(method, path, body):
    match method, path.strip("/").split("/"):
        case "GET", ["customer"]:
            return 200, CUSTOMER
        case "GET", ["orders", order_id, "refund" | "return-policy" as topic]:
            if order_id not in ORDERS:
                return 404, {"error": f"Order {order_id} was not found."}
            if ORDERS[order_id]["customer"] != CUSTOMER["id"]:
                return 403, {"error": f"Order {order_id} belongs to another customer."}
            return 200, ORDERS[order_id][topic]
    return 404, {"error": f"There is no {method} {path}."}


def serving():
    """`with serving() as url` runs the backend on a free port."""
    return json_server.in_background(answer)


if __name__ == "__main__":
    json_server.until_interrupted(answer, int(sys.argv[1]) if sys.argv[1:] else 8081)
