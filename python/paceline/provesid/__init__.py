"""The interface of PROVESID's HTTP transport, `provesid.http`, on Paceline's engine.

Code written for it runs by changing the import. This package only translates: each wait, retry and hold is
decided by the engine.
"""

from .._errors import NotFoundError, RateLimitError, ServiceError, ServiceTimeoutError
from ._client import HTTPClient
from ._limiter import RateLimiter, host_limiter, release_holds
from ._outcome import RETRYABLE_STATUS, Outcome, default_classify, retry_after_seconds

__all__ = [
    "RETRYABLE_STATUS",
    "HTTPClient",
    "NotFoundError",
    "Outcome",
    "RateLimitError",
    "RateLimiter",
    "ServiceError",
    "ServiceTimeoutError",
    "default_classify",
    "host_limiter",
    "release_holds",
    "retry_after_seconds",
]
