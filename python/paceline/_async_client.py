"""The client for asyncio."""

from __future__ import annotations

from ._base import BaseClient
from ._response import AsyncResponse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Iterable
    from typing import Any, Self, TypeVar, Unpack

    from ._errors import ServiceError
    from ._native import Task
    from ._records import State
    from ._types import Job, Options

    T = TypeVar("T")


def _finish(task: Task[T]) -> Coroutine[Any, Any, T]:
    """Load the bridge, which needs asyncio, and stand aside for it from then on."""
    from ._bridge import finish

    globals()["_finish"] = finish
    return finish(task)


class AsyncClient(BaseClient):
    """`Client` for asyncio. Its classifier and `auth` function may be async too.

    Requests are paced and written by a background thread, so a busy event loop does not bunch them. One
    client serves any number of loops. Cancelling a request that is still queued spends nothing.
    """

    async def request(self, method: str, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Wait for a turn, send, retry as needed, and return the response. See `Client.request`."""
        return AsyncResponse(await _finish(self._start(method, url, options).spawn()))

    async def get(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a GET."""
        return await self.request("GET", url, **options)

    async def head(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a HEAD."""
        return await self.request("HEAD", url, **options)

    async def options(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send an OPTIONS."""
        return await self.request("OPTIONS", url, **options)

    async def post(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a POST, which is sent again only if that is known to be safe."""
        return await self.request("POST", url, **options)

    async def put(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a PUT."""
        return await self.request("PUT", url, **options)

    async def patch(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a PATCH, which is sent again only if that is known to be safe."""
        return await self.request("PATCH", url, **options)

    async def delete(self, url: str, **options: Unpack[Options]) -> AsyncResponse:
        """Send a DELETE."""
        return await self.request("DELETE", url, **options)

    async def get_text(self, url: str, **options: Unpack[Options]) -> str:
        """Send a GET, and return the body as text."""
        return (await self.get(url, **options)).text

    async def get_json(self, url: str, **options: Unpack[Options]) -> Any:
        """Send a GET, and return the body as JSON."""
        return (await self.get(url, **options)).json()

    async def post_json(self, url: str, **options: Unpack[Options]) -> Any:
        """Send a POST, and return the response's body as JSON."""
        return (await self.post(url, **options)).json()

    def map(
        self,
        requests: Iterable[Job] | AsyncIterable[Job],
        *,
        method: str = "GET",
        ahead: int = 1024,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> AsyncGenerator[AsyncResponse | ServiceError, None]:
        """Send many requests at once, for `async for`. See `Client.map`."""
        from ._async_map import in_order

        return in_order(lambda job: self._start_job(job, method, options), requests, ahead, progress)

    async def state(self, url: str = "") -> State:
        """Return the budget that a request to `url` would spend. Nothing is sent."""
        return await _finish(self._state(url))

    async def aclose(self) -> None:
        """The same as `close`, which never waits."""
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
