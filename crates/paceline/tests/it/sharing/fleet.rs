//! Redis: round trips, outages, and each way of deploying it.

use std::time::Instant;

use futures_util::future::join_all;
use paceline::{ErrorKind, Limiter, LimiterBuilder};
use paceline_mock::{Answer, Redis, Server};

use super::{AGES, HOUR, Place, drain, eventually, held_for};
use crate::support::ms;

fn daily(place: &Place, allowance: u64) -> Limiter {
    place.limiter(&format!("{allowance}/day")).burst(allowance).build().unwrap()
}

#[tokio::test]
async fn an_uncontended_admission_is_one_round_trip() {
    let place = Place::redis();
    let limiter = daily(&place, 1000);
    limiter.acquire().await.unwrap();
    // A reply that a busy machine holds up is followed by a correction, so not every one need be alone.
    eventually(async || {
        let before = place.redis[0].scripts_run();
        limiter.acquire().await.unwrap();
        place.redis[0].scripts_run() == before + 1
    })
    .await;
}

#[tokio::test]
async fn a_fast_queue_takes_runs_of_slots_and_gives_back_what_it_leaves() {
    let place = Place::redis();
    let limiter = place.limiter("1000000/s, 100000/day").build().unwrap();
    for _ in 0..5000 {
        limiter.acquire().await.unwrap();
    }
    assert!(place.redis[0].scripts_run() < 2500);
    let observer = place.limiter("off").build().unwrap();
    eventually(async || observer.state().await.unwrap().windows[1].used == 5000).await;
}

#[tokio::test]
async fn runs_of_slots_stay_within_the_rate_and_everyone_gets_some() {
    let place = Place::redis();
    let limiters = [(); 4].map(|()| place.limiter("2000/s").build().unwrap());
    let started = Instant::now();
    let take = async |limiter: &Limiter| {
        for _ in 0..1001 {
            limiter.acquire_timeout(AGES).await.unwrap();
        }
    };
    join_all(limiters.iter().map(take)).await;
    assert!(started.elapsed() >= ms(2000));
}

#[tokio::test]
async fn a_refusal_voids_the_slots_in_hand() {
    let place = Place::redis();
    let answers = std::iter::repeat_n(Answer::ok(), 300).chain([Answer::retry_after(3000)]);
    let server = Server::builder().script(answers).start();
    let client = place.client().rate("off").build().unwrap();
    while client.get(server.url("/")).send().await.is_ok() {}
    assert!(client.get(server.url("/")).send().await.unwrap_err().held_until().is_some());
    assert_eq!(server.count(), 301);
}

#[tokio::test]
async fn keys_expire_but_not_before_a_hold_ends() {
    let place = Place::redis();
    let limiter = place.limiter("5/s").build().unwrap();
    let life = || {
        let key = place.redis[0].command(&["KEYS", "*"]);
        place.redis[0].command(&["TTL", &key]).parse::<i64>().unwrap()
    };
    limiter.acquire().await.unwrap();
    assert!((1..700).contains(&life()));
    limiter.hold(5 * HOUR).await.unwrap();
    assert!(life() > 5 * 3600);
}

#[tokio::test]
async fn keys_that_are_deleted_or_garbled_are_rebuilt_by_those_who_remember() {
    let place = Place::redis();
    let (stale, current, redis) = (daily(&place, 10), daily(&place, 10), &place.redis[0]);
    stale.acquire().await.unwrap();
    assert_eq!(drain(&current).await, 9);
    let key = redis.command(&["KEYS", "*"]);
    let harms: [&[&str]; 3] =
        [&["FLUSHALL"], &["HSET", &key, "stamp", "x"], &["HSET", &key, "0", "x", "stamp", &"x".repeat(32)]];
    for harm in harms {
        redis.command(harm);
        redis.command(&["SCRIPT", "FLUSH"]);
        stale.state().await.unwrap();
        assert_eq!((drain(&current).await, drain(&daily(&place, 10)).await), (0, 0), "{harm:?}");
    }
}

#[tokio::test]
async fn the_first_to_restore_a_lost_record_waits_for_those_who_know_more() {
    let place = Place::redis();
    let (stale, current) = (daily(&place, 10), daily(&place, 10));
    stale.acquire().await.unwrap();
    assert_eq!(drain(&current).await, 9);
    place.redis[0].command(&["FLUSHALL"]);
    assert!(!stale.try_acquire().await.unwrap());
    current.state().await.unwrap();
    assert_eq!(stale.acquire_timeout(AGES).await.unwrap_err().kind(), ErrorKind::RateLimited);
}

#[tokio::test]
async fn what_a_newcomer_sent_after_a_loss_adds_to_the_restored_count_once() {
    let place = Place::redis();
    let old = [daily(&place, 10), daily(&place, 10)];
    for limiter in [&old[0], &old[1], &old[0]] {
        limiter.acquire().await.unwrap();
    }
    old[1].state().await.unwrap();
    place.redis[0].command(&["FLUSHALL"]);
    let newcomer = daily(&place, 10);
    newcomer.acquire().await.unwrap();
    for limiter in old.iter().chain([&newcomer]) {
        assert_eq!(limiter.state().await.unwrap().windows[0].used, 4);
    }
}

#[tokio::test]
async fn an_outage_is_named_and_when_redis_returns_empty_the_limit_still_holds() {
    let mut place = Place::redis();
    let limiter = daily(&place, 3);
    limiter.acquire().await.unwrap();
    place.redis[0].stop();
    let error = limiter.acquire_timeout(ms(600)).await.unwrap_err();
    assert!(error.is_outage() && error.message().contains(&place.redis[0].address()), "{error}");

    let waiter = limiter.clone();
    let waiting = tokio::spawn(async move { waiter.acquire().await });
    tokio::time::sleep(ms(300)).await;
    place.redis[0].restart();
    waiting.await.unwrap().unwrap();
    assert_eq!(drain(&daily(&place, 3)).await, 1);
}

#[tokio::test]
async fn a_refusal_met_during_an_outage_reaches_the_others_after_it() {
    let mut place = Place::redis();
    let server = Server::builder().always(Answer::retry_after(3000)).start();
    place.redis[0].stop();
    let client = place.client().fallback_rate("100/s").build().unwrap();
    for _ in 0..2 {
        assert_eq!(client.get(server.url("/")).send().await.unwrap_err().kind(), ErrorKind::RateLimited);
    }
    assert_eq!(server.count(), 1);
    place.redis[0].restart();
    let other = daily(&place, 1);
    eventually(async || held_for(&other).await > 2900 * ms(1000)).await;
}

#[tokio::test]
async fn the_fallback_rate_and_the_budgets_own_limit_both_hold_in_an_outage() {
    let mut place = Place::redis();
    let limiter = place.limiter("6/day").burst(6).fallback_rate("10/s").build().unwrap();
    limiter.acquire().await.unwrap();
    place.redis[0].stop();
    let started = Instant::now();
    for _ in 0..5 {
        limiter.acquire_timeout(AGES).await.unwrap();
    }
    assert!(started.elapsed() >= ms(400));
    assert_eq!(limiter.acquire_timeout(AGES).await.unwrap_err().kind(), ErrorKind::RateLimited);
    place.redis[0].restart();
    let other = daily(&place, 6);
    eventually(async || other.state().await.unwrap().sent == 6).await;
}

#[tokio::test]
async fn sends_at_the_fallback_rate_add_up_when_redis_returns() {
    let mut place = Place::redis();
    let limiters =
        [(); 3].map(|()| place.limiter("20/day").burst(20).fallback_rate("1000/s").build().unwrap());
    limiters[0].acquire().await.unwrap();
    for limiter in &limiters {
        limiter.state().await.unwrap();
    }
    place.redis[0].stop();
    for (limiter, sends) in limiters.iter().zip([2, 3, 4]) {
        for _ in 0..sends {
            limiter.acquire_timeout(AGES).await.unwrap();
        }
    }
    place.redis[0].restart();
    for limiter in &limiters {
        eventually(async || limiter.state().await.is_ok()).await;
    }
    assert_eq!(daily(&place, 20).state().await.unwrap().windows[0].used, 1 + 2 + 3 + 4);
}

#[tokio::test]
async fn a_redis_that_is_blocked_for_a_while_is_waited_for() {
    let place = Place::redis();
    let limiter = daily(&place, 100);
    limiter.acquire().await.unwrap();
    place.redis[0].command(&["CLIENT", "PAUSE", "3000"]);
    limiter.acquire_timeout(AGES).await.unwrap();
}

#[tokio::test]
async fn a_caller_stops_waiting_for_a_silent_redis_when_its_patience_ends() {
    let place = Place::redis();
    let limiter = daily(&place, 100);
    limiter.acquire().await.unwrap();
    place.redis[0].command(&["CLIENT", "PAUSE", "600000"]);
    let error = limiter.acquire_timeout(ms(100)).await.unwrap_err();
    assert!(error.is_outage() && error.message().contains("has not answered"), "{error}");
}

#[tokio::test]
async fn a_connection_closed_for_idling_is_no_outage() {
    let place = Place::redis();
    let limiter = daily(&place, 2);
    limiter.acquire().await.unwrap();
    place.redis[0].command(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert!(limiter.try_acquire().await.unwrap());
}

#[test]
fn a_limiter_outlives_the_runtimes_that_use_it() {
    let place = Place::redis();
    let limiter = daily(&place, 3);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let taken = [(); 4].map(|()| runtime().block_on(limiter.try_acquire()).unwrap());
    assert_eq!(taken, [true, true, true, false]);
}

#[tokio::test]
async fn a_password_is_used_and_never_shown() {
    let redis = Redis::with_config("requirepass SECRET@/");
    let try_with = async |user: &str| {
        let share = format!("redis://{user}{}/2", redis.address());
        Limiter::builder("a").share(share).build()?.acquire().await
    };
    try_with(":SECRET%40%2F@").await.unwrap();
    for user in ["", ":SECRET@", ":SECRET@/@", ":SECRET?@", ":SECRET#@"] {
        let error = try_with(user).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && !format!("{error:?}").contains("SECRET"), "{error:?}");
    }
}

#[test]
fn a_url_that_cannot_work_is_refused_with_the_reason() {
    for (url, reason) in [
        ("redis://a,b", "redis+cluster"),
        ("redis://a:port", "write it like"),
        ("redis://a/x", "write it like"),
        ("redis://a?timeout=1", "only options"),
        ("redis+cluster://a,b/1", "no numbered databases"),
        ("redis+sentinel://a,b", "name the primary"),
    ] {
        let error = Limiter::builder("a").share(url).build().unwrap_err();
        assert!(error.message().contains(reason), "{url}: {error}");
    }
}

#[tokio::test]
async fn a_cluster_keeps_two_windows_a_hold_and_a_credential_whatever_the_name() {
    let nodes = Redis::cluster();
    let place =
        Place::at(format!("redis+cluster://{},{}", nodes[0].address(), nodes[1].address()), nodes.into());
    let server = Server::start();
    for index in 0..12 {
        let name = format!("{{{index}}}{{}}");
        let client = place.client().budget(&name).rate("100/s, 1/day").max_wait(AGES).build().unwrap();
        let get = async || client.get(server.url("/")).header("x-api-key", "key").send().await;
        get().await.unwrap();
        assert_eq!(get().await.unwrap_err().kind(), ErrorKind::RateLimited);
        LimiterBuilder::from_config(name, place.config()).build().unwrap().hold(HOUR).await.unwrap();
    }
    assert!(place.redis.iter().all(|node| node.command(&["DBSIZE"]) != "0"));
    let all = place.budgets().list(None).await.unwrap();
    assert_eq!(all.iter().filter(|budget| budget.state.hold.is_some()).count(), 24);
}

#[tokio::test]
async fn work_follows_a_sentinels_failover_and_the_limit_holds() {
    let primary = Redis::start();
    let (replica, sentinel) = (primary.replica(), primary.sentinel("main"));
    sentinel.wait_until(&["SENTINEL", "REPLICAS", "main"], "master-link-status\nok");
    let mut place = Place::at(
        format!("redis+sentinel://{}/main/1", sentinel.address()),
        vec![primary, replica, sentinel],
    );
    let limiter = daily(&place, 3);
    limiter.acquire().await.unwrap();
    place.redis[0].stop();
    limiter.acquire_timeout(AGES).await.unwrap();
    assert_eq!(drain(&daily(&place, 3)).await, 1);
    assert_eq!(place.redis[1].command(&["-n", "1", "DBSIZE"]), "1");
}
