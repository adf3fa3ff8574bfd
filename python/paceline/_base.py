"""What the blocking and the async client have in common: their settings, and starting a request."""

from __future__ import annotations

from collections.abc import Mapping

from ._headers import Headers
from ._hooks import Hooks, plain
from ._native import Engine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._native import Reply, Task
    from ._records import State
    from ._types import Auth, Classifier, Fields, Job, Setting

_NEED_PYTHON = frozenset({"data", "content", "files", "auth"})


def tls_settings(verify: object, cert: object) -> dict[str, Any]:
    """Translate `verify` and `cert`, as requests and httpx take them."""
    settings: dict[str, Any] = {}
    if isinstance(verify, str) or hasattr(verify, "__fspath__"):
        settings["ca_bundle"] = verify
    elif verify is False:
        settings["verify"] = False
    elif verify not in (True, None):
        raise TypeError("verify must be True, False or the path of a PEM file; an SSLContext cannot be used")
    if isinstance(cert, tuple | list):
        settings["client_cert"], settings["client_key"] = cert
    elif cert:
        settings["client_cert"] = cert
    return settings


def with_tls(settings: dict[str, Setting]) -> dict[str, Setting]:
    """Return keywords as settings, where `verify` may be a path and `cert` a pair."""
    rest = dict(settings)
    verify = None if isinstance(rest.get("verify"), bool) else rest.pop("verify", None)
    return tls_settings(verify, rest.pop("cert", None)) | rest


class BaseClient:
    def __init__(
        self,
        *,
        base_url: str = "",
        headers: Fields | None = None,
        params: Mapping[str, Any] | None = None,
        auth: Auth | None = None,
        classifier: Classifier | None = None,
        **settings: Setting,
    ) -> None:
        """Check the settings. No connection is opened yet.

        Args:
            base_url: Put in front of each URL that does not start with `http://` or `https://`.
            headers: Sent with every request.
            params: Added to every request's query.
            auth: `(user, password)`, or a function that changes a `Draft` before each attempt.
            classifier: A function from a `Response` to `"ok"`, `"absent"`, `"throttled"`, `"retry"` or
                `"fatal"`, or to None for the usual verdict.
            settings: Any setting by its name, such as `rate="5/s"`, `share="process"` or `max_retries=5`.
                What is not given comes from the environment, the settings file or a preset.
        """
        self.base_url = base_url
        self.params = dict(params or {})
        self.auth = auth
        self._headers = Headers(headers)
        self._hooks = Hooks(plain().logger, classifier)
        self._engine = Engine(with_tls(settings), {}, classifier is not None)

    @property
    def headers(self) -> Headers:
        """The headers sent with every request. They may be changed."""
        return self._headers

    @headers.setter
    def headers(self, headers: Fields) -> None:
        self._headers = Headers(headers)

    def set(self, **settings: Setting) -> None:
        """Change settings of pacing or retrying, such as `rate`. Queued requests follow a new rate."""
        self._engine.set(settings)

    def close(self) -> None:
        """Close idle connections and forget cookies. The client can still be used."""
        self._engine.close()

    def _locate(self, url: str) -> str:
        url = str(url)
        if url[:8].lower().startswith(("http://", "https://")):
            return url
        base = str(self.base_url)
        return f"{base.rstrip('/')}/{url.lstrip('/')}" if url else base

    def _start(self, method: str, url: str, options: Any) -> Task[Reply]:
        """Describe a request to the engine. `options` is a dict that this may change."""
        if self.base_url:
            url = self._locate(url)
        if self._headers._lines:
            options["_client_headers"] = self._headers._lines
        if self.params:
            options["params"] = _merge(self.params, options.get("params"))
        if self.auth is None and (not options or _NEED_PYTHON.isdisjoint(options)):
            return self._engine.request(method, url, options, self._hooks)
        hooks = self._hooks_for(options)
        return self._engine.request(method, url, options, hooks)

    def _hooks_for(self, options: dict[str, Any]) -> Hooks:
        global _bodies
        if _bodies is None:
            from . import _bodies as module

            _bodies = module
        auth, pieces = options.pop("auth", self.auth), _bodies.encode(options)
        if callable(auth):
            options["_sign"] = True
        elif auth is None or (isinstance(auth, tuple | list) and len(auth) == 2):
            options["_basic_auth"], auth = auth, None
        else:
            raise TypeError("auth must be (user, password) or a function")
        if auth is None and pieces is None:
            return self._hooks
        return Hooks(self._hooks.logger, self._hooks.classifier, auth, pieces)

    def _start_job(self, job: Job, method: str, common: Mapping[str, Any]) -> tuple[Task[Reply], bool]:
        """Start one of `map`'s requests in the background, and say whether it will call Python functions."""
        options = {**common, **(job if isinstance(job, Mapping) else {"url": job})}
        if "url" not in options:
            raise TypeError("each of map's requests must be a URL, or a mapping with a url")
        task = self._start(options.pop("method", method), options.pop("url"), options).spawn()
        return task, self._hooks.classifier is not None or "_sign" in options or "_upload" in options

    def _state(self, url: str) -> Task[State]:
        url = self._locate(url) if self.base_url else url
        return self._engine.state(url, {"_client_headers": self._headers._lines}, self._hooks)

    def __repr__(self) -> str:
        return f"<paceline.{type(self).__name__}>"


# Loaded by the first request that needs it, and kept, since an import statement is slow even when cached.
_bodies: Any = None


def _merge(defaults: dict[str, Any], params: Any) -> Any:
    """A client's query parameters, followed or replaced by a request's own."""
    if params is None or isinstance(params, Mapping):
        return {**defaults, **(params or {})}
    if isinstance(params, str):
        from urllib.parse import parse_qsl

        params = parse_qsl(params, keep_blank_values=True)
    pairs = list(params)
    own = {name for name, _ in pairs}
    return [*(pair for pair in defaults.items() if pair[0] not in own), *pairs]
