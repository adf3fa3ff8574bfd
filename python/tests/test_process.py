"""Signals, forks, pickles and exits. Most of these run in an interpreter of their own."""

import copy
import pickle
import pydoc
import subprocess
import sys
import time
from pathlib import Path

import pytest

import paceline
from server import Answer, refusal

INTERRUPTED = """
    import asyncio, logging, os, signal, sys, threading, paceline
    logging.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    url = sys.argv[1]
    settings = dict(rate="off", backoff=3000, max_backoff="1h", timeout=None, concurrency=1)
    client, limiter = paceline.Client(**settings), paceline.Limiter("work", rate="1/30min")

    def interrupt():
        # The test's other server answers once the first has been asked.
        paceline.Client().get(sys.argv[2])
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

    threading.Thread(target=interrupt).start()
    try:
        {wait}
    except KeyboardInterrupt:
        paceline.Limiter(url).release()
        print(client.get_text(url))
"""


@pytest.mark.parametrize(
    ("answer", "wait"),
    [
        (lambda _: refusal(3000), "client.get(url)"),
        (lambda _: Answer(500), "client.get(url)"),
        (lambda server: server.silence(), "client.get(url)"),
        (lambda server: server.silence(), "list(client.map([url]))"),
        (lambda server: server.silence(), "list(client.map([url], auth=lambda draft: None))"),
        (lambda server: server.silence(), "asyncio.run(paceline.AsyncClient(**settings).get(url))"),
        (lambda server: Answer(pieces=[b"a", server.ended]), "client.get(url, stream=True).content"),
        (lambda _: Answer(), "client.get(url), limiter.acquire(), limiter.acquire()"),
    ],
    ids=["hold", "backoff", "silence", "map", "map with hooks", "async", "stream", "limiter"],
)
def test_ctrl_c_ends_any_wait_and_the_client_still_works(server, other, run_python, answer, wait):
    server.script(answer(server))
    other.default = lambda _: server.wait_for(1) or Answer()
    assert run_python(INTERRUPTED.format(wait=wait), server.url, other.url) == "fine"


def test_a_forked_child_uses_new_sockets_and_the_same_budget(server, run_python):
    source = """
        import asyncio, gc, os, sys, threading, time, warnings, paceline
        warnings.simplefilter("ignore", DeprecationWarning)
        url = sys.argv[1]
        settings = dict(base_url=url, rate="50/s")
        client, async_client = paceline.Client(**settings), paceline.AsyncClient(**settings)
        local = threading.local()

        def keep_busy():
            local.client = paceline.Client(**settings)
            local.client.get("/parent")
            for _ in range(5):
                client.get("/parent")

        asyncio.run(async_client.get("/parent"))
        threads = [threading.Thread(target=keep_busy) for _ in range(4)]
        for thread in threads:
            thread.start()
        client.get("/parent")
        children = []
        for _ in range(3):
            children.append(os.fork())
            if children[-1] == 0:
                client.get("/child"), paceline.Client(**settings).get("/child")
                asyncio.run(async_client.get("/child"))
                del client, async_client
                gc.collect()
                sys.exit(0)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
        for thread in threads:
            thread.join()
        client.get("/parent"), asyncio.run(async_client.get("/parent"))
        print(client.state().sent)
    """
    started = time.monotonic()
    assert run_python(source, server.url) == "37"
    server.assert_paced(started, 50)
    ports = {who: {each.port for each in server.arrivals if each.target == who} for who in server.targets}
    assert len(ports["/child"]) == 9 and ports["/child"].isdisjoint(ports["/parent"])


def test_a_child_forked_from_a_loop_does_not_queue_behind_its_parents_tasks(run_python):
    source = """
        import asyncio, os, warnings, paceline
        warnings.simplefilter("ignore", DeprecationWarning)

        async def main():
            limiter = paceline.Limiter("work", rate="1/30min", share="client")
            limiter.acquire()
            waiting = asyncio.create_task(limiter.acquire_async())
            await asyncio.sleep(0)
            if os.fork() == 0:
                limiter.set(rate="10/s")
                limiter.acquire(), limiter.acquire()
                os._exit(0)
            print(os.wait()[1], waiting.done())

        asyncio.run(main())
    """
    assert run_python(source) == "0 False"


def test_forked_children_draw_their_own_jitter(server, run_python):
    source = """
        import logging, os, sys, paceline
        logging.getLogger("paceline").addHandler(logging.NullHandler())
        client = paceline.Client(rate="off", max_retries=1, backoff=0.001)

        class Delays(logging.Handler):
            def emit(self, record):
                print(record.getMessage().rpartition("again in")[2], flush=True)
                os._exit(0)

        try:
            client.get(sys.argv[1])
        except paceline.ExhaustedError:
            client.set(backoff=50)
        logging.getLogger("paceline").handlers = [Delays()]
        for _ in range(6):
            if os.fork() == 0:
                client.get(sys.argv[1])
            os.wait()
    """
    server.default = Answer(500)
    assert len(set(run_python(source, server.url).splitlines())) > 1


def test_a_stream_stays_the_parents_after_a_fork(server, run_python):
    source = """
        import os, sys, paceline
        response = paceline.Client().get(sys.argv[1], stream=True)
        if os.fork() == 0:
            try:
                response.content
            except RuntimeError as error:
                print("fork" in str(error))
            sys.exit(0)
        os.wait()
        print(len(response.content))
    """
    server.script(Answer(pieces=[b"x" * 100_000] * 20))
    assert run_python(source, server.url).split() == ["True", "2000000"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_given_a_client_keep_its_settings_and_its_budget(server, run_python, method):
    source = """
        import multiprocessing, sys, paceline

        if __name__ == "__main__":
            client = paceline.Client(base_url=sys.argv[1], headers={"A": "1"}, rate="off")
            client.set(rate="20/s")
            with multiprocessing.get_context(sys.argv[2]).Pool(4) as pool:
                responses = pool.map(client.get, ["/"] * 16, 1)
            print({response.text for response in responses}, client.state().sent)
    """
    started = time.monotonic()
    assert run_python(source, server.url, method) == "{'fine'} 16"
    server.assert_paced(started, 20)
    assert {arrival.headers["A"] for arrival in server.arrivals} == {"1"}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_that_each_make_a_client_share_the_rate_with_no_set_up(server, run_python, method):
    source = """
        import multiprocessing, sys, paceline

        def fetch(url):
            return paceline.Client(rate="7/s").get_text(url)

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[2]).Pool(8) as pool:
                print(set(pool.map(fetch, [sys.argv[1]] * 16, 1)), paceline.Limiter(sys.argv[1]).state().sent)
    """
    started = time.monotonic()
    assert run_python(source, server.url, method) == "{'fine'} 16"
    server.assert_paced(started, 7)


def _lenient(response):
    return "ok"


def test_a_client_in_use_can_be_copied(server):
    client = paceline.Client(base_url=server.url, rate="90/s", auth=("a", "b"), classifier=_lenient)
    server.default = Answer(404)
    for twin in (client, pickle.loads(pickle.dumps(client)), copy.deepcopy(client)):
        assert twin.get("/").status_code == 404 and "Authorization" in server.last.headers
        assert (twin.state().limit, twin.state().sent) == ("90/s", len(server.arrivals))


def test_the_interpreter_exits_cleanly_with_requests_in_flight(server, other, run_python):
    source = """
        import asyncio, sys, threading, paceline
        silent, quick = sys.argv[1:]
        client = paceline.Client(rate="off", timeout=None)

        def for_ever():
            while True:
                client.get(quick, auth=lambda draft: None)

        waits = [lambda: client.get(silent), lambda: asyncio.run(paceline.AsyncClient().get(silent))]
        for work in [*waits, *[for_ever] * 4]:
            threading.Thread(target=work, daemon=True).start()
        unfinished = [client.map([quick, silent], auth=auth) for auth in (None, lambda draft: None)]
        for results in unfinished:
            next(results)
        while client.state(silent).in_flight < 4:
            client.get(quick)
    """
    server.default = server.silence()
    assert run_python(source, server.url, other.url) == ""


@pytest.mark.parametrize(
    "call",
    [
        "paceline.Client(classifier=stay).get(url)",
        "asyncio.run(paceline.AsyncClient(auth=stay).get(url))",
        "paceline.Client().put(url, data=map(stay, [1]))",
        "paceline.Client().get(url, params={'a': map(stay, [1])})",
        "paceline.Client().get(type('Url', (), {'__str__': stay})())",
    ],
)
def test_the_interpreter_exits_cleanly_while_the_engine_is_calling_python(server, run_python, call):
    source = f"""
        import asyncio, sys, threading, time, types, paceline
        url, inside = sys.argv[1], threading.Event()

        def stay(_, sleep=time.sleep):
            inside.set()
            while True:
                sleep(0.001)

        class SlowToExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        threading.Thread(target=lambda: {call}, daemon=True).start()
        inside.wait()
        sys.modules["slow"] = types.ModuleType("slow")
        sys.modules["slow"].value = SlowToExit()
    """
    assert run_python(source, server.url) == ""


def test_importing_loads_nothing_slow(run_python):
    source = """
        import sys
        before = set(sys.modules)
        import paceline
        slow = {"asyncio", "enum", "json", "logging", "re", "requests", "httpx", "threading", "typing"}
        print(sorted(slow & (set(sys.modules) - before)), paceline.provesid.Outcome.OK.name)
    """
    assert run_python(source) == "[] OK"


def test_every_public_name_has_help():
    for name in paceline.__all__:
        public = getattr(paceline, name)
        methods = [getattr(public, each) for each in vars(public) if not each.startswith("_")]
        assert all(each.__doc__ for each in [public, *filter(callable, methods)]), name
    assert "seconds waited" in pydoc.render_doc(paceline.Limiter)


def test_the_command_runs_and_gives_its_exit_status(server):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "paceline", *arguments], capture_output=True, text=True)

    assert command("get", server.url).stdout.strip() == "fine"
    assert command("get", "--rate", "quick", server.url).returncode == 2


def test_the_example_runs(run_python):
    example = Path(__file__).parents[2] / "examples" / "quickstart.py"
    assert run_python(example.read_text()).splitlines()[:2] == ["{'in_stock': True}", "/items/13: not_found"]


@pytest.mark.skipif(sys.platform != "linux", reason="transparent huge pages are Linux's")
def test_importing_leaves_huge_pages_as_they_were(run_python):
    source = """
import ctypes, pathlib
GET_THP_DISABLE = 42
advised = lambda: pathlib.Path("/proc/self/smaps").read_text().split().count("hg")
advised_before = advised()
before = ctypes.CDLL(None).prctl(GET_THP_DISABLE, 0, 0, 0, 0)
import paceline
paceline.Client()
print(ctypes.CDLL(None).prctl(GET_THP_DISABLE, 0, 0, 0, 0) - before, advised() - advised_before)
"""
    assert run_python(source) == "0 0"
