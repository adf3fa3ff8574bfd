"""The server under soak. It answers with the path that it was asked for, and misbehaves when told to."""

import contextlib
import random
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass

HOLD = 1.5

# The socket module does not name it.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("@ll")


@dataclass
class Arrival:
    # When the kernel received it, which does not depend on how soon this process was scheduled.
    at: float
    method: str
    path: str
    carried_out: bool = False
    # For a refusal, the times just before and just after it was written.
    refused: tuple[float, float] | None = None

    @property
    def worker(self):
        return self.path.split("/")[1]


@contextlib.contextmanager
def reserved_port():
    """A port that servers of ours can take and leave, and that nobody else is given in between."""
    with socket.socket() as placeholder:
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        yield placeholder.getsockname()[1]


class Upstream:
    def __init__(self, port, seed):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.arrivals: list[Arrival] = []
        self.moods = set()
        self._refusals = threading.Semaphore(0)
        self._random = random.Random(seed)
        self._sockets = set()
        self._lock = threading.Lock()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.add(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def stop(self):
        with self._lock:
            for open_socket in self._sockets:
                with contextlib.suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()

    def name_a_hold(self):
        """Refuses one request only, so that the other workers can learn of the hold only by sharing."""
        self._refusals.release()

    def _accept(self, listener):
        with listener, contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                with self._lock:
                    if listener not in self._sockets:
                        return connection.close()
                    self._sockets.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection:
            with contextlib.suppress(OSError, EOFError):
                while True:
                    self.arrivals.append(arrival := _read(connection))
                    self._answer(connection, arrival)
            with self._lock:
                self._sockets.discard(connection)

    def _answer(self, connection, arrival):
        if self._refusals.acquire(blocking=False):
            before = time.monotonic()
            connection.sendall(_reply("429 Too Many Requests", "", f"Retry-After: {HOLD}\r\n"))
            arrival.refused = (before, time.monotonic())
            return

        reply = _reply("200 OK", arrival.path, self._lie() if "lie" in self.moods else "")
        mood = next(
            (it for it in ("reset", "stall") if it in self.moods and self._random.random() < 0.3), None
        )
        sent = self._random.choice([0, 0, 10, len(reply) - 2]) if mood else 0
        arrival.carried_out = mood != "reset" or sent > 0 or self._random.random() < 0.5
        if sent:
            connection.sendall(reply[:sent])
        if mood == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise EOFError
        if mood == "stall":
            time.sleep(self._random.uniform(0.05, 3))
        connection.sendall(reply[sent:])

    def _lie(self):
        limit, remaining, reset = self._random.choice(
            [
                (10**6, 10**6, 1),
                (10**30, 10**30, 1),
                (100, self._random.randrange(100), 1),
                (10, 500, 2),
                (100, 90, int(time.time()) - 3600),
                ("many", -1, "NaN"),
            ]
        )
        quota = {"Limit": limit, "Remaining": remaining, "Reset": reset}
        return "".join(f"X-RateLimit-{name}: {value}\r\n" for name, value in quota.items())


def _reply(status, body, headers):
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def _read(connection):
    data, notes, _, _ = connection.recvmsg(65536, socket.CMSG_SPACE(TIMESPEC.size))
    at = time.monotonic()
    if notes:
        seconds, nanoseconds = TIMESPEC.unpack(notes[0][2])
        at = seconds + nanoseconds / 1e9 - _wall_clock_lead()
    while not _is_whole(data):
        if not (more := connection.recv(65536)):
            raise EOFError
        data += more
    method, path, _ = data.decode().split(" ", 2)
    return Arrival(at, method, path)


def _wall_clock_lead():
    """Measured again if this thread lost its turn between the two clocks."""
    while True:
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < 0.001:
            return wall - after


def _is_whole(request):
    head, blank_line, body = request.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
    return blank_line and len(body) >= int(length[1] if length else 0)
