//! N per window means N, and no quota is left idle.

use paceline::ErrorKind;
use paceline::settings::Options;
use tokio::time::sleep;

use crate::pretend::{OTHER_URL, Pretend, Say, URL, finish, get_all, secs, start};

#[tokio::test(start_paused = true)]
async fn a_stated_rate_is_kept_and_nearly_all_used() {
    for (rate, count, window) in [
        ("1/s", 1, 1.0),
        ("5/s", 5, 1.0),
        ("50/s", 50, 1.0),
        ("1000/s", 1000, 1.0),
        ("400/min", 400, 60.0),
        ("0.5/s", 1, 2.0),
    ] {
        let server = Pretend::always(Say::ok());
        get_all(&server.client(rate), count * 5 + 1).await;
        assert!(server.most_in_any(window + 0.019) <= count, "{rate}");
        assert!(window * 5.0 / server.last() > 0.97, "{rate} took {}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn idling_earns_no_extra_sends() {
    let server = Pretend::always(Say::ok());
    let client = server.client("15/2s");
    get_all(&client, 1).await;
    sleep(secs(4.0)).await;
    get_all(&client, 60).await;
    assert_eq!(server.most_in_any(2.0), 15);
}

#[tokio::test(start_paused = true)]
async fn a_longer_window_is_spent_at_the_pace_of_the_shortest() {
    let server = Pretend::always(Say::ok());
    get_all(&server.client("20/s, 60/5s"), 240).await;
    assert_eq!((server.most_in_any(1.0), server.most_in_any(5.0), server.between(0.0, 3.1)), (20, 60, 60));
    assert!(server.last() < 18.2, "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_at_once_and_then_refills_at_the_rate() {
    let server = Pretend::always(Say::ok());
    get_all(&server.builder().rate("10/s").burst(20).build().unwrap(), 100).await;
    assert_eq!(server.between(0.0, 0.11), 20);
    assert!((8.02..8.05).contains(&server.last()), "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn an_hourly_allowance_is_not_spread_over_its_hour() {
    let server = Pretend::always(Say::ok());
    get_all(&server.client("100/h"), 101).await;
    assert_eq!(server.between(0.0, 15.0), 100);
    assert!((3600.0..3615.0).contains(&server.last()), "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn grants_keep_their_order_within_a_priority() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s");
    let calls = start(&client, 20);
    sleep(secs(0.25)).await;
    client.get(format!("{URL}urgent")).priority(1).send().await.unwrap();
    finish(calls).await;
    let mut expected: Vec<_> = (0..20).map(|n| format!("/{n}")).collect();
    expected.insert(3, "/urgent".into());
    assert_eq!(server.seen().iter().map(|seen| seen.path()).collect::<Vec<_>>(), expected);
    assert_eq!(server.most_in_any(1.0), 10);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_rate_gives_away_no_burst() {
    let server = Pretend::always(Say::ok());
    let client = server.builder().rate("10/s").burst(10).build().unwrap();
    get_all(&client, 10).await;
    client.set("burst", 1).unwrap();
    client.set("rate", "12/s").unwrap();
    get_all(&client, 12).await;
    assert_eq!(server.between(0.0, 1.0), 12);
}

#[tokio::test(start_paused = true)]
async fn queued_requests_follow_a_new_rate_at_once() {
    let server = Pretend::always(Say::ok());
    let client = server.client("1/min");
    let calls = start(&client, 11);
    sleep(secs(0.5)).await;
    client.set("rate", "10/s").unwrap();
    finish(calls).await;
    assert!(server.last() < 1.5, "{}", server.last());
    assert_eq!(client.set("share", "machine").unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn an_in_flight_cap_does_not_loosen_the_rate() {
    let server = Pretend::always(Say::ok());
    get_all(&server.builder().rate("50/s").concurrency(10).build().unwrap(), 500).await;
    assert!(server.most_in_any(1.0) <= 50);
}

#[tokio::test(start_paused = true)]
async fn slow_replies_do_not_slow_the_starts() {
    let server = Pretend::always(Say::ok().after(5.0));
    get_all(&server.client("2/s"), 10).await;
    assert!(server.last() < 4.7, "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn the_in_flight_cap_holds_through_replies_longer_than_a_lease() {
    let server = Pretend::always(Say::ok().after(9.0));
    let client = server.builder().rate("5000/h").concurrency(4).build().unwrap();
    let calls = start(&client, 100);
    sleep(secs(8.0)).await;
    assert_eq!(client.state(URL).await.unwrap().in_flight, 4);
    finish(calls).await;
    assert_eq!((server.count(), server.most_open()), (100, 4));
    assert_eq!(client.state(URL).await.unwrap().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_due_goes_at_once() {
    let server = Pretend::always(Say::ok());
    let client = server.client("2/s");
    for at in [0.0, 0.6, 1.1] {
        sleep(secs(at) - server.now()).await;
        get_all(&client, 1).await;
    }
    assert!(server.last() < 1.115, "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn one_hosts_wait_never_delays_another() {
    let server = Pretend::script([Say::wait("5")]);
    let client = server.client("10/s");
    let held = start(&client, 5);
    sleep(secs(0.1)).await;
    finish((0..10).map(|_| tokio::spawn(client.get(OTHER_URL).send()))).await;
    assert_eq!(server.between(0.1, 1.05), 10);
    finish(held).await;
}

#[tokio::test(start_paused = true)]
async fn one_host_written_in_several_ways_is_one_budget() {
    let server = Pretend::always(Say::ok());
    let client = server.client("1/s");
    for url in
        ["http://bücher.invalid/", "https://BÜCHER.invalid:443/", "http://me:pw@xn--bcher-kva.invalid./"]
    {
        client.get(url).send().await.unwrap();
    }
    assert_eq!(server.most_in_any(1.0), 1);
    client.get("http://bücher.invalid:8080/").send().await.unwrap();
    assert_eq!(server.most_in_any(1.0), 2);
}

#[tokio::test(start_paused = true)]
async fn a_bypass_skips_the_queue_but_is_counted_and_obeys_a_hold() {
    let server = Pretend::script([Say::ok(), Say::ok(), Say::ok(), Say::ok(), Say::wait("3")]);
    let client = server.client("3/s");
    for _ in 0..3 {
        client.get(URL).bypass(true).send().await.unwrap();
    }
    get_all(&client, 1).await;
    client.get(URL).bypass(true).send().await.unwrap();
    let gaps = server.gaps();
    assert!(gaps[..2] == [0.0, 0.0] && gaps[2] >= 1.0 && gaps[3] == 0.0 && gaps[4] >= 3.0, "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unusually_late_reply_costs_a_slot_and_a_slow_server_does_not() {
    let stalled = Pretend::new(|seen| Say::ok().after(if seen.index == 10 { 0.3 } else { 0.02 }));
    let slow = Pretend::new(|seen| Say::ok().after(0.5 + (seen.index * 7 % 25) as f64 / 10.0));
    tokio::join!(async { get_all(&stalled.client("10/s"), 200).await }, async {
        get_all(&slow.client("10/s"), 200).await
    });
    assert_eq!(stalled.gaps().iter().filter(|gap| **gap > 0.19).count(), 1);
    assert!(19.9 / slow.last() > 0.96, "{}", slow.last());
}

#[tokio::test(start_paused = true)]
async fn two_queues_that_share_an_in_flight_cap_keep_it_nearly_full() {
    let server = Pretend::always(Say::ok().after(0.05));
    let one = server.builder().rate("off").concurrency(8).build().unwrap();
    // Like another process, it has a queue of its own and hears of free places only from the store.
    let other = one.variant(&Options::default()).unwrap();
    tokio::join!(get_all(&one, 800), get_all(&other, 800));
    assert_eq!(server.most_open(), 8);
    assert!(1600.0 / server.now().as_secs_f64() > 150.0, "{:?}", server.now());
}
