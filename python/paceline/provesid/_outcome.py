"""What a response means, in PROVESID's terms."""

from enum import Enum
from typing import Any

from .._native import named_wait

RETRYABLE_STATUS = frozenset({429, 500, 502, 503, 504, 507, 509})


class Outcome(Enum):
    """A classifier's answer: use the response, report it missing, ask again, or give up."""

    OK = "ok"
    ABSENT = "absent"
    RETRY = "retry"
    FATAL = "fatal"


def default_classify(response: Any) -> Outcome:
    """Read `status_code` alone: 2xx is OK, 404 ABSENT, any other 4xx but 429 FATAL, and the rest RETRY."""
    status = response.status_code
    if status == 404:
        return Outcome.ABSENT
    if status in RETRYABLE_STATUS:
        return Outcome.RETRY
    return {2: Outcome.OK, 4: Outcome.FATAL}.get(status // 100, Outcome.RETRY)


def retry_after_seconds(response: Any) -> float | None:
    """Return the wait that `Retry-After` names, or None if it is missing, unreadable or a date gone by.

    A date is measured from the response's own `Date`, so the server's clock need not agree with ours.
    """
    headers: Any = getattr(response, "headers", None)
    if not hasattr(headers, "get"):
        return None
    lines = {name: str(headers.get(name) or "").strip() for name in ("Retry-After", "Date")}
    wait = named_wait({name: line for name, line in lines.items() if line.isprintable()})
    return wait if wait or lines["Retry-After"][:1].isdigit() else None
