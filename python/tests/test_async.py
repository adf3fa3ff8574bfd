"""The client for asyncio."""

import asyncio
import contextvars
import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import paceline
from server import Answer, as_json, refusal


@pytest.fixture
def client(server):
    return paceline.AsyncClient(base_url=server.url, rate="off", backoff=0)


def test_it_has_the_methods_of_the_blocking_client(client, server):
    methods = ["get", "head", "options", "post", "put", "patch", "delete"]
    assert {name for name in dir(paceline.Client) if not name.startswith("_")} <= set(dir(client))

    async def main():
        async with client:
            for method in methods:
                await getattr(client, method)("/")
            server.script(as_json(1), as_json(2), 404)
            assert (await client.get_json("/"), await client.post_json("/")) == (1, 2)
            with pytest.raises(paceline.NotFoundError):
                await client.get_text("/")

    asyncio.run(main())
    assert [arrival.method.lower() for arrival in server.arrivals[:7]] == methods


def test_one_client_serves_several_loops_and_threads_on_one_budget(client, server):
    async def several():
        await asyncio.gather(*(client.get("/") for _ in range(5)))

    client.set(rate="50/s")
    started = time.monotonic()
    for _ in range(3):
        asyncio.run(several())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(asyncio.run, [several(), several()]))
    server.assert_paced(started, 50)
    assert asyncio.run(client.state()).sent == 25


def test_the_loop_runs_while_a_request_waits(client, server):
    async def main():
        server.script(refusal(50))
        waiting = asyncio.create_task(client.get("/"))
        while not (await client.state()).held_for:
            await asyncio.sleep(0.01)
        assert not waiting.done()
        paceline.Limiter(server.url).release()
        assert (await waiting).attempts == 2

    asyncio.run(main())


def test_cancelling_frees_a_place_in_the_queue_and_in_flight(server):
    async def main():
        client = paceline.AsyncClient(base_url=server.url, rate="off", concurrency=1, timeout=None)
        server.script(server.silence())
        flying, queued = (asyncio.create_task(client.get(path)) for path in ("/flying", "/queued"))
        await asyncio.to_thread(server.wait_for, 1)
        for task in (queued, flying):
            task.cancel()
            await asyncio.wait([task])
        await client.get("/next")

    asyncio.run(main())
    assert server.targets == ["/flying", "/next"]


def test_hooks_may_be_async_and_run_in_the_callers_task(server):
    who = contextvars.ContextVar("who")

    async def classify(response):
        await asyncio.sleep(0)
        return "ok" if who.get() == "caller" else "fatal"

    async def sign(draft):
        await asyncio.sleep(0)
        draft.headers["Who"] = who.get()

    async def pieces():
        yield b"a"
        await asyncio.sleep(0)
        yield b"b"

    async def main():
        who.set("caller")
        client = paceline.AsyncClient(rate="off", classifier=classify, auth=sign)
        return await client.put(server.url, content=pieces())

    server.script(404)
    assert asyncio.run(main()).status_code == 404
    assert (server.last.headers["Who"], server.last.body) == ("caller", b"ab")


def test_a_stream_is_read_without_blocking(client, server):
    async def main():
        rest = threading.Event()
        server.script(Answer(pieces=[b"one\n", rest, b"two"]), Answer(pieces=[b"[1", b"]"]))
        async with await client.get("/", stream=True) as response:
            lines = response.aiter_lines()
            assert await anext(lines) == "one"
            asyncio.get_running_loop().call_later(0.01, rest.set)
            assert [line async for line in lines] == ["two"]
        response = await client.get("/", stream=True)
        with pytest.raises(RuntimeError, match="aread"):
            response.json()
        assert (await response.aread(), response.json()) == (b"[1]", [1])

    asyncio.run(main())


def test_a_loop_that_cannot_watch_sockets_works_too(client):
    class LikeWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *arguments):
            raise NotImplementedError

    with asyncio.Runner(loop_factory=LikeWindows) as runner:
        assert [runner.run(client.get_text("/")) for _ in range(2)] == ["fine"] * 2


def test_a_finished_loop_leaves_nothing_behind():
    loops, client = [], paceline.AsyncClient()

    async def main():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        await client.state("http://127.0.0.1")

    asyncio.run(main())
    descriptors = len(os.listdir("/dev/fd"))
    for _ in range(20):
        asyncio.run(main())
    gc.collect()
    assert not any(loop() for loop in loops)
    assert len(os.listdir("/dev/fd")) <= descriptors
