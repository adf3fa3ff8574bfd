//! Every wait is bounded and can be interrupted, and leaving costs nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{FutureExt, StreamExt};
use paceline::{ErrorKind, Limiter};
use tokio::time::{Instant, sleep};

use crate::pretend::{Pretend, Say, URL, finish, get_all, secs, start};

#[tokio::test(start_paused = true)]
async fn cancelled_waiters_leave_no_gap() {
    let server = Pretend::always(Say::ok());
    let calls = start(&server.client("5/s"), 200);
    sleep(secs(0.1)).await;
    let (kept, cancelled): (Vec<_>, Vec<_>) = calls.into_iter().enumerate().partition(|(n, _)| n % 2 == 0);
    cancelled.iter().for_each(|(_, call)| call.abort());
    finish(kept.into_iter().map(|(_, call)| call)).await;
    assert_eq!(server.count(), 100);
    assert!(server.gaps().iter().all(|gap| (0.2..0.21).contains(gap)), "{:?}", server.gaps());
}

#[tokio::test(start_paused = true)]
async fn dropped_requests_cost_one_interval_at_most() {
    let server = Pretend::always(Say::ok().after(0.1));
    let client = server.builder().rate("1/s").concurrency(1).build().unwrap();
    drop([client.get(URL).send(), client.get(URL).send()]);
    for _ in 0..4 {
        assert!(client.get(URL).send().now_or_never().is_none());
    }
    get_all(&client, 1).await;
    assert!(server.count() == 2 && server.last() < 1.03, "{:?}", server.times());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_release_raced_with_a_cancel_never_strands_the_next_waiter() {
    let server = Pretend::always(Say::ok());
    let client = server.builder().rate("off").concurrency(1).build().unwrap();
    for _ in 0..10_000 {
        let [first, cancelled, last] = start(&client, 3).try_into().unwrap();
        cancelled.abort();
        assert!(finish([first, last]).await.iter().all(Result::is_ok));
        let _ = cancelled.await;
    }
    assert_eq!((client.state(URL).await.unwrap().in_flight, server.most_open()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn wake_ups_follow_grants_however_long_the_queue() {
    let server = Pretend::always(Say::ok());
    let (client, polls) = (server.client("100/s"), Arc::new(AtomicUsize::new(0)));
    let calls = (0..10_000).map(|_| {
        let (mut call, polls) = (Box::pin(client.get(URL).send()), polls.clone());
        tokio::spawn(std::future::poll_fn(move |cx| {
            polls.fetch_add(1, Ordering::Relaxed);
            call.as_mut().poll(cx)
        }))
    });
    finish(calls).await;
    assert!(polls.load(Ordering::Relaxed) <= 41_000, "{polls:?}");
    assert!(100.0 / server.last() > 0.97);
}

#[tokio::test(start_paused = true)]
async fn requests_that_nobody_polls_do_not_block_the_queue() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s");
    let mut results = futures_util::stream::iter((0..50).map(|_| client.get(URL).send())).buffered(50);
    results.next().await.unwrap().unwrap();
    client.get(format!("{URL}follow-up")).deadline(secs(2.0)).send().await.unwrap();
    assert_eq!(results.filter(|result| std::future::ready(result.is_ok())).count().await, 49);
    assert_eq!((server.count(), server.most_in_any(1.0)), (51, 10));
}

#[test]
fn a_waiting_request_is_small() {
    let size = size_of_val(&crate::support::client().get(URL).send());
    assert!(size <= 1024, "{size}");
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_never_counts_against_the_timeout() {
    let server = Pretend::always(Say::ok().after(0.1));
    get_all(&server.builder().rate("2/s").timeout("1s").build().unwrap(), 20).await;
    assert_eq!(server.count(), 20);
}

#[tokio::test(start_paused = true)]
async fn callers_past_max_wait_fail_at_once_and_spend_nothing() {
    let server = Pretend::always(Say::ok());
    let client = server.builder().rate("1/s").max_wait("2.5s").build().unwrap();
    let mut calls = start(&client, 10);
    for error in finish(calls.split_off(3)).await.into_iter().map(Result::unwrap_err) {
        assert!(error.kind() == ErrorKind::RateLimited && error.attempts().is_empty(), "{error}");
        assert!(error.retry_after().unwrap() > secs(2.5));
    }
    assert_eq!(server.now(), secs(0.0));
    assert!(finish(calls).await.iter().all(Result::is_ok));
    assert_eq!(client.state(URL).await.unwrap().sent, 3);
}

#[tokio::test(start_paused = true)]
async fn max_wait_bounds_a_wait_of_unknown_length() {
    let server = Pretend::always(Say::ok().after(10.0));
    let mut calls =
        start(&server.builder().rate("off").concurrency(1).max_wait("200ms").build().unwrap(), 50);
    assert!(finish(calls.split_off(1)).await.iter().all(Result::is_err));
    assert_eq!((server.now(), server.count()), (secs(0.2), 1));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_call_to_a_silent_server() {
    let server = Pretend::always(Say::nothing());
    let client = server.builder().rate("off").max_retries(9).deadline("3s").build().unwrap();
    assert_eq!(client.get(URL).send().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(server.now(), secs(3.0));
    assert_eq!(client.post(URL).send().await.unwrap_err().kind(), ErrorKind::UnknownOutcome);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_the_excess() {
    let server = Pretend::always(Say::ok());
    let results = finish(start(&server.builder().rate("10/s").max_queue(20).build().unwrap(), 50)).await;
    assert!(results[..21].iter().all(Result::is_ok));
    assert!(
        results[21..]
            .iter()
            .all(|result| result.as_ref().is_err_and(|error| error.message().contains("max_queue")))
    );
}

fn limiter(rate: &str, burst: u32) -> Limiter {
    let start = Instant::now();
    Limiter::builder("test").clock(move || start.elapsed()).rate(rate).burst(burst).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_limiter_reports_its_wait_and_fails_at_once_past_a_timeout() {
    let (limiter, started) = (limiter("10/s", 2), Instant::now());
    assert_eq!(limiter.acquire().await.unwrap(), secs(0.0));
    assert!(limiter.try_acquire().await.unwrap());
    assert!(!limiter.try_acquire().await.unwrap());
    assert_eq!(limiter.acquire_timeout(secs(0.05)).await.unwrap_err().kind(), ErrorKind::RateLimited);
    assert_eq!(started.elapsed(), secs(0.0));
    assert!((secs(0.1)..secs(0.125)).contains(&limiter.acquire().await.unwrap()));
    sleep(secs(5.0)).await;
    assert_eq!(limiter.state().await.unwrap().tokens, 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_sits_out_any_hold_until_it_is_released_or_reset() {
    let limiter = limiter("10/s", 20);
    limiter.hold(secs(600.0)).await.unwrap();
    limiter.hold(secs(1.0)).await.unwrap();
    assert!(limiter.acquire().await.unwrap() >= secs(600.0));
    assert!(limiter.state().await.unwrap().tokens <= 2.1);

    limiter.hold(secs(600.0)).await.unwrap();
    let (waited, ()) = tokio::join!(limiter.acquire(), async {
        sleep(secs(0.5)).await;
        limiter.release().await.unwrap();
    });
    assert_eq!(waited.unwrap(), secs(0.5));

    limiter.hold(secs(600.0)).await.unwrap();
    limiter.reset().await.unwrap();
    let state = limiter.state().await.unwrap();
    assert_eq!((state.hold, state.tokens), (None, 20.0));
}

#[tokio::test(start_paused = true)]
async fn a_limiter_in_named_units_has_no_other_pace() {
    let limiter = limiter("100 tokens/min", 1);
    let cost = paceline::Cost::ONE.with("tokens".parse().unwrap(), 2);
    for _ in 0..50 {
        assert_eq!(limiter.acquire_with(&cost, None).await.unwrap(), secs(0.0));
    }
    assert!(limiter.acquire_with(&cost, None).await.unwrap() >= secs(60.0));
}
