"""Turning `data`, `content` and `files` into the engine's options."""

from __future__ import annotations

import io
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

from ._errors import InvalidError

# A file object with up to this much left is read into memory, so that a retry can send it again.
REPLAYED = 16 << 20
_PIECE = 256 << 10

Pieces = Iterator[bytes | str] | AsyncIterator[bytes | str]


def encode(options: dict[str, Any]) -> Pieces | None:
    """Replace the keywords for a body in `options`. Return its pieces, if it has to be streamed."""
    data, content = options.pop("data", None), options.pop("content", None)
    files = options.pop("files", None)
    if (options.get("json") is not None) + (content is not None) + (data is not None or bool(files)) > 1:
        raise InvalidError("a request has one body: give json, content, or data and files")
    if files:
        options["_body"], options["_content_type"] = _multipart(data, files)
    elif _is_form(data):
        options["_form"], options["_content_type"] = data, "application/x-www-form-urlencoded"
    else:
        return attach(options, content if data is None else data)
    return None


def _is_form(data: object) -> bool:
    if isinstance(data, list | tuple):
        return not any(isinstance(item, bytes | str) for item in data)
    return isinstance(data, Mapping)


def attach(options: dict[str, Any], content: Any) -> Pieces | None:
    """Make `content` the body, as it is."""
    if content is None or isinstance(content, bytes | str | bytearray):
        options["_body"] = content
    elif isinstance(content, memoryview):
        options["_body"] = content.tobytes()
    elif isinstance(content, os.PathLike):
        options["_file"] = os.fspath(content)
    elif isinstance(content, AsyncIterable):
        options["_upload"] = True
        return aiter(content)
    elif hasattr(content, "read"):
        return _attach_file(options, content)
    elif isinstance(content, Iterable):
        options["_upload"] = True
        return iter(content)
    else:
        raise TypeError(f"a body cannot be a {type(content).__name__}")
    return None


def _attach_file(options: dict[str, Any], file: Any) -> Pieces | None:
    if isinstance(file, io.IOBase) and file.seekable():
        start = file.tell()
        left = file.seek(0, os.SEEK_END) - start
        file.seek(start)
        if left <= REPLAYED or isinstance(file, io.BytesIO):
            options["_body"] = file.read()
            return None
        if start == 0 and (path := _path_of(file)):
            options["_file"] = path
            return None
    options["_upload"] = True
    return iter(lambda: file.read(_PIECE) or None, None)


def _path_of(file: object) -> str | None:
    """Where the very bytes that `file` would give can be read afresh."""
    if isinstance(file, io.BufferedReader) and isinstance(file.raw, io.FileIO):
        path = file.name
        if isinstance(path, str) and os.path.exists(path):
            return os.path.abspath(path) if os.path.samestat(os.stat(path), os.fstat(file.fileno())) else None
    return None


def _pairs(fields: Any) -> Iterable[tuple[str, Any]]:
    return fields.items() if isinstance(fields, Mapping) else fields or ()


def _bytes(value: object) -> bytes:
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else str(value).encode()


# As browsers write a name (WHATWG HTML, multipart/form-data encoding), so that it cannot end its header.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


def _multipart(data: object, files: object) -> tuple[bytes, str]:
    if data is not None and not _is_form(data):
        raise InvalidError("with files, data must be a form's fields")
    boundary = os.urandom(16).hex()
    parts: list[bytes] = []

    def add(name: object, more: str, content: object) -> None:
        disposition = f'Content-Disposition: form-data; name="{str(name).translate(_ESCAPES)}"'
        parts.extend([f"--{boundary}\r\n{disposition}{more}\r\n\r\n".encode(), _bytes(content), b"\r\n"])

    for name, value in _pairs(data):
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is not None:
                add(name, "", item)
    for name, file in _pairs(files):
        if file is not None:
            add(name, *_file_part(name, file))
    return b"".join([*parts, f"--{boundary}--\r\n".encode()]), f"multipart/form-data; boundary={boundary}"


def _file_part(name: str, file: Any) -> tuple[str, object]:
    """The rest of a part's headers and its content, from a file or `(filename, file[, content type])`."""
    if not isinstance(file, tuple | list):
        path = getattr(file, "name", None)
        file = (os.path.basename(path) if isinstance(path, str) else name, file)
    if len(file) not in (2, 3):
        raise InvalidError("each of files must be a file, (filename, file) or (filename, file, content type)")
    content: Any
    filename, content, content_type = file if len(file) == 3 else [*file, None]
    headers = "" if filename is None else f'; filename="{str(filename).translate(_ESCAPES)}"'
    if content_type is not None:
        if not content_type.isprintable():
            raise InvalidError("a file's content type has a line break or control character")
        headers += f"\r\nContent-Type: {content_type}"
    if isinstance(content, os.PathLike):
        with open(content, "rb") as opened:
            return headers, opened.read()
    return headers, content.read() if hasattr(content, "read") else content
