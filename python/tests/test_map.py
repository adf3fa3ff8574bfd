"""Many requests at once, through both clients."""

import asyncio
import itertools
import threading

import pytest

import paceline
from server import Answer


def _echo(arrival):
    return Answer(404 if arrival.target == "/missing" else 200, arrival.body or arrival.target)


def _outcomes(results):
    return [result.kind if isinstance(result, paceline.ServiceError) else result.text for result in results]


def _blocking(settings, *arguments, **options):
    return list(paceline.Client(**settings).map(*arguments, **options))


def _async(settings, *arguments, **options):
    async def collect():
        return [result async for result in paceline.AsyncClient(**settings).map(*arguments, **options)]

    return asyncio.run(collect())


@pytest.mark.parametrize("run", [_blocking, _async])
@pytest.mark.parametrize("classifier", [None, lambda response: None])
def test_results_keep_their_order_and_a_failure_takes_its_own_place(server, run, classifier):
    last_came = threading.Event()

    def answer(arrival):
        if arrival.target == "/last":
            last_came.set()
        return Answer(body="slow", gate=last_came) if arrival.target == "/first" else _echo(arrival)

    server.default = answer
    jobs = [
        "/first",
        "/missing",
        {"url": "/", "method": "POST", "json": 7},
        {"url": "/", "cost": -1},
        "/last",
    ]
    results = run({"base_url": server.url, "rate": "off", "classifier": classifier}, jobs, headers={"A": "1"})
    assert _outcomes(results) == ["slow", "not_found", "7", "invalid", "/last"]
    assert {arrival.headers["A"] for arrival in server.arrivals} == {"1"}


@pytest.mark.parametrize("run", [_blocking, _async])
def test_a_progress_bar_counts_the_results(server, run, capsys):
    run({"rate": "off"}, [server.url] * 3, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_an_error_in_the_input_is_raised_after_the_results_before_it(server):
    def jobs():
        yield from [server.url] * 2
        raise KeyError("row 3")

    async def collect():
        async for result in paceline.AsyncClient().map(jobs()):
            results.append(result)

    results = []
    with pytest.raises(KeyError, match="row 3"):
        results.extend(paceline.Client().map(jobs()))
    with pytest.raises(KeyError, match="row 3"):
        asyncio.run(collect())
    assert _outcomes(results) == ["fine"] * 4


def test_an_endless_input_is_read_only_so_far_ahead(client, server):
    server.default, numbers = _echo, itertools.count()
    results = client.map((f"/{number}" for number in numbers), ahead=8)
    assert _outcomes(itertools.islice(results, 20)) == [f"/{number}" for number in range(20)]
    assert next(numbers) == 27


def test_closing_cancels_what_is_queued(client, server):
    client.set(rate="1/30min")
    results = client.map(["/first", *["/cancelled"] * 50])
    next(results)
    results.close()
    client.get("/bypass", bypass=True)
    client.set(rate="off")
    client.get("/after")
    assert server.targets == ["/first", "/bypass", "/after"]


def test_the_loop_may_use_the_client_while_requests_wait_for_its_functions(server):
    client = paceline.Client(rate="off", concurrency=2, auth=lambda draft: None, classifier=lambda _: "ok")
    assert [client.get_text(server.url) for _ in client.map([server.url] * 6)] == ["fine"] * 6


def test_one_url_is_not_taken_for_several(client):
    with pytest.raises(TypeError, match="not one URL"):
        next(client.map("/a"))
