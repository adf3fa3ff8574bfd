"""The blocking client: what it sends, and what it returns."""

import collections
import email.parser
import enum
import functools
import gzip
import http
import io
import json
import logging
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import requests

import paceline
from server import Answer, as_json, redirect, refusal


def test_a_response_has_the_usual_parts(client, server):
    cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Name", "caf\xe9")]
    server.script(503, Answer(201, '\ufeff{"n": 1}', cookies))
    response = client.get("/a")
    assert (response.status_code, response.reason, response.ok) == (201, "Created", True)
    assert (response.url, response.attempts, response.http_version) == (f"{server.url}/a", 2, "HTTP/1.1")
    assert (response.text, response.json()) == ('{"n": 1}', {"n": 1})
    assert response.headers["x-NAME"] == "caf\xe9"
    assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]
    assert repr(response.raise_for_status()) == "<Response [201]>"


@pytest.mark.parametrize("method", ["get", "head", "options", "post", "put", "patch", "delete"])
def test_each_method_is_sent(client, server, method):
    getattr(client, method)("/")
    assert server.last.method == method.upper()


@pytest.mark.parametrize(
    ("charset", "text", "codec"),
    [
        ("ISO-8859-1", "caf\xe9", "latin-1"),
        ('"shift_jis"', "\u65e5\u672c", "shift_jis"),
        ("tis-620", "\u0e01", "cp874"),
        ("rot13", "caf\xe9", "utf-8"),
    ],
)
def test_text_is_read_in_its_charset(client, server, charset, text, codec):
    server.script(Answer(200, text.encode(codec), {"Content-Type": f"text/plain; charset={charset}"}))
    assert client.get_text("/") == text


def test_a_compressed_body_is_decoded(client, server):
    server.script(Answer(200, gzip.compress(b"[1]"), {"Content-Encoding": "gzip"}))
    assert client.post_json("/") == [1]


@pytest.mark.parametrize(
    "params",
    [{"q": "a b&c=\xe9", "n": [1, 2.5], "gone": None, "raw": b"\xff"}, [("a", 1), ("a", True)], "x=%20"],
)
def test_a_query_and_a_form_are_encoded_as_requests_does_it(client, server, params):
    expected = requests.Request("POST", f"{server.url}/?k=v", params=params, data=params).prepare()
    client.post("/?k=v", params=params, data=params)
    assert (server.last.target, server.last.body.decode()) == (expected.path_url, expected.body)


def test_a_requests_headers_and_params_replace_the_clients(server):
    client = paceline.Client(
        base_url=f"{server.url}/v1/", headers={"A": "1", "B": "2"}, params={"p": 1, "q": 2}, rate="off"
    )
    client.headers["C"] = "3"
    client.get("/x", headers={"a": "own", "B": None}, params={"q": 3})
    assert server.last.target == "/v1/x?p=1&q=3"
    assert [server.last.headers.get_all(name) for name in "ABC"] == [["own"], None, ["3"]]
    client.get(f"{server.url}/y", params=[("q", 4), ("q", 5)])
    assert server.last.target == "/y?p=1&q=4&q=5"


def test_json_is_sent_with_its_type_unless_the_caller_names_another(client, server):
    client.post("/", json={"name": "\xe9"})
    assert server.last.body.decode() == '{"name":"\xe9"}'
    assert server.last.headers["Content-Type"] == "application/json"
    client.post("/", json=[], headers={"Content-Type": "application/ld+json"})
    assert (server.last.body, server.last.headers.get_all("Content-Type")) == (b"[]", ["application/ld+json"])


class Level(enum.IntEnum):
    HIGH = 3


class Lazy(list):
    def __iter__(self):
        return iter([1, 2])


def moved_to_end():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


@pytest.mark.parametrize(
    "value",
    [
        [
            None,
            True,
            False,
            0,
            -(2**63),
            2**63,
            -(10**40),
            0.1,
            -0.0,
            180.16,
            3.0,
            1e22,
            (),
            {},
            ((1, 2), []),
        ],
        "".join(map(chr, range(300))) + "\u2028\U0001f9ea",
        {1: 2, None: 0, False: [], 2.5: {"a": {}}, Level.HIGH: Level.HIGH, 'a"b': http.HTTPMethod.GET},
        [sign * 1.5 * 10.0**power for power in range(-320, 308) for sign in (1, -1)] + [1e-4, 1e15, 1e16],
        moved_to_end(),
        Lazy([0]),
        collections.namedtuple("Point", "x y")(1, 2),
        functools.reduce(lambda inner, _: {"in": [inner]}, range(200), 0),
        0,
        False,
        "",
    ],
)
def test_json_is_written_as_the_standard_library_writes_it(client, server, value):
    client.post("/", json=value)
    assert server.last.body.decode() == json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def holding_itself():
    looped = []
    looped.append({"a": looped})
    return looped


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": {1}}, "a value is of type set"),
        ({(1, 2): 3}, "a key is of type tuple"),
        ([float("nan")], "no NaN"),
        ({float("inf"): 1}, "no NaN"),
        ("\ud800", "not valid Unicode"),
        ([10**5000], "too many digits"),
        (holding_itself(), "holds itself"),
    ],
)
def test_what_is_not_json_is_refused_unsent(client, server, value, cause):
    with pytest.raises(paceline.InvalidError, match=cause):
        client.post("/", json=value)
    assert not server.arrivals


def test_files_make_a_multipart_form_whose_names_stay_text(client, server, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\x00\r\n")
    files = {"one": tmp_path / "a.bin", "two": ('x"\r\nEvil: 1', io.StringIO("text"), "text/csv")}
    client.post("/", data={"field": [1, 2]}, files=files)
    head = f"Content-Type: {server.last.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.parser.BytesParser().parsebytes(head + server.last.body).get_payload()
    assert [(part.get_filename(), part.get_payload(decode=True)) for part in parts] == [
        (None, b"1"),
        (None, b"2"),
        ("a.bin", b"\x00\r\n"),
        ("x%22%0D%0AEvil: 1", b"text"),
    ]
    assert (parts[3]["Content-Type"], parts[3]["Evil"]) == ("text/csv", None)


@pytest.mark.parametrize("size", [1000, 17 << 20])
def test_a_file_is_sent_whole_again_on_a_retry(client, server, tmp_path, size):
    path = tmp_path / "upload"
    path.write_bytes(b"x" * size)
    with path.open("rb") as file:
        for body in (file, path):
            server.script(503)
            client.put("/", data=body)
    assert [len(arrival.body) for arrival in server.arrivals] == [size] * 4


def test_an_iterator_is_streamed_once_from_the_callers_thread(client, server):
    def pieces():
        yield from (b"on ", b"", threading.current_thread().name)

    server.script(503)
    with pytest.raises(paceline.ExhaustedError, match="cannot be sent again"):
        client.put("/", data=pieces())
    assert [arrival.body for arrival in server.arrivals] == [b"on MainThread"]


def test_auth_is_a_pair_or_a_function_that_runs_for_each_attempt(client, server):
    client.get("/", auth=("me", "pw"))
    client.get("/", auth=requests.auth.HTTPBasicAuth("me", "pw"))
    assert [arrival.headers["Authorization"] for arrival in server.arrivals] == ["Basic bWU6cHc="] * 2

    def sign(draft):
        draft.url += f"?try={len(server.arrivals)}"
        draft.headers["Signed"] = f"{draft.method} {draft.body.decode()}"

    client.auth = sign
    server.script(503)
    client.put("/", content="it")
    client.get("/", auth=None)
    assert server.targets[2:] == ["/?try=2", "/?try=3", "/"]
    assert server.arrivals[3].headers["Signed"] == "PUT it"


def test_a_classifier_overrules_the_status_on_the_callers_thread(server):
    def classify(response):
        assert threading.current_thread() is threading.main_thread()
        return response.json().get("verdict")

    client = paceline.Client(rate="off", backoff=0, classifier=classify)
    server.script(as_json({"verdict": "retry"}), as_json({"verdict": "ok"}, 404), as_json({}, 404))
    assert client.get(server.url).status_code == 404
    with pytest.raises(paceline.NotFoundError):
        client.get(server.url)
    server.script(as_json({"verdict": "maybe"}))
    with pytest.raises(paceline.InvalidError, match="a classifier must return"):
        client.get(server.url)


def test_a_hooks_exception_is_raised_as_it_is_and_frees_the_requests_place(server):
    def fail(_):
        raise KeyError("mine")

    client = paceline.Client(rate="off", concurrency=1, classifier=fail)
    for options in ({}, {"auth": fail}, {"data": map(fail, [1])}):
        with pytest.raises(KeyError, match="mine"):
            client.put(server.url, **options)
    assert client.state(server.url).in_flight == 0


def test_a_stream_yields_each_line_before_the_body_has_ended(client, server):
    rest = threading.Event()
    server.script(Answer(pieces=[b"one\r\ntw", rest, b"o\n\nthree"]))
    with client.get("/", stream=True) as response:
        lines = response.iter_lines()
        assert (next(lines), client.state().in_flight) == ("one", 1)
        rest.set()
        assert list(lines) == ["two", "", "three"]
    with pytest.raises(RuntimeError, match="already been read"):
        _ = response.content


def test_closing_a_stream_frees_its_place_and_a_cut_one_is_an_error(client, server):
    server.script(Answer(pieces=[b"abc", server.ended]), Answer(pieces=[b"abc", None]))
    with client.get("/", stream=True) as response:
        assert next(response.iter_content(2)) == b"ab"
    assert client.state().in_flight == 0
    with pytest.raises(paceline.ExhaustedError, match="broke off"):
        _ = client.get("/", stream=True).content


def test_a_redirect_is_followed_without_keys_unless_it_is_asked_for(client, server, other):
    server.default = redirect(other.url)
    assert client.get("/", headers={"X-Key": "k"}).url == f"{other.url}/"
    assert other.last.headers["X-Key"] is None
    assert client.get("/", allow_redirects=False).status_code == 302


def test_threads_share_one_pace(server):
    client, started = paceline.Client(rate=["50/s", "1000/min"]), time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(client.get_text, [server.url] * 32)) == {"fine"}
    server.assert_paced(started, 50)
    assert client.state(server.url).sent == 32


def test_a_rate_can_be_changed_and_one_request_can_bypass_it(client, server):
    client.get("/")
    client.set(rate="1/30min")
    with pytest.raises(paceline.RateLimitError, match="max_wait"):
        client.get("/", max_wait=timedelta(seconds=5))
    client.get("/", bypass=True, timeout=math.inf, priority=3)
    assert len(server.arrivals) == 2


def test_a_cost_is_spent_in_its_unit(server):
    client = paceline.Client(rate=["100/s", "1000 tokens/h"])
    client.get(server.url, cost={"tokens": 700})
    assert [window.used for window in client.state(server.url).windows if window.unit == "tokens"] == [700]


def test_closing_drops_connections_and_keeps_a_private_budget(server):
    with paceline.Client(rate="off", share="client") as client:
        client.get(server.url)
    client.get(server.url)
    assert server.arrivals[0].port != server.arrivals[1].port
    assert client.state(server.url).sent == 2


def test_verify_and_cert_are_taken_as_requests_takes_them(secure):
    assert paceline.Client(verify=secure.ca, cert=secure.cert).get_text(secure.server.url) == "fine"


def test_events_are_logged_on_the_callers_thread_without_secrets(client, server, caplog):
    caplog.set_level(logging.DEBUG, "paceline")
    server.script(503, refusal(0.05))
    client.get("/?key=SECRET")
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "trying again" in warnings[0] and "on hold" in warnings[1] and len(warnings) == 2
    assert caplog.messages.count(f"GET {server.url}/?key=***") == 3
    assert {(record.name, record.threadName) for record in caplog.records} == {("paceline", "MainThread")}
    assert "SECRET" not in caplog.text
