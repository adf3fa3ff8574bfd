"""What the modules that stand in for other libraries have in common."""

import math
from typing import Any

from ._errors import ServiceError


def timeouts(connect: float | None, read: float | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings and the request's options for two timeouts. None leaves one as it is set."""
    settings: dict[str, Any] = {}
    if connect is not None:
        # Each value has connections of its own, so one that shrinks toward a deadline is rounded up.
        steps = 10 if connect < 1 else 1
        settings["connect_timeout"] = math.ceil(connect * steps) / steps if math.isfinite(connect) else None
    return settings, {"timeout": read}


def requests_timeouts(timeout: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same, from one number, a pair, or a urllib3 `Timeout`."""
    if hasattr(timeout, "connect_timeout"):
        pair = timeout.connect_timeout, timeout.read_timeout
        timeout = tuple(value if isinstance(value, int | float) else None for value in pair)
    connect, read = timeout if isinstance(timeout, tuple) else (timeout, timeout)
    return timeouts(connect, read)


def cause(error: ServiceError) -> str | None:
    """Return what kept the last attempt from getting a response, or else the error's kind."""
    return (error.attempts[-1].fault if error.attempts else None) or error.kind


def per_second(count: float) -> str:
    """Write a rate. Past a billion a second, nothing could tell the difference."""
    return f"{min(count, 1e9):.15f}/s"
