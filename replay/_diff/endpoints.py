"""Names for the world's requests, and for the endpoints that they go to."""

import re

from replay._interaction import urls
from replay._interaction.messages import Request
from replay._matching.classify import operation_name

# `v2` and `oauth2` are words. `4821`, `SKU-7`, `a1b2c3` and `ann@shop.test` are not.
_ID = re.compile(r"^\d|[-_.:]\d|\d\d|\d[A-Za-z]|[A-Z]\d|@|%[0-9A-F]{2}|__(?:REDACTED|BOUND)_")


def is_id(text: str) -> bool:
    """Whether a segment of a path, or a key of an object, is data rather than a fixed name."""
    return bool(_ID.search(text))


def without_ids(path: str, mark: str = "{id}") -> str:
    """Return a path with `mark` for each segment that is an id."""
    return "/".join(mark if is_id(segment) else segment for segment in path.split("/"))


def operation(request: Request) -> str | None:
    """Return what a request asks for, where its URL does not say: a GraphQL operation, say."""
    if request.is_function_call:
        return None
    if target := request.header("x-amz-target"):
        return target.rpartition(".")[2]
    fields = request.fields
    if name := operation_name(fields):
        return name
    if "jsonrpc" in fields and "method" in fields:
        return str(fields["method"])
    return None


def request_name(request: Request) -> str:
    """Name a request without its origin, query or body, such as `GET /orders/4821`."""
    return _name(request, urls.split(request.url).path)


def endpoint_name(request: Request) -> str:
    """Name the endpoint that like requests share, such as `GET shop.test/orders/{id}`."""
    url = urls.split(request.url)
    return _name(request, url.host + without_ids(url.path))


def route_name(request: Request) -> str:
    """Name an endpoint on whichever host, such as `GET /orders/*`."""
    return _name(request, without_ids(urls.split(request.url).path, "*"))


def _name(request: Request, address: str) -> str:
    if request.is_function_call:
        return f"{request.function_name}()"
    if name := operation(request):
        return f"{request.method} {address} ({name})"
    return f"{request.method} {address}"
