"""A marker goes in every place that takes a secret, and must come out nowhere but at the server."""

import asyncio
import base64
import logging
import traceback

import httpx
import pytest
import requests

import paceline
from server import Answer, redirect, refusal

MARKER = "hunter2marker"
BASIC = base64.b64encode(f"me:{MARKER}".encode()).decode()
KEYS = {"params": {"api_key": MARKER}, "headers": {"X-Api-Key": MARKER, "Cookie": f"session={MARKER}; b=2"}}
HASTY = {"backoff": 0, "max_retries": 1, "timeout": 0.3}
SETTINGS = HASTY | {"rate": "off", "split_by_header": "cookie"}


def assert_clean(*shown):
    text = "".join(shown)
    assert MARKER not in text.lower() and BASIC not in text, text


def everything_in(error):
    """What a traceback, a log or an error tracker would show, causes that are hidden included."""
    if error is None:
        return ""
    fields = vars(error) if isinstance(error, paceline.ServiceError) else {}
    shown = [*traceback.format_exception(error), repr(error), repr(fields)]
    return "".join(shown) + everything_in(error.__cause__ or error.__context__)


def with_userinfo(url):
    return url.replace("://", f"://me:{MARKER}@")


def blocking(url):
    paceline.Client(**KEYS, **SETTINGS).get_json(url)


def asynchronous(url):
    asyncio.run(paceline.AsyncClient(base_url=url, auth=("me", MARKER), **SETTINGS).get_json("", **KEYS))


def streamed(url):
    paceline.Client(**SETTINGS).get(url, stream=True, **KEYS).json()


def mapped(url):
    [result] = paceline.Client(**SETTINGS).map([url], **KEYS)
    if isinstance(result, Exception):
        raise result
    result.json()


def provesid(url):
    paceline.provesid.HTTPClient(**HASTY).get_json(url, **KEYS)


def provesid_with_a_session(url):
    paceline.provesid.HTTPClient(session=requests.Session(), **HASTY).get_json(url, **KEYS)


def britecore(url):
    paceline.britecore.Client(base_url=url, **HASTY).init_client().do_request("", **KEYS).json()


def through_requests(url):
    session = requests.Session()
    session.mount("http://", paceline.requests.Adapter(**SETTINGS))
    session.get(url, **KEYS)


def through_httpx(url):
    httpx.Client(transport=paceline.httpx.Transport(**SETTINGS), timeout=0.3).get(url, **KEYS)


def echoing(status):
    return lambda arrival: Answer(status, f"{arrival.headers['Authorization']} {arrival.target} {MARKER}")


@pytest.fixture(autouse=True)
def _nothing_is_logged_or_stored(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "paceline")
    yield
    records = [record for record in caplog.get_records("call") if record.name.startswith("paceline")]
    assert_clean(*(repr(vars(record)) for record in records))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert_clean(*(f"{path}{path.read_bytes()}" for path in files))


@pytest.mark.parametrize(
    "call", [blocking, asynchronous, streamed, mapped, provesid, provesid_with_a_session, britecore]
)
def test_no_answer_brings_a_secret_into_an_error(server, call):
    answers = [
        *map(echoing, [200, 400, 404, 500]),
        Answer(200, MARKER, {"Content-Encoding": "gzip"}),
        redirect(f"/?key={MARKER}", 307),
        redirect(f"ftp://me:{MARKER}@127.0.0.1/?key={MARKER}"),
        refusal(3000),
    ]
    for server.default in answers:
        with pytest.raises(paceline.ServiceError) as raised:
            call(with_userinfo(server.url))
        assert_clean(everything_in(raised.value))
    assert (server.arrivals[0].headers["X-Api-Key"], server.targets[0]) == (MARKER, f"/?api_key={MARKER}")


@pytest.mark.parametrize(
    "call", [blocking, asynchronous, provesid, provesid_with_a_session, through_requests, through_httpx]
)
def test_no_lack_of_an_answer_brings_a_secret_into_an_error(server, dead_url, call):
    for url, answer in [
        (server.url, Answer(hang_up=True)),
        (server.url, Answer(cut=True)),
        (server.url, server.silence()),
        (dead_url, None),
    ]:
        server.default = answer
        with pytest.raises((paceline.ServiceError, requests.RequestException, httpx.HTTPError)) as raised:
            call(with_userinfo(url))
        assert_clean(everything_in(raised.value))


def test_a_password_from_the_url_is_left_out_of_a_quoted_body(server):
    server.default = echoing(400)
    with pytest.raises(paceline.ServiceError, match=r"Basic \*\*\* / \*\*\*"):
        paceline.provesid.HTTPClient().get(with_userinfo(server.url))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda url: paceline.Client(proxy=with_userinfo(url), **HASTY).get(url),
        lambda url: paceline.Client(proxy=with_userinfo(url).replace("http", "htp")),
        lambda url: paceline.Client(share=with_userinfo(url).replace("http", "redis"), max_wait=0.1).get(url),
        lambda url: paceline.Client(share=with_userinfo(url)),
        lambda url: paceline.Client(client_key=f"-----BEGIN PRIVATE KEY-----\n{MARKER}", client_cert="a.pem"),
        lambda url: paceline.Client(auth=MARKER).get(url),
        lambda url: paceline.Client(token=MARKER),
        lambda url: paceline.Client().get(with_userinfo(url).replace("http://", "")),
        lambda url: paceline.Client().get(url, headers={f"Authorization: Bearer {MARKER}": ""}),
        lambda url: paceline.Client().get(url, headers={"X-Api-Key": f"{MARKER}\n"}),
        lambda url: paceline.Client().get(url, headers={"X-Api-Key": f"{MARKER}\udce9"}),
        lambda url: paceline.Client().get(url, headers=[f"X-Api-Key: {MARKER}"]),
        lambda url: paceline.Client().get(url, params={"key": f"{MARKER}\udce9"}),
        lambda url: paceline.Client().post(url, json={"password": MARKER, "when": object()}),
        lambda url: paceline.Limiter(f"api.example.org/v1?key={MARKER}"),
    ],
)
def test_a_mistake_is_reported_without_the_secret_in_it(dead_url, mistake):
    with pytest.raises((paceline.ServiceError, TypeError, ValueError)) as raised:
        mistake(dead_url)
    assert_clean(everything_in(raised.value))


def test_no_object_shows_a_secret(server):
    drafts, url = [], f"{with_userinfo(server.url)}/?key={MARKER}"
    server.default = Answer(200, MARKER, {"Set-Cookie": f"session={MARKER}"})
    client = paceline.Client(auth=drafts.append, proxy=with_userinfo(server.url), cookies=True, **KEYS)
    response, limiter = client.get(url), paceline.Limiter(url)
    limiter.acquire()
    shown = [client, client.headers, client.state(url), response, response.headers, limiter, limiter.state()]
    shown += [drafts, drafts[0].headers, paceline.requests.Adapter(proxy=with_userinfo(server.url))]
    assert_clean(*map(repr, shown), *map(str, shown))
