"""The interface of the BriteCore SDK's rate limiter, on Paceline's engine.

Code written for it runs by changing the import. This module only translates: each wait and hold is decided
by the engine. BriteCore's endpoints and sign-in are not here.
"""

from __future__ import annotations

import logging
import math
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from . import _client
from ._adapting import per_second
from ._errors import InvalidError, RateLimitError
from ._hooks import Hooks
from ._limiter import Limiter

if TYPE_CHECKING:
    from ._response import Response

__all__ = ["BritecoreAPIClient", "Client", "RateLimitError", "RateLimiter"]

_logger = logging.getLogger("britecore_sdk")


class _Events(Hooks):
    """Turns the engine's delays into the SDK's log line, and leaves its other events out."""

    def __init__(self) -> None:
        super().__init__(_logger)

    def log(self, level: int, message: str, seconds: float | None) -> None:
        if level == logging.DEBUG and seconds is not None:
            _logger.debug("[req_%s] Rate limited: delayed %.3fs", os.urandom(4).hex(), seconds)


class RateLimiter:
    """A token bucket that starts full, private to this object. Threads are served in order of arrival.

    Args:
        requests_per_second: How fast the bucket refills.
        burst_size: How many tokens it holds.
        adaptive_backoff_enabled: Whether a 429 stops every request for a while.
        backoff_timeout_seconds: For how long, if the server names no wait.
    """

    def __init__(
        self,
        requests_per_second: float = 10.0,
        burst_size: int = 20,
        adaptive_backoff_enabled: bool = True,
        backoff_timeout_seconds: float = 60.0,
    ) -> None:
        if not requests_per_second > 0:
            raise InvalidError("requests_per_second must be above 0")
        if not burst_size >= 1:
            raise InvalidError("burst_size must be at least 1")
        if not 0 <= backoff_timeout_seconds < math.inf:
            raise InvalidError("backoff_timeout_seconds must be a number from 0")
        self.requests_per_second = requests_per_second
        self.burst_size = burst_size
        self.adaptive_backoff_enabled = adaptive_backoff_enabled
        self.backoff_timeout_seconds = backoff_timeout_seconds
        rate = per_second(requests_per_second)
        self._pace: dict[str, Any] = {"rate": rate, "burst": burst_size, "adaptive": False}
        self._budget = Limiter("britecore", share="client", max_wait=None, **self._pace)

    @classmethod
    def from_settings(
        cls, path: str | os.PathLike[str] | None = None, profile: str | None = None, **overrides: Any
    ) -> Self | None:
        """Make a limiter from the `rate_limiter_*` settings, or return None unless they enable one.

        Lowest first: the file's `[default]`, its `[profile]`, `BRITECORE_SDK_RATE_LIMITER_*`, `overrides`.
        Without `path`, the file is the first there is of `$BRITECORE_SDK_SETTINGS_FILE`, `britecore.toml`,
        `settings.toml` and `~/.britecore/settings.toml`.
        """
        overrides.setdefault("rate_limiter_enabled", overrides.pop("enable_rate_limiter", None))
        if unknown := sorted(overrides.keys() - _SETTINGS.keys()):
            raise TypeError(f"{unknown[0]!r} is not among {', '.join(_SETTINGS)}")
        variables = {name: os.environ.get(f"BRITECORE_SDK_{name.upper()}") or None for name in _SETTINGS}
        file = _read_file(path)
        layers = overrides, variables, file.get(profile or "default", {}), file.get("default", {})
        keywords = {}
        for name, (keyword, read) in _SETTINGS.items():
            given = next((layer[name] for layer in layers if layer.get(name) is not None), None)
            try:
                keywords.update({} if given is None else {keyword: read(given)})
            except (TypeError, ValueError):
                raise InvalidError(f"{name} cannot be {given!r}") from None
        return cls(**keywords) if keywords.pop("enabled", False) else None

    def acquire(self, timeout: float | None = None) -> float:
        """Take a token, and return the seconds waited for it.

        Raises:
            TimeoutError: At once, with nothing taken, if the wait would be longer than `timeout`.
        """
        if self._budget._take_now(None):
            return 0.0
        try:
            return self._budget._turn(_Events(), None, timeout and max(timeout, 0), None).wait()
        except RateLimitError as error:
            raise TimeoutError(f"Rate limiter timeout: no token within {timeout}s") from error

    def record_rate_limit_response(self, retry_after: float | None = None) -> None:
        """Back off for `retry_after` seconds, or else `backoff_timeout_seconds`. A longer backoff stays."""
        if self.adaptive_backoff_enabled:
            seconds = self.backoff_timeout_seconds if retry_after is None else max(float(retry_after), 0.0)
            self._budget.hold(seconds)
            _log_backoff(seconds)

    def get_state(self) -> dict[str, Any]:
        """Return `tokens`, `burst_size`, `requests_per_second`, `in_backoff` and `backoff_remaining`."""
        state = self._budget.state()
        return {
            "tokens": state.tokens,
            "burst_size": self.burst_size,
            "requests_per_second": self.requests_per_second,
            "in_backoff": state.held_for > 0,
            "backoff_remaining": state.held_for,
        }

    def reset(self) -> None:
        """Fill the bucket, and end any backoff."""
        self._budget.reset()

    def __repr__(self) -> str:
        state = self.get_state()
        return (
            f"RateLimiter(requests_per_second={self.requests_per_second}, burst_size={self.burst_size}, "
            f"tokens={state['tokens']:.2f}, in_backoff={state['in_backoff']})"
        )


class Client:
    """The SDK's client, as far as its rate limiting goes.

    Args:
        profile: The section of the settings file to apply on top of `[default]`.
        base_url: Put in front of each path.
        keywords: For `paceline.Client`, such as `headers` or `timeout`. By default nothing is retried, and a
            request sits out a backoff of any length.

    Attributes:
        rate_limiter: The limiter that `init_client` made, or None.
    """

    def __init__(self, profile: str | None = None, *, base_url: str, **keywords: Any) -> None:
        self.profile = profile
        self.rate_limiter: RateLimiter | None = None
        usual: dict[str, Any] = {"share": "client", "max_retries": 0, "max_backoff": "24h"}
        self._http = _client.Client(base_url=base_url, **(usual | keywords))
        self._http._hooks = _Events()

    def init_client(self, **overrides: Any) -> Self:
        """Set up `rate_limiter` from the settings, `enable_rate_limiter` and `rate_limiter_*` keywords."""
        self.rate_limiter = RateLimiter.from_settings(None, self.profile, **overrides)
        return self

    def do_request(
        self,
        path: str,
        json: Any = None,
        *,
        rate_limiter_bypass: bool = False,
        method: str = "POST",
        **options: Any,
    ) -> Response:
        """Wait for a token, send, and return the response. `options` are those of `paceline.Client.request`.

        `rate_limiter_bypass` skips the wait for a token, but not a backoff.

        Raises:
            RateLimitError: On a 429, with the wait as `retry_after`. Any other failure is a `ServiceError`.
        """
        limiter = self.rate_limiter
        backs_off = limiter is not None and limiter.adaptive_backoff_enabled
        settings: dict[str, Any] = {"rate": "off"} if limiter is None else dict(limiter._pace)
        if limiter is not None and backs_off:
            settings["throttle_hold"] = limiter.backoff_timeout_seconds
        else:
            settings["max_hold"] = 0
        options |= {"json": json, "bypass": rate_limiter_bypass, "_settings": settings}
        options["_limiter"] = limiter and limiter._budget
        try:
            return self._http.request(method, path, **options)
        except RateLimitError as error:
            if backs_off and error.attempts:
                _log_backoff(error.retry_after or 0.0)
            raise


BritecoreAPIClient = Client


def _log_backoff(seconds: float) -> None:
    _logger.warning(
        "Rate limit response received, backing off for %.1f seconds (adaptive_backoff_enabled=True)", seconds
    )


def _boolean(value: object) -> bool:
    words = ["false", "true", "0", "1", "no", "yes", "off", "on"]
    return words.index(str(value).strip().lower()) % 2 == 1


# Each setting's keyword, and how to read its value.
_SETTINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "rate_limiter_enabled": ("enabled", _boolean),
    "rate_limiter_requests_per_second": ("requests_per_second", float),
    "rate_limiter_burst_size": ("burst_size", int),
    "rate_limiter_adaptive_backoff": ("adaptive_backoff_enabled", _boolean),
    "rate_limiter_backoff_timeout_seconds": ("backoff_timeout_seconds", float),
}


def _read_file(path: str | os.PathLike[str] | None) -> Mapping[str, Mapping[str, Any]]:
    usual = map(os.path.expanduser, ["britecore.toml", "settings.toml", "~/.britecore/settings.toml"])
    path = path or os.environ.get("BRITECORE_SDK_SETTINGS_FILE") or next(filter(os.path.isfile, usual), None)
    if path is None:
        return {}
    try:
        sections = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidError(f"{os.fspath(path)} cannot be read: {error}") from None
    return {name: section for name, section in sections.items() if isinstance(section, dict)}
