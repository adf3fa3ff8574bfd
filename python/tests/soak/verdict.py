"""Judges a soak by what the server saw. `watch.py` says why the machine's speed does not come into it."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass
from statistics import median

from .upstream import HOLD

# A process may sleep for this long on its way to telling the store of a hold: 20 ms behind one that was
# stopped in the middle of a change, or up to 100 ms after losing several races for Redis.
TELLING = 0.1

# When Redis comes back empty, the sends that only a process which has ended or is stopped knew of are missed.
# That is at most one turn of the eight workers.
UNRESTORED = 8

# A life must be this long for its growth to mean anything. Its first quarter is left out, as warming up.
LONG_LIFE = 240
MOST_GROWTH_KIB = 1024
MOST_NEW_DESCRIPTORS = 8
MOST_DESCRIPTORS = 200

# Outcomes that do not say whether the server carried the request out.
UNSURE = {"unknown_outcome", "killed", "no_proxy"}


@dataclass
class Trouble:
    kind: str
    subject: str
    began: float
    ended: float = math.inf


class Verdict:
    def __init__(self, arrivals, troubles):
        self._arrivals, self._troubles = arrivals, troubles
        self._times = [arrival.at for arrival in arrivals]
        self.faults = []
        self.figures = [
            f"{len(arrivals)} requests in {self._times[-1] - self._times[0]:.0f} s",
            f"troubles: {_tally(trouble.kind for trouble in troubles)}",
        ]

    def __str__(self):
        faults = [f"FAULT {fault}" for fault in self.faults]
        return "\n".join(f"  {line}" for line in [*self.figures, *faults[:30], f"{len(faults)} faults"])

    def judge_windows(self, limits, watch):
        permitted = [watch.rest_before(arrival.worker, arrival.at) for arrival in self._arrivals]
        doubts = sorted(at - earliest for at, earliest in zip(self._times, permitted, strict=True))
        middle, high = (doubts[int(len(doubts) * share)] * 1000 for share in (0.5, 0.99))
        self.figures.append(f"a permit's time is known to {middle:.0f} ms (median), {high:.0f} ms (99%)")

        # The quarter of a second is for even spacing, so that no burst passes.
        for most, length in [(limits[0][0] // 4 + 1, 0.25), *limits]:
            counts, across_a_loss = [], [0]
            for last, end in enumerate(self._times):
                first = bisect.bisect(self._times, end - length)
                counts.append(last + 1 - first)
                if counts[-1] <= most:
                    continue
                certain = sum(earliest > end - length for earliest in permitted[first : last + 1])
                if spans_a_loss := self._met("redis", "redis", end - length, end):
                    across_a_loss.append(certain - most)
                if certain > most + (UNRESTORED if spans_a_loss else 0):
                    self.faults.append(f"window: {certain} requests in the {length} s up to {end:.3f}")
            self.figures.append(
                f"{most} in {length} s: {counts.count(most)} arrivals filled it, "
                f"{sum(count > most for count in counts)} passed it before allowing for late writers "
                f"(fullest {max(counts)}); across a loss of Redis, over by {max(across_a_loss)}"
            )

    def judge_holds(self, watch):
        named = judged = early = forgotten = 0
        for refusal in filter(lambda arrival: arrival.refused, self._arrivals):
            named += 1
            told, (before, after) = refusal.worker, refusal.refused
            binds, ends = watch.rest_after(told, watch.rest_after(told, after) + TELLING), before + HOLD
            # The refusal may never have been read.
            if binds > ends or self._met("kill", told, refusal.at, binds):
                continue
            if self._met("restart", "server", refusal.at, binds):
                continue
            judged += 1
            for arrival in self._arrivals[
                bisect.bisect(self._times, after) : bisect.bisect(self._times, ends)
            ]:
                is_same_process = arrival.worker == told and not self._met("kill", told, after, arrival.at)
                if watch.rest_before(arrival.worker, arrival.at) < binds:
                    early += 1
                elif self._met("redis", "redis", refusal.at, arrival.at) and not is_same_process:
                    forgotten += 1
                else:
                    late = arrival.at - after
                    self.faults.append(f"hold: {arrival.path} came {late:.3f} s into the hold of {after:.3f}")
        self.figures.append(
            f"holds: {named} named, {judged} judged; {early} requests left before one could bind, "
            f"{forgotten} in one that Redis had lost"
        )

    def judge_rows(self, workers):
        carried_out = Counter(arrival.path for arrival in self._arrivals if arrival.carried_out)
        posts = {arrival.path for arrival in self._arrivals if arrival.method == "POST"}
        rows = [row for worker in workers for row in worker.rows()]
        results = Counter(row.path for row in rows)
        faults = [f"{path} has {count} results" for path, count in results.items() if count > 1]
        faults += [f"{path} has no result" for path in carried_out if path not in results]
        faults += [f"{path} was carried out twice" for path in posts if carried_out[path] > 1]
        for row in rows:
            if row.outcome == "ok":
                if row.body != row.path or not carried_out[row.path]:
                    faults.append(f"{row.path} has the answer {row.body!r}")
            # A POST can be noted, or written to a dying connection, and never be seen by the server.
            elif row.outcome not in UNSURE or (
                row.outcome == "unknown_outcome" and carried_out[row.path] and row.path not in posts
            ):
                faults.append(f"{row.path} ended as {row.outcome}")
        self.faults += [f"row: {fault}" for fault in faults]
        for worker in workers:
            self.faults += [f"exit: {fault}" for fault in worker.faults()]
            if "panicked" in worker.log.read_text():
                self.faults.append(f"exit: {worker.name} panicked")
        self.figures.append(f"rows: {_tally(row.outcome for row in rows)}; {len(posts)} POSTs seen")
        self.figures.append(f"requests: {_tally(arrival.worker for arrival in self._arrivals)}")

    def judge_sizes(self, lives):
        for (name, _), sizes in lives.items():
            if (most := max(size.descriptors for size in sizes)) > MOST_DESCRIPTORS:
                self.faults.append(f"size: {name} had {most} descriptors")
            if (length := sizes[-1].at - sizes[0].at) < LONG_LIFE:
                continue
            quarter = len(sizes) // 4
            parts = sizes[quarter : 2 * quarter], sizes[-quarter:]
            memory = [median(size.kibibytes for size in part) for part in parts]
            descriptors = [median(size.descriptors for size in part) for part in parts]
            figure = "{}, over {:.0f} s: {:.0f} to {:.0f} KiB, {:.0f} to {:.0f} descriptors".format(
                name, length, *memory, *descriptors
            )
            self.figures.append(figure)
            if (
                memory[1] - memory[0] > MOST_GROWTH_KIB
                or descriptors[1] - descriptors[0] > MOST_NEW_DESCRIPTORS
            ):
                self.faults.append(f"size: {figure}")

    def _met(self, kind, subject, start, end):
        """Whether such a trouble overlapped the time from `start` to `end`."""
        return any(
            (it.kind, it.subject) == (kind, subject) and it.began <= end and it.ended >= start
            for it in self._troubles
        )


def _tally(names):
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))
