"""The processes under soak: how each is started, and what it says became of its rows."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

COMMAND = [sys.executable, "-m", "paceline"]


@dataclass
class Row:
    path: str
    outcome: str
    body: str | None


class Worker:
    """A program that is started again whenever it has been killed."""

    def __init__(self, name, folder, environment):
        self.name, self.folder, self.environment = name, folder, environment
        self.process = None
        self.lives = 0
        # The exit status of each life that has ended.
        self.endings = []

    def command(self):
        raise NotImplementedError

    def start(self):
        self.lives += 1
        with open(self.output(self.lives), "wb") as output, open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=log, cwd=self.folder, env=self.environment
            )

    def output(self, life):
        return self.folder / f"{self.name}.{life}.out"

    @property
    def log(self):
        return self.folder / f"{self.name}.log"

    def is_running(self):
        if self.process and self.process.poll() is not None:
            self.endings.append(self.process.returncode)
            self.process = None
        return self.process is not None

    def is_due(self):
        """Whether to start it, given that it is not running."""
        return self.endings[-1:] in ([], [-signal.SIGKILL])

    def signal(self, number):
        if self.is_running():
            self.process.send_signal(number)

    def kill(self):
        if self.is_running():
            self.process.kill()
            self.process.wait()

    def finish(self):
        """Asks it to end once its present work is done."""
        self.signal(signal.SIGTERM)

    def rows(self):
        return []

    def faults(self):
        # One that is told to finish as it starts has no handler yet.
        expected = (0, -signal.SIGKILL, -signal.SIGTERM)
        return [f"{self.name} exited with {status}" for status in self.endings if status not in expected]


class Service(Worker):
    def __init__(self, name, folder, environment, command):
        super().__init__(name, folder, environment)
        self._command = command

    def command(self):
        return self._command


class Caller(Worker):
    def __init__(self, name, folder, environment, base):
        super().__init__(name, folder, environment)
        self.base = base

    def command(self):
        return [sys.executable, Path(__file__).with_name("caller.py"), self.name, f"{self.base}/{self.lives}"]

    def rows(self):
        for life, status in enumerate(self.endings, 1):
            lines = _json_lines(self.output(life))
            ended = [line for line in lines if line["outcome"]]
            yield from (Row(urlsplit(line["url"]).path, line["outcome"], line["body"]) for line in ended)
            for url in {line["url"] for line in lines} - {line["url"] for line in ended}:
                yield Row(urlsplit(url).path, "killed" if status == -signal.SIGKILL else "lost", None)


class Get(Caller):
    """A new process for each request, which knows only what the store tells it."""

    PAUSE = 1

    next_start = 0
    finished = False

    def command(self):
        self.next_start = time.monotonic() + self.PAUSE
        return [*COMMAND, "get", f"{self.base}/{self.lives}"]

    def is_due(self):
        return not self.finished and time.monotonic() >= self.next_start

    def finish(self):
        self.finished = True

    def rows(self):
        for life, status in enumerate(self.endings, 1):
            outcome = {0: "ok", -signal.SIGKILL: "killed"}.get(status, "lost")
            yield Row(f"/{self.name}/{life}", outcome, self.output(life).read_text())


class Batch(Caller):
    def __init__(self, name, folder, environment, base, size, flags=()):
        super().__init__(name, folder, environment, base)
        self.size, self.flags = size, flags
        self.input, self.results = folder / f"{name}.txt", folder / f"{name}.jsonl"
        self.input.write_text("".join(f"{number}\n" for number in range(size)))

    def command(self):
        return [
            *COMMAND,
            "batch",
            self.input,
            "--output",
            self.results,
            "--url",
            self.base + "/{n}",
            *self.flags,
        ]

    def finish(self):
        """It ends by itself, at its last row."""

    def rows(self):
        lines = _json_lines(self.results)
        yield from (Row(f"/{self.name}/{line['input']}", line["outcome"], line["body"]) for line in lines)
        for number in set(range(self.size)) - {int(line["input"]) for line in lines}:
            yield Row(f"/{self.name}/{number}", "lost", None)

    def faults(self):
        last = int(any(row.outcome != "ok" for row in self.rows()))
        return [f"{self.name} exited with {it}" for it in self.endings if it not in (last, -signal.SIGKILL)]


def _json_lines(path):
    """A kill may cut the last line short."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
