"""The adapter for urllib, where it opens each connection: below cookies, redirects and proxies."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from http.client import HTTPException
from types import ModuleType
from typing import Any
from urllib.error import URLError

from replay._adapters import http_client
from replay._adapters.hooks import patch
from replay._engine.handler import Answer, Route, is_live, live
from replay._interaction.messages import Failure, Request
from replay._interaction.urls import bare_url

__tracebackhide__ = True


def install(module: ModuleType, route: Route) -> None:
    """Hook `module`, which is `urllib.request`."""
    patch(module.AbstractHTTPHandler, "do_open", partial(_hook, route))


def _hook(route: Route, send: Callable[..., Any]) -> Callable[..., Any]:
    def do_open(opener: Any, http_class: Any, req: Any, **options: Any) -> Any:
        if is_live() or (handler := route()) is None:
            return send(opener, http_class, req, **options)
        method = req.get_method()
        raw_headers = {**req.headers, **req.unredirected_hdrs}
        if not handler.passive:
            http_client.check_head(method, req.selector, raw_headers)
        upload = http_client.Upload(req.data, passive=handler.passive)
        headers = http_client.translate_headers(raw_headers.items())
        outcome = handler.begin(Request(method, bare_url(req.full_url), headers, upload.content))
        if isinstance(outcome, Answer):
            return _replay(req, outcome)
        outgoing = copy(req)
        outgoing._data = upload.to_send(outcome)  # Setting `data` would drop the Content-Length.
        try:
            with live():
                response = send(opener, http_class, outgoing, **options)
        except (OSError, HTTPException) as error:
            if outcome is not None:
                outcome.fail(_to_failure(error, req))
            raise
        if outcome is not None:
            http_client.watch(method, response, outcome)
        return response

    return do_open


def _replay(req: Any, answer: Answer) -> Any:
    if answer.response is None:
        assert answer.error
        raise _to_error(answer.error)
    response: Any = http_client.replayed(req.get_method(), answer)
    response.url = req.get_full_url()
    response.msg = response.reason
    return response


def _to_failure(error: Exception, req: Any) -> Failure:
    """urllib wraps in `URLError` whatever goes wrong before the request is out."""
    if not isinstance(error, URLError):
        return http_client.to_failure(error)
    reason = error.reason
    if not isinstance(reason, BaseException):
        reason = OSError(reason)
    failure = http_client.to_connection_failure(reason, is_connecting=True)
    if failure.kind == "refused" and (req.has_proxy() or req._tunnel_host):
        return replace(failure, kind="proxy")
    return failure


def _to_error(failure: Failure) -> Exception:
    error = http_client.to_error(failure)
    if failure.kind in ("timeout", "broken"):  # These come after the request is out.
        return error
    return URLError(error)
