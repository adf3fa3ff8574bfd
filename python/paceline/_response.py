"""What a call returns."""

from __future__ import annotations

from ._errors import DecodeError, FatalError, NotFoundError
from ._headers import Headers
from ._hooks import plain
from ._native import Reply, redact_url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator
    from typing import Any, Self

    from ._native import Task


class Response:
    """A response. Its body is whole, unless the request said `stream=True`.

    A streamed response counts as in flight until it is read to its end or closed, so use it in a `with`.
    """

    _content: bytes | None = None
    _headers: Headers | None = None
    _encoding: str | None = None
    _is_begun = False
    _is_closed = False

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    @property
    def status_code(self) -> int:
        """The status, such as 200."""
        return self._reply.status

    @property
    def reason(self) -> str:
        """The usual phrase for the status, such as `OK`."""
        return self._reply.reason

    @property
    def ok(self) -> bool:
        """Whether the status is below 400."""
        return self._reply.status < 400

    @property
    def url(self) -> str:
        """The URL that answered, after any redirects."""
        return self._reply.url

    @property
    def http_version(self) -> str:
        """`HTTP/2`, or else `HTTP/1.1`."""
        return "HTTP/2" if self._reply.is_http2 else "HTTP/1.1"

    @property
    def attempts(self) -> int:
        """How many tries it took: 1 if the first worked. Redirect hops are not counted."""
        return self._reply.attempts

    @property
    def headers(self) -> Headers:
        """The headers. If the body was decompressed, `Content-Encoding` and `Content-Length` are gone."""
        if self._headers is None:
            self._headers = Headers(self._reply.header_lines())
        return self._headers

    @property
    def content(self) -> bytes:
        """The body. For a stream, this waits for all of it."""
        whole = self._reply.content
        if whole is not None:
            return whole
        if self._content is None:
            self._content = self._read()
        return self._content

    def _read(self) -> bytes:
        return b"".join(self.iter_content())

    @property
    def encoding(self) -> str:
        """The charset that `text` uses: the one that `Content-Type` names, or else UTF-8. It may be set."""
        return self._encoding or self._reply.charset() or "utf-8"

    @encoding.setter
    def encoding(self, encoding: str) -> None:
        self._encoding = encoding

    def _decode(self, data: bytes) -> str:
        return data.decode(self.encoding, "replace").removeprefix("\ufeff")

    @property
    def text(self) -> str:
        """The body as text. Bytes that are not valid in its `encoding` become U+FFFD."""
        return self._decode(self.content)

    def json(self, **options: Any) -> Any:
        """Return the body as JSON, or raise `DecodeError`. `options` go to `json.loads`."""
        import json

        text = self.text
        try:
            return json.loads(text, **options)
        except (ValueError, RecursionError) as error:
            url = redact_url(self.url)
            message = f"{url}: the body is not JSON: {error}"
            raise DecodeError(message, status_code=self.status_code, url=url, response=self) from None

    def raise_for_status(self) -> Self:
        """Raise if the status is 400 or more, which it can be only where a rule or classifier allows it."""
        if self.ok:
            return self
        status, url = self.status_code, redact_url(self.url)
        error = NotFoundError if status in (404, 410) else FatalError
        raise error(f"{url}: status {status} {self.reason}", status_code=status, url=url, response=self)

    def _is_arriving(self) -> bool:
        """Whether the body must come from the network. It can do so only once."""
        if self._content is not None or not self._reply.is_streaming:
            return False
        if self._is_begun or self._is_closed:
            raise RuntimeError("this response's stream has already been read or closed")
        self._is_begun = True
        return True

    def _next(self) -> Task[bytes | None]:
        return self._reply.chunk(plain())

    def _check_ended(self) -> None:
        if self._is_closed:
            raise RuntimeError("this response was closed while it was being read")

    def iter_content(self, chunk_size: int | None = None) -> Iterator[bytes]:
        """Yield the body as it arrives, in pieces of at most `chunk_size` bytes.

        A failure partway raises a `ServiceError` and is not retried, since the first part has been seen.
        """
        if not self._is_arriving():
            yield from _split(self.content, chunk_size)
            return
        try:
            while piece := self._next().wait():
                yield from _split(piece, chunk_size)
            self._check_ended()
        finally:
            self.close()

    iter_bytes = iter_content

    def iter_lines(self) -> Iterator[str]:
        """Yield the body as lines of text, without their endings, as they arrive."""
        lines = _Lines()
        for piece in self.iter_content():
            yield from map(self._decode, lines.ended_by(piece))
        yield from map(self._decode, lines.rest())

    def close(self) -> None:
        """Give up whatever has not been read of a streamed body."""
        self._is_closed = True
        self._reply.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        reply = self._reply
        parts = reply.status, reply.is_http2, reply.header_lines(), reply.url, reply.attempts, self.content
        return _restore, (type(self), parts), {"_encoding": self._encoding}

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"


class AsyncResponse(Response):
    """A `Response` from an `AsyncClient`. A streamed one is read with `aread` or an `aiter_` method."""

    def _read(self) -> bytes:
        raise RuntimeError("this response is streamed: use `await response.aread()` first")

    async def aread(self) -> bytes:
        """Read the whole body, so that `content`, `text` and `json` can be used."""
        if self._content is None and self._reply.is_streaming:
            self._content = b"".join([piece async for piece in self.aiter_bytes()])
        return self.content

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        """Like `iter_content`, without blocking."""
        from ._bridge import finish

        if not self._is_arriving():
            for part in _split(self.content, chunk_size):
                yield part
            return
        try:
            while piece := await finish(self._next()):
                for part in _split(piece, chunk_size):
                    yield part
            self._check_ended()
        finally:
            self.close()

    async def aiter_lines(self) -> AsyncIterator[str]:
        """Like `iter_lines`, without blocking."""
        lines = _Lines()
        async for piece in self.aiter_bytes():
            for line in lines.ended_by(piece):
                yield self._decode(line)
        for line in lines.rest():
            yield self._decode(line)

    async def aclose(self) -> None:
        """The same as `close`, which never waits."""
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def _restore(kind: type[Response], parts: tuple[Any, ...]) -> Response:
    return kind(Reply(*parts))


def _split(data: bytes, size: int | None) -> Iterator[bytes]:
    if size is not None and size < 1:
        raise ValueError("chunk_size must be at least 1")
    size = size or len(data) or 1
    return (data[start : start + size] for start in range(0, len(data), size))


class _Lines:
    """Finds the lines in a series of pieces, in time that is linear however long a line is."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def ended_by(self, piece: bytes) -> list[bytes]:
        *ended, unfinished = piece.split(b"\n")
        if ended:
            ended[0] = b"".join([*self._unfinished, ended[0]])
            self._unfinished.clear()
        if unfinished:
            self._unfinished.append(unfinished)
        return [line.removesuffix(b"\r") for line in ended]

    def rest(self) -> list[bytes]:
        return self.ended_by(b"\n") if self._unfinished else []
