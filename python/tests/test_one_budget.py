"""Every interface spends the same budget."""

import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import paceline
from server import Answer, refusal

COMMAND = [sys.executable, "-m", "paceline"]
EACH = 30


@pytest.fixture(scope="module")
def rust_client():
    build = ["cargo", "build", "--quiet", "-p", "paceline", "--example", "fetch", "--message-format=json"]
    built = subprocess.check_output(build, cwd=Path(__file__).parent, text=True)
    return next(path for line in built.splitlines() if (path := json.loads(line).get("executable")))


@contextlib.contextmanager
def running(*command, **pipes):
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.timeout(1800)  # It may have to compile the Rust client.
def test_rust_python_a_batch_and_the_proxy_share_one_limit_with_no_refusal(rust_client, server, monkeypatch):
    monkeypatch.setenv("PACELINE_RATE", "20/s")
    opened, refused = float("inf"), []

    def limit(arrival):
        # Counted from the opening, so that a server that is slow to read cannot see sends as bunched.
        if sum(other.time < arrival.time for other in server.arrivals) > (arrival.time - opened + 0.005) * 20:
            refused.append(arrival.target)
            return refusal(1)
        return Answer()

    def urls(name, base=server.url):
        return [f"{base}/{name}/{number}" for number in range(EACH)]

    def plain_status(url):
        with urllib.request.urlopen(url) as response:
            return response.status

    server.default = limit
    Path("urls.txt").write_text("\n".join(urls("batch")))
    # A hold lines them all up at the start.
    subprocess.run([*COMMAND, "hold", server.url, "55s"], check=True)
    with (
        ThreadPoolExecutor(2 * EACH) as threads,
        running(rust_client, *urls("rust"), stdout=subprocess.PIPE) as rust,
        running(*COMMAND, "batch", "urls.txt", "--output", "out.jsonl", "--quiet") as batch,
        running(*COMMAND, "proxy", "--to", server.url, "--listen", "0", stderr=subprocess.PIPE) as proxy,
    ):
        client = paceline.Client()
        python = threads.map(lambda url: client.get(url).status_code, urls("python"))
        address = re.search(r"http://[\d.:]+", proxy.stderr.readline())[0]
        proxied = threads.map(plain_status, urls("proxy", address))
        opened = time.monotonic()
        subprocess.run([*COMMAND, "release", server.url], check=True)

        assert [*python, *proxied, *map(int, rust.stdout)] == [200] * 3 * EACH
        assert batch.wait() == 0

    assert refused == []
    names = ["rust", "python", "batch", "proxy"]
    assert sorted(server.targets) == sorted(target for name in names for target in urls(name, ""))
