"""A replayed error from the model is retried at once, but only if it was retried live."""

import pytest

from replay._interaction.messages import Response
from replay._providers.conventions import without_backoff


@pytest.mark.parametrize(
    ("headers", "is_shortened"),
    [
        ({}, True),
        ({"retry-after": "20"}, True),
        ({"retry-after-ms": "900"}, True),
        ({"retry-after": "3600"}, False),
        ({"retry-after-ms": "3600000"}, False),
        ({"retry-after": "Fri, 31 Dec 2999 23:59:59 GMT"}, False),
    ],
)
def test_only_a_short_wait_is_shortened(headers, is_shortened):
    response = without_backoff(Response(429, tuple(headers.items())))
    assert (response.header("retry-after-ms") == "1") == is_shortened
