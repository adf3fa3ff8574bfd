"""`paceline.britecore`."""

import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from paceline.britecore import BritecoreAPIClient, Client, RateLimiter, RateLimitError
from server import refusal

# So slow that no token comes back while a test runs.
CRAWL = 0.0001

SETTINGS = """
[default]
rate_limiter_enabled = true
rate_limiter_requests_per_second = 10.0
rate_limiter_burst_size = 25
rate_limiter_backoff_timeout_seconds = 45.0

[production]
rate_limiter_requests_per_second = 5.0
rate_limiter_burst_size = 15
"""


def _fields(limiter):
    names = "requests_per_second", "burst_size", "adaptive_backoff_enabled", "backoff_timeout_seconds"
    return tuple(getattr(limiter, name) for name in names)


def test_a_new_limiter_is_full_and_shows_its_state():
    limiter = RateLimiter()
    assert _fields(limiter) == (10, 20, True, 60)
    assert limiter.get_state() == {
        "tokens": 20,
        "burst_size": 20,
        "requests_per_second": 10,
        "in_backoff": False,
        "backoff_remaining": 0,
    }
    assert (
        repr(limiter)
        == "RateLimiter(requests_per_second=10.0, burst_size=20, tokens=20.00, in_backoff=False)"
    )


@pytest.mark.parametrize(
    "bad",
    [{"requests_per_second": 0}, {"burst_size": 0}, {"burst_size": 1.5}, {"backoff_timeout_seconds": -1}],
)
def test_impossible_values_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad)).removesuffix("_size")):
        RateLimiter(**bad)


def test_a_burst_goes_at_once_and_the_rest_at_the_rate():
    limiter, started = RateLimiter(50, 20), time.monotonic()
    assert [limiter.acquire() for _ in range(20)] == [0] * 20
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(limiter.acquire, [None] * 10))
    assert time.monotonic() - started >= 10 / 50


def test_tokens_come_back_without_a_call_up_to_the_burst():
    limiter = RateLimiter(100, 3)
    for _ in range(3):
        limiter.acquire()
    time.sleep(0.2)
    assert limiter.get_state()["tokens"] == 3


@pytest.mark.parametrize("burst", [1, 2])
def test_a_wait_past_the_timeout_fails_at_once_and_reset_refills_only_this_bucket(burst):
    limiter, another = RateLimiter(CRAWL, burst), RateLimiter(CRAWL, burst)
    for each in [limiter, another] * burst:
        each.acquire(timeout=0)
    with pytest.raises(TimeoutError):
        limiter.acquire(timeout=3000)
    limiter.record_rate_limit_response()
    limiter.reset()
    assert (limiter.get_state()["tokens"], limiter.get_state()["in_backoff"]) == (burst, False)
    assert another.get_state()["tokens"] < 1


def test_a_backoff_is_logged_never_shortened_and_fails_an_impatient_caller(caplog):
    limiter = RateLimiter(backoff_timeout_seconds=3600)
    limiter.record_rate_limit_response()
    limiter.record_rate_limit_response(retry_after=1)
    assert limiter.get_state()["in_backoff"] and limiter.get_state()["backoff_remaining"] > 3000
    with pytest.raises(TimeoutError):
        limiter.acquire(timeout=5.0)
    line = "Rate limit response received, backing off for 3600.0 seconds (adaptive_backoff_enabled=True)"
    assert (caplog.record_tuples[0], len(caplog.records)) == (("britecore_sdk", logging.WARNING, line), 2)


def test_no_burst_follows_a_backoff():
    limiter, started = RateLimiter(CRAWL, 20), time.monotonic()
    limiter.record_rate_limit_response(retry_after=0.2)
    limiter.acquire()
    assert time.monotonic() - started >= 0.2 and limiter.get_state()["tokens"] < 1


def test_settings_come_from_the_file_then_the_environment_then_the_arguments(tmp_path, monkeypatch):
    assert RateLimiter.from_settings() is None
    (tmp_path / "settings.toml").write_text(SETTINGS)
    assert _fields(RateLimiter.from_settings()) == (10, 25, True, 45)
    assert _fields(RateLimiter.from_settings("settings.toml", "production")) == (5, 15, True, 45)
    monkeypatch.setenv("BRITECORE_SDK_RATE_LIMITER_BURST_SIZE", "7")
    monkeypatch.setenv("BRITECORE_SDK_RATE_LIMITER_ADAPTIVE_BACKOFF", "False")
    assert _fields(RateLimiter.from_settings(profile="production")) == (5, 7, False, 45)
    assert _fields(RateLimiter.from_settings(rate_limiter_burst_size=3)) == (10, 3, False, 45)
    assert RateLimiter.from_settings(enable_rate_limiter=False) is None
    monkeypatch.setenv("BRITECORE_SDK_RATE_LIMITER_ENABLED", "false")
    assert RateLimiter.from_settings() is None


def test_bad_settings_are_refused_by_name(monkeypatch):
    with pytest.raises(TypeError, match="rate_limiter_speed"):
        RateLimiter.from_settings(rate_limiter_speed=1)
    with pytest.raises(ValueError, match=r"missing\.toml"):
        RateLimiter.from_settings("missing.toml")
    monkeypatch.setenv("BRITECORE_SDK_RATE_LIMITER_ENABLED", "perhaps")
    with pytest.raises(ValueError, match="rate_limiter_enabled cannot be 'perhaps'"):
        RateLimiter.from_settings()


@pytest.fixture
def make(server):
    return lambda **overrides: Client("production", base_url=server.url).init_client(**overrides)


def test_a_client_reads_its_profile(tmp_path, server):
    (tmp_path / "britecore.toml").write_text(SETTINGS)
    client = BritecoreAPIClient("production", base_url=server.url).init_client()
    assert _fields(client.rate_limiter) == (5, 15, True, 45)


def test_requests_spend_the_limiters_tokens_and_each_delay_is_logged(make, server, caplog):
    caplog.set_level(logging.DEBUG, "britecore_sdk")
    client = make(enable_rate_limiter=True, rate_limiter_requests_per_second=CRAWL, rate_limiter_burst_size=2)
    assert client.do_request(path="/api/v2/policies", json={"n": 1}).text == "fine"
    assert (server.last.method, server.last.target, server.last.body) == (
        "POST",
        "/api/v2/policies",
        b'{"n":1}',
    )
    client.rate_limiter.acquire()
    with pytest.raises(RateLimitError):
        client.do_request("/", max_wait=60)
    client.do_request("/", rate_limiter_bypass=True)

    client.rate_limiter, started = RateLimiter(20, 1), time.monotonic()
    caplog.clear()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client.do_request, ["/"] * 8))
    assert time.monotonic() - started >= 7 / 20
    assert caplog.messages and len({line.split()[0] for line in caplog.messages}) == len(caplog.messages)
    assert all(
        re.fullmatch(r"\[req_\w+\] Rate limited: delayed \d+\.\d{3}s", line) for line in caplog.messages
    )


@pytest.mark.parametrize("answer", [refusal(0.3), 429])
def test_a_429_raises_and_stops_even_a_bypass_for_its_wait_or_the_default(make, server, answer, caplog):
    default = 0.3 if answer == 429 else 3600
    client = make(enable_rate_limiter=True, rate_limiter_backoff_timeout_seconds=default)
    server.script(answer)
    with pytest.raises(RateLimitError) as raised:
        client.do_request("/")
    assert raised.value.retry_after == pytest.approx(0.3)
    assert "backing off for 0.3 seconds" in caplog.text
    client.do_request("/", rate_limiter_bypass=True)
    assert server.last.time - server.arrivals[0].time >= 0.3


@pytest.mark.parametrize(
    "overrides", [{}, {"enable_rate_limiter": True, "rate_limiter_adaptive_backoff": False}]
)
def test_without_a_limiter_or_its_backoff_a_429_stops_nothing(make, server, overrides):
    client = make(**overrides)
    assert (client.rate_limiter is None) == (not overrides)
    server.script(refusal(3600))
    with pytest.raises(RateLimitError) as raised:
        client.do_request("/")
    if client.rate_limiter:
        client.rate_limiter.record_rate_limit_response(3600)
    assert raised.value.retry_after == 3600 and client.do_request("/", max_wait=60).ok
