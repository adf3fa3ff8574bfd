"""One call of an `HTTPClient`: its classifier, and the session that it may send through."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._hooks import Hooks
from .._native import Reply, may_follow
from .._response import Response
from ._outcome import Outcome, retry_after_seconds

if TYPE_CHECKING:
    from ._client import HTTPClient

# By the names of their classes, most telling first, so that requests need not be installed.
_FAULTS = {
    "ConnectTimeout": "connect_timeout",
    "SSLError": "untrusted",
    "NewConnectionError": "connect",
    "ConnectionRefusedError": "connect",
    "Timeout": "timeout",
    "TimeoutError": "timeout",
    "ConnectionError": "broken",
    "ChunkedEncodingError": "broken",
}


class Call(Hooks):
    def __init__(self, client: HTTPClient, url: str, timeout: Any, stream: bool) -> None:
        super().__init__(client.logger)
        self.client, self.session = client, client.session
        self.url, self.timeout, self.stream = url, timeout, stream
        self.has_left_origin = False
        self.session_response: Any = None

    def sent(self, when: float) -> None:
        self.client.last_request_time = when

    def response(self, reply: Reply) -> Any:
        return Response(reply) if self.session is None else self.session_response

    def classify(self, reply: Reply) -> str:
        response = self.response(reply)
        outcome = Outcome(self.client.classify(response))
        if outcome is Outcome.RETRY and (reply.status == 429 or retry_after_seconds(response)):
            return "throttled"
        return outcome.value

    def send(self, method: str, url: str, lines: list[tuple[str, str]], body: bytes) -> tuple[Any, ...]:
        """Make one attempt or hop through the session. Return its response's parts, or a fault."""
        if self.stream and self.session_response is not None:
            self.session_response.close()
        self.session_response = None
        keywords = self._keywords(url, dict(lines))
        if body:
            keywords["data"] = body
        try:
            response = (self.session.get if method == "GET" else self.session.post)(url, **keywords)
        except OSError as error:
            # Its own message would repeat the URL's query.
            return _fault(error), f"the session raised {type(error).__name__}"
        self.session_response = response
        return response.status_code, getattr(response, "headers", {}), b""

    def _keywords(self, url: str, headers: dict[str, str | None]) -> dict[str, Any]:
        keywords: dict[str, Any] = {"timeout": self.timeout, "allow_redirects": False}
        # The session's headers went in with the request's, so any that is missing was taken out on purpose.
        headers |= {name: None for name in session_headers(self.session) if name.lower() not in headers}
        if headers:
            keywords["headers"] = headers
        if self.stream:
            keywords["stream"] = True
        self.has_left_origin |= not may_follow("authorization", self.url, url)
        if self.has_left_origin and getattr(self.session, "auth", None):
            keywords["auth"] = lambda request: request
        if self.has_left_origin and getattr(self.session, "params", None):
            keywords["params"] = dict.fromkeys(self.session.params)
        return keywords


def session_headers(session: Any) -> dict[str, Any]:
    return dict(getattr(session, "headers", None) or {})


def _fault(error: OSError) -> str:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    names = {kind.__name__ for kind in (*type(error).__mro__, *type(reason).__mro__)}
    return next((fault for name, fault in _FAULTS.items() if name in names), "upload")
