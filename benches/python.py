"""The CPU time of the Python package beside its peers. `paceline-bench` starts nginx and runs this.

In a Python 3.12 environment, with nginx and redis-server on PATH:

    RUSTFLAGS=$(scripts/train package) pip install . --requirement python/requirements-peers.txt
    cargo run --release -p paceline-bench -- python [ROW]
"""

import asyncio
import itertools
import json
import os
import resource
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aiohttp
import aiohttp_retry
import aiolimiter
import httpr
import limits
import provesid.http
import pyrate_limiter
import pyreqwest.client
import requests

import paceline

PLAN = json.loads(sys.argv[1])
WANTED = sys.argv[2]
CERTIFICATE = PLAN["certificate"]

# Too high to bind, so that pacing is on and costs what it costs.
RATE = PLAN["rate"]
PACED = {"rate": f"{RATE}/s"}

ROUNDS = 5
AT_ONCE = 64
RECORD = {"name": "aspirin", "cid": 2244, "tags": ["a", "b"]}

# Peers that cost this many times more get rounds that are so much shorter.
SLOW = 16


def show(seconds):
    unit, scale = next(
        (unit, scale) for unit, scale in [("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= scale
    )
    return f"{seconds / (scale or 1e-9):.1f} {unit}"


def compare(row, ours, peers):
    """Print each contender's median cost. They take turns, after one round to warm up."""
    contenders = [ours, *peers.values()]
    rounds = [[contender() for contender in contenders] for _ in range(ROUNDS + 1)][1:]
    own, *others = map(statistics.median, zip(*rounds, strict=True))
    cells = [f"{name} {show(cost)} ({cost / own:.2f}x)" for name, cost in zip(peers, others, strict=True)]
    print(f"| {row} | {show(own)} | {'; '.join(cells)} |", flush=True)


def cpu_each(count, work):
    """The user and system time of all this process's threads, for each of `count` operations."""
    before = time.process_time()
    work()
    return (time.process_time() - before) / count


def one_at_a_time(variant, fetch, shorter=1):
    count, urls = max(1, variant["round"] // shorter), itertools.cycle(variant["urls"])

    def work():
        for url in itertools.islice(urls, count):
            assert len(fetch(url)) == variant["length"]

    return partial(cpu_each, count, work)


def blocking(row, variant):
    def of(client, shorter=1):
        if variant["posts"]:
            return one_at_a_time(variant, lambda url: client.post(url, json=RECORD).content, shorter)
        return one_at_a_time(variant, lambda url: client.get(url).content, shorter)

    version = {"http2_only" if variant["http2"] else "http1_only": True}
    peers = {"httpr": of(httpr.Client(ca_cert_file=CERTIFICATE, **version))}
    if not variant["http2"]:
        session = requests.Session()
        session.verify, session.trust_env = CERTIFICATE, False
        peers["requests"] = of(session, SLOW)
    if variant["name"] == "GET":
        peers["provesid"] = of(provesid.http.HTTPClient(min_interval=1 / RATE), SLOW)
    compare(row, of(paceline.Client(ca_bundle=CERTIFICATE, **PACED)), peers)


def concurrent(row, variant):
    count, posts = variant["round"], variant["posts"]
    method, body = ("POST", {"json": RECORD}) if posts else ("GET", {})

    async def start():
        trusting = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=CERTIFICATE))
        other = pyreqwest.client.ClientBuilder().http2(variant["http2"])
        other = other.add_root_certificate_pem(Path(CERTIFICATE).read_bytes())
        return aiohttp_retry.RetryClient(connector=trusting), aiolimiter.AsyncLimiter(RATE, 1), other.build()

    async def with_paceline(url):
        return (await (ours.post(url, json=RECORD) if posts else ours.get(url))).content

    async def with_aiohttp(url):
        async with limiter, retrying.request(method, url, **body) as response:
            return await response.read()

    async def with_pyreqwest(url):
        request = other.post(url).body_json(RECORD) if posts else other.get(url)
        return await (await request.build().send()).bytes()

    async def several(fetch):
        urls = itertools.islice(itertools.cycle(variant["urls"]), count)

        async def worker():
            for url in urls:
                assert len(await fetch(url)) == variant["length"]

        await asyncio.gather(*(worker() for _ in range(AT_ONCE)))

    def of(fetch):
        return partial(cpu_each, count, lambda: runner.run(several(fetch)))

    with asyncio.Runner() as runner:
        ours = paceline.AsyncClient(ca_bundle=CERTIFICATE, **PACED)
        retrying, limiter, other = runner.run(start())
        peers = {"pyreqwest": of(with_pyreqwest)}
        if not variant["http2"]:
            peers["aiohttp + aiolimiter + aiohttp-retry"] = of(with_aiohttp)
        compare(row, of(with_paceline), peers)
        runner.run(retrying.close())
        runner.run(other.close())


def repeated(count, call, *arguments):
    def work():
        for _ in range(count):
            call(*arguments)

    return partial(cpu_each, count, work)


def acquire_on_machine(row):
    rates = [pyrate_limiter.Rate(RATE, pyrate_limiter.Duration.SECOND)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        in_file = pyrate_limiter.SQLiteBucket.init_from_file(
            rates, db_path=f"{folder}/db", use_file_lock=True
        )
        buckets = {"manager": pyrate_limiter.MultiprocessBucket.init(rates), "SQLite": in_file}
        peers = {"provesid, one process": repeated(200_000, provesid.http.RateLimiter().wait, 1 / RATE)}
        for name, bucket in buckets.items():
            limiter = stack.enter_context(pyrate_limiter.Limiter(bucket))
            peers[f"pyrate-limiter, {name}"] = repeated(200, limiter.try_acquire)
        compare(row, repeated(200_000, paceline.Limiter("bench", **PACED).acquire), peers)


def acquire_on_redis(row):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as redis:
        try:
            next(line for line in redis.stdout if "Ready to accept" in line)
            url = f"redis://127.0.0.1:{port}"
            storage, limit = limits.storage.RedisStorage(url), limits.RateLimitItemPerSecond(RATE)
            strategies = {
                "limits, fixed window": limits.strategies.FixedWindowRateLimiter,
                "limits, moving window": limits.strategies.MovingWindowRateLimiter,
            }
            peers = {
                name: repeated(2000, each(storage).hit, limit, name) for name, each in strategies.items()
            }
            compare(row, repeated(2000, paceline.Limiter("bench", share=url, **PACED).acquire), peers)
        finally:
            redis.terminate()


def importing(row):
    def of(module):
        source = f"import time; at = time.process_time(); import {module}; print(time.process_time() - at)"
        return lambda: float(subprocess.check_output([sys.executable, "-c", source], env=cached))

    cached = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    compare(row, of("paceline"), {"requests": of("requests")})


def main():
    # Each contender may keep a connection to each of a thousand hosts.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows = {f"`Client`, {each['name']}": partial(blocking, variant=each) for each in PLAN["variants"]}
    rows |= {f"`AsyncClient`, {each['name']}": partial(concurrent, variant=each) for each in PLAN["variants"]}
    rows["`Limiter.acquire`, shared by the machine"] = acquire_on_machine
    rows["`Limiter.acquire`, on Redis"] = acquire_on_redis
    rows["`import paceline`"] = importing
    print("| Work | Paceline | Peers (times our cost) |\n| --- | --- | --- |")
    for row, run in rows.items():
        if WANTED in row:
            run(row)


if __name__ == "__main__":
    main()
