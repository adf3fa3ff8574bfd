"""Paces and retries an `httpx` client, and any SDK that is built on one.

httpx.Client(transport=paceline.httpx.Transport(rate="5/s"))
httpx.AsyncClient(transport=paceline.httpx.AsyncTransport(rate="5/s"))
"""

from __future__ import annotations

import math
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import httpx

from ._adapting import cause, timeouts
from ._base import with_tls
from ._bodies import REPLAYED, Pieces
from ._bridge import finish
from ._errors import ServiceError
from ._hooks import Hooks, plain
from ._native import Engine, Reply, may_follow

if TYPE_CHECKING:
    from ._native import Task
    from ._types import Classifier, Setting

__all__ = ["AsyncTransport", "Transport"]

_EXCEPTIONS: dict[str | None, type[httpx.RequestError]] = {
    "connect": httpx.ConnectError,
    "untrusted": httpx.ConnectError,
    "connect_timeout": httpx.ConnectTimeout,
    "timeout": httpx.ReadTimeout,
    "deadline": httpx.ReadTimeout,
    "decode": httpx.DecodingError,
    "rate_limited": httpx.PoolTimeout,
    "invalid": httpx.LocalProtocolError,
    "upload": httpx.WriteError,
    "exhausted": httpx.ConnectError,
}

# httpx hands a request's extensions on to its redirect.
_REDIRECTED_FROM = "paceline.redirected_from"

# The client makes these afresh for each hop.
_REMADE = ("host", "cookie")


class _Base:
    def __init__(self, *, classifier: Classifier | None = None, **settings: Setting) -> None:
        """Take the `classifier` and the settings of `paceline.Client`.

        As with httpx's own transports, `verify`, `cert`, `proxy` and `http2` are given here and not to the
        client. `verify` is True, False or a path.
        """
        defaults: dict[str, Setting] = {}
        if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
            import certifi

            defaults["ca_bundle"] = certifi.where()
        self._engine = Engine(with_tls(settings), defaults, classifier is not None)
        self._classifier = classifier
        self._sets_connect_timeout = "connect_timeout" in settings

    def _start(self, request: httpx.Request, pieces: Pieces | None) -> Task[Reply]:
        url = str(request.url)
        if source := request.extensions.get(_REDIRECTED_FROM):
            for name in list(request.headers):
                if name not in _REMADE and not may_follow(name, source, url):
                    del request.headers[name]
        limits = request.extensions.get("timeout", {})
        connect, read = (
            math.inf if limits.get(key, 0) is None else limits.get(key) for key in ("connect", "read")
        )
        settings, options = timeouts(None if self._sets_connect_timeout else connect, read)
        # The engine names the host in the way that each version of HTTP wants.
        usual = (b"host", request.url.netloc)
        options["headers"] = [line for line in request.headers.raw if (line[0].lower(), line[1]) != usual]
        options |= {"_settings": settings, "_forward": request.url.raw_path.decode()}
        options |= {"_body": request.content} if pieces is None else {"_upload": True}
        hooks = Hooks(plain().logger, self._classifier, None, pieces)
        return self._engine.request(request.method, url, options, hooks)


def _is_replayed(request: httpx.Request) -> bool:
    """Whether the body is, or can be, held in memory, so that a retry can send it again."""
    length = request.headers.get("content-length", "")
    return isinstance(request.stream, httpx.ByteStream) or (length.isdecimal() and int(length) <= REPLAYED)


@contextmanager
def _translated(request: httpx.Request, *, is_reading: bool = False) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        why = "broken" if is_reading and error.kind == "exhausted" else cause(error)
        raise _EXCEPTIONS.get(why, httpx.RemoteProtocolError)(str(error), request=request) from error


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, reply: Reply, request: httpx.Request) -> None:
        self._reply, self._request = reply, request

    def __iter__(self) -> Iterator[bytes]:
        yield self._reply.content or b""
        with _translated(self._request, is_reading=True):
            while self._reply.is_streaming and (piece := self._reply.chunk(plain()).wait()):
                yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._reply.content or b""
        with _translated(self._request, is_reading=True):
            while self._reply.is_streaming and (piece := await finish(self._reply.chunk(plain()))):
                yield piece

    def close(self) -> None:
        self._reply.close()

    async def aclose(self) -> None:
        self._reply.close()


def _response(reply: Reply, request: httpx.Request) -> httpx.Response:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in reply.header_lines()]
    extensions: dict[str, Any] = {"http_version": b"HTTP/2" if reply.is_http2 else b"HTTP/1.1"}
    response = httpx.Response(
        reply.status, headers=headers, stream=_Body(reply, request), extensions=extensions
    )
    if response.has_redirect_location:
        request.extensions = {**request.extensions, _REDIRECTED_FROM: str(request.url)}
    return response


class Transport(_Base, httpx.BaseTransport):
    """Sends an `httpx.Client`'s requests through Paceline's engine.

    It returns the final response whatever its status. When there is none it raises one of httpx's own
    exceptions, whose `__cause__` is the `ServiceError`. Time in the queue never counts against `timeout`.
    """

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Send one request. The client follows any redirect, and each hop is paced in its turn."""
        pieces = None
        if _is_replayed(request):
            request.read()
        elif isinstance(request.stream, Iterable):
            pieces = iter(request.stream)
        with _translated(request):
            return _response(self._start(request, pieces).wait(), request)

    def close(self) -> None:
        """Close idle connections. The transport can still be used."""
        self._engine.close()


class AsyncTransport(_Base, httpx.AsyncBaseTransport):
    """`Transport` for an `httpx.AsyncClient`, on asyncio."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send one request. The client follows any redirect, and each hop is paced in its turn."""
        pieces = None
        if _is_replayed(request):
            await request.aread()
        elif isinstance(request.stream, AsyncIterable):
            pieces = aiter(request.stream)
        with _translated(request):
            return _response(await finish(self._start(request, pieces).spawn()), request)

    async def aclose(self) -> None:
        """Close idle connections. The transport can still be used."""
        self._engine.close()
