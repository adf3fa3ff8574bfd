"""The work from which `scripts/train` learns which code is busy: everyday use of each interface.

Most of it is one request at a time, through the proxy or Python's `Client`. Code that wakes for each request
gains most from being laid out for it.
"""

import argparse
import asyncio
import gzip
import http.client
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FAST = "5000000/s"
RECORD = {"name": "2-chloropropane", "limit": 25, "fields": ["weight", "formula"], "exact": True, "min": 0.5}
GZIPPED = gzip.compress(json.dumps([RECORD | {"limit": number} for number in range(300)]).encode())
RARE_PATHS = ["/medium", "/chunked", "/quota", "/moved", "/absent", "/items/1?q=1,2-di%20x|y"]


@dataclass
class Server:
    url: str
    ca_file: str | None = None

    def flags(self, rate: str = FAST) -> list[str]:
        return ["--rate", rate, *(["--ca-bundle", self.ca_file] if self.ca_file else [])]


def paths(count: int) -> list[str]:
    """Mostly small replies, with some of each other kind."""
    usual = (
        RARE_PATHS[number // 100 % len(RARE_PATHS)] if number % 100 == 0 else f"/items/{number}"
        for number in range(count)
    )
    return [*usual, "/large"]


def batches(command: str, server: Server) -> None:
    def batch(*arguments: str, rate: str = FAST) -> None:
        line = [command, "batch", "--quiet", *arguments, *server.flags(rate)]
        # The second run finds every row done.
        for _ in range(2):
            subprocess.run(line, check=True)

    rows = [{"name": f"1,2-name {number}", "count": number} for number in range(500)]
    Path("urls.txt").write_text("".join(f"{server.url}{path}\n" for path in paths(1500)))
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    Path("rows.csv").write_text("name,count\n" + "".join(f'"{row["name"]}",{row["count"]}\n' for row in rows))
    lookup = ["--url", server.url + "/items/{name}", "--select", "weight=/items/0/weight"]
    batch("urls.txt", "-o", "urls.jsonl")
    batch("rows.csv", "-o", "found.csv", *lookup, rate="5000/s")
    batch("rows.csv", "-o", "found.xlsx", *lookup, "-H", "Authorization: Bearer 1234")
    batch("found.xlsx", "-o", "again.jsonl", *lookup[:2])
    batch("rows.jsonl", "-o", "posted.jsonl", "--url", server.url + "/items", "--json", '{"n": {count}}')
    for path in ["/items/1", "/large"]:
        subprocess.run([command, "get", server.url + path, "-o", "got", *server.flags()], check=True)


def proxy(command: str, server: Server, in_turn: int) -> None:
    def call(count: int) -> None:
        connection = http.client.HTTPConnection(address)
        for number, path in enumerate(paths(count)):
            body = json.dumps(RECORD).encode() if number % 20 == 1 else None
            headers = {"Accept": "*/*", "User-Agent": "training"}
            connection.request("POST" if body else "GET", path, body, headers)
            connection.getresponse().read()
        connection.close()

    line = [command, "proxy", "--to", server.url, "--listen", "0", "--admin", "0", *server.flags()]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            address = re.findall(r"http://([\d.:]+)", process.stderr.readline())[0]
            call(in_turn)
            with ThreadPoolExecutor(16) as callers:
                list(callers.map(call, [in_turn // 100] * 16))
        finally:
            process.terminate()


def package(server: Server, in_turn: int) -> None:
    import paceline

    def calls(count: int) -> list[tuple[str, str, dict[str, Any]]]:
        kinds: list[tuple[str, dict[str, Any]]] = [
            *[("GET", {})] * 17,
            ("GET", {"params": {"q": "a b", "page": 2}, "headers": {"Authorization": "Bearer 1234"}}),
            *[("POST", {"json": RECORD})] * 2,
        ]
        found = [path for path in paths(count) if path != "/absent"]
        usual = [(kinds[n % 20][0], server.url + path, kinds[n % 20][1]) for n, path in enumerate(found)]
        return usual + [("POST", server.url + "/gzip", {"content": GZIPPED})] * 50

    async def concurrently() -> None:
        async def worker() -> None:
            for method, url, options in waiting:
                assert (await client.request(method, url, **options)).content

        client, waiting = paceline.AsyncClient(rate=FAST, ca_bundle=server.ca_file), iter(calls(2500))
        await asyncio.gather(*(worker() for _ in range(32)))

    client = paceline.Client(rate=FAST, ca_bundle=server.ca_file)
    for method, url, options in calls(in_turn):
        assert client.request(method, url, **options).content
    list(client.map(url for _, url, _ in calls(500)))
    asyncio.run(concurrently())
    for limiter in [paceline.Limiter("even", rate=FAST), paceline.Limiter("bursts", rate=FAST, burst=100)]:
        for _ in range(5000):
            limiter.acquire()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", required=True, help="the built `training` example")
    parser.add_argument("--command", required=True, help="the `paceline` command to put to work")
    parser.add_argument("--package", action="store_true", help="also use the Python package")
    arguments = parser.parse_args()
    for name in [name for name in os.environ if re.match("PACELINE_|.*_PROXY$", name.upper())]:
        del os.environ[name]

    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([arguments.servers], **pipes) as servers:
        assert servers.stdout
        # Plain, TLS and HTTP/2.
        for in_turn in [40_000, 20_000, 4000]:
            server = Server(*servers.stdout.readline().strip().split(" ", 1))
            with tempfile.TemporaryDirectory() as folder:
                os.environ.update(PACELINE_STATE_DIR=folder, XDG_CONFIG_HOME=folder)
                os.chdir(folder)
                batches(arguments.command, server)
                proxy(arguments.command, server, 1000 if arguments.package else in_turn)
                if arguments.package:
                    package(server, in_turn)


if __name__ == "__main__":
    main()
