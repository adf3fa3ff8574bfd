"""Paces and retries a `requests` session, and any SDK that is built on one.

session.mount("https://", paceline.requests.Adapter(rate="5/s"))
"""

from __future__ import annotations

import http.client
import io
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlparse

import requests
import urllib3
from requests import exceptions
from requests.structures import CaseInsensitiveDict

from . import _bodies
from ._adapting import cause, requests_timeouts
from ._base import tls_settings, with_tls
from ._errors import ServiceError, ServiceTimeoutError
from ._hooks import Hooks, plain
from ._native import Engine, Reply, may_follow

if TYPE_CHECKING:
    from ._types import Classifier, Setting

__all__ = ["Adapter"]

_EXCEPTIONS: dict[str | None, type[exceptions.RequestException]] = {
    "connect_timeout": exceptions.ConnectTimeout,
    "untrusted": exceptions.SSLError,
    "timeout": exceptions.ReadTimeout,
    "deadline": exceptions.ReadTimeout,
    "decode": exceptions.ContentDecodingError,
    "rate_limited": exceptions.RetryError,
    "invalid": exceptions.RequestException,
    "upload": exceptions.RequestException,
}


class Adapter(requests.adapters.HTTPAdapter):
    """Sends a session's requests through Paceline's engine.

    It returns the final response whatever its status. When there is none it raises one of requests' own
    exceptions, whose `__cause__` is the `ServiceError`. Time in the queue never counts against `timeout`.
    """

    __attrs__ = [*requests.adapters.HTTPAdapter.__attrs__, "_engine", "_classifier", "_own"]  # noqa: RUF012

    def __init__(self, *, classifier: Classifier | None = None, **settings: Setting) -> None:
        """Take the `classifier` and the settings of `paceline.Client`.

        A setting for certificates or the proxy that is given here outranks the session's.
        """
        super().__init__()
        settings = with_tls(settings)
        defaults: dict[str, Setting] = {"proxy": "none", "ca_bundle": requests.utils.DEFAULT_CA_BUNDLE_PATH}
        self._engine = Engine(settings, defaults, classifier is not None)
        self._classifier = classifier
        self._own = {name for name, value in settings.items() if value is not None}

    def send(
        self,
        request: requests.PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: bool | str = True,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
    ) -> requests.Response:
        """Send one request. The session follows any redirect, and each hop is paced in its turn."""
        url = request.url or ""
        settings, options = requests_timeouts(timeout)
        settings |= tls_settings(verify, cert)
        if proxy := requests.utils.select_proxy(url, proxies):
            settings["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        options["_settings"] = {name: value for name, value in settings.items() if name not in self._own}
        # On a redirect, requests adds the proxy's password as a header. The engine sends it by itself.
        hidden = ("proxy-authorization",) if proxy and "@" in proxy else ()
        headers = [line for line in request.headers.items() if line[0].lower() not in hidden]
        options |= {"headers": headers, "_forward": request.path_url}
        hooks = Hooks(plain().logger, self._classifier, None, _bodies.attach(options, request.body))
        if "_upload" not in options:
            # The engine states the length of what it holds.
            options["headers"] = [line for line in headers if line[0].lower() != "transfer-encoding"]
        try:
            reply = self._engine.request(request.method or "GET", url, options, hooks).wait()
        except ServiceError as error:
            exception = _EXCEPTIONS.get(cause(error), exceptions.ConnectionError)
            raise exception(str(error), request=request) from error
        response = self.build_response(request, _RawResponse(reply, request))
        _guard_next_hop(request, response)
        return response

    def close(self) -> None:
        """Close idle connections. The adapter can still be used."""
        self._engine.close()


class _Guarded(CaseInsensitiveDict[Any]):
    """Headers whose copy leaves some out. A session makes a redirect's request by copying the last one."""

    def __init__(self, headers: Mapping[str, Any], staying: list[str]) -> None:
        super().__init__(headers)
        self.staying = staying

    def copy(self) -> CaseInsensitiveDict[Any]:
        return CaseInsensitiveDict({name: self[name] for name in self if name not in self.staying})


def _guard_next_hop(request: requests.PreparedRequest, response: requests.Response) -> None:
    """Keep headers from another origin. By itself, requests would hold back only `Authorization`."""
    if response.is_redirect:
        source = request.url or ""
        target = _next_url(source, response)
        staying = [name for name in request.headers if not may_follow(name, source, target)]
        request.headers = _Guarded(request.headers, staying)
    elif isinstance(request.headers, _Guarded):
        request.headers.staying = []


def _next_url(source: str, response: requests.Response) -> str:
    """Where the session will go, worked out in its own way: parsers can disagree about a URL's host."""
    try:
        location = requests.sessions.SessionRedirectMixin().get_redirect_target(response) or ""
        return urljoin(source, requests.utils.requote_uri(urlparse(location).geturl()))
    except ValueError:
        return ""


class _Body(io.RawIOBase):
    """A streamed body, which fails as a socket would, so that requests raises its usual errors."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._unread = self._unread or memoryview(self._reply.chunk(plain()).wait() or b"")
        except ServiceError as error:
            raise (TimeoutError if isinstance(error, ServiceTimeoutError) else OSError)(str(error)) from error
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def close(self) -> None:
        self._reply.close()
        super().close()


class _Original:
    """As much of an `http.client.HTTPResponse` as requests needs to find cookies."""

    def __init__(self, lines: list[tuple[str, str]], body: io.BufferedIOBase) -> None:
        self.msg = http.client.HTTPMessage()
        for name, value in lines:
            self.msg[name] = value
        self._body = body

    def isclosed(self) -> bool:
        return self._body.closed

    def close(self) -> None:
        self._body.close()


class _RawResponse(urllib3.HTTPResponse):
    def __init__(self, reply: Reply, request: requests.PreparedRequest) -> None:
        lines = reply.header_lines()
        body = io.BufferedReader(_Body(reply)) if reply.content is None else io.BytesIO(reply.content)
        original: Any = _Original(lines, body)
        super().__init__(
            body,
            urllib3.HTTPHeaderDict(lines),
            reply.status,
            version=20 if reply.is_http2 else 11,
            reason=reply.reason,
            preload_content=False,
            decode_content=False,
            original_response=original,
            request_method=request.method,
        )

    def stream(self, amt: int | None = 2**16, decode_content: bool | None = None) -> Generator[bytes]:
        if self.length_remaining is not None:
            yield from super().stream(amt, decode_content)
            return
        # A body of unknown length may be a live feed, so each piece is passed on as it comes.
        while piece := self.read1(amt, decode_content):
            yield piece
