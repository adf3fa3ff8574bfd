"""Failures, and mistakes in what the caller gives."""

import copy
import functools
import math
import pickle
import ssl
import time
import traceback

import pytest

import paceline
from server import Answer, refusal

SECRET = "hunter2"

FAILURES = [
    (paceline.NotFoundError, "not_found", "GET", lambda _: Answer(404), 1),
    (paceline.FatalError, "fatal", "GET", lambda _: Answer(400), 1),
    (paceline.ExhaustedError, "exhausted", "GET", lambda _: Answer(500), 2),
    (paceline.RateLimitError, "rate_limited", "GET", lambda _: refusal(3600), 1),
    (paceline.UnknownOutcomeError, "unknown_outcome", "POST", lambda _: Answer(hang_up=True), 1),
    (paceline.DecodeError, "decode", "GET", lambda _: Answer(200, "x" * 99, {"Content-Encoding": "gzip"}), 1),
    (paceline.ServiceTimeoutError, "timeout", "GET", lambda server: server.silence(), 2),
]


@pytest.mark.parametrize(("kind", "name", "method", "answer", "attempts"), FAILURES)
def test_each_failure_has_its_class_hides_secrets_and_pickles(server, kind, name, method, answer, attempts):
    server.default = answer(server)
    client = paceline.Client(
        rate="off", backoff=0, max_retries=1, timeout=0.05 if name == "timeout" else None
    )
    url = server.url.replace("://", f"://me:{SECRET}@")
    with pytest.raises(kind) as raised:
        client.request(method, url, params={"q": SECRET}, headers={"X-Api-Key": SECRET})
    error = raised.value
    assert isinstance(error, paceline.ServiceError)
    assert (error.kind, error.url, len(error.attempts)) == (name, f"{server.url}/?q=***", attempts)
    assert SECRET not in "".join([*traceback.format_exception(error), repr(error), repr(vars(error))])
    for twin in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert (type(twin), str(twin)) == (kind, str(error))
        assert {**vars(twin), "response": None} == {**vars(error), "response": None}
        if error.response is not None:
            assert (twin.response.text, twin.response.headers) == (
                error.response.text,
                error.response.headers,
            )


def test_a_long_hold_fails_later_calls_without_a_request(client, server):
    server.script(refusal(3600))
    for sent in (1, 0):
        with pytest.raises(paceline.RateLimitError) as raised:
            client.get("/")
        assert len(raised.value.attempts) == sent
        assert raised.value.retry_after > 3000 and raised.value.held_until > time.time() + 3000
    assert (len(server.arrivals), client.state().hold_cause) == (1, "server")


@pytest.mark.parametrize("body", ["<html>", "", "[" * 100_000])
def test_a_body_that_is_not_json_is_a_decode_error_and_a_value_error(client, server, body):
    server.script(Answer(200, body))
    with pytest.raises(ValueError, match="not JSON") as raised:
        client.get_json("/")
    assert (raised.type, raised.value.response.text) == (paceline.DecodeError, body)


def _holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"retries": 3}, "did you mean max_retries"),
        ({"retries": None}, "did you mean max_retries"),
        ({"rate": 5}, "is not a rate"),
        ({"timeout": math.nan}, "timeout"),
        ({"burst": 10**30}, "burst"),
        ({"rules": _holding_itself()}, "nested too deeply"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, complaint):
    with pytest.raises(paceline.InvalidError, match=complaint):
        paceline.Client(**settings)


def test_none_lifts_a_time_limit_and_leaves_any_other_setting_unset(server):
    client = paceline.Client(timeout=None, rate=None, burst=None, backoff=None, user_agent=None)
    client.get(server.url)
    assert server.last.headers["User-Agent"] == f"paceline/{paceline.__version__}"


@pytest.mark.parametrize(
    ("options", "kind", "complaint"),
    [
        ({"headers": {"A": f"{SECRET}\r\nB: 1"}}, paceline.InvalidError, "the a header has a line break"),
        ({"headers": {"A B": "1"}}, paceline.InvalidError, "header's name"),
        ({"timeout": -1}, paceline.InvalidError, "timeout"),
        ({"timeout": 0}, paceline.InvalidError, "must be above 0"),
        ({"timeout": (1, 2)}, paceline.InvalidError, "timeout"),
        ({"cost": -1}, paceline.InvalidError, "cost"),
        ({"json": math.nan}, paceline.InvalidError, "json cannot be encoded"),
        (
            {"json": functools.reduce(lambda inner, _: [inner], range(50_000), [])},
            paceline.InvalidError,
            "nested more than 500",
        ),
        ({"headers": {f"X-{line}": "1" for line in range(1001)}}, paceline.InvalidError, "1000 header lines"),
        ({"json": 1, "data": b"2"}, paceline.InvalidError, "one body"),
        ({"files": {"f": ("n", b"", "a\r\nb")}}, paceline.InvalidError, "line break"),
        ({"data": 5}, TypeError, "a body cannot be a int"),
        ({"auth": "token"}, TypeError, "auth must be"),
        ({"parms": {}}, TypeError, 'no keyword "parms"'),
    ],
)
def test_a_bad_request_is_refused_unsent(client, server, options, kind, complaint):
    with pytest.raises(kind, match=complaint) as raised:
        client.post("/", **options)
    assert SECRET not in str(raised.value)
    assert (
        repr(pickle.loads(pickle.dumps(raised.value)))
        == repr(copy.deepcopy(raised.value))
        == repr(raised.value)
    )
    assert server.arrivals == []


def test_a_url_needs_its_scheme_and_an_ssl_context_is_refused():
    with pytest.raises(paceline.InvalidError, match="must start with http"):
        paceline.Client().get("/relative")
    with pytest.raises(TypeError, match="SSLContext"):
        paceline.Client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
