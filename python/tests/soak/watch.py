"""Watches the workers through /proc: when each was at rest, and its memory and descriptors.

A server sees when a request arrived, and not when it was permitted. In between, its sender may have been
stopped, or kept waiting for a core or a disk, for any length of time. But it cannot have been at rest, with
every thread asleep, and Redis too if that is the store. So the last rest before an arrival is the earliest
that its permit can have been given. On a quiet machine that is within a tick. On a busy one it is further
back, and the verdict is less strict by just that much.
"""

import bisect
import math
import os
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

TICK = 0.02
TICKS_FOR_A_SIZE = 50


@dataclass
class Size:
    at: float
    kibibytes: int
    descriptors: int


class Watch:
    def __init__(self, workers, store):
        self._workers, self._store = workers, store
        # By worker: the start and the end of each look that found it at rest.
        self._rests = {worker.name: ([], []) for worker in workers}
        # By worker and life.
        self.sizes = defaultdict(list)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._look)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def rest_before(self, name, moment):
        starts, ends = self._rests[name]
        index = bisect.bisect(ends, moment)
        return starts[index - 1] if index else -math.inf

    def rest_after(self, name, moment):
        starts, ends = self._rests[name]
        index = bisect.bisect(starts, moment)
        return ends[index] if index < len(ends) else math.inf

    def _look(self):
        ticks = 0
        while not self._ended.wait(TICK):
            ticks += 1
            for worker in self._workers:
                start = time.monotonic()
                # Redis first: if it has just answered, it has woken the worker.
                if (not self._store or _is_at_rest(self._store)) and _is_at_rest(worker):
                    starts, ends = self._rests[worker.name]
                    starts.append(start)
                    ends.append(time.monotonic())
                if ticks % TICKS_FOR_A_SIZE == 0:
                    self._measure(worker)

    def _measure(self, worker):
        life = worker.lives
        if not (process := worker.process):
            return
        try:
            memory = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            descriptors = len(os.listdir(f"/proc/{process.pid}/fd"))
        except OSError:
            return
        if memory:
            self.sizes[worker.name, life].append(Size(time.monotonic(), int(memory[1]), descriptors))


def _is_at_rest(worker):
    if not (process := worker.process):
        return True
    threads = f"/proc/{process.pid}/task"
    try:
        return all(_state(f"{threads}/{thread}/stat") == b"S" for thread in os.listdir(threads))
    except OSError:
        return False


def _state(path):
    with open(path, "rb", buffering=0) as file:
        return file.read(128).rpartition(b") ")[2][:1]
