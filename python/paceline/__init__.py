"""An HTTP client that sends as fast as a rate-limited server allows, and no faster.

    client = paceline.Client(rate="5/s")
    record = client.get_json(url, params={"name": "aspirin"})

Every first try, retry and redirect hop is paced as it is written, on a budget that all the machine's
processes share. `Limiter` paces other work. These submodules load when first used:

    paceline.requests    an adapter for `requests` sessions
    paceline.httpx       transports for `httpx` clients
    paceline.provesid    the interface of PROVESID's HTTP transport
    paceline.britecore   the interface of the BriteCore SDK's rate limiter
    paceline.testing     isolation for your own tests
"""

import sys

from . import _native
from ._async_client import AsyncClient
from ._client import Client
from ._errors import (
    DecodeError,
    ExhaustedError,
    FatalError,
    InvalidError,
    NotFoundError,
    RateLimitError,
    ServiceError,
    ServiceTimeoutError,
    UnknownOutcomeError,
)
from ._headers import Headers
from ._hooks import Draft
from ._limiter import Limiter
from ._response import AsyncResponse, Response

__version__ = _native.VERSION

__all__ = [
    "AsyncClient",
    "AsyncResponse",
    "Attempt",
    "Client",
    "DecodeError",
    "Draft",
    "ExhaustedError",
    "FatalError",
    "Headers",
    "InvalidError",
    "Limiter",
    "NotFoundError",
    "RateLimitError",
    "Response",
    "ServiceError",
    "ServiceTimeoutError",
    "State",
    "UnknownOutcomeError",
    "Window",
]

# Here and in each module that loads with the package: importing `typing` would take longer than all of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import britecore as britecore
    from . import httpx as httpx
    from . import provesid as provesid
    from . import requests as requests
    from . import testing as testing
    from ._records import Attempt, State, Window
else:

    def __getattr__(name):
        if name in ("Attempt", "State", "Window"):
            from . import _records

            return getattr(_records, name)
        if name in ("britecore", "httpx", "provesid", "requests", "testing"):
            __import__(f"{__name__}.{name}")
            return sys.modules[f"{__name__}.{name}"]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    # So that tracebacks and pickles name each class by its public place.
    for _name in set(__all__) & set(globals()):
        globals()[_name].__module__ = __name__
