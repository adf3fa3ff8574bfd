"""A budget on its own, for work that is not HTTP."""

from __future__ import annotations

from ._hooks import plain
from ._native import Budget

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ParamSpec, TypeVar

    from ._records import State
    from ._types import Cost, Duration

    P = ParamSpec("P")
    T = TypeVar("T")


class Limiter(Budget):
    """Limiter(name, **settings): paces anything, on the same shared budgets as requests.

    Limiters of one name share a budget, by default across the machine. A name that is a host shares that
    host's budget with every client.

        limiter = paceline.Limiter("mail", rate="10/s", burst=20)
        with limiter:  # or `async with`, `@limiter`, or `limiter.acquire()`
            send_mail()
    """

    async def acquire_async(self, cost: Cost | None = None, *, timeout: Duration | None = None) -> float:
        """Like `acquire`, without blocking. Cancelling it spends nothing."""
        if timeout is None and self._take_now(cost):
            return 0.0
        from ._bridge import finish

        # Not spawned: a turn is taken only when the loop is free to use it.
        return await finish(self._turn(plain(), cost, timeout, None))

    def try_acquire(self, cost: Cost | None = None) -> bool:
        """Take a turn if it is free now and nobody is waiting, and say whether it was taken."""
        return self._take_now(cost) or self._try(plain(), cost).wait()

    def hold(self, duration: Duration) -> None:
        """Stop everyone who shares the budget for `duration`, up to `max_hold`. A longer hold stays."""
        self._hold(plain(), duration).wait()

    def release(self) -> None:
        """End any hold. A turn needs no releasing."""
        self._release(plain()).wait()

    def reset(self) -> None:
        """Forget the budget's turns, holds and learned rate, for everyone who shares it."""
        self._reset(plain()).wait()

    def state(self) -> State:
        """Return the budget as it is now."""
        return self._state(plain()).wait()

    def __enter__(self) -> float:
        return self.acquire()

    def __exit__(self, *exception: object) -> None:
        pass

    async def __aenter__(self) -> float:
        return await self.acquire_async()

    async def __aexit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Decorate a function, async or not, so that each call first waits for a turn."""
        import functools
        import inspect

        called: Any = function

        def paced(*args: Any, **keywords: Any) -> Any:
            self.acquire()
            return called(*args, **keywords)

        async def paced_async(*args: Any, **keywords: Any) -> Any:
            await self.acquire_async()
            return await called(*args, **keywords)

        async def paced_async_generator(*args: Any, **keywords: Any) -> Any:
            await self.acquire_async()
            async for item in called(*args, **keywords):
                yield item

        wrapper: Any = paced_async if inspect.iscoroutinefunction(function) else paced
        return functools.wraps(function)(
            paced_async_generator if inspect.isasyncgenfunction(called) else wrapper
        )

    def __repr__(self) -> str:
        return f"<paceline.Limiter {self.name!r}>"
