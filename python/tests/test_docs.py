"""Runs every example in the manual against local servers, and follows every link between its pages.

No example can reach a real host. Each URL's host is swapped for a server of the test's, a block with any
other URL left is not run, and a host named in some other way is sent to a proxy port that refuses.
"""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import manual
from server import as_json
from soak.upstream import reserved_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a reserved port can be taken only on Linux")

ORIGIN = re.compile(r"\b([a-z][a-z+\d]*)://[\w.:@%-]*", re.IGNORECASE)
PROXY = "http://127.0.0.1:8080"

# These install, build, test or measure.
LEFT_OUT = re.compile(
    r"(\w+=(\$\(.*\)|\S+) )*(cargo|pip|git|maturin|pytest|scripts/|fuzz/|\S*python3? (-m|benches/))"
)
RUN = {"paceline", "curl", "printf", "echo", "export", "cat", "head"}

# What the examples take for granted.
VARIABLES = ["API_SECRET", "API_TOKEN", "GITHUB_TOKEN", "NCBI_KEY", "OPENAI_API_KEY", "TOKEN"]
REPLY = {"PropertyTable": {"Properties": [{"MolecularWeight": "180.16"}]}}
FILES = {
    "urls.txt": "https://api.example.org/1\nhttps://api.example.org/2\n",
    "part-1.csv": "url\nhttps://api.example.org/1\n",
    "names.csv": "name\naspirin\nwater\n",
    "people.csv": "team,name,age\nlab,Ada,36\n",
}


class Stage:
    """A folder, a server and an environment in which one example runs."""

    def __init__(self, server, dead_url, stack):
        self.server, self._stack = server, stack
        self._proxy = self._redis = None
        self._origins = {server.url}
        server.default = lambda arrival: as_json({"target": arrival.target, **REPLY})
        for name, text in FILES.items():
            Path(name).write_text(self.localise(text))
        Path("bin").mkdir()
        Path("bin/paceline").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m paceline "$@"\n')
        Path("bin/paceline").chmod(0o755)
        self.environment = {
            **os.environ,
            **dict.fromkeys(VARIABLES, "not-a-real-key"),
            **dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], dead_url),
            "no_proxy": "127.0.0.1",
            "OPENAI_BASE_URL": server.url,
            "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}",
        }

    def localise(self, text):
        text = ORIGIN.sub(self._stand_in, text)
        ours = "|".join(map(re.escape, self._origins))
        if "://" in re.sub(rf"""({ours})(?=[/?\s"']|$)|(["'])https?://\2""", "", text):
            raise ValueError(f"a URL here is not one of the test's own:\n{text}")
        return text

    def _stand_in(self, origin):
        if origin[0].endswith("://"):
            return origin[0]
        if origin[1] == "redis":
            return self._start_redis()
        if origin[0] == PROXY and self._proxy:
            return self._proxy
        return self.server.url if origin[1] in ("http", "https") else origin[0]

    def _start_redis(self):
        if not self._redis:
            port = self._stack.enter_context(reserved_port())
            redis = self.start("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
            next(line for line in redis.stdout if "Ready to accept" in line)
            self._redis = f"redis://127.0.0.1:{port}"
            self._origins.add(self._redis)
        return self._redis

    def serve(self, command):
        """Starts a server on a free port in place of the command's own, and returns its URL."""
        command = re.sub(r"--listen \S+", "", command)
        process = self.start("bash", "-c", f"exec {command} --listen 127.0.0.1:0 2>&1")
        announcement = process.stdout.readline()
        assert "error" not in announcement
        return re.search(r"http://[\d.:]+", announcement)[0]

    def start_proxy(self, command):
        self._proxy = self.serve(command)
        self._origins.add(self._proxy)

    def start(self, *command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, env=self.environment, start_new_session=True, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def run(self, *command):
        process = self.start(*command)
        output, _ = process.communicate()
        assert process.returncode == 0, f"{command}\n{output}"
        return output


@pytest.fixture
def stage(server, dead_url):
    with contextlib.ExitStack() as stack:
        yield Stage(server, dead_url, stack)


def run_commands(stage, commands):
    """Runs each of the pairs of a command and what the page shows it printing."""
    exports = ""
    for command, shown in commands:
        if LEFT_OUT.match(command):
            continue
        words = shlex.split(command, comments=True)
        programs = {word for before, word in zip(["|", *words], words, strict=False) if before in ("|", "&&")}
        if not programs <= RUN:
            raise ValueError(f"there is no way to run {command!r}")
        if "names.xlsx" in words:
            url = f"{stage.server.url}/{{name}}"
            stage.run("paceline", "batch", "names.csv", "--url", url, "--output", "names.xlsx")
        command, sent = stage.localise(command), len(stage.server.arrivals)
        if words[:1] == ["export"]:
            exports += f"{command}\n"
        elif words[:2] == ["paceline", "proxy"]:
            stage.start_proxy(command)
        elif words[:2] == ["paceline", "mock"]:
            stage.run("paceline", "get", stage.serve(command))
        else:
            printed = stage.run("bash", "-euo", "pipefail", "-c", exports + command)
            if {"curl", "get", "batch"} & set(words[:2]) and "--dry-run" not in words:
                assert len(stage.server.arrivals) > sent, f"{command} sent nothing"
            # What the other commands print depends on the moment.
            if shown and "explain" in words:
                assert printed == shown


# It goes on to the next line after a backslash or a pipe.
COMMAND = r"((?:.*[\\|]\n)*.+)\n"


def run_shell(stage, text):
    run_commands(stage, [(command, "") for command in re.findall(COMMAND, text)])


def run_console(stage, text):
    assert text.startswith("$ ")
    run_commands(stage, re.findall(rf"(?m)^\$ {COMMAND}((?:(?!\$ ).*\n)*)", text))


def run_python(stage, text):
    if "from provesid" in text and not importlib.util.find_spec("provesid"):
        pytest.skip("it needs provesid, as the tests in interop/ do")
    Path("example.py").write_text(stage.localise(text))
    stage.run(sys.executable, "example.py")


def run_javascript(stage, text):
    if not shutil.which("node"):
        pytest.skip("it needs node")
    stage.start_proxy(f"paceline proxy --to {stage.server.url}")
    stage.run("node", "--input-type=module", "--eval", stage.localise(text))
    assert stage.server.arrivals


def load_toml(stage, text):
    if text.startswith("[dependencies]"):
        return
    Path("paceline.toml").write_text(stage.localise(text))
    stage.run("paceline", "config", "--config", "paceline.toml")
    if ".routes]" in text:
        stage.start_proxy("paceline proxy --config paceline.toml")


def load_json(stage, text):
    """A line of a batch's results, or of its input."""
    line = json.loads(text)
    is_result = "paceline" in line
    Path("in.jsonl").write_text(json.dumps({"url": stage.server.url}) if is_result else stage.localise(text))
    stage.run("paceline", "batch", "in.jsonl", "--output", "out.jsonl", "--select", "weight=/PropertyTable")
    if is_result:
        assert list(line) == list(json.loads(Path("out.jsonl").read_text()))


RUNNERS = {
    "sh": run_shell,
    "console": run_console,
    "python": run_python,
    "js": run_javascript,
    "toml": load_toml,
    "json": load_json,
}

# The crate paceline-docs runs the Rust, and text is a diagram or a message.
EXAMPLES = [block for block in manual.blocks() if block.language not in ("rust", "text")]


@pytest.mark.parametrize("block", EXAMPLES, ids=lambda block: block.place)
def test_the_example_works(stage, block):
    assert block.language in RUNNERS, f"there is no way to run a block of {block.language!r}"
    RUNNERS[block.language](stage, block.text)


@pytest.mark.parametrize(
    "text", ["ftp://example.org/a", "https://{host}/a", "http://[::1]/a", "http://a{b}/"]
)
def test_a_url_that_cannot_be_swapped_is_refused(stage, text):
    with pytest.raises(ValueError, match="not one of the test's own"):
        stage.localise(text)


def test_an_unknown_command_is_refused(stage):
    with pytest.raises(ValueError, match="no way to run"):
        run_shell(stage, "echo a | sort\n")


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in manual.anchors(target))

    assert [link for link in manual.links(page) if not resolves(link)] == []
