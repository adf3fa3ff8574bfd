//! Clients and limiters that borrow another's budget.

use std::time::Duration;

use paceline::settings::Options;
use paceline::{Limiter, Url, redact};
use paceline_mock::{Answer, Server};

use crate::support::client;

fn change(name: &str, value: &str) -> Options {
    let mut options = Options::default();
    options.set(name, value).unwrap();
    options
}

fn private_limiter() -> Limiter {
    Limiter::builder("work").share("client").rate("off").build().unwrap()
}

#[tokio::test]
async fn a_variant_of_a_client_has_its_own_settings_and_the_same_private_budget() {
    let (server, client) = (Server::start(), client());
    let variant = client.variant(&change("user_agent", "other")).unwrap();
    variant.get(server.url("/")).send().await.unwrap();
    assert_eq!(variant.settings(server.url("/")).unwrap().user_agent, "other");
    assert_ne!(client.settings(server.url("/")).unwrap().user_agent, "other");
    assert_eq!(client.state(server.url("/")).await.unwrap().sent, 1);
}

#[tokio::test]
async fn a_variant_of_a_limiter_measures_its_own_rate_against_the_same_turns() {
    let limiter = private_limiter();
    let slow = limiter.variant(&change("rate", "1/30min")).unwrap();
    limiter.acquire().await.unwrap();
    assert!(!slow.try_acquire().await.unwrap());
    assert!(limiter.try_acquire().await.unwrap());
    assert!(limiter.variant(&change("share", "process")).is_err());
}

#[tokio::test]
async fn a_request_spends_its_limiters_budget_until_it_leaves_the_origin() {
    let (other, client, limiter) = (Server::start(), client(), private_limiter());
    let first = Server::builder().script([Answer::status(302).header("location", other.url("/"))]).start();
    client.get(first.url("/")).paced_by(&limiter).send().await.unwrap();
    assert_eq!(limiter.state().await.unwrap().sent, 1);
    assert_eq!(client.state(first.url("/")).await.unwrap().sent, 0);
    assert_eq!(client.state(other.url("/")).await.unwrap().sent, 1);

    limiter.hold(Duration::from_secs(3600)).await.unwrap();
    let refusal = client.get(first.url("/")).paced_by(&limiter).send().await.unwrap_err();
    assert!(refusal.held_until().is_some());
    assert_eq!(first.count(), 1);
}

#[test]
fn only_harmless_headers_may_follow_to_another_origin() {
    let [here, there] = ["https://a.example/", "https://b.example/"].map(|url| Url::parse(url).unwrap());
    assert!(redact::may_follow("X-Key", &here, &here) && redact::may_follow("Accept", &here, &there));
    assert!(!redact::may_follow("X-Key", &here, &there));
}
