"""`paceline.provesid.HTTPClient`, sending by itself and through a session."""

import email.utils
import inspect
import logging
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import requests

import paceline
from paceline import provesid
from paceline.provesid import HTTPClient, NotFoundError, Outcome, ServiceError
from server import Answer, as_json, redirect, refusal


class Wrong(ServiceError):
    pass


class Missing(Wrong, NotFoundError):
    pass


class Slow(Wrong, provesid.ServiceTimeoutError):
    pass


class Throttled(Wrong, provesid.RateLimitError):
    pass


class Busy(Wrong):
    pass


CLASSES = {
    "error_cls": Wrong,
    "not_found_cls": Missing,
    "timeout_cls": Slow,
    "rate_limit_cls": Throttled,
    "retry_exhausted_cls": Busy,
}


@pytest.fixture(params=["engine", "session"])
def make(request):
    with requests.Session() as session:
        yield partial(
            HTTPClient, backoff=0, session=session if request.param == "session" else None, **CLASSES
        )


def test_the_sixteen_keywords_have_their_defaults():
    client = HTTPClient(max_elapsed=None, headers=None, session=None, pace_host=None, logger=None)
    numbers = client.min_interval, client.timeout, client.max_retries, client.backoff, client.max_backoff
    assert (len(inspect.signature(HTTPClient).parameters), numbers) == (16, (0, 30, 3, 1, 60))
    assert {client.error_cls, client.timeout_cls, client.rate_limit_cls, client.retry_exhausted_cls} == {
        ServiceError
    }
    assert (client.not_found_cls, client.classify) == (NotFoundError, provesid.default_classify)
    assert (client.last_request_time, client.limiter.host, client.session) == (0, None, None)


def test_each_method_sends_what_it_is_given(make, server):
    client, before = make(headers={"A": "client", "B": "client"}), time.time()
    server.script(Answer(200, " CCO\n"), as_json({"ok": True}), as_json([2]))
    assert client.get_text(server.url, params={"q": "a b"}, headers={"b": "own"}, timeout=None) == "CCO"
    assert (server.last.target, server.last.headers["A"], server.last.headers["B"]) == (
        "/?q=a+b",
        "client",
        "own",
    )
    assert client.get_json(server.url, params=None, headers=None) == {"ok": True}
    assert client.post_json(server.url, json={"n": 1}, data=None) == [2]
    assert (server.last.body, server.last.headers["Content-Type"]) == (b'{"n":1}', "application/json")
    assert repr(client.post(server.url, data={"cid": 2244}, timeout=(5, 30))) == "<Response [200]>"
    assert server.last.body == b"cid=2244"
    assert client.request("get", server.url).content == b"fine"
    assert before <= client.last_request_time <= time.time()
    with pytest.raises(ValueError, match="Unsupported HTTP method: PUT"):
        client.request("PUT", server.url)


def test_a_download_streams(make, server):
    server.script(503, Answer(pieces=[b"start", server.ended]))
    with make().get(server.url, stream=True) as response:
        assert next(response.iter_content(5)) == b"start"


@pytest.mark.parametrize(
    ("status", "kind", "sent", "message"),
    [
        (404, Missing, 1, r"^No data for http\S+ \(HTTP 404\)$"),
        (401, Wrong, 1, r"^HTTP 401 for http\S+: x{200}$"),
        (410, Wrong, 1, "HTTP 410"),
        (429, Throttled, 3, r"failed after 3 attempt\(s\): HTTP 429$"),
        (501, Busy, 3, r"failed after 3 attempt\(s\): HTTP 501$"),
    ],
)
def test_each_failure_raises_its_class_with_the_response(make, server, status, kind, sent, message):
    server.default = Answer(status, "x" * 300)
    with pytest.raises(kind, match=message) as raised:
        make(max_retries=2).get(f"{server.url}/a")
    error = raised.value
    assert (type(error), error.status_code, error.url, error.held_until) == (
        kind,
        status,
        f"{server.url}/a",
        None,
    )
    assert (error.response.text, len(server.arrivals)) == ("x" * 300, sent)


def test_silence_and_a_dead_host_raise_the_timeout_class(make, server, dead_url):
    server.default = server.silence()
    for url, timeout, problem in [(server.url, (30, 0.05), "timed out"), (dead_url, 30, "connection failed")]:
        with pytest.raises(Slow, match=rf"after 2 attempt\(s\): .*{problem}") as raised:
            make(max_retries=1).get(url, timeout=timeout)
        assert (raised.value.status_code, raised.value.response) == (None, None)


def test_a_malformed_url_and_a_redirect_loop_raise_the_error_class(make, server):
    server.default = redirect("/")
    for url in ("no scheme", server.url):
        with pytest.raises(Wrong, match="failed") as raised:
            make().get(url)
        assert raised.type is Wrong


def test_passing_failures_and_cut_bodies_are_invisible_after_a_backoff(make, server):
    server.script(429, 503, Answer(cut=True))
    assert make(backoff=0.1).get_text(server.url) == "fine"
    assert server.last.time - server.arrivals[0].time >= (0.1 + 0.2 + 0.4) / 2


def test_a_classifier_reads_error_bodies_and_may_accept_a_404(make, server):
    def classify(response):
        return Outcome[response.json()["is"] + response.headers.get("x-end", "")]

    server.script(as_json({"is": "RETRY"}, 404), Answer(404, '{"is": "O"}', {"X-End": "K"}))
    assert make(classify=classify).get(server.url).status_code == 404
    server.script(as_json({"is": "ABSENT"}, 500))
    with pytest.raises(Missing):
        make(classify=classify).get(server.url)


@pytest.mark.parametrize("status", [429, 500])
def test_a_retry_after_is_waited_out_by_every_client_of_the_host(make, server, status):
    server.script(refusal(0.3, status))
    with pytest.raises(Wrong):
        make(pace_host=server.url, max_retries=0, headers={"X-Api-Key": "one"}).get(server.url)
    make(pace_host=server.url).get(server.url)
    assert server.last.time - server.arrivals[0].time >= 0.3


def test_a_wait_past_max_backoff_gives_up_and_later_calls_fail_unsent(make, server):
    class Plain(Exception):
        pass

    server.script(refusal(3600, 503))
    with pytest.raises(Busy, match="HTTP 503, and the service asked for 3600s, more than max_backoff=60s"):
        make(pace_host=server.url).get(server.url)
    client = make(pace_host=server.url, rate_limit_cls=Plain)
    with pytest.raises(Plain, match=r"127.0.0.1:\d+ asked for no requests until \d\d:\d\d:\d\d") as raised:
        client.get(server.url)
    assert raised.value.held_until > time.time() + 3000 and len(server.arrivals) == 1
    assert make().get(server.url).ok
    provesid.release_holds()
    assert client.get(server.url).ok


def test_max_elapsed_bounds_the_waits_and_the_holds_sat_out(make, server):
    client = make(max_elapsed=20)
    server.script(refusal(55))
    with pytest.raises(Throttled, match=r"stopped retrying after \d+s of its 20s retry budget: HTTP 429"):
        client.get(server.url)
    with pytest.raises(Throttled, match="longer than this client waits"):
        client.get(server.url)
    assert client.limiter.held_for() > 20 and len(server.arrivals) == 1


def test_settings_can_be_changed_on_a_live_client(make, server):
    client, server.default = make(), Answer(500)
    client.max_retries, client.min_interval, started = 1, 0.2, time.monotonic()
    with pytest.raises(Busy, match="2 attempt"):
        client.get(server.url)
    server.assert_paced(started, 5)
    client.backoff, client.max_elapsed = 50, 1
    with pytest.raises(Busy, match="of its 1s retry budget"):
        client.get(server.url)


def test_clients_threads_and_hops_share_a_hosts_clock(make, server):
    server.default = lambda arrival: redirect("/end") if arrival.target == "/" else Answer()
    clients, started = [make(min_interval=0.025, pace_host=server.url) for _ in range(4)], time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda client: client.get_text(server.url), clients * 2)) == {"fine"}
    server.assert_paced(started, 40)
    assert clients[0].limiter is clients[1].limiter and len(server.arrivals) == 16


def test_queued_requests_stay_back_during_a_hold(make, server):
    client, started = make(min_interval=0.02), time.monotonic()
    client.limiter.hold(0.3)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client.get, [server.url] * 8))
    server.assert_paced(started + 0.3, 50)


def test_a_hop_to_another_origin_takes_no_key_and_holds_its_own_host(make, server, other):
    client = make(headers={"X-API-KEY": "k"}, pace_host=server.url)
    if client.session:
        client.session.headers["X-Session"], client.session.auth = "s", ("me", "pw")
        client.session.params = {"key": "k"}
    server.script(redirect(other.url))
    other.script(refusal(3600))
    with pytest.raises(Throttled):
        client.get(server.url)
    assert [other.last.headers[name] for name in ("X-API-KEY", "X-Session", "Authorization")] == [None] * 3
    assert (other.targets, server.last.headers["X-Session"]) == (["/"], client.session and "s")
    assert client.limiter.held_for() == 0 and provesid.host_limiter(other.url).held_for() > 3000


def test_a_post_is_sent_again_only_if_it_is_a_read(make, server, monkeypatch):
    server.script(Answer(hang_up=True), 500)
    for kind in (Slow, Busy):
        with pytest.raises(kind, match="1 attempt"):
            make().post(server.url)
    server.script(500)
    make().post(server.url, idempotent=True)
    monkeypatch.setenv("PACELINE_SERVICE", "pubchem")
    server.script(500)
    make().post(server.url)
    assert len(server.arrivals) == 6


@pytest.mark.parametrize("junk", ["inf", "nan", "-5"])
def test_a_junk_retry_after_means_the_usual_backoff(make, server, junk):
    server.script(refusal(junk))
    client = make(backoff=0.2)
    client.get(server.url)
    assert server.last.time - server.arrivals[0].time >= 0.1 and client.limiter.held_for() == 0


def test_the_logger_hears_of_requests_and_retries_and_no_key_shows(make, server, caplog):
    caplog.set_level(logging.DEBUG, "mine")
    server.script(503, Answer(403, "bad key SECRET or HIDDEN"))
    client = make(logger=logging.getLogger("mine"), headers={"Authorization": "Bearer HIDDEN"})
    with pytest.raises(Wrong, match=r"bad key \*\*\* or \*\*\*$") as raised:
        client.get(server.url, params={"api_key": "SECRET"})
    assert caplog.messages.count(f"GET {server.url}/?api_key=***") == 2
    assert [record.name for record in caplog.records if record.levelname == "WARNING"] == ["mine"]
    assert "SECRET" not in f"{caplog.text} {raised.value} {raised.value.url}"


def test_a_session_gets_only_the_arguments_given_and_its_response_is_returned():
    calls, answer = [], SimpleNamespace(status_code=200, headers={}, text="stub")
    session = SimpleNamespace(get=lambda url, **keywords: calls.append((url, keywords)) or answer)
    assert HTTPClient(session=session).get("http://stub.invalid/a") is answer
    assert calls == [("http://stub.invalid/a", {"timeout": 30, "allow_redirects": False})]


def test_a_body_that_is_not_json_raises_the_error_class(make, server):
    with pytest.raises(Wrong, match=f"^Response from {server.url}/x is not JSON: fine$") as raised:
        make().get_json(f"{server.url}/x")
    assert raised.value.status_code == 200
    with pytest.raises(ServiceError, match=r"^Response from the service is not JSON: words$"):
        HTTPClient().decode_json(SimpleNamespace(text="words", json=lambda: int("no")))


def test_exceptions_can_be_raised_by_hand_and_pickled():
    error = pickle.loads(pickle.dumps(Missing("nope", status_code=404)))
    assert (str(error), error.status_code, error.url, error.response) == ("nope", 404, None, None)
    assert isinstance(error, paceline.NotFoundError) and ServiceError("by hand").status_code is None
    assert str(ServiceError()) == ""


def test_the_default_classifier_reads_the_status_alone():
    expected = {"OK": [200, 204], "ABSENT": [404], "FATAL": [400, 408], "RETRY": [304, 429, 500, 501, 503]}
    for name, statuses in expected.items():
        assert {provesid.default_classify(SimpleNamespace(status_code=each)).name for each in statuses} == {
            name
        }
    assert {429, 500, 502, 503, 504} <= provesid.RETRYABLE_STATUS
    assert [outcome.value for outcome in Outcome] == ["ok", "absent", "retry", "fatal"]


def test_retry_after_is_read_in_both_forms_by_the_servers_clock():
    def read(value, **more):
        return provesid.retry_after_seconds(SimpleNamespace(headers={"Retry-After": value, **more}))

    def date(ahead, now=int(time.time())):  # noqa: B008
        return email.utils.formatdate(now + ahead, usegmt=True)

    assert [read(value) for value in ("12", 7, " 0.5 ", "0")] == [12, 7, 0.5, 0]
    assert [read(value) for value in (None, "", "soon", "inf", "nan", "-5", "\n1\n2", date(-60))] == [
        None
    ] * 8
    assert read(date(602), Date=date(600)) == 2 and 3000 < read(date(3600)) <= 3601
    assert provesid.retry_after_seconds(object()) is None
