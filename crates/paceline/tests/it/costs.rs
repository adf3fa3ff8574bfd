//! Weights, named units, and budgets that are split or joined.

use paceline::ErrorKind;
use tokio::time::sleep;

use crate::pretend::{OTHER_URL, Pretend, Say, URL, finish, secs};

#[tokio::test(start_paused = true)]
async fn weighted_requests_stay_within_the_window() {
    let server = Pretend::always(Say::ok());
    let client = server.client("1200/2s");
    finish((0..601).map(|_| tokio::spawn(client.get(URL).cost(10).send()))).await;
    assert!(server.most_in_any(2.0) <= 120);
    assert!(10.0 / server.last() > 0.95, "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn a_costly_request_is_not_starved_by_cheap_ones() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s");
    let cheap = client.clone();
    tokio::spawn(async move { while cheap.get(URL).send().await.is_ok() {} });
    sleep(secs(3.0)).await;
    client.get(URL).cost(10).send().await.unwrap();
    assert!(server.now() < secs(4.2), "{:?}", server.now());
}

#[tokio::test(start_paused = true)]
async fn units_are_taken_together_or_not_at_all() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s, 1000 tokens/s");
    client.get(URL).cost_in("tokens", 1000).send().await.unwrap();
    let waiting = tokio::spawn(client.get(URL).cost_in("tokens", 1).send());
    sleep(secs(0.9)).await;
    let used: Vec<_> = client.state(URL).await.unwrap().windows.iter().map(|window| window.used).collect();
    assert_eq!(used, [1, 1000]);
    finish([waiting]).await;
    assert!((1.0..1.03).contains(&server.last()), "{}", server.last());
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_can_never_fit_fails_at_once() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s, 100 tokens/min");
    for request in [client.get(URL).cost(11), client.get(URL).cost_in("tokens", 101)] {
        let error = request.send().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.message().contains("can never be sent"),
            "{error}"
        );
    }
    assert_eq!((server.count(), server.now()), (0, secs(0.0)));
}

#[tokio::test(start_paused = true)]
async fn a_reservation_is_settled_from_the_response() {
    for (body, second_goes) in
        [(r#"{"usage":{"total_tokens":100}}"#, 2.0..2.01), (r#"{"usage":{"total_tokens":900}}"#, 60.0..60.1)]
    {
        let server =
            Pretend::always(Say::ok().header("content-type", "application/json").body(body).after(2.0));
        let client = server.builder().service("openai").rate("10/s, 1000 tokens/min").build().unwrap();
        finish((0..2).map(|_| tokio::spawn(client.post(URL).cost_in("tokens", 800).send()))).await;
        assert!(second_goes.contains(&server.last()), "{}", server.last());
    }
}

#[tokio::test(start_paused = true)]
async fn budgets_split_by_path_or_header_and_join_by_name() {
    let server = Pretend::always(Say::ok());
    let client =
        server.builder().rate("1/s").split_by_path("/search").split_by_header("x-tenant").build().unwrap();
    for request in [
        client.get(URL),
        client.get(format!("{URL}search/x")),
        client.get(URL).header("x-tenant", "a"),
        client.get(URL).header("x-tenant", "b"),
    ] {
        request.send().await.unwrap();
    }
    assert_eq!(server.last(), 0.0);
    client.get(URL).header("x-tenant", "b").send().await.unwrap();
    assert!(server.last() >= 1.0);

    let joined = Pretend::always(Say::ok());
    let client = joined.builder().rate("1/s").budget("both").build().unwrap();
    finish([URL, OTHER_URL, URL, OTHER_URL].map(|url| tokio::spawn(client.get(url).send()))).await;
    assert_eq!(joined.most_in_any(1.0), 1);
}

#[tokio::test(start_paused = true)]
async fn one_spent_key_does_not_block_another_but_they_share_the_stated_rate() {
    let server = Pretend::script([Say::wait("3000")]);
    let client = server.client("2/s");
    client.get(URL).bearer_auth("spent").send().await.unwrap_err();
    let others =
        [client.get(URL).bearer_auth("fresh"), client.get(URL).header("x-api-key", "third"), client.get(URL)];
    assert!(finish(others.map(|request| tokio::spawn(request.send()))).await.iter().all(Result::is_ok));
    assert!(client.get(URL).bearer_auth("spent").send().await.unwrap_err().held_until().is_some());
    assert_eq!((server.count(), server.most_in_any(1.0)), (4, 2));
}

#[tokio::test(start_paused = true)]
async fn signatures_do_not_split_a_hold_nor_do_keys_where_the_limit_is_by_address() {
    for (per_credential, scheme) in [(true, "AWS4-HMAC-SHA256"), (false, "Bearer")] {
        let server = Pretend::script([Say::wait("3000")]);
        let client = server.builder().rate("off").per_credential(per_credential).build().unwrap();
        for secret in ["one", "two"] {
            client.get(URL).header("authorization", format!("{scheme} {secret}")).send().await.unwrap_err();
        }
        assert_eq!(server.count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_share_a_rate_take_turns() {
    let server = Pretend::always(Say::ok());
    let client = server.client("10/s");
    let calls = ["a", "b", "c"].into_iter().flat_map(|key| std::iter::repeat_n(key, 30));
    finish(calls.map(|key| tokio::spawn(client.get(format!("{URL}{key}")).bearer_auth(key).send()))).await;
    for key in ["/a", "/b", "/c"] {
        let early = server.seen()[..45].iter().filter(|seen| seen.path() == key).count();
        assert!((14..=16).contains(&early), "{key} had {early}");
    }
    assert!(8.9 / server.last() > 0.97, "{}", server.last());
}
