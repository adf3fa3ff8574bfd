//! What is sent again, when, and what the breaker does about a host that keeps failing.

use std::collections::BTreeSet;
use std::sync::Mutex;

use paceline::{Body, Draft, ErrorKind, Fault, GiveUp, Method, Reply, Verdict};
use tokio::time::sleep;

use crate::pretend::{Pretend, Say, URL, finish, get_all, secs, start};

#[tokio::test(start_paused = true)]
async fn each_failure_ends_in_its_kind_after_the_right_number_of_arrivals() {
    use ErrorKind::*;
    for (method, say, kind, arrivals) in [
        (Method::GET, Say::status(404), NotFound, 1),
        (Method::GET, Say::status(403), Fatal, 1),
        (Method::GET, Say::status(501), Fatal, 1),
        (Method::GET, Say::status(500), Exhausted, 3),
        (Method::GET, Say::status(429).body("quota exceeded"), RateLimited, 3),
        (Method::GET, Say::nothing(), Timeout, 3),
        (Method::GET, Say::fault(Fault::Broken), Exhausted, 3),
        (Method::GET, Say::fault(Fault::Untrusted), Fatal, 1),
        (Method::PUT, Say::status(504), Exhausted, 3),
        (Method::POST, Say::status(504), Fatal, 1),
        (Method::POST, Say::status(503).header("retry-after", "1"), Fatal, 1),
        (Method::POST, Say::status(429), RateLimited, 3),
        (Method::POST, Say::status(408), Exhausted, 3),
        (Method::POST, Say::fault(Fault::Connect), Exhausted, 3),
        (Method::POST, Say::fault(Fault::Stale), UnknownOutcome, 1),
        (Method::PATCH, Say::nothing(), UnknownOutcome, 1),
    ] {
        let server = Pretend::always(say);
        let client = server.builder().rate("1/2s").max_retries(2).build().unwrap();
        let error =
            client.request(method.clone(), URL).header("idempotency-key", "k").send().await.unwrap_err();
        assert_eq!(
            (error.kind(), server.count(), error.attempts().len()),
            (kind, arrivals, arrivals),
            "{method}: {error}"
        );
        assert_eq!(server.most_in_any(2.0), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_marked_idempotent_is_resent_with_the_same_key() {
    let server = Pretend::script([Say::status(504), Say::fault(Fault::Broken)]);
    server.client("off").post(URL).header("idempotency-key", "k").idempotent(true).send().await.unwrap();
    assert!(
        server.count() == 3 && server.seen().iter().all(|seen| seen.head.headers["idempotency-key"] == "k")
    );
}

#[tokio::test(start_paused = true)]
async fn a_post_that_a_preset_calls_a_read_is_resent() {
    let server = Pretend::script([Say::fault(Fault::Broken)]);
    let client = server.builder().service("pubchem").build().unwrap();
    assert_eq!(client.post(format!("{URL}rest/pug/compound/name/JSON")).send().await.unwrap().attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_been_read_is_not_sent_again() {
    let server = Pretend::always(Say::status(503));
    let put = || {
        server
            .client("off")
            .put(URL)
            .body(Body::stream(futures_util::stream::iter([Ok::<_, std::io::Error>("once")])))
    };
    assert_eq!(put().send().await.unwrap_err().status().unwrap(), 503);
    assert_eq!(put().forward().await.unwrap().status(), 503);
    assert_eq!(server.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stale_connection_costs_no_retry_and_no_backoff_but_is_paced() {
    let server = Pretend::script([Say::fault(Fault::Stale)]);
    server.builder().rate("10/s").max_retries(0).build().unwrap().get(URL).send().await.unwrap();
    assert!((0.1..0.11).contains(&server.last()), "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_with_jitter_up_to_its_ceiling() {
    let mut firsts = BTreeSet::new();
    for seed in 0..50 {
        let server = Pretend::always(Say::status(503));
        fastrand::seed(seed);
        server.builder().rate("off").max_backoff("3s").build().unwrap().get(URL).send().await.unwrap_err();
        for (gap, whole) in server.gaps().into_iter().zip([1.0, 2.0, 3.0]) {
            assert!((whole / 2.0..=whole + 0.001).contains(&gap), "{:?}", server.gaps());
        }
        firsts.insert(server.times()[1]);
    }
    assert!(firsts.len() > 25);
}

#[tokio::test(start_paused = true)]
async fn max_elapsed_bounds_the_total_of_the_waits() {
    let server = Pretend::always(Say::wait("4"));
    let error = server
        .builder()
        .rate("off")
        .max_retries(9)
        .max_elapsed("10s")
        .build()
        .unwrap()
        .get(URL)
        .send()
        .await
        .unwrap_err();
    assert_eq!((error.gave_up(), server.count()), (Some(GiveUp::Elapsed), 3));
}

#[tokio::test(start_paused = true)]
async fn a_classifier_reads_the_body_and_leaves_it_readable() {
    let classifier = |reply: &Reply| match reply.body {
        b"busy" => Some(Verdict::Throttled),
        b"banned" => Some(Verdict::Fatal),
        b"explained" => Some(Verdict::Ok),
        _ => None,
    };
    let busy = Say::status(403).body("busy").header("retry-after", "5");
    let server = Pretend::script([
        Say::ok().body("busy"),
        busy,
        Say::status(404).body("explained"),
        Say::status(429).body("banned"),
    ]);
    let client = server.builder().rate("10/s").classifier(classifier).build().unwrap();
    assert_eq!(client.get(URL).send().await.unwrap().text(), "explained");
    assert!(server.gaps()[1] >= 5.0 && client.state(URL).await.unwrap().refused == 2);
    let error = client.get(URL).send().await.unwrap_err();
    assert_eq!(
        (error.kind(), &*error.response().unwrap().text(), server.count()),
        (ErrorKind::Fatal, "banned", 4)
    );
}

#[tokio::test(start_paused = true)]
async fn the_signer_runs_once_for_each_attempt_after_its_wait() {
    let server = Pretend::script([Say::wait("2")]);
    let (clock, signed) = (server.clone(), std::sync::Arc::new(Mutex::new(0)));
    let count = signed.clone();
    let signer = move |draft: &mut Draft| {
        *count.lock().unwrap() += 1;
        draft.headers.append("x-signed-at", (clock.now().as_millis() as u64).into());
        Ok(())
    };
    get_all(&server.builder().rate("1/s").signer(signer).build().unwrap(), 3).await;
    for seen in server.seen() {
        assert_eq!(
            seen.head.headers.get_all("x-signed-at").iter().collect::<Vec<_>>(),
            [&seen.at.as_millis().to_string()]
        );
    }
    assert_eq!(*signed.lock().unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn no_row_is_lost_when_a_fifth_of_requests_fail() {
    let dice = Mutex::new(fastrand::Rng::with_seed(1));
    let server = Pretend::new(move |_| {
        if dice.lock().unwrap().f64() < 0.2 { Say::status(502) } else { Say::ok() }.after(0.05)
    });
    get_all(&server.builder().rate("500/s").max_retries(8).build().unwrap(), 5000).await;
    assert!(server.between(0.0, 13.0) > 5700, "{}", server.between(0.0, 13.0));
}

#[tokio::test(start_paused = true)]
async fn the_retry_budget_thins_a_storm_and_refills() {
    // One success in five keeps the breaker shut, so only the budget stands in the way.
    let server =
        Pretend::new(
            |seen| if seen.index % 5 == 0 || seen.at > secs(500.0) { Say::ok() } else { Say::status(500) },
        );
    let client = server.client("1000/s");
    finish(start(&client, 5000)).await;
    assert!(server.between(0.0, 15.0) < 6500, "{}", server.between(0.0, 15.0));

    sleep(secs(501.0) - server.now()).await;
    get_all(&client, 200).await;
    let once = Pretend::script([Say::status(503)]);
    client.get(URL).via(once.clone()).send().await.unwrap();
    assert!(once.gaps()[0] <= 1.001);
}

#[tokio::test(start_paused = true)]
async fn an_outage_gets_one_probe_at_a_time_and_recovery_is_prompt() {
    let server = Pretend::new(|seen| {
        if (secs(1.0)..secs(9.0)).contains(&seen.at) { Say::status(503) } else { Say::ok() }.after(0.02)
    });
    get_all(&server.builder().rate("20/s").persistent(true).build().unwrap(), 200).await;
    assert!(server.between(1.0, 9.0) <= 17, "{}", server.between(1.0, 9.0));
    assert!(server.last() < 20.5, "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn a_persistent_client_loses_nothing_to_a_long_outage() {
    let server = Pretend::new(|seen| {
        if (secs(0.1)..secs(1800.0)).contains(&seen.at) { Say::fault(Fault::Connect) } else { Say::ok() }
    });
    get_all(&server.builder().rate("20/s").persistent(true).max_backoff("1h").build().unwrap(), 12).await;
    assert!(server.last() < 1817.0 && server.count() < 170, "{} by {}", server.count(), server.last());
}

#[tokio::test(start_paused = true)]
async fn a_dead_host_is_given_up_for_the_whole_queue() {
    for (answers_first, seconds) in [(false, 15.0), (true, 60.0)] {
        let server = Pretend::new(move |seen| {
            if answers_first && seen.index == 0 { Say::ok() } else { Say::fault(Fault::Connect) }
        });
        let results = finish(start(&server.client("20/s"), 200)).await;
        assert!(results[1..].iter().all(|result| result.as_ref().is_err_and(|error| error.is_outage())));
        assert!(
            results[1..]
                .iter()
                .flat_map(|result| result.as_ref().err())
                .all(|error| error.message().contains("a pretend fault"))
        );
        assert!(
            (secs(seconds)..secs(seconds + 8.0)).contains(&server.now()) && server.count() < 30,
            "{:?}",
            server.times()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn late_replies_and_cancelled_or_neutral_probes_do_not_wedge_the_breaker() {
    let failure = Say::status(503);
    let mut script = vec![Say::ok().after(0.3)];
    script.extend(vec![failure; 5]);
    script.extend([Say::nothing(), Say::status(429), Say::ok().after(1.0)]);
    let server = Pretend::script(script);
    let client = server.builder().rate("off").max_retries(0).build().unwrap();
    finish(start(&client, 6)).await;

    let probe = start(&client, 1);
    sleep(secs(0.1)).await;
    assert_eq!(server.count(), 6, "the late success must not close the breaker");
    sleep(secs(0.5)).await;
    let callers = start(&client, 50);
    sleep(secs(5.0)).await;
    assert_eq!(server.count(), 7);
    probe[0].abort();
    sleep(secs(0.9)).await;
    assert_eq!(server.count(), 9);
    assert_eq!(finish(callers).await.iter().filter(|result| result.is_ok()).count(), 49);
}

#[tokio::test(start_paused = true)]
async fn requests_that_fail_for_their_own_reasons_neither_stop_nor_stall_a_job() {
    for status in [500, 503] {
        for (is_bad, bad) in [((|n| n % 3 == 0) as fn(usize) -> bool, 34), (|n| (20..50).contains(&n), 30)] {
            let server = Pretend::new(move |seen| {
                if is_bad(seen.path()[1..].parse().unwrap()) { Say::status(status) } else { Say::ok() }
            });
            let client = server
                .builder()
                .rate("50/s")
                .adaptive(false)
                .persistent(true)
                .max_backoff("1h")
                .build()
                .unwrap();
            let results = finish(start(&client, 100)).await;
            assert_eq!(results.iter().filter(|result| result.is_err()).count(), bad);
            assert!(server.now() < secs(20.0), "{status}, {bad}: {:?}", server.now());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_uses_up_retries_only_while_nothing_else_gets_through() {
    let refusals = Mutex::new(0);
    let server = Pretend::new(move |seen| {
        let mut refusals = refusals.lock().unwrap();
        let refuse = seen.path() == "/1" && *refusals < 5;
        *refusals += u32::from(refuse);
        if refuse { Say::status(429) } else { Say::ok() }
    });
    let client =
        server.builder().rate("10/s").adaptive(false).max_retries(1).persistent(true).build().unwrap();
    let steady = client.clone();
    tokio::spawn(async move { while steady.get(URL).send().await.is_ok() {} });
    get_all(&client, 2).await;

    let wall = Pretend::always(Say::wait("1"));
    let error = wall.builder().persistent(true).build().unwrap().get(URL).send().await.unwrap_err();
    assert_eq!((error.kind(), wall.count()), (ErrorKind::RateLimited, 4));
}

#[tokio::test(start_paused = true)]
async fn forward_returns_the_final_response_whatever_its_status() {
    for (say, status, arrivals) in
        [(Say::status(404), 404, 1), (Say::status(500), 500, 4), (Say::wait("3000"), 429, 1)]
    {
        let server = Pretend::always(say.body("why"));
        let mut response = server.client("off").get(URL).forward().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.attempts(), server.count()),
            (status, arrivals, arrivals as usize)
        );
        assert_eq!(response.chunk().await.unwrap().unwrap(), "why");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_makes_way_for_another() {
    let mut script = vec![Say::status(503); 5];
    script.push(Say::status(418));
    let server = Pretend::script(script);
    let classifier = |reply: &Reply| (reply.status == 418).then(|| panic!("a fault in the caller's code"));
    let builder = server.builder().rate("off").concurrency(1).max_retries(0);
    let client = builder.classifier(classifier).build().unwrap();
    finish(start(&client, 5)).await;

    assert!(start(&client, 1).remove(0).await.unwrap_err().is_panic());
    assert!(server.gaps()[4] > 0.0, "the breaker should have been open");
    get_all(&client, 20).await;
    assert!(server.count() == 26 && server.gaps()[6..] == [0.0; 19], "{:?}", server.gaps());
}
