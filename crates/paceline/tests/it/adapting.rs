//! Refusals that name no wait, or hide in a body, met by the real queue with its default retries.

use std::sync::{Arc, Mutex};

use paceline::ErrorKind;
use paceline_mock::{Gate, Limit};
use tokio::time::sleep;

use crate::pretend::{Pretend, Say, URL, finish, get_all, secs, start};

/// A server that gives a bare 429 past `limit` a second.
fn limited_to(limit: u64) -> Arc<Pretend> {
    let gate = Mutex::new(Gate::default().with(Limit::per_second(limit)));
    Pretend::new(move |seen| {
        if gate.lock().unwrap().arrive(seen.at).refused { Say::status(429) } else { Say::ok() }.after(0.02)
    })
}

#[tokio::test(start_paused = true)]
async fn a_hidden_limit_is_found_and_fails_no_call() {
    let server = limited_to(10);
    get_all(&server.client("auto"), 600).await;
    assert!(server.count() < 630, "{}", server.count());
    assert!((270..=310).contains(&server.between(25.0, 55.0)), "{}", server.between(25.0, 55.0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_come_at_twice_the_limit_all_succeed() {
    for rate in ["auto", "40/s"] {
        let server = limited_to(20);
        let (client, mut calls) = (server.client(rate), Vec::new());
        for _ in 0..400 {
            calls.extend(start(&client, 1));
            sleep(secs(0.025)).await;
        }
        assert!(finish(calls).await.iter().all(Result::is_ok), "{rate}");
        assert!(server.last() < 26.0, "{rate}: {}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_code_behind_a_200_is_retried_and_slows_the_host() {
    let server = Pretend::new(|seen| {
        Say::ok().body(if (20..26).contains(&seen.index) { r#"{"code":17}"# } else { r#"{"data":1}"# })
    });
    let rule = "{ json = { '/code' = 17 }, verdict = 'throttled' }";
    let results = finish(start(&server.builder().rate("10/s").rules(rule).build().unwrap(), 40)).await;

    assert!(results.iter().all(|result| result.as_ref().unwrap().text() == r#"{"data":1}"#));
    let gaps = server.gaps();
    assert!(server.count() == 46 && gaps[25] > 1.2 * gaps[10], "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn rules_make_one_body_a_hold_and_another_fatal() {
    let server = Pretend::script([
        Say::status(403).body("slow down"),
        Say::ok(),
        Say::status(403).body("forbidden"),
        Say::ok().body(r#"{"code":17}"#),
    ]);
    let rules = [
        "{ status = 403, body = 'slow down', verdict = 'throttled', wait = '20s' }",
        "{ json = { '/code' = 17 }, verdict = 'fatal' }",
    ];
    let client = server.builder().rate("off").rules(rules).build().unwrap();
    let refused = start(&client, 1);
    sleep(secs(1.0)).await;
    assert!(client.get(URL).max_wait(secs(5.0)).send().await.unwrap_err().held_until().is_some());
    assert!(finish(refused).await[0].is_ok() && server.last() >= 20.0);

    let resumed = server.now();
    for arrivals in [3, 4] {
        let error = client.get(URL).send().await.unwrap_err();
        assert_eq!((error.kind(), server.count(), server.now()), (ErrorKind::Fatal, arrivals, resumed));
    }
}
