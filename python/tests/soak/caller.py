"""A worker that sends GETs and POSTs until SIGTERM. It prints a line as each row begins, and as it ends.

Usage: caller.py INTERFACE URL
"""

import asyncio
import http.client
import itertools
import json
import os
import signal
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import paceline

AT_ONCE = 4

stopping = threading.Event()
numbers = itertools.count()


def rows(base):
    while not stopping.is_set():
        number = next(numbers)
        url = f"{base}/{number}"
        record(url, None, None)
        yield ("POST", url, b"row") if number % 2 else ("GET", url, None)


def record(url, outcome, body):
    line = json.dumps({"url": url, "outcome": outcome, "body": body})
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def outcome_of(response):
    return "ok" if response.status_code == 200 else str(response.status_code), response.text


def through(request, failure, body_keyword):
    def send(method, url, body):
        try:
            return outcome_of(request(method, url, **{body_keyword: body}))
        except failure as error:
            return (error if isinstance(error, paceline.ServiceError) else error.__cause__).kind, None

    return send


def client():
    return through(paceline.Client().request, paceline.ServiceError, "content")


def requests():
    import requests

    session = requests.Session()
    session.mount("http://", paceline.requests.Adapter())
    return through(session.request, requests.RequestException, "data")


def httpx():
    import httpx

    return through(httpx.Client(transport=paceline.httpx.Transport()).request, httpx.HTTPError, "content")


def plain():
    def send(method, url, body):
        try:
            with urllib.request.urlopen(urllib.request.Request(url, body, method=method)) as response:
                return "ok", response.read().decode()
        except urllib.error.HTTPError as error:
            return error.headers.get("Paceline-Error", str(error.code)), None
        except (OSError, http.client.HTTPException):
            stopping.wait(0.5)
            return "no_proxy", None

    return send


def in_threads(send, base):
    def work():
        for method, url, body in rows(base):
            record(url, *send(method, url, body))

    with ThreadPoolExecutor(AT_ONCE) as threads:
        for thread in [threads.submit(work) for _ in range(AT_ONCE)]:
            thread.result()


async def in_tasks(base):
    async def work(client):
        for method, url, body in rows(base):
            try:
                record(url, *outcome_of(await client.request(method, url, content=body)))
            except paceline.ServiceError as error:
                record(url, error.kind, None)

    await asyncio.gather(*map(work, [paceline.AsyncClient()] * AT_ONCE))


def main(interface, base):
    # A handler would run only when the main thread wakes, and the signal may go to another.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=lambda: (signal.sigwait([signal.SIGTERM]), stopping.set()), daemon=True).start()
    if interface == "async":
        asyncio.run(in_tasks(base))
    else:
        in_threads({it.__name__: it for it in (client, requests, httpx, plain)}[interface](), base)


if __name__ == "__main__":
    main(*sys.argv[1:])
