//! Requests and responses at the stated limits, and just past them.

use paceline::{ErrorKind, RequestBuilder};
use paceline_mock::{Answer, Server};
use serde_json::Value;

use crate::pretend::{Pretend, Say, URL};
use crate::support::client;

fn with_lines(request: RequestBuilder, lines: usize) -> RequestBuilder {
    (0..lines).fold(request, |request, line| request.header(format!("x-{line}"), "1"))
}

#[tokio::test(start_paused = true)]
async fn a_request_past_a_limit_is_refused_before_it_spends_a_turn() {
    let server = Pretend::always(Say::ok());
    let client = server.client("off");
    let long_url = |length| client.get(format!("{URL}{}", "x".repeat(length)));
    let large_header = |size| client.get(URL).header("cookie", "x".repeat(size));
    for (request, saying) in [
        (with_lines(client.get(URL), 1001), "more than 1000 header lines"),
        (with_lines(client.get(URL), 40_000), "more than 1000 header lines"),
        (large_header(256 << 10), "more than 256 KiB"),
        (long_url(65_000), "longer than 65000 bytes"),
    ] {
        let error = request.send().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.message().contains(saying),
            "{}",
            error.message()
        );
        assert!(error.to_string().len() < 200);
    }
    assert_eq!(client.state(URL).await.unwrap().sent, 0);

    for request in [with_lines(client.get(URL), 1000), large_header(255 << 10), long_url(65_000 - URL.len())]
    {
        request.send().await.unwrap();
    }
    assert_eq!(server.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_clients_own_headers_count_towards_the_limit() {
    let server = Pretend::always(Say::ok());
    let with_own =
        |lines| (0..lines).fold(server.builder(), |own, line| own.header(format!("y-{line}"), "1"));
    assert!(with_own(40_000).build().unwrap_err().message().contains("more than 1000 header lines"));

    let error = with_lines(with_own(600).build().unwrap().get(URL), 600).send().await.unwrap_err();
    assert!(error.message().contains("more than 1000 header lines") && server.count() == 0, "{error}");
}

#[tokio::test]
async fn json_that_is_nested_too_deeply_is_a_decode_error_that_says_so() {
    let nested = |depth| Answer::text("[".repeat(depth) + &"]".repeat(depth));
    let server = Server::builder().script([127, 128, 1_000_000].map(nested)).start();
    let read = async || client().get(server.url("/")).send().await.unwrap().json::<Value>();
    read().await.unwrap();
    for error in [read().await.unwrap_err(), read().await.unwrap_err()] {
        assert!(error.kind() == ErrorKind::Decode && error.message().contains("nested"), "{error}");
    }
}

#[tokio::test]
async fn a_response_may_set_hundreds_of_cookies_but_a_head_past_the_limit_is_not_asked_for_again() {
    let cookies =
        |count| (0..count).fold(Answer::ok(), |answer, n| answer.header("set-cookie", format!("c{n}=1")));
    let padded = |size| Answer::ok().header("x-large", "x".repeat(size));
    let script = [cookies(990), padded(250 << 10), cookies(1001), padded(257 << 10), padded(2 << 20)];
    let server = Server::builder().script(script).start();
    let get = async || client().get(server.url("/")).send().await;
    assert_eq!(get().await.unwrap().headers().get_all("set-cookie").iter().count(), 990);
    get().await.unwrap();
    for _ in 0..3 {
        let error = get().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Decode && error.message().contains("1000 lines or 256 KiB"),
            "{error}"
        );
    }
    assert_eq!(server.count(), 5);
}
