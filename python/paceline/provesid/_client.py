"""PROVESID's `HTTPClient`."""

import base64
import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from .. import _bodies
from .._adapting import requests_timeouts
from .._errors import NotFoundError, ServiceError
from .._native import Engine, is_credential, redact_url
from ._call import Call, session_headers
from ._limiter import RateLimiter, host_limiter, spacing
from ._outcome import Outcome, default_classify

_EXCERPT = 200


class HTTPClient:
    """A paced, retrying client with PROVESID's keywords. All but `pace_host` are attributes that can be set.

    Args:
        min_interval: The least seconds between requests; 0 does not pace.
        timeout: The longest silence from the server, in seconds.
        max_retries: Attempts after the first.
        backoff: The wait before the first retry. It doubles each time, with jitter.
        max_backoff: The longest single wait. A longer `Retry-After` fails the call at once.
        max_elapsed: The longest total of the waits between attempts.
        headers: Sent with every request.
        classify: A function from a response to an `Outcome`.
        error_cls: Raised for FATAL, and in place of any of the last three classes that is not given.
        not_found_cls: Raised for ABSENT.
        timeout_cls: Raised when the last attempt timed out or lost its connection.
        rate_limit_cls: Raised when the last attempt got a 429, or a hold is too long to sit out.
        retry_exhausted_cls: Raised when the retries ran out for another reason.
        session: An object whose `get` and `post` are to do the sending, such as a `requests.Session`.
        pace_host: A host or URL whose clock and hold to share. Without it, the client paces alone.
        logger: Gets a debug record for each request, and a warning for each retry and hold.
    """

    def __init__(
        self,
        *,
        min_interval: float = 0.0,
        timeout: float = 30,
        max_retries: int = 3,
        backoff: float = 1.0,
        max_backoff: float = 60.0,
        max_elapsed: float | None = None,
        headers: dict[str, str] | None = None,
        classify: Callable[[Any], Outcome] = default_classify,
        error_cls: type[Exception] = ServiceError,
        not_found_cls: type[Exception] = NotFoundError,
        timeout_cls: type[Exception] | None = None,
        rate_limit_cls: type[Exception] | None = None,
        retry_exhausted_cls: type[Exception] | None = None,
        session: Any = None,
        pace_host: str | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.min_interval, self.timeout = min_interval, timeout
        self.max_retries, self.backoff = max_retries, backoff
        self.max_backoff, self.max_elapsed = max_backoff, max_elapsed
        self.headers, self.classify, self.session = headers, classify, session
        self.error_cls, self.not_found_cls = error_cls, not_found_cls
        self.timeout_cls, self.rate_limit_cls, self.retry_exhausted_cls = (
            given or error_cls for given in (timeout_cls, rate_limit_cls, retry_exhausted_cls)
        )
        self.logger = logger or logging.getLogger("paceline.provesid")
        self.limiter = host_limiter(pace_host) if pace_host else RateLimiter()
        self.last_request_time = 0.0
        self._engine = Engine({} if pace_host else {"share": "client"}, {}, True)

    def rate_limit(self) -> None:
        """Wait until `min_interval` after anyone's last request. `request` needs no such call."""
        self.last_request_time = self.limiter.wait(self.min_interval)

    def request(
        self,
        method: str,
        url: str,
        *,
        params: Any = None,
        data: Any = None,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: Any = None,
        stream: bool = False,
        idempotent: bool | None = None,
    ) -> Any:
        """Send a GET or a POST, retrying as `classify` says, and return the response that it calls OK.

        The response is the session's own if there is a session, and otherwise a `paceline.Response`. A POST
        that may have been carried out is sent again only if it is `idempotent`, or a preset calls it a read.
        """
        if method.upper() not in ("GET", "POST"):
            raise ValueError(f"Unsupported HTTP method: {method}")
        call = Call(self, url, self.timeout if timeout is None else timeout, stream)
        settings, options = requests_timeouts(call.timeout)
        settings |= spacing(self.min_interval)
        for name in ("max_retries", "backoff", "max_backoff", "max_elapsed"):
            settings[name] = getattr(self, name)
        options |= {"params": params, "stream": stream, "idempotent": idempotent, "_settings": settings}
        options |= {"_limiter": self.limiter._budget, "_tell_sends": True}
        # As in requests, `json` gives way to `data`.
        options |= {"data": data} if data else {"json": json}
        started = time.monotonic()
        try:
            call.pieces = _bodies.encode(options)
            options["headers"] = self._headers(headers)
            if call.session is not None:
                options["_send"] = True
            return call.response(self._engine.request(method, url, options, call).wait())
        except ServiceError as error:
            # Any other class came from the caller's own classifier or session.
            if type(error).__module__ != "paceline" or error.kind is None:
                raise
            response = error.response if call.session is None else call.session_response
            secrets = _secrets(url, params, options.get("headers"))
            raise self._translate(error, url, response, time.monotonic() - started, secrets) from error

    def _headers(self, own: Mapping[str, str] | None) -> dict[str, Any]:
        layers = session_headers(self.session), self.headers or {}, own or {}
        return {name.lower(): value for layer in layers for name, value in layer.items()}

    def _translate(
        self, error: ServiceError, url: str, response: Any, elapsed: float, secrets: list[str]
    ) -> Exception:
        shown = error.url or redact_url(url)
        kind, message = self._explain(error, shown, elapsed)
        if error.attempts and error.attempts[-1].verdict == "fatal" and response is not None:
            message += f": {_excerpt(response, secrets)}"
        failure = _failure(kind, message, error.status_code, shown, response)
        if isinstance(failure, ServiceError):
            failure.retry_after, failure.attempts = error.retry_after, error.attempts
            failure.gave_up = error.gave_up
        if error.held_until is not None and not error.attempts:
            failure.held_until = error.held_until  # type: ignore[attr-defined]
        return failure

    def _explain(self, error: ServiceError, url: str, elapsed: float) -> tuple[type[Exception], str]:
        """Choose the class and the message for the engine's error."""
        detail = str(error).removeprefix(f"{url}: ")
        if not error.attempts:
            if error.held_until is not None:
                until = time.strftime("%H:%M:%S", time.localtime(error.held_until))
                host = self.limiter.host or urlsplit(url).netloc
                wait = f"{host} asked for no requests until {until} ({error.retry_after:.0f}s from now)"
                return self.rate_limit_cls, f"{wait}, which is longer than this client waits; not sent: {url}"
            kinds = {"rate_limited": self.rate_limit_cls, "exhausted": self.timeout_cls}
            return kinds.get(error.kind or "", self.error_cls), f"Request to {url} failed: {detail}"
        last = error.attempts[-1]
        if last.verdict == "absent":
            return self.not_found_cls, f"No data for {url} (HTTP {last.status_code})"
        if last.verdict == "fatal" and last.fault is None:
            return self.error_cls, f"HTTP {last.status_code} for {url}"
        if last.fault is None:
            kind = self.rate_limit_cls if last.status_code == 429 else self.retry_exhausted_cls
            problem = f"HTTP {last.status_code}" if error.gave_up else f"HTTP {last.status_code}: {detail}"
        else:
            kind = self.error_cls if last.fault in ("upload", "decode") else self.timeout_cls
            how = "request timed out" if "timeout" in last.fault else "connection failed"
            problem = detail if kind is not self.timeout_cls else f"{how}: {detail}"
        if error.gave_up == "max_elapsed":
            waited = max(0.0, elapsed - sum(attempt.latency for attempt in error.attempts))
            spent = f"{waited:.0f}s of its {self.max_elapsed:g}s retry budget"
            return kind, f"Request to {url} failed; stopped retrying after {spent}: {problem}"
        if error.gave_up == "max_backoff":
            asked = (
                f"the service asked for {error.retry_after:.0f}s, more than max_backoff={self.max_backoff:g}s"
            )
            return kind, f"Request to {url} failed: {problem}, and {asked}"
        return kind, f"Request to {url} failed after {len(error.attempts)} attempt(s): {problem}"

    def get(self, url: str, **keywords: Any) -> Any:
        """Send a GET, and return the response. See `request`."""
        return self.request("GET", url, **keywords)

    def post(self, url: str, **keywords: Any) -> Any:
        """Send a POST, and return the response. See `request`."""
        return self.request("POST", url, **keywords)

    def get_text(self, url: str, **keywords: Any) -> str:
        """Send a GET, and return the body as text with no white space around it."""
        return str(self.request("GET", url, **keywords).text).strip()

    def get_json(self, url: str, **keywords: Any) -> Any:
        """Send a GET, and return the body as JSON, or raise `error_cls`."""
        return self.decode_json(self.request("GET", url, **keywords), url)

    def post_json(self, url: str, **keywords: Any) -> Any:
        """Send a POST, and return the response's body as JSON, or raise `error_cls`."""
        return self.decode_json(self.request("POST", url, **keywords), url)

    def decode_json(self, response: Any, url: str | None = None) -> Any:
        """Return a response's body as JSON, or raise `error_cls`. `url` is for the message."""
        try:
            return response.json()
        except ValueError as error:
            own = str(getattr(response, "url", None) or "")
            shown = redact_url(url or own) if url or own else "the service"
            excerpt = _excerpt(
                response, [*_secrets(url or "", None, self._headers(None)), *_secrets(own, None, None)]
            )
            message = f"Response from {shown} is not JSON: {excerpt}"
            status = getattr(response, "status_code", None)
            raise _failure(self.error_cls, message, status, shown, response) from error


def _failure(kind: type[Exception], message: str, status: int | None, url: str, response: Any) -> Exception:
    if issubclass(kind, ServiceError):
        return kind(message, status_code=status, url=url, response=response)
    return kind(message)


def _secrets(url: str, params: Any, headers: Mapping[str, Any] | None) -> list[str]:
    """The credentials that a request carried, which a server may quote back."""
    pairs: list[Any] = [*parse_qsl(str(url).partition("?")[2]), *(headers or {}).items()]
    if isinstance(params, str):
        pairs += parse_qsl(params)
    elif isinstance(params, Mapping | list | tuple):
        pairs += params.items() if isinstance(params, Mapping) else params
    values = [str(value) for name, value in pairs if value and is_credential(str(name))]
    # The last word of `Bearer token` may be quoted alone.
    secrets = [value.split()[-1] for value in values if value.strip()]
    secrets += re.findall(r"=([^;,\s]{6,})", " ".join(values))
    if userinfo := re.match(r"\w+://([^/?#:]*):?([^/?#]*)@", str(url)):
        user, password = map(unquote, userinfo.groups())
        secrets += [base64.b64encode(f"{user}:{password}".encode()).decode(), password or user]
    return sorted(filter(None, secrets), key=len, reverse=True)


def _excerpt(response: Any, secrets: list[str]) -> str:
    text = str(getattr(response, "text", ""))
    for secret in secrets:
        text = text.replace(secret, "***")
    return text[:_EXCERPT]
