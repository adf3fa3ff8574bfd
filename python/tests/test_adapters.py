"""The promises that hold through requests, httpx and httpx's async client alike."""

import asyncio
import gzip
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests

import paceline
from server import Answer, redirect, refusal


class Requests:
    Connect = requests.ConnectionError
    Broken = requests.ConnectionError
    Untrusted = requests.exceptions.SSLError
    Silent = requests.ReadTimeout
    Held = requests.exceptions.RetryError
    Cut = requests.exceptions.ChunkedEncodingError

    def __init__(self, verify=True, cert=None, proxy=None, **settings):
        self.session = requests.Session()
        self.session.verify, self.session.cert = verify, cert
        self.session.proxies = {"all": proxy} if proxy else {}
        adapter = paceline.requests.Adapter(**{"rate": "off", "backoff": 0} | settings)
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, adapter)

    def send(self, url, method="GET", follow=True, content=None, **options):
        return self.session.request(method, url, allow_redirects=follow, data=content, **options)

    def first_line(self, url):
        with self.session.get(url, stream=True) as response:
            return next(response.iter_lines()).decode()


class Httpx:
    Connect = Untrusted = httpx.ConnectError
    Broken = Cut = httpx.RemoteProtocolError
    Silent = httpx.ReadTimeout
    Held = httpx.PoolTimeout

    def __init__(self, **settings):
        transport = paceline.httpx.Transport(**{"rate": "off", "backoff": 0} | settings)
        self.session = httpx.Client(transport=transport, timeout=None)

    def send(self, url, method="GET", follow=True, **options):
        return self.session.request(method, url, follow_redirects=follow, **options)

    def first_line(self, url):
        with self.session.stream("GET", url) as response:
            return next(response.iter_lines())


class AsyncHttpx(Httpx):
    def __init__(self, **settings):
        transport = paceline.httpx.AsyncTransport(**{"rate": "off", "backoff": 0} | settings)
        self.session = httpx.AsyncClient(transport=transport, timeout=None)

    def send(self, url, method="GET", follow=True, content=None, **options):
        async def pieces():
            for piece in content:
                yield piece

        body = content if isinstance(content, bytes | None) else pieces()
        return asyncio.run(super().send(url, method, follow, content=body, **options))

    def first_line(self, url):
        async def read():
            async with self.session.stream("GET", url) as response:
                return await anext(response.aiter_lines())

        return asyncio.run(read())


@pytest.fixture(params=[Requests, Httpx, AsyncHttpx])
def face(request):
    return request.param


def test_refusals_failures_and_cut_bodies_are_retried_with_the_same_body(face, server):
    zipped = Answer(200, gzip.compress(b"whole"), {"Content-Encoding": "gzip"})
    server.script(refusal(0.2), 500, Answer(cut=True), zipped)
    assert face().send(server.url, "PUT", content=b"same").text == "whole"
    assert [arrival.body for arrival in server.arrivals] == [b"same"] * 4
    assert server.arrivals[1].time - server.arrivals[0].time >= 0.2


@pytest.mark.parametrize(("method", "status", "sent"), [("GET", 404, 1), ("GET", 500, 4), ("POST", 500, 1)])
def test_the_final_response_is_returned_whatever_its_status(face, server, method, status, sent):
    server.default = Answer(status, "why")
    response = face().send(server.url, method)
    assert (response.status_code, response.text, len(server.arrivals)) == (status, "why", sent)


def test_the_target_is_sent_as_the_library_wrote_it(face, server):
    face().send(f"{server.url}/a%2Fb?filter='x'")
    assert server.last.target == "/a%2Fb?filter='x'"


def test_a_head_has_its_length_and_no_body(face, server):
    response = face().send(server.url, "HEAD")
    assert (response.headers["Content-Length"], response.content) == ("4", b"")


def test_with_no_response_the_librarys_own_exception_is_raised(face, server, dead_url):
    client = face(max_retries=0)
    server.script(Answer(hang_up=True), server.silence(), Answer(pieces=[b"a", None]), refusal(3600))
    with pytest.raises(face.Connect) as raised:
        client.send(f"{dead_url}/?key=SECRET")
    assert "SECRET" not in str(raised.value)
    with pytest.raises(face.Broken) as raised:
        client.send(server.url, "POST")
    assert isinstance(raised.value.__cause__, paceline.UnknownOutcomeError)
    with pytest.raises(face.Silent):
        client.send(server.url, timeout=(30, 0.05))
    server.wait_for(2)
    with pytest.raises(face.Cut):
        client.send(server.url)
    assert client.send(server.url).status_code == 429
    with pytest.raises(face.Held) as raised:
        client.send(server.url, timeout=7)
    assert raised.value.__cause__.held_until > time.time()


def test_time_in_the_queue_does_not_count_against_the_timeout(face, server):
    paceline.Limiter(server.url).hold(1.2)
    assert face().send(server.url, timeout=1).status_code == 200


def test_threads_and_redirect_hops_share_the_pace_whatever_their_timeouts(face, server):
    server.default = lambda arrival: redirect("/end") if arrival.target == "/" else Answer()
    client, started = face(rate="40/s", share="client"), time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda extra: client.send(server.url, timeout=30 + extra), range(8)))
    assert {response.text for response in responses} == {"fine"} and len(server.arrivals) == 16
    server.assert_paced(started, 40)


def test_a_redirect_keeps_its_history_and_cookies_and_can_be_declined(face, server):
    client = face()
    server.script(redirect("/next", **{"Set-Cookie": "id=7"}), Answer(), redirect("/never"))
    response = client.send(server.url, headers={"X-Key": "k"})
    assert ([hop.status_code for hop in response.history], str(response.url)) == ([302], f"{server.url}/next")
    assert (server.last.headers["Cookie"], server.last.headers["X-Key"]) == ("id=7", "k")
    assert client.send(server.url, follow=False).status_code == 302
    assert server.targets == ["/", "/next", "/"]


def test_no_key_follows_a_redirect_to_another_origin_or_back(face, server, other):
    client = face()
    client.session.headers["X-Session-Key"] = "s"
    server.script(redirect(other.url, 307))
    other.script(redirect("/again", 307), redirect(server.url, 307))
    client.send(server.url, "POST", content=b"body", headers={"X-Key": "k", "Accept": "text/csv"})
    for hop in [*other.arrivals, server.last]:
        assert [hop.headers[name] for name in ("X-Key", "X-Session-Key", "Accept")] == [
            None,
            None,
            "text/csv",
        ]
        assert hop.body == b"body"
    client.send(server.url)
    assert (len(other.arrivals), server.last.headers["X-Session-Key"]) == (2, "s")


def test_bodies_stream_both_ways(face, server):
    client = face(concurrency=1)
    server.script(Answer(pieces=[b"event\n", server.ended]))
    assert client.first_line(server.url) == "event"
    server.script(Answer(200, b"x" * 3_000_000))
    assert len(client.send(server.url, "POST", content=iter([b"a", b"b"])).content) == 3_000_000
    assert server.last.body == b"ab"


def test_a_multipart_upload_is_sent_again_after_a_refusal(face, server):
    server.script(429)
    face().send(server.url, "POST", files={"f": ("a.txt", b"content")})
    first, second = server.arrivals
    assert first.body == second.body and b"content" in first.body


def test_the_callers_certificates_are_used(face, secure):
    assert face(verify=secure.ca, cert=secure.cert).send(secure.server.url).text == "fine"
    assert face(verify=False, cert=secure.cert).send(secure.server.url).text == "fine"
    for lacking in ({"cert": secure.cert}, {"verify": secure.ca}):
        with pytest.raises(face.Untrusted):
            face(**lacking).send(secure.server.url)


def test_the_callers_proxy_is_used_and_the_origin_is_paced(face, server, other):
    other.script(503)
    face(proxy=other.url.replace("://", "://me:pw@")).send(server.url)
    assert (other.targets, server.arrivals) == ([f"{server.url}/"] * 2, [])
    assert other.last.headers.get_all("Proxy-Authorization") == ["Basic bWU6cHc="]
    assert paceline.Limiter(server.url).state().sent == 2


def test_the_proxy_variables_are_obeyed(face, server, other, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", other.url)
    face().send(server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    face().send(server.url)
    assert (len(other.arrivals), len(server.arrivals)) == (1, 1)


def test_a_classifier_can_find_a_refusal_in_a_body(face, server):
    server.script(Answer(200, "BUSY"))
    client = face(classifier=lambda response: "throttled" if response.text == "BUSY" else None)
    assert client.send(server.url).text == "fine"


def test_a_prepared_request_keeps_its_keys_after_a_redirect(server, other):
    session = pickle.loads(pickle.dumps(Requests().session))
    prepared = requests.Request("GET", server.url, headers={"X-Key": "k"}).prepare()
    server.script(redirect(other.url))
    session.send(prepared), session.send(prepared)
    assert [arrival.headers["X-Key"] for arrival in server.arrivals + other.arrivals] == ["k", "k", None]


def test_a_sessions_raw_stream_can_be_read_undecoded(server):
    zipped = gzip.compress(b"data")
    server.script(Answer(headers={"Content-Encoding": "gzip"}, pieces=[zipped[:5], zipped[5:]]))
    assert Requests().session.get(server.url, stream=True).raw.read() == zipped


def test_the_openai_sdk_is_paced_and_retried_through_the_transport(server):
    import openai

    rest = threading.Event()
    event = b'data: {"choices": [{"index": 0, "delta": {"content": "%s"}}]}\n\n'
    pieces = [event % b"Hel", rest, event % b"lo", b"data: [DONE]\n\n"]
    server.script(refusal(0.2), Answer(headers={"Content-Type": "text/event-stream"}, pieces=pieces), 400)
    http = httpx.Client(transport=paceline.httpx.Transport(rate="20/s", service="openai"))
    sdk = openai.OpenAI(api_key="test", base_url=server.url, max_retries=0, http_client=http)
    words = []
    for chunk in sdk.chat.completions.create(model="any", messages=[], stream=True):
        words.append(chunk.choices[0].delta.content)
        rest.set()
    assert words == ["Hel", "lo"]
    assert server.arrivals[1].time - server.arrivals[0].time >= 0.2
    with pytest.raises(openai.BadRequestError):
        sdk.chat.completions.create(model="any", messages=[])
