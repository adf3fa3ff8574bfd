//! Faults that only real connections have.

use futures_util::future::join_all;
use paceline::{Body, ErrorKind, Fault};
use paceline_mock::{Answer, Dialect, Limit, Nginx, Server};

use crate::support::{client, ms, private, unpaced};

/// The URL of a loopback port that nothing listens on.
pub(crate) fn dead_url(path: &str) -> String {
    // Bound for good, so that no other test's server can take it.
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    format!("http://{}{path}", socket.local_addr().unwrap())
}

#[tokio::test]
async fn a_body_cut_short_is_fetched_again_whole() {
    let whole = || Answer::text("0123456789");
    for cut in [whole().cut_short(), whole().chunked().cut_short(), Answer::hang_up()] {
        let server = Server::builder().script([cut]).always(whole()).start();
        assert_eq!(client().get(server.url("/")).send().await.unwrap().text(), "0123456789");
        assert_eq!(server.count(), 2);
    }
}

#[tokio::test]
async fn forward_retries_a_small_cut_body() {
    let server = Server::builder()
        .script([Answer::text("0123456789").cut_short()])
        .always(Answer::text("whole"))
        .start();
    let body = client().get(server.url("/")).forward().await.unwrap().into_body();
    assert_eq!(body.as_whole().unwrap(), "whole");
}

#[tokio::test]
async fn a_post_with_no_whole_reply_arrives_once() {
    for answer in [Answer::stall(), Answer::hang_up(), Answer::text("0123456789").cut_short()] {
        let server = Server::builder().script([Answer::ok(), answer]).start();
        let client = client();
        client.get(server.url("/")).send().await.unwrap();
        let error = client.post(server.url("/")).body("pay").timeout(ms(300)).send().await.unwrap_err();
        server.wait_for(2);
        assert_eq!((error.kind(), server.count()), (ErrorKind::UnknownOutcome, 2), "{error}");
    }
}

#[tokio::test]
async fn a_refused_connection_is_retried_even_for_a_post() {
    let error = client().post(dead_url("/")).send().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    assert_eq!(
        error.attempts().iter().map(|attempt| attempt.fault).collect::<Vec<_>>(),
        [Some(Fault::Connect); 4]
    );
}

#[tokio::test]
async fn a_get_that_dies_on_a_reused_connection_goes_again_on_a_new_one() {
    let server = Server::builder().script([Answer::ok(), Answer::hang_up()]).start();
    let client = unpaced().max_retries(0).build().unwrap();
    for _ in 0..2 {
        client.get(server.url("/")).send().await.unwrap();
    }
    assert_eq!(server.arrivals().iter().map(|arrival| arrival.connection).collect::<Vec<_>>(), [0, 0, 1]);
}

#[tokio::test]
async fn a_misdirected_request_goes_again_on_another_connection() {
    let server = Server::builder().script([Answer::status(421)]).start();
    client().post(server.url("/")).send().await.unwrap();
    assert_eq!(server.connections(), 2);
}

#[tokio::test]
async fn a_resent_body_is_the_same_bytes() {
    let bytes: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    for (first, body) in
        [(Answer::cut_upload(100_000), Body::file(file.path())), (Answer::status(500), bytes.clone().into())]
    {
        let server = Server::builder().script([first]).always(Answer::ok()).start();
        client().put(server.url("/")).body(body).send().await.unwrap();
        assert!(server.count() == 2 && server.arrivals()[1].body == bytes);
    }
}

#[tokio::test]
async fn a_dripping_body_times_out() {
    let server = Server::builder().always(Answer::ok().drip(vec!["x"; 10_000], ms(20))).start();
    let client = unpaced().timeout(ms(200)).max_retries(0).build().unwrap();
    assert_eq!(client.get(server.url("/")).send().await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn refusals_with_bodies_reuse_their_connections() {
    let server = Server::builder().script(vec![Answer::retry_after(0).body("slow down"); 50]).start();
    let client = unpaced().concurrency(2).max_retries(50).build().unwrap();
    assert!(join_all((0..4).map(|_| client.get(server.url("/")).send())).await.iter().all(Result::is_ok));
    assert!(server.count() == 54 && server.connections() <= 2, "{}", server.connections());
}

#[tokio::test]
async fn a_hold_binds_while_its_refusal_is_still_arriving() {
    let server =
        Server::builder().script([Answer::retry_after(3000).body("slow down").stall_midway()]).start();
    let client = unpaced().timeout("1h").build().unwrap();
    let refused = tokio::spawn(client.get(server.url("/")).send());
    for _ in 0..3000 {
        if client.state(server.url("/")).await.unwrap().hold.is_some() {
            break;
        }
        tokio::time::sleep(ms(10)).await;
    }
    assert!(client.get(server.url("/")).send().await.unwrap_err().held_until().is_some());
    assert!(server.count() == 1 && !refused.is_finished());
}

#[tokio::test]
async fn dropping_a_body_halfway_frees_its_place() {
    let server = Server::builder().script([Answer::text("0123456789").stall_midway()]).start();
    let client = unpaced().concurrency(1).build().unwrap();
    let mut slow = client.get(server.url("/")).stream().await.unwrap();
    slow.chunk().await.unwrap();
    assert!(client.get(server.url("/")).max_wait(ms(20)).send().await.is_err());
    drop(slow);
    client.get(server.url("/")).max_wait(ms(0)).send().await.unwrap();
}

#[tokio::test]
async fn no_permit_is_taken_until_the_handshake_is_over() {
    let server =
        Server::builder().slow_handshakes(|connection| ms(if connection == 0 { 500 } else { 0 })).start();
    let client = private().rate("5/s").ca_bundle(server.ca_file()).build().unwrap();
    let started = std::time::Instant::now();
    join_all((0..4).map(|_| client.get(server.url("/")).send())).await;
    for (n, arrival) in server.arrivals().iter().enumerate() {
        assert!(arrival.instant - started >= ms(500 + 200 * n as u64), "{:?}", server.gaps());
    }
}

#[tokio::test]
async fn a_dead_port_opens_only_its_own_breaker() {
    let (server, dead) = (Server::start(), dead_url("/"));
    let client = unpaced().max_retries(0).max_wait(ms(0)).build().unwrap();
    for _ in 0..8 {
        assert!(client.get(&dead).send().await.unwrap_err().is_outage());
    }
    client.get(server.url("/")).send().await.unwrap();
}

#[tokio::test]
async fn a_real_nginx_refuses_nothing_at_its_stated_rate() {
    // The burst absorbs a stall of this machine, and is far less than an unpaced client would need.
    let nginx = Nginx::limited("20r/s", 15);
    let client = private().rate("20/s").build().unwrap();
    assert!(join_all((0..40).map(|_| client.get(nginx.url("/")).send())).await.iter().all(Result::is_ok));
    assert_eq!(nginx.refused(), 0);
}

#[test]
fn posts_from_thirty_threads_to_a_limited_server_are_each_stored_once() {
    let limited = Server::builder().limit(Limit::per_second(20)).dialect(Dialect::RetryAfter).start();
    let client = paceline::blocking::Client::from(unpaced().max_retries(30).build().unwrap());
    std::thread::scope(|scope| {
        for item in 0..30 {
            let (client, url) = (&client, limited.url("/"));
            scope.spawn(move || {
                for item in [item, item + 30] {
                    client.post(&url).body(item.to_string()).send().unwrap();
                }
            });
        }
    });
    let accepted = limited.arrivals().into_iter().filter(|arrival| !arrival.refused);
    let mut stored: Vec<u32> = accepted.map(|arrival| arrival.text().parse().unwrap()).collect();
    stored.sort();
    assert_eq!(stored, Vec::from_iter(0..60));
}
