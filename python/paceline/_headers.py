"""Header lines, looked up without regard to case."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping

from ._native import is_credential

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._types import Fields


class Headers(MutableMapping[str, str]):
    """A mapping of headers. Names are in lower case, and repeated lines read as one, joined by commas."""

    __slots__ = ("_lines",)

    def __init__(self, headers: Fields | None = None) -> None:
        self._lines: dict[str, list[str]] = {}
        for name, value in headers.items() if isinstance(headers, Mapping) else headers or ():
            if value is not None:
                self._lines.setdefault(name.lower(), []).append(value)

    def get_list(self, name: str) -> list[str]:
        """Return each line of this name by itself, as `Set-Cookie` needs."""
        return list(self._lines.get(name.lower(), ()))

    def __getitem__(self, name: str) -> str:
        lines = self._lines[name.lower()]
        return lines[0] if len(lines) == 1 else ", ".join(lines)

    def __setitem__(self, name: str, value: str) -> None:
        self._lines[name.lower()] = [value]

    def __delitem__(self, name: str) -> None:
        del self._lines[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return f"Headers({ {name: '***' if is_credential(name) else self[name] for name in self} })"
