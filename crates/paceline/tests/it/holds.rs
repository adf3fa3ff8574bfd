//! A wait that a server names binds everyone.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use paceline::ErrorKind;
use paceline::settings::Options;
use tokio::time::sleep;

use crate::pretend::{Pretend, Say, URL, finish, get_all, secs, start};

#[tokio::test(start_paused = true)]
async fn a_named_wait_is_sat_out_in_every_form() {
    let date = "Tue, 03 Mar 2026 12:00:38 GMT";
    for (value, seconds) in [
        ("2", 2.0),
        ("0.503", 0.503),
        ("60", 60.0),
        ("Tue, 03 Mar 2026 12:00:40 GMT", 2.0),
        ("Tuesday, 03-Mar-26 12:00:40 GMT", 2.0),
        ("Tue Mar  3 12:00:40 2026", 2.0),
    ] {
        let server = Pretend::script([Say::wait(value).header("date", date)]);
        let response = server.builder().build().unwrap().get(URL).send().await.unwrap();
        assert_eq!(response.attempts(), 2);
        assert!((seconds..seconds + 0.21).contains(&server.last()), "{value}: {}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn a_junk_wait_means_ordinary_backoff() {
    for value in ["inf", "1e400", "nan", "-1", "", "bientôt"] {
        let server = Pretend::script([Say::wait(value)]);
        server.client("off").get(URL).send().await.unwrap();
        assert!((0.5..=1.001).contains(&server.last()), "{value}: {}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn an_absurd_wait_fails_at_once_and_says_how_to_clear_it() {
    for value in ["9999999999".to_owned(), "9".repeat(40)] {
        let server = Pretend::always(Say::wait(&value));
        let client = server.client("off");
        let error = client.get(URL).send().await.unwrap_err();
        assert_eq!((error.kind(), server.count(), server.now()), (ErrorKind::RateLimited, 1, secs(0.0)));
        assert!(error.to_string().contains("paceline release a.invalid"), "{error}");
        assert_eq!(client.state(URL).await.unwrap().hold.unwrap().0, Duration::from_secs(24 * 3600));
    }
}

#[tokio::test(start_paused = true)]
async fn queued_requests_are_silent_during_a_hold_and_no_burst_follows_it() {
    for burst in [1, 5] {
        let server = Pretend::new(|seen| if seen.index == 6 { Say::wait("2") } else { Say::ok() });
        get_all(&server.builder().rate("5/s").burst(burst).adaptive(false).build().unwrap(), 20).await;
        let gaps = server.gaps();
        assert!((2.0..2.21).contains(&gaps[6]), "{gaps:?}");
        assert!(paceline_mock::most_in_any(&server.times()[7..], secs(0.8)) <= 5, "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_hold_never_replaces_a_longer_one() {
    let server = Pretend::script([Say::wait("30").after(0.1), Say::wait("1").after(0.2)]);
    get_all(&server.client("off"), 2).await;
    assert_eq!((server.between(0.0, 30.1), server.count()), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_hold_past_the_callers_patience_fails_the_whole_queue_without_a_request() {
    let server = Pretend::script([Say::wait("3000")]);
    let results = finish(start(&server.builder().rate("5/s").max_backoff("2s").build().unwrap(), 120)).await;
    assert!(server.count() == 1 && server.now() < secs(0.3));
    for error in results.into_iter().map(Result::unwrap_err) {
        let left = error.held_until().unwrap().duration_since(SystemTime::now()).unwrap();
        assert!(error.kind() == ErrorKind::RateLimited && left > secs(2900.0), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_impatient_follower_fails_at_once_behind_a_patient_head() {
    let server = Pretend::script([Say::wait("30").after(0.05)]);
    let client = server.client("5/s");
    let patient = start(&client, 2);
    let error = tokio::spawn(client.get(URL).max_wait(secs(10.0)).send()).await.unwrap().unwrap_err();
    assert!(error.held_until().is_some() && server.now() < secs(0.3), "{error} at {:?}", server.now());
    assert!(finish(patient).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_fails_at_once_and_carries_the_wait() {
    let server = Pretend::always(Say::wait("3600"));
    let client = server.builder().max_backoff("2h").build().unwrap();
    let error = client.get(URL).deadline(secs(5.0)).send().await.unwrap_err();
    assert_eq!((error.retry_after(), server.count(), server.now()), (Some(secs(3600.0)), 1, secs(0.0)));
    assert_eq!(error.status().unwrap(), 429);
}

#[tokio::test(start_paused = true)]
async fn the_stated_pace_holds_whatever_the_header_does() {
    let server =
        Pretend::script([Say::wait("0"), Say::status(429), Say::wait("soon"), Say::ok(), Say::wait("1")]);
    get_all(&server.client("5/s"), 20).await;
    assert_eq!(server.count(), 24);
    assert!(server.most_in_any(1.0) <= 5);
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_retries_still_leaves_the_hold_for_the_next() {
    let server = Pretend::script([Say::wait("1")]);
    let client = server.builder().rate("off").max_retries(0).build().unwrap();
    assert_eq!(client.get(URL).send().await.unwrap_err().kind(), ErrorKind::RateLimited);
    client.get(URL).send().await.unwrap();
    assert!(server.last() >= 1.0);
}

#[tokio::test(start_paused = true)]
async fn throttle_hold_stops_everyone_after_a_bare_refusal() {
    let server = Pretend::script([Say::status(429)]);
    get_all(&server.builder().rate("10/s").throttle_hold("7s").build().unwrap(), 5).await;
    assert_eq!(server.between(0.0, 7.0), 1);
}

#[tokio::test(start_paused = true)]
async fn clients_that_share_nothing_return_spread_out_and_never_early() {
    let server = Pretend::script(vec![Say::wait("2"); 30]);
    finish((0..30).map(|_| tokio::spawn(server.client("off").get(URL).send()))).await;
    let returns: BTreeSet<_> = server.times()[30..].iter().copied().collect();
    assert!(*returns.first().unwrap() >= secs(2.0) && returns.len() > 15, "{returns:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reset_time_is_never_undercut_by_jitter() {
    for _ in 0..100 {
        let spent = Say::status(429).header("x-ratelimit-remaining", "0").header("x-ratelimit-reset", "3");
        let server = Pretend::script([spent]);
        server.builder().build().unwrap().get(URL).send().await.unwrap();
        assert!((3.0..4.5).contains(&server.last()), "{}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_outlasts_the_eviction_of_its_host_and_binds_a_rebuilt_client() {
    let server = Pretend::script([Say::wait("5")]);
    let client = server.builder().rate("off").max_retries(0).build().unwrap();
    client.get(URL).send().await.unwrap_err();
    for host in 0..5000 {
        client.get(format!("http://{host}.invalid/")).send().await.unwrap();
    }
    let rebuilt = client.variant(&Options::default()).unwrap();
    finish([&client, &rebuilt].map(|client| tokio::spawn(client.get(URL).send()))).await;
    assert_eq!((server.between(0.0, 5.0), server.count()), (5001, 5003));
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_ended_during_a_suspend_frees_its_waiters_at_the_stated_pace() {
    let server = Pretend::script([Say::wait("3600")]);
    // The store's clock runs on while the machine sleeps, and timers do not.
    let (timers, slept) = (server.clone(), Arc::new(OnceLock::new()));
    let suspended = slept.clone();
    let clock = move || timers.now() + suspended.get().copied().unwrap_or_default();
    let calls = start(&server.builder().clock(clock).rate("5/s").max_backoff("2h").build().unwrap(), 20);
    sleep(secs(10.0)).await;
    slept.set(secs(36_000.0)).unwrap();

    assert!(finish(calls).await.iter().all(Result::is_ok));
    assert_eq!((server.between(0.0, 10.0), server.most_in_any(1.0)), (1, 5));
    assert!(server.last() < 20.0, "{}", server.last());
}
