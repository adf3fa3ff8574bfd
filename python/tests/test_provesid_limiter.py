"""`paceline.provesid`'s clocks and holds."""

import time
from concurrent.futures import ThreadPoolExecutor

import paceline
from paceline.provesid import HTTPClient, RateLimiter, host_limiter, release_holds


def test_waiting_spaces_callers_and_records_the_time_even_with_no_interval():
    limiter, started = RateLimiter("named.test"), time.time()
    assert (limiter.host, limiter.last_request_time, limiter.not_before) == ("named.test", 0, 0)
    assert limiter.wait(0) >= started and limiter.last_request_time >= started - 0.001
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(limiter.wait, [0.05] * 4)) - started >= 0.2 - 0.005


def test_a_hold_only_grows_until_it_is_released():
    limiter = RateLimiter()
    limiter.hold(0), limiter.hold(-1)
    assert limiter.held_for() == 0
    limiter.hold(3600), limiter.hold(5)
    assert 3000 < limiter.held_for() <= 3600 and limiter.not_before > time.time() + 3000
    assert RateLimiter().held_for() == 0
    limiter.release()
    assert (limiter.held_for(), limiter.not_before) == (0, 0)


def test_waiting_paces_but_leaves_a_hold_to_its_caller():
    client, started = HTTPClient(min_interval=0.05), time.time()
    client.limiter.hold(3600)
    for _ in range(3):
        client.rate_limit()
    assert client.last_request_time - started >= 0.1 - 0.005 and client.limiter.held_for() > 3000


def test_every_spelling_of_a_host_has_the_same_limiter():
    spellings = [
        "https://A.test/rest/pug",
        "https://me@a.test:443/view",
        "http://a.test",
        "a.test",
        " a.test. ",
    ]
    assert {host_limiter(spelling) for spelling in spellings} == {host_limiter("a.test")}
    assert host_limiter("a.test").host == "a.test"
    assert (
        len({host_limiter(name) for name in ("a.test", "b.test", "a.test:8080", "one:8080", "two:8080")}) == 5
    )


def test_a_hold_outlives_its_process_and_only_used_hosts_are_released(run_python):
    run_python("from paceline.provesid import *; [host_limiter(h).hold(3600) for h in ('u.test', 'v.test')]")
    assert host_limiter("u.test").held_for() > 3000
    release_holds()
    assert host_limiter("u.test").held_for() == 0
    assert paceline.Limiter("v.test").state().held_for > 3000


def test_a_fork_while_a_thread_paces_does_not_hang_the_child(run_python):
    source = """
        import os, threading, time, warnings
        from paceline.provesid import host_limiter
        warnings.simplefilter("ignore", DeprecationWarning)
        limiter = host_limiter("forked.test")
        limiter.wait(0)
        threading.Thread(target=limiter.wait, args=(1800,), daemon=True).start()
        time.sleep(0.1)
        if os.fork() == 0:
            os._exit(0 if limiter.wait(0.01) else 1)
        print(os.wait()[1])
    """
    assert run_python(source) == "0"
