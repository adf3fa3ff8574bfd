"""`Limiter`, and the isolation that users' tests get."""

import asyncio
import inspect
import pickle
import time

import pytest

import paceline
from server import refusal


def test_a_burst_goes_at_once_and_then_each_turn_waits():
    limiter, started = paceline.Limiter("work", rate="20/s", burst=3), time.monotonic()
    assert [limiter.acquire() for _ in range(3)] == [0, 0, 0]
    for _ in range(4):
        limiter.acquire()
    assert time.monotonic() - started >= 4 / 20


def test_a_caller_who_cannot_wait_takes_nothing():
    limiter = paceline.Limiter("work", rate=["1/30min", "100 tokens/h"])
    assert limiter.try_acquire({"tokens": 40}) and not limiter.try_acquire()
    with pytest.raises(paceline.RateLimitError) as raised:
        limiter.acquire(timeout=600)
    with pytest.raises(paceline.RateLimitError):
        asyncio.run(limiter.acquire_async(timeout="10min"))
    with pytest.raises(paceline.InvalidError, match="can never be sent"):
        limiter.acquire({"tokens": 101})
    assert raised.value.retry_after > 600 and limiter.state().sent == 1
    limiter.reset()
    assert limiter.try_acquire()


def test_it_is_a_context_manager_and_a_decorator_sync_and_async():
    limiter, started = paceline.Limiter("work", rate="50/s"), time.monotonic()

    @limiter
    def double(number):
        """Twice."""
        return number * 2

    @limiter
    async def halve(number):
        return number / 2

    @limiter
    async def numbers():
        yield 1

    async def main():
        async with limiter:
            return [await halve(number) async for number in numbers()]

    with limiter:
        assert (double(2), asyncio.run(main())) == (4, [0.5])
    assert double.__doc__ == "Twice." and inspect.iscoroutinefunction(halve)
    assert limiter.state().sent == 5 and time.monotonic() - started >= 4 / 50


def test_a_hosts_limiter_shares_its_holds_with_clients(client, server):
    limiter = pickle.loads(pickle.dumps(paceline.Limiter(server.url, rate="5/s")))
    limiter.hold("1h")
    limiter.hold(1)
    with pytest.raises(paceline.RateLimitError):
        client.get("/")
    assert (limiter.name, limiter.state().limit) == (server.url.removeprefix("http://"), "5/s")
    assert limiter.state().held_for > 3000
    limiter.release()
    assert client.get("/").ok


def test_cancelled_waiters_spend_nothing_and_the_rest_keep_their_order():
    async def main():
        limiter, order = paceline.Limiter("work", rate="1/30min"), []
        limiter.acquire()

        async def turn(number):
            await limiter.acquire_async()
            order.append(number)

        tasks = [asyncio.create_task(turn(number)) for number in range(10)]
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="use acquire_async"):
            limiter.acquire()
        for task in tasks[::2]:
            task.cancel()
        await asyncio.wait(tasks[::2])
        limiter.set(rate="200/s")
        await asyncio.wait(tasks)
        assert (order, limiter.state().sent) == ([1, 3, 5, 7, 9], 6)

    asyncio.run(main())


def test_a_blocked_loop_earns_no_burst():
    async def main():
        limiter, times = paceline.Limiter("work", rate="20/s"), []
        limiter.hold(0.1)

        async def turn():
            await limiter.acquire_async()
            times.append(time.monotonic())

        tasks = [asyncio.create_task(turn()) for _ in range(5)]
        await asyncio.sleep(0)
        time.sleep(0.5)
        freed, late = time.monotonic(), 5 - len(times)
        await asyncio.wait(tasks)
        assert times[-1] - freed >= (late - 1) / 20 - 0.005

    asyncio.run(main())


def test_isolation_skips_waits_and_leaves_real_budgets_alone(server):
    client, limiter = paceline.Client(rate="1/30min", backoff=50), paceline.Limiter("work", rate="1/30min")
    paceline.Limiter(server.url).hold(3600)
    with paceline.testing.isolated():
        server.script(refusal(3600), 500)
        assert client.get(server.url, deadline=20).attempts == 3
        assert [limiter.try_acquire() for _ in range(3)] == [True] * 3
    with paceline.testing.isolated(skip_waits=False):
        assert [limiter.try_acquire() for _ in range(2)] == [True, False]
    assert client.state(server.url).held_for > 3000
    assert limiter.state().sent == 0
