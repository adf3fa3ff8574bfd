"""The parts of `map` that need asyncio."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._bridge import finish
from ._errors import ServiceError
from ._map import check, counting
from ._response import AsyncResponse

if TYPE_CHECKING:
    from ._map import Begun, Start
    from ._native import Reply, Task
    from ._types import Job


async def _each(requests: Iterable[Job] | AsyncIterable[Job], broken: list[Exception]) -> AsyncIterator[Job]:
    """Yield each request. An error in the input is put in `broken`, so that no earlier result is lost."""
    try:
        if isinstance(requests, AsyncIterable):
            async for job in requests:
                yield job
        else:
            for job in requests:
                yield job
    except Exception as error:
        broken.append(error)


async def in_order(
    start: Start, requests: Iterable[Job] | AsyncIterable[Job], ahead: int, progress: bool
) -> AsyncGenerator[AsyncResponse | ServiceError, None]:
    check(requests, ahead)
    begun: deque[asyncio.Task[AsyncResponse | ServiceError]] = deque()
    broken: list[Exception] = []

    async def send(job: Job) -> AsyncResponse | ServiceError:
        try:
            return AsyncResponse(await finish(start(job)[0]))
        except ServiceError as error:
            return error

    with counting(requests, progress) as count:
        try:
            async for job in _each(requests, broken):
                begun.append(asyncio.create_task(send(job)))
                if len(begun) >= ahead:
                    yield await begun.popleft()
                    count()
            while begun:
                yield await begun.popleft()
                count()
        finally:
            for left in reversed(begun):
                left.cancel()
    if broken:
        raise broken[0]


class _Attended:
    def __init__(self, task: Task[Reply], loop: asyncio.AbstractEventLoop) -> None:
        self._future = asyncio.run_coroutine_threadsafe(finish(task), loop)

    def wait(self) -> Reply:
        return self._future.result()

    def cancel(self) -> object:
        return self._future.cancel()


@contextmanager
def attendant() -> Iterator[Callable[[Task[Reply]], Begun]]:
    """Run a thread that answers requests' hooks while the caller of a blocking `map` is busy with a result.

    Otherwise a refusal would go unread meanwhile, and a request waiting to be signed would block its queue.
    """
    loop = asyncio.new_event_loop()
    done = asyncio.Event()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(done.wait())

    threading.Thread(target=run, name="paceline-map", daemon=True).start()
    try:
        yield lambda task: _Attended(task, loop)
    finally:
        loop.call_soon_threadsafe(done.set)
