"""Fields that were recorded without the word on whether they were sent as JSON or as a form.

vcrpy stores aiohttp's `data=` and `json=` alike. Such fields are held as JSON under a header that
says so, and match either.
"""

from typing import Any
from urllib.parse import urlencode

from replay._interaction.bodies import read_query
from replay._interaction.messages import Request

JSON_OR_FORM = ("x-replay-body", "JSON or form")


def could_be_form(body: Any) -> bool:
    """Whether a value is a mapping that a form could hold."""
    if not body or not isinstance(body, dict):
        return False
    lists = (value if isinstance(value, list) else [value] for value in body.values())
    return not any(isinstance(item, dict | list) for items in lists for item in items)


def is_json_or_form(request: Request) -> bool:
    """Whether the request may have been sent either way."""
    return JSON_OR_FORM in request.headers


def as_form(request: Request) -> dict[str, str | list[str]]:
    """Return the fields that the request has if it was sent as a form."""
    return read_query(urlencode(request.fields, doseq=True, errors="replace"))
