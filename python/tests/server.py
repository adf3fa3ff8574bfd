"""A scripted HTTP server on loopback, which records what it saw."""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Arrival:
    time: float
    method: str
    target: str
    headers: Message
    body: bytes
    port: int


@dataclass
class Answer:
    """`pieces` are sent chunked; an Event among them is waited for, and None cuts the connection."""

    status: int = 200
    body: bytes | str = b"fine"
    headers: dict | list = field(default_factory=dict)
    pieces: list | None = None
    gate: threading.Event | None = None
    hang_up: bool = False
    cut: bool = False


def as_json(value, status=200):
    return Answer(status, json.dumps(value), {"Content-Type": "application/json"})


def refusal(seconds, status=429):
    return Answer(status, "slow down", {"Retry-After": seconds})


def redirect(location, status=302, **headers):
    return Answer(status, "", {"Location": location, **headers})


class Server(ThreadingHTTPServer):
    """Gives the answers in `script` in turn, and after them `default`, which may be a function."""

    request_queue_size = 512

    def __init__(self, tls: ssl.SSLContext | None = None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.arrivals: list[Arrival] = []
        self.default = Answer()
        self.ended = threading.Event()
        self._script = deque()
        self._changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, *answers):
        self._script.extend(Answer(answer) if isinstance(answer, int) else answer for answer in answers)

    def silence(self):
        """An answer that does not come while the test runs."""
        return Answer(gate=self.ended, hang_up=True)

    @property
    def last(self):
        return self.arrivals[-1]

    @property
    def targets(self):
        return [arrival.target for arrival in self.arrivals]

    def wait_for(self, count):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.arrivals) >= count, 60)

    def assert_paced(self, started, per_second):
        """No arrival came sooner after `started` than the rate allows, however slow the machine is."""
        assert len(self.arrivals) > 1
        for before, at in enumerate(sorted(arrival.time for arrival in self.arrivals)):
            assert at - started >= before / per_second - 0.005

    def receive(self, arrival):
        with self._changed:
            self.arrivals.append(arrival)
            self._changed.notify_all()
            answer = self._script.popleft() if self._script else self.default
        return answer(arrival) if callable(answer) else answer

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Clients hang up and refuse certificates on purpose.
        with (
            contextlib.suppress(OSError, EOFError),
            self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection,
        ):
            super().finish_request(connection, client_address)

    def stop(self):
        self.ended.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while line := self.rfile.readline():
            pieces.append(self.rfile.read(int(line, 16) + 2)[:-2])
            if not pieces[-1]:
                return b"".join(pieces)
        raise EOFError

    def _answer(self):
        now, port = time.monotonic(), self.client_address[1]
        answer = self.server.receive(Arrival(now, self.command, self.path, self.headers, self._body(), port))
        if answer.gate:
            answer.gate.wait()
        if answer.hang_up:
            raise EOFError
        self.send_response(answer.status)
        for name, value in answer.headers.items() if isinstance(answer.headers, dict) else answer.headers:
            self.send_header(name, str(value))
        if answer.pieces is not None:
            return self._send_pieces(answer.pieces)
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        self.send_header("Content-Length", str(len(body) + answer.cut))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection |= answer.cut

    def _send_pieces(self, pieces):
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in [*pieces, b""]:
            if piece is None:
                raise EOFError
            if isinstance(piece, threading.Event):
                piece.wait()
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def log_message(self, *arguments):
        pass
