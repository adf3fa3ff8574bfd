//! `paceline status`, `hold`, `release` and `reset`.

use paceline_mock::{Answer, Redis, Server};
use serde_json::{Value, json};

use crate::command::Home;

fn status(home: &Home, more: &[&str]) -> Value {
    let text = home.run(&[&["status", "--json"], more].concat()).succeeded();
    serde_json::from_str::<Value>(&text).unwrap()["budgets"].take()
}

#[test]
fn status_shows_what_other_processes_have_sent() {
    let (home, server) = (Home::new(), Server::start());
    assert_eq!(home.run(&["status"]).succeeded(), "no budgets found\n");
    for _ in 0..2 {
        home.run(&["get", &server.url("/"), "--rate", "20/s", "--rate", "100/day"]).succeeded();
    }
    let budget = &status(&home, &[])[0];
    let shown = ["name", "limit", "sent", "in_flight", "hold"].map(|field| &budget[field]);
    assert_eq!(json!(shown), json!([server.address().to_string(), "20/s", 2, 0, null]));
    let table = home.run(&["status"]).succeeded();
    assert!(table.starts_with("BUDGET") && table.contains("20/s, 2 of 100/day"), "{table}");
}

#[test]
fn a_stored_hold_says_how_to_clear_it_and_that_works() {
    let (home, server) = (Home::new(), Server::builder().script([Answer::retry_after(3000)]).start());
    let (url, host) = (server.url("/"), server.address().to_string());
    let get = || home.run(&["get", &url, "-H", "Authorization: Bearer SECRET"]);
    get();
    get().failed(1, &format!("`paceline release {host}`"));
    assert_eq!((server.count(), &status(&home, &[&host])[1]["hold"]["cause"]), (1, &json!("server")));

    assert!(home.run(&["release", &host]).succeeded().starts_with(&format!("released {host} (key ")));
    get().succeeded();
    assert_eq!(home.run(&["release"]).succeeded(), "nothing was on hold\n");
}

#[test]
fn a_hold_is_capped_binds_one_host_and_goes_with_a_reset() {
    let (home, held, free) = (Home::new(), Server::start(), Server::start());
    let said = home.run(&["hold", &held.url("/any"), "30d", "--max-hold", "90.5m"]).succeeded();
    assert!(said.starts_with(&format!("{} is on hold for 1h", held.address())), "{said}");
    home.run(&["get", &held.url("/")]).failed(1, "set by hand");
    home.run(&["get", &free.url("/")]).succeeded();
    assert_eq!(home.run(&["reset", "other.example"]).succeeded(), "no budgets found\n");
    assert_eq!(home.run(&["reset"]).succeeded().lines().count(), 2);
    home.run(&["get", &held.url("/")]).succeeded();
    assert_eq!(held.count(), 1);
}

#[test]
fn a_host_is_found_however_it_is_written() {
    let home = Home::new();
    home.run(&["hold", "https://user:SECRET@API.Example.org.:443/v1?key=SECRET", "1h"]).succeeded();
    assert_eq!(status(&home, &["api.example.org"])[0]["name"], "api.example.org");
    assert_eq!(status(&home, &["api.example.org:8443"]), json!([]));
}

#[test]
fn bad_usage_is_explained() {
    let home = Home::new();
    home.run(&["hold", "a.example", "soon"]).failed(2, "soon");
    home.run(&["hold", "a.example", "0s"]).failed(2, "paceline release");
    home.run(&["hold", "", "1s"]).failed(2, "name");
    home.run(&["status", "--watch"]).failed(2, "needs a terminal");
}

#[test]
fn a_redis_that_is_down_is_named_and_warned_of_once() {
    let (home, mut redis, server) = (Home::new(), Redis::start(), Server::start());
    let share = redis.url().replace("://", "://:SECRET@");
    redis.stop();
    home.run(&["status", "--share", &share]).failed(1, &redis.address());
    let waited = home.run(&["get", &server.url("/"), "--share", &share, "--max-wait", "1.5s"]);
    waited.failed(1, &redis.address());
    assert_eq!((waited.stderr.matches("WARN").count(), server.count()), (1, 0), "{waited:?}");
}

#[test]
fn redis_over_tls_needs_a_trusted_certificate() {
    let (home, authority) = (Home::new(), Server::builder().tls().start());
    let ((_redis, share), roots) = (Redis::with_tls(&authority), authority.ca_file());
    let hold = ["hold", "mail", "1h", "--share", &share];
    home.run(&hold).failed(1, "certificate");
    home.run_with(&[("SSL_CERT_FILE", roots.to_str().unwrap())], &hold).succeeded();
}

#[test]
fn a_redis_that_is_blocked_for_three_seconds_costs_one_warning_at_most() {
    let (home, redis, server) = (Home::new(), Redis::start(), Server::start());
    redis.command(&["CLIENT", "PAUSE", "3000"]);
    let ran = home.run(&["get", &server.url("/"), "--share", &redis.url()]);
    assert!(ran.status == Some(0) && ran.stderr.matches("WARN").count() <= 1, "{ran:?}");
    assert_eq!(server.count(), 1);
}
