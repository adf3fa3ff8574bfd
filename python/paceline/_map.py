"""Many requests at once, with their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from ._errors import InvalidError, ServiceError
from ._response import Response

if TYPE_CHECKING:
    from ._native import Reply, Task
    from ._types import Job

    Start = Callable[[Job], tuple[Task[Reply], bool]]


class Begun(Protocol):
    def wait(self) -> Reply: ...
    def cancel(self) -> object: ...


def check(requests: object, ahead: int) -> None:
    if isinstance(requests, str | bytes):
        raise TypeError("map takes several requests, not one URL")
    if ahead < 1:
        raise InvalidError("ahead must be at least 1")


@contextmanager
def counting(requests: object, is_shown: bool) -> Iterator[Callable[[], object]]:
    """Yield a function to call for each result."""
    if not is_shown:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=len(requests) if isinstance(requests, Sized) else None, unit="request") as bar:
        yield bar.update


class _Failed:
    """A request that could not be begun."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def wait(self) -> Reply:
        raise self._error

    def cancel(self) -> None:
        pass


def _begin(
    start: Start, requests: Iterable[Job], cleanup: ExitStack, broken: list[Exception]
) -> Iterator[Begun]:
    """Begin each request. An error in the input is put in `broken`, so that no earlier result is lost."""
    attend = None
    try:
        for job in requests:
            try:
                task, calls_python = start(job)
            except ServiceError as error:
                yield _Failed(error)
                continue
            if calls_python and attend is None:
                from ._async_map import attendant

                attend = cleanup.enter_context(attendant())
            yield attend(task) if attend and calls_python else task
    except Exception as error:
        broken.append(error)


def in_order(
    start: Start, requests: Iterable[Job], ahead: int, progress: bool
) -> Generator[Response | ServiceError, None, None]:
    check(requests, ahead)
    with ExitStack() as cleanup:
        count = cleanup.enter_context(counting(requests, progress))
        broken: list[Exception] = []
        upcoming = _begin(start, requests, cleanup, broken)
        begun: deque[Begun] = deque()
        try:
            while True:
                begun.extend(islice(upcoming, ahead - len(begun)))
                if not begun:
                    break
                result: Response | ServiceError
                try:
                    result = Response(begun[0].wait())
                except ServiceError as error:
                    result = error
                begun.popleft()
                count()
                yield result
        finally:
            # Newest first, or each in turn would reach the head of the queue before it was cancelled.
            for left in reversed(begun):
                left.cancel()
    if broken:
        raise broken[0]
