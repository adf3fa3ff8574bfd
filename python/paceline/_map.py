"""Many requests at once, with their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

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


def in_order(
    start: Start, requests: Iterable[Job], ahead: int, progress: bool
) -> Generator[Response | ServiceError, None, None]:
    check(requests, ahead)
    begun: deque[Begun | ServiceError] = deque()
    attend: Callable[[Task[Reply]], Begun] | None = None

    def oldest() -> Response | ServiceError:
        result: Any = begun[0]
        try:
            result = result if isinstance(result, ServiceError) else Response(result.wait())
        except ServiceError as error:
            result = error
        begun.popleft()
        count()
        return result  # type: ignore[no-any-return]

    with ExitStack() as cleanup:
        count = cleanup.enter_context(counting(requests, progress))
        try:
            for job in requests:
                try:
                    task, calls_python = start(job)
                except ServiceError as error:
                    begun.append(error)
                else:
                    if calls_python and attend is None:
                        from ._async_map import attendant

                        attend = cleanup.enter_context(attendant())
                    begun.append(attend(task) if attend and calls_python else task)
                if len(begun) >= ahead:
                    yield oldest()
            while begun:
                yield oldest()
        finally:
            # Newest first, or each in turn would reach the head of the queue before it was cancelled.
            for left in reversed(begun):
                if not isinstance(left, ServiceError):
                    left.cancel()
