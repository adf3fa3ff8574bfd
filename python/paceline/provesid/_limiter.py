"""A host's clock and hold, in PROVESID's terms."""

import math
import time
from typing import Any

from .._adapting import per_second
from .._errors import InvalidError, RateLimitError
from .._hooks import plain
from .._limiter import Limiter


def spacing(min_interval: float) -> dict[str, Any]:
    """Return the settings that keep requests `min_interval` seconds apart."""
    if math.isnan(min_interval):
        raise InvalidError("min_interval must be a number of seconds")
    return {"rate": per_second(1 / min_interval) if min_interval > 0 else "off", "burst": 1}


def _private() -> Limiter:
    return Limiter("provesid", share="client", rate="off", max_wait=None)


class RateLimiter:
    """The clock that requests are paced against, and the hold that a `Retry-After` puts on them.

    One made directly is private, and `host` only names it in messages. `host_limiter` gives the shared one.
    """

    def __init__(self, host: str | None = None) -> None:
        self.host = host
        self._budget = _private()
        # A budget gives no turns during a hold, and `wait` leaves holds to its caller.
        self._while_held = _private()

    @property
    def last_request_time(self) -> float:
        """The Unix time of anyone's last request, or 0.0 before the first."""
        ages = (budget.state().since_last_send for budget in (self._budget, self._while_held))
        return max((time.time() - age for age in ages if age is not None), default=0.0)

    @property
    def not_before(self) -> float:
        """The Unix time at which the hold ends, or 0.0 with none in force."""
        left = self.held_for()
        return time.time() + left if left else 0.0

    def wait(self, min_interval: float) -> float:
        """Wait until `min_interval` seconds after anyone's last request, and return the Unix time.

        It does not wait out a hold: look at `held_for` first. An interval of 0 only records the request.
        """
        settings = spacing(min_interval)
        try:
            self._budget._turn(plain(), None, 0, settings).wait()
        except RateLimitError as refusal:
            budget = self._budget if refusal.held_until is None else self._while_held
            budget._turn(plain(), None, None, settings).wait()
        return time.time()

    def hold(self, seconds: float) -> None:
        """Stop requests for `seconds` from now, up to `max_hold`. A longer hold stays."""
        if seconds > 0:
            self._budget.hold(seconds)

    def held_for(self) -> float:
        """Return the seconds left of the hold, or 0.0."""
        return self._budget.state().held_for

    def release(self) -> None:
        """End any hold."""
        self._budget.release()


_by_host: dict[str, RateLimiter] = {}


def host_limiter(url_or_host: str) -> RateLimiter:
    """Return the one limiter for a host. The `share` setting says who shares it: by default, the machine."""
    given = url_or_host.strip()
    budget = Limiter(given if "://" in given else f"https://{given}", rate="off", max_wait=None)
    if budget.name not in _by_host:
        limiter = RateLimiter(budget.name)
        limiter._budget = budget
        _by_host.setdefault(budget.name, limiter)
    return _by_host[budget.name]


def release_holds() -> None:
    """End the holds of every host that this process has asked `host_limiter` or `pace_host` for."""
    for limiter in list(_by_host.values()):
        limiter.release()
