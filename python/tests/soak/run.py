"""One soak: starts everything, makes trouble for a while, lets the work finish, and has it judged."""

import contextlib
import itertools
import json
import os
import random
import signal
import time
from dataclasses import asdict

from .upstream import Upstream, reserved_port
from .verdict import Trouble, Verdict
from .watch import Watch
from .workers import COMMAND, Batch, Caller, Get, Service

TROUBLES = [
    "hold",
    "hold",
    "stall",
    "reset",
    "lie",
    "restart",
    "redis",
    "kill",
    "kill",
    "stop",
    "stop",
    "calm",
]

# Only to end a hang, before the first request and after the last trouble.
PATIENCE = 300


def soak(folder, share, seconds, seed, rate=40, troubles=TROUBLES):
    folder.mkdir(parents=True)
    # The longer window is the tighter, so that both are reached.
    limits = [(rate, 1), (rate * 9 // 4, 3)]
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(reserved_port()) for _ in range(3)]
        fleet = Fleet(folder, share, limits, seconds, seed, *ports)
        stack.callback(fleet.close)
        with Watch(fleet.senders, fleet.redis) as watch:
            fleet.begin()
            fleet.suffer(troubles, seconds)
            fleet.finish()

    arrivals = sorted(fleet.upstream.arrivals, key=lambda arrival: arrival.at)
    seen = {"troubles": list(map(asdict, fleet.troubles)), "arrivals": list(map(asdict, arrivals))}
    (folder / "seen.json").write_text(json.dumps(seen))
    verdict = Verdict(arrivals, fleet.troubles)
    verdict.judge_windows(limits, watch)
    verdict.judge_holds(watch)
    verdict.judge_rows(fleet.workers)
    verdict.judge_sizes(watch.sizes)
    return verdict


class Fleet:
    def __init__(self, folder, share, limits, seconds, seed, port, proxy_port, redis_port):
        self.upstream, self.troubles = Upstream(port, seed), []
        self._random = random.Random(seed)
        # What is in trouble now, and when and how that ends.
        self._mending = {}

        store = f"redis://127.0.0.1:{redis_port}" if share == "redis" else share
        place, url = (folder, _environment(folder, store, limits)), self.upstream.url
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
        self.redis = Service("redis", *place, redis) if share == "redis" else None
        self.proxy = Service("proxy", *place, [*COMMAND, "proxy", "--to", url, "--listen", str(proxy_port)])
        self.plain = Caller("plain", *place, f"http://127.0.0.1:{proxy_port}/proxy")
        # About a worker's share, so that a batch lasts as long as the troubles do.
        rows = int((seconds + 5) * limits[0][0] / 13) + 10
        self.posts = Batch("batch-post", *place, f"{url}/batch-post", rows, ["--json", '{"n": {n}}'])
        self.senders = [
            *(Caller(name, *place, f"{url}/{name}") for name in ("client", "async", "requests", "httpx")),
            Batch("batch-get", *place, f"{url}/batch-get", rows),
            Get("get", *place, f"{url}/get"),
            self.posts,
            self.proxy,
        ]
        self.workers = [*self.senders, self.plain]
        self._kept = [*filter(None, [self.redis]), *self.workers]

    def begin(self):
        self.upstream.start()
        self._tend_until(lambda: len({it.worker for it in self.upstream.arrivals}) == len(self.senders))

    def suffer(self, troubles, seconds):
        """Deals the troubles like cards, so that even a short run meets every kind."""
        deck = [kind for kind in troubles if kind != "redis" or self.redis]
        began, elapsed = time.monotonic(), 0
        deals = (self._random.sample(deck, len(deck)) for _ in itertools.count())
        for dealt, kind in enumerate(itertools.chain.from_iterable(deals)):
            if elapsed >= seconds and dealt >= len(deck):
                break
            # The later part of a run has long lives, in which a leak can show.
            mortal = self.senders if elapsed < max(seconds / 4, 60) else [self.posts]
            victim = self._random.choice(mortal if kind == "kill" else self.senders)
            self._cause(kind, victim, self._random.uniform(0.1, 5 if kind == "stop" else 2.5))
            elapsed += 4 if kind == "calm" else self._random.uniform(0.1, 2.5)
            self._tend_until(lambda due=began + elapsed: time.monotonic() >= due)
        self._tend_until(lambda: not self._mending)

    def finish(self):
        for group in ([it for it in self.workers if it is not self.proxy], [self.proxy]):
            for worker in group:
                worker.finish()
            self._tend_until(lambda group=group: not any(it.is_running() or it.is_due() for it in group))

    def close(self):
        for worker in self._kept:
            worker.kill()
        self.upstream.stop()

    def _cause(self, kind, victim, length):
        if kind == "calm":
            return
        subject = {"kill": victim, "stop": victim, "redis": self.redis}.get(kind, kind)
        self._tend_until(lambda: subject not in self._mending)
        trouble = Trouble(kind, getattr(subject, "name", "server"), time.monotonic())
        mend = None
        match kind:
            case "hold":
                self.upstream.name_a_hold()
                length = 0
            case "stall" | "reset" | "lie":
                self.upstream.moods.add(kind)
                mend = lambda: self.upstream.moods.remove(kind)  # noqa: E731
            case "restart":
                self.upstream.stop()
                mend = self.upstream.start
            case "kill" | "redis":
                subject.kill()
            case "stop":
                victim.signal(signal.SIGSTOP)
                mend = lambda: victim.signal(signal.SIGCONT)  # noqa: E731
        self.troubles.append(trouble)
        self._mending[subject] = (time.monotonic() + length, trouble, mend)

    def _tend_until(self, is_done):
        """Ends troubles as their time comes, and starts the workers that are due."""
        deadline = time.monotonic() + PATIENCE
        while True:
            for subject, (due, trouble, mend) in list(self._mending.items()):
                if time.monotonic() >= due:
                    del self._mending[subject]
                    if mend:
                        mend()
                    trouble.ended = time.monotonic()
            for worker in self._kept:
                if worker not in self._mending and not worker.is_running() and worker.is_due():
                    worker.start()
            if is_done():
                return
            if time.monotonic() > deadline:
                running = {worker.name: worker.is_running() or worker.endings[-1:] for worker in self._kept}
                raise TimeoutError(f"the soak is stuck; running, or last exit status: {running}")
            time.sleep(0.02)


def _environment(folder, share, limits):
    settings = {
        "share": share,
        "rate": ", ".join(f"{most}/{length}s" for most, length in limits),
        # Slowing down after each refusal would keep the workers well short of the limits under test.
        "adaptive": "false",
        "timeout": "2s",
        "backoff": "20ms",
        "max_retries": "12",
        "max_backoff": "5m",
        "config": "none",
        "state_dir": str(folder / "state"),
    }
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PACELINE_") and not name.upper().endswith("_PROXY")
    }
    return inherited | {f"PACELINE_{name.upper()}": value for name, value in settings.items()}
