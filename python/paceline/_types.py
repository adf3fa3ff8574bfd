"""Names for type checkers. The package does not import this module when it runs."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import IO, Any, Literal, TypeAlias, TypedDict

from ._hooks import Draft
from ._response import Response

Duration: TypeAlias = float | timedelta | str
Setting: TypeAlias = bool | Duration | PathLike[str] | Sequence[Any] | dict[str, Any] | None
Cost: TypeAlias = int | dict[str, int]
Fields: TypeAlias = Mapping[str, Any] | Sequence[tuple[str, Any]]
Content: TypeAlias = (
    bytes | str | PathLike[str] | IO[bytes] | Iterable[bytes | str] | AsyncIterable[bytes | str]
)
Verdict: TypeAlias = Literal["ok", "absent", "throttled", "retry", "fatal"]
Classifier: TypeAlias = Callable[[Response], Verdict | Awaitable[Verdict | None] | None]
Auth: TypeAlias = tuple[str | bytes, str | bytes] | Callable[[Draft], object]

# A URL, or the arguments of `request` by name.
Job: TypeAlias = str | Mapping[str, Any]


class Options(TypedDict, total=False):
    """The keywords of one request."""

    params: Fields | str | None
    headers: Fields | None
    data: Fields | Content | None
    content: Content | None
    json: Any
    files: Fields | None
    auth: Auth | None
    stream: bool
    allow_redirects: bool
    timeout: Duration | None
    max_wait: Duration | None
    deadline: Duration | None
    priority: int
    cost: Cost
    idempotent: bool | None
    bypass: bool
