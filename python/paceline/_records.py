"""Plain records that the engine reports."""

from typing import NamedTuple


class Attempt(NamedTuple):
    """One try at a request. Times are in seconds.

    Attributes:
        status_code: The response's status, if one came.
        verdict: `absent`, `throttled`, `retry` or `fatal`.
        fault: Why no whole response came, such as `connect`, `timeout` or `broken`.
        wait: The wait that the server named.
        queued: The time in the queue before it.
        latency: The time from writing the request to the response's head, or to the fault.
    """

    status_code: int | None
    verdict: str
    fault: str | None
    wait: float | None
    queued: float
    latency: float


class Window(NamedTuple):
    """How much of one limit is spent: `used` of `limit` of `unit`, in the last `seconds`."""

    unit: str
    seconds: float
    limit: int | None
    used: int


class State(NamedTuple):
    """A snapshot of one budget, which counts the sends of everyone who shares it.

    Attributes:
        limit: The stated rate that sets the spacing, such as `5/s`.
        learned_rate: Requests a second that the server was found to allow.
        pace: Requests a second at which a queue would be served, or None with no pacing.
        burst: How many may go at once when idle.
        tokens: How many could go now, as far as the spacing or the bucket is concerned.
        windows: The windows being counted.
        in_flight: Requests in flight, in every process.
        held_for: Seconds left of the hold in force, or 0.
        hold_cause: `server`, `quota` or `manual`, during a hold.
        since_last_send: Seconds since anyone last sent.
        sent: Sends since the record began.
        refused: Refusals since the record began.
    """

    limit: str | None
    learned_rate: float | None
    pace: float | None
    burst: int
    tokens: float
    windows: list[Window]
    in_flight: int
    held_for: float
    hold_cause: str | None
    since_last_send: float | None
    sent: int
    refused: int
