"""What the engine asks of Python during a call. It always asks on the thread or in the task that waits."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable

from ._headers import Headers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from logging import Logger

    from ._native import Reply
    from ._types import Classifier

    Signed = tuple[str, dict[str, list[str]]]


class Draft:
    """A request about to be written, as an `auth` function sees it.

    The function may change `headers`, and the path and query of `url`. `body` is None for a file or a stream.
    """

    def __init__(self, method: str, url: str, headers: Headers, body: bytes | None) -> None:
        self.method = method
        self.url = url
        self.headers = headers
        self.body = body


class Hooks:
    """One call's logger and functions. An exception from one ends the call, and is raised as it is."""

    def __init__(
        self,
        logger: Logger,
        classifier: Classifier | None = None,
        signer: Callable[[Draft], object] | None = None,
        pieces: Iterator[bytes | str] | AsyncIterator[bytes | str] | None = None,
    ) -> None:
        self.logger = logger
        self.classifier = classifier
        self.signer = signer
        self.pieces = pieces

    def log(self, level: int, message: str, seconds: float | None) -> None:
        self.logger.log(level, message, extra={"seconds": seconds})

    def classify(self, reply: Reply) -> object:
        from ._response import Response

        return None if self.classifier is None else self.classifier(Response(reply))

    def sign(
        self, method: str, url: str, lines: list[tuple[str, str]], body: bytes | None
    ) -> Signed | Awaitable[Signed]:
        draft = Draft(method, url, Headers(lines), body)
        signing = None if self.signer is None else self.signer(draft)
        return _once_signed(signing, draft) if isinstance(signing, Awaitable) else _signed(draft)

    def read(self) -> object:
        if isinstance(self.pieces, AsyncIterator):
            return anext(self.pieces, None)
        return None if self.pieces is None else next(self.pieces, None)


def _signed(draft: Draft) -> Signed:
    headers = draft.headers if isinstance(draft.headers, Headers) else Headers(draft.headers)
    return draft.url, headers._lines


async def _once_signed(signing: Awaitable[object], draft: Draft) -> Signed:
    await signing
    return _signed(draft)


_plain: Hooks | None = None


def plain() -> Hooks:
    """Return hooks that only log."""
    global _plain
    if _plain is None:
        import logging

        _plain = Hooks(logging.getLogger("paceline"))
    return _plain
