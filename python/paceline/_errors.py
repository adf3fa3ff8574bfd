"""The exceptions: `ServiceError`, and one subclass for each kind of failure."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, ClassVar

    from ._native import Reply
    from ._records import Attempt
    from ._response import Response


class ServiceError(Exception):
    """A call that failed. Its message shows no query values, userinfo or header values.

    Attributes:
        kind: The failure's name in batch results, such as `not_found`.
        status_code: The status of the last attempt's response, if it got one.
        url: The URL last asked for, with its query values masked.
        response: The last attempt's response, if it got one.
        attempts: Each attempt, in order. Empty if the request never left the queue.
        retry_after: Seconds to wait before trying again, as the server or the budget put it.
        held_until: The Unix time at which the hold ends, if a hold is the cause.
        gave_up: The limit that ended the retries, such as `max_retries` or `max_elapsed`.
    """

    kind: ClassVar[str | None] = None

    def __init__(
        self,
        message: str = "",
        *,
        status_code: int | None = None,
        url: str | None = None,
        response: Response | Any = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.url = url
        self.response: Response | Any = response
        self.retry_after = retry_after
        self.held_until: float | None = None
        self.gave_up: str | None = None
        self.attempts: Sequence[Attempt] = ()


class NotFoundError(ServiceError):
    """The server says that there is no such thing."""

    kind = "not_found"


class FatalError(ServiceError):
    """Asking again cannot help, or would not be safe."""

    kind = "fatal"


class ServiceTimeoutError(ServiceError):
    """The server stayed silent, or the deadline passed."""

    kind = "timeout"


class RateLimitError(ServiceError):
    """The server kept refusing, or the wait for a turn is longer than the caller allows."""

    kind = "rate_limited"


class ExhaustedError(ServiceError):
    """The retries ran out, or the host or the store is down."""

    kind = "exhausted"


class UnknownOutcomeError(ServiceError):
    """The request may have been carried out, and no whole reply came. It was not sent again."""

    kind = "unknown_outcome"


class DecodeError(ServiceError, ValueError):
    """The body is corrupt, too large, or not JSON."""

    kind = "decode"


class InvalidError(ServiceError, ValueError):
    """The request or a setting is wrong."""

    kind = "invalid"


_BY_KIND = {error.kind: error for error in ServiceError.__subclasses__()}


def from_engine(
    kind: str,
    message: str,
    url: str | None,
    status_code: int | None,
    retry_after: float | None,
    held_until: float | None,
    gave_up: str | None,
    attempts: list[Attempt],
    reply: Reply | None,
) -> ServiceError:
    from ._response import Response

    response = None if reply is None else Response(reply)
    error = _BY_KIND[kind](
        message, status_code=status_code, url=url, response=response, retry_after=retry_after
    )
    error.held_until, error.gave_up, error.attempts = held_until, gave_up, tuple(attempts)
    return error
