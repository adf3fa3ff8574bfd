"""Budgets on a real Redis, from Python."""

import asyncio
import socket
import subprocess
import time

import pytest

import paceline
from server import refusal


@pytest.fixture
def redis():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "Ready to accept" in line)
        yield f"redis://127.0.0.1:{port}"
        process.terminate()


def test_blocking_async_and_forked_callers_share_one_pace(redis, run_python):
    source = """
        import asyncio, os, sys, warnings, paceline
        warnings.simplefilter("ignore", DeprecationWarning)
        limiter = paceline.Limiter("work", rate="10/s", share=sys.argv[1])
        limiter.acquire()
        is_child = os.fork() == 0
        limiter.acquire(), asyncio.run(limiter.acquire_async())
        if not is_child:
            print(os.wait()[1], limiter.state().sent)
    """
    started = time.monotonic()
    assert run_python(source, redis) == "0 5"
    assert time.monotonic() - started >= 4 / 10


def test_a_hold_seen_just_before_the_exit_binds_the_others(redis, server, run_python):
    source = """
        import logging, sys, paceline
        logging.disable()
        try:
            paceline.Client(share=sys.argv[1]).get(sys.argv[2])
        except paceline.RateLimitError:
            pass
    """
    server.script(refusal(3600))
    run_python(source, redis, server.url)
    with pytest.raises(paceline.RateLimitError):
        asyncio.run(paceline.AsyncClient(share=redis).get(server.url))
    assert len(server.arrivals) == 1
