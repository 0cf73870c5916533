"""Sending a request to its real server ourselves, where the agent's client cannot.

The client sends only the request that the agent built. One that a run has rebuilt or varied goes
through httpx, which follows the environment's proxy and trust settings.
"""

from replay._adapters.translate import decode_headers
from replay._engine.handler import Tap, live
from replay._interaction.messages import Failure, Request

# httpx works these out for the body and the connection that it uses.
_OWN_HEADERS = {"accept-encoding", "connection", "content-length", "host", "transfer-encoding"}
# As long as the providers' SDKs wait.
READ_SECONDS = 600
CONNECT_SECONDS = 30


def send(request: Request, tap: Tap, *, read_seconds: float = READ_SECONDS) -> None:
    """Send `request`, and tell `tap` its response or its failure."""
    import httpx

    headers = [
        (name.encode(), value.encode("latin-1"))
        for name, value in request.headers
        if name not in _OWN_HEADERS
    ]
    timeout = httpx.Timeout(read_seconds, connect=CONNECT_SECONDS)
    try:
        with (
            live(),
            httpx.Client(timeout=timeout) as client,
            client.stream(
                request.method, request.url, headers=headers, content=request.body
            ) as response,
        ):
            received = decode_headers(response.headers.raw)
            tap.head(response.status_code, received, response.reason_phrase)
            for chunk in response.iter_raw():
                tap.chunk(chunk)
    except httpx.TransportError as error:
        tap.fail(failure_of(error))
    else:
        tap.end()


def failure_of(error: Exception) -> Failure:
    """Return one of httpx's transport errors in no client's terms."""
    import httpx

    from replay._adapters.transports import Errors

    return Errors(httpx, httpx.TransportError).failure_of(error)
