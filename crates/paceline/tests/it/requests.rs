//! What goes on the wire for each way of building a request, and what comes back.

use std::io::Read;

use futures_util::future::join_all;
use paceline::{Body, Client, ErrorKind, Method};
use paceline_mock::{Answer, Server};
use serde_json::{Value, json};

use crate::support::{client, ms, unpaced};

#[tokio::test]
async fn query_headers_and_auth_arrive_escaped() {
    let server = Server::start();
    let client = unpaced().header("x-team", "one").header("x-both", "client").build().unwrap();
    let request =
        client.get(server.url("/a?x=1#part")).query(&[("q", "a&b=c d")]).header("x-both", "request");
    request.bearer_auth("t0ken").send().await.unwrap();
    client.get(server.url("/").replace("://", "://me:p%40ss@")).send().await.unwrap();

    let [first, second] = &server.arrivals()[..] else { panic!("two requests") };
    assert_eq!(first.target, "/a?x=1&q=a%26b%3Dc+d");
    assert_eq!((first.header("x-team"), first.header("authorization")), (Some("one"), Some("Bearer t0ken")));
    assert_eq!(first.headers.get_all("x-both").iter().collect::<Vec<_>>(), ["request"]);
    assert_eq!(first.header("host"), Some(&*server.address().to_string()));
    assert_eq!(second.header("authorization"), Some("Basic bWU6cEBzcw=="));
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn every_kind_of_body_arrives_whole() {
    let server = Server::start();
    let (client, url) = (client(), server.url("/"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let large: Vec<u8> = (0..3_000_000u32).map(|n| n as u8).collect();
    std::fs::write(&file, &large).unwrap();
    let pieces = futures_util::stream::iter(["ab", "cd"].map(Ok::<_, std::io::Error>));

    client.post(&url).json(&json!({"a": 1})).send().await.unwrap();
    client.post(&url).form(&[("a", "b c")]).send().await.unwrap();
    client.put(&url).body(Body::file(file.path())).send().await.unwrap();
    client.patch(&url).body(large.clone()).send().await.unwrap();
    client.post(&url).body(Body::stream(pieces)).send().await.unwrap();
    client.post(&url).send().await.unwrap();
    client.request(Method::from_bytes(b"PURGE").unwrap(), &url).send().await.unwrap();

    let seen = server.arrivals();
    assert_eq!((&*seen[0].text(), seen[0].header("content-type")), (r#"{"a":1}"#, Some("application/json")));
    assert_eq!(seen[1].text(), "a=b+c");
    assert!(seen[2].body == large && seen[3].body == large);
    assert_eq!(seen[2].header("content-length"), Some("3000000"));
    assert_eq!(seen[4].text(), "abcd");
    assert_eq!(seen[5].header("content-length"), Some("0"));
    assert_eq!(seen[6].method, "PURGE");
}

#[tokio::test]
async fn a_mistake_in_the_request_sends_nothing() {
    let server = Server::start();
    let (client, url) = (client(), server.url("/"));
    for request in [
        client.get("example.org/x"),
        client.get("ftp://127.0.0.1/"),
        client.get(&url).header("x-note", "a\r\nx-injected: 1"),
        client.put(&url).body(Body::file("/no/such/file")),
        client.put(&url).header("content-length", "2").body("three"),
        client.get(&url).cost_in("9 lives", 1),
    ] {
        assert_eq!(request.send().await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(server.count(), 0);
}

#[tokio::test]
async fn text_follows_the_charset_and_bad_json_is_a_decode_error() {
    let latin = Answer::ok().header("content-type", "text/plain; charset=ISO-8859-1").body(&b"caf\xe9"[..]);
    let server = Server::builder().always(latin).start();
    let response = client().get(server.url("/")).send().await.unwrap();
    assert_eq!(response.text(), "café");
    assert_eq!(response.json::<Value>().unwrap_err().kind(), ErrorKind::Decode);
}

#[tokio::test]
async fn text_in_a_charset_that_browsers_shun_is_not_thrown_away() {
    let answer = Answer::ok().header("content-type", "text/plain; charset=iso-2022-kr").body("plain");
    let server = Server::builder().always(answer).start();
    assert_eq!(client().get(server.url("/")).send().await.unwrap().text(), "plain");
}

#[tokio::test]
async fn a_stream_yields_its_first_piece_while_the_rest_is_unsent() {
    let server = Server::builder().always(Answer::text("firstlater").stall_midway()).start();
    let mut response = client().get(server.url("/")).timeout(ms(300)).stream().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
    assert_eq!(response.chunk().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(server.count(), 1);
}

#[tokio::test]
async fn a_body_past_max_body_is_refused() {
    let body = Answer::text("x".repeat(5000));
    let server = Server::builder().script([body.clone(), body.chunked()]).start();
    let client = unpaced().max_body(4000).build().unwrap();
    for _ in 0..2 {
        assert_eq!(client.get(server.url("/")).send().await.unwrap_err().kind(), ErrorKind::Decode);
    }
    assert_eq!(server.count(), 2);
}

#[tokio::test]
async fn cookies_are_kept_only_on_request() {
    for (cookies, expected) in [(true, Some("id=7")), (false, None)] {
        let server =
            Server::builder().script([Answer::redirect(302, "/next").header("set-cookie", "id=7")]).start();
        unpaced().cookies(cookies).build().unwrap().get(server.url("/")).send().await.unwrap();
        assert_eq!(server.arrivals()[1].header("cookie"), expected);
    }
}

#[tokio::test]
async fn http2_shares_a_connection_within_its_stream_limit() {
    let server = Server::builder().http2().latency(ms(30)).start();
    let client = unpaced().ca_bundle(server.ca_file()).build().unwrap();
    let replies = join_all((0..40).map(|n| client.post(server.url("/")).body(n.to_string()).send())).await;
    for (n, reply) in replies.into_iter().enumerate() {
        let reply = reply.unwrap();
        assert_eq!(reply.version(), paceline::http::Version::HTTP_2);
        assert_eq!(reply.json::<Value>().unwrap()["body"], n.to_string());
    }
    assert_eq!(server.connections(), 1);

    let narrow = Server::builder().max_streams(2).requests_per_connection(7).latency(ms(10)).start();
    let client = unpaced().ca_bundle(narrow.ca_file()).build().unwrap();
    let replies = join_all((0..40).map(|_| client.post(narrow.url("/")).send())).await;
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    assert_eq!(narrow.count(), 40);
}

#[test]
fn one_client_works_on_several_runtimes_in_turn() {
    let server = Server::start();
    let client: Client = client();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let idle = runtime();
    idle.block_on(client.post(server.url("/")).send()).unwrap();
    for _ in 0..2 {
        runtime().block_on(client.post(server.url("/")).send()).unwrap();
    }
    idle.block_on(client.post(server.url("/")).send()).unwrap();
    assert_eq!((server.count(), server.connections()), (4, 3));
}

#[test]
fn the_blocking_client_serves_many_threads_and_streams() {
    let server = Server::start();
    let client = paceline::blocking::Client::builder().rate("off").share("client").build().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..32 {
            let (client, server) = (&client, &server);
            scope.spawn(move || {
                for n in 0..5 {
                    let path = format!("/{thread}/{n}");
                    let mut text = String::new();
                    client.get(server.url(&path)).stream().unwrap().read_to_string(&mut text).unwrap();
                    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["target"], path);
                }
            });
        }
    });
    assert_eq!(server.count(), 160);
}

#[test]
fn a_blocking_post_is_not_written_to_a_connection_closed_between_calls() {
    let server = Server::builder().always(Answer::ok().then_close()).start();
    let client = paceline::blocking::Client::builder().rate("off").share("client").build().unwrap();
    for _ in 0..3 {
        client.post(server.url("/")).send().unwrap();
        std::thread::sleep(ms(300));
    }
    assert_eq!(server.count(), 3);
}

#[test]
fn a_reply_from_one_host_shows_which_idle_connections_to_others_were_closed() {
    let (closing, other) = (Server::builder().always(Answer::ok().then_close()).start(), Server::start());
    let client = paceline::blocking::Client::builder().rate("off").share("client").build().unwrap();
    for _ in 0..3 {
        assert_eq!(client.get(closing.url("/")).send().unwrap().attempts(), 1);
        std::thread::sleep(ms(300));
        client.get(other.url("/")).send().unwrap();
    }
    assert_eq!((closing.count(), other.connections()), (3, 1));
}
