"""Signs that a recording went wrong."""

from collections.abc import Iterable

from replay._interaction import Interaction


def model_errors(interactions: Iterable[Interaction]) -> list[int]:
    """The statuses that tell of a bad key, a rate limit or an outage, and not of the request."""
    statuses = {i.response.status for i in interactions if i.lane == "model" and i.response}
    return sorted(status for status in statuses if status in (401, 403, 429) or status >= 500)
