"""Waiting for the engine's tasks from asyncio.

The engine's thread never touches Python. It leaves a task's key in a mailbox and writes to a socket that
the event loop is watching.
"""

from __future__ import annotations

import asyncio
import socket
import weakref
from typing import TypeVar

from ._native import Mailbox, Task

T = TypeVar("T")


class _Bridge:
    """One event loop's mailbox. Only the loop and its waiting tasks keep it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self._reader, writer = socket.socketpair()
        self._reader.setblocking(False)
        weakref.finalize(self, self._reader.close).atexit = False
        self.mailbox = Mailbox(writer)
        try:
            loop.add_reader(self._reader, self._on_readable)
        except NotImplementedError:
            # Windows' default loop reports only finished reads.
            self._listener = loop.create_task(self._listen())

    def _on_readable(self) -> None:
        self._reader.recv(4096)
        self._deliver()

    async def _listen(self) -> None:
        try:
            while await self.loop.sock_recv(self._reader, 4096):
                self._deliver()
        finally:
            _bridges.pop(id(self.loop), None)

    def _deliver(self) -> None:
        waiting = self.waiting
        for key in self.mailbox.drain():
            woken = waiting.pop(key, None)
            if woken is not None and not woken.done():
                woken.set_result(None)


_bridges: weakref.WeakValueDictionary[int, _Bridge] = weakref.WeakValueDictionary()


async def finish(task: Task[T]) -> T:
    """Return the task's result, running its hooks meanwhile. Cancelling this cancels the task."""
    loop = asyncio.get_running_loop()
    bridge = _bridges.get(id(loop)) or _bridges.setdefault(id(loop), _Bridge(loop))
    key = id(task)
    try:
        while True:
            is_done, value = task.poll(bridge.mailbox, key)
            if is_done:
                return value  # type: ignore[no-any-return]
            if value is None:
                woken = bridge.waiting[key] = loop.create_future()
                await woken
            else:
                task.answer(await value)
    except BaseException:
        task.cancel()
        bridge.waiting.pop(key, None)
        raise
