"""The adapter for httplib2, and so for Google's API client: below its cache and its redirects.

httplib2 connects before it writes a request, and words the errors of that in its own way. So a
replay hands its own code a connection that fails or answers as the recorded one did.
"""

import socket
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from types import ModuleType, SimpleNamespace
from typing import Any

from replay._adapters import http_client, translate
from replay._adapters.hooks import patch
from replay._adapters.http_connection import url_of
from replay._engine.handler import Answer, Route, Tap, live
from replay._interaction.messages import Request

__tracebackhide__ = True


def install(module: ModuleType, route: Route) -> None:
    """Hook `module`, which is httplib2."""
    patch(module.Http, "_conn_request", partial(_hook, module, route))


def _hook(httplib2: ModuleType, route: Route, send: Callable[..., Any]) -> Callable[..., Any]:
    def conn_request(http: Any, conn: Any, uri: str, method: str, body: Any, headers: Any) -> Any:
        url = partial(url_of, conn, uri)
        handler = translate.route_newer_client(route, url)
        if handler is None:
            return send(http, conn, uri, method, body, headers)
        if not handler.passive:
            http_client.check_head(method, uri, headers)
        upload = http_client.Upload(body, passive=handler.passive)
        translated = http_client.translate_headers(headers.items())
        outcome = handler.begin(Request(method, url(), translated, upload.content))
        if isinstance(outcome, Answer):
            return send(http, _replayed(conn.host, method, outcome), uri, method, None, headers)
        tapped = _TappedConnection(conn, method, outcome)
        try:
            with live():
                return send(http, tapped, uri, method, upload.to_send(outcome), headers)
        except (OSError, HTTPException, httplib2.ServerNotFoundError) as error:
            if outcome is not None and not tapped.has_responded:
                cause: BaseException = error
                if isinstance(error.__context__, socket.gaierror):
                    cause = error.__context__
                outcome.fail(http_client.to_connection_failure(cause, not tapped.has_connected))
            raise

    return conn_request


def _replayed(host: str, method: str, answer: Answer) -> Any:
    """Return a connection that gives `answer`."""

    def connect() -> None:
        if answer.error and answer.response is None and answer.error.kind != "broken":
            raise http_client.to_error(answer.error)

    def getresponse() -> Any:
        if answer.error and answer.response is None:
            raise http_client.to_error(answer.error)
        return http_client.replayed(method, answer)

    return SimpleNamespace(
        host=host,
        sock=None,
        connect=connect,
        request=lambda *_: None,
        getresponse=getresponse,
        close=lambda: None,
    )


class _TappedConnection:
    """A live connection, whose response is reported before httplib2 reads it."""

    def __init__(self, connection: Any, method: str, tap: Tap | None) -> None:
        self._connection = connection
        self._method = method
        self._tap = tap
        self.has_connected = False
        self.has_responded = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def request(self, *args: Any) -> None:
        self.has_connected = True
        self._connection.request(*args)

    def getresponse(self) -> Any:
        response = self._connection.getresponse()
        self.has_responded = True
        if self._tap is not None:
            http_client.watch(self._method, response, self._tap)
        return response
