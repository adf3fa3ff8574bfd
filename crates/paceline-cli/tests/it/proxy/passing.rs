//! What reaches the upstream, and what comes back.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use paceline_mock::{Answer, Server};

use super::{Home, Proxy, Reply, targets, wait_until};

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

#[test]
fn any_final_response_comes_back_as_the_upstream_gave_it() {
    let elsewhere = Server::start();
    let location = elsewhere.url("/next");
    let named = location.clone();
    let server = Server::builder()
        .handler(move |arrival| {
            let answer = Answer::text("as it was").with_status(arrival.path()[1..].parse().unwrap());
            answer.header("location", &named).header("set-cookie", "a=1").header("set-cookie", "b=2")
        })
        .start();
    let proxy = Proxy::to(&server, &["--max-retries", "1"]);
    for status in [200, 201, 302, 307, 400, 401, 404, 500] {
        let reply = proxy.ask(&format!("GET /{status}"), &[]);
        assert_eq!(
            (reply.status, &*reply.text(), reply.header("location")),
            (status, "as it was", Some(&*location))
        );
        assert!(
            reply.head.contains("set-cookie: a=1\r\nset-cookie: b=2") && !reply.head.contains("paceline")
        );
    }
    assert_eq!((server.count(), elsewhere.count()), (9, 0));
    let reply = proxy.ask("HEAD /200", &[]);
    assert_eq!((reply.header("content-length"), reply.body.len()), (Some("9"), 0));
}

#[test]
fn a_path_and_query_arrive_byte_for_byte_over_either_version() {
    let sent = [
        "/",
        "/metrics",
        "/health?",
        "//twice//",
        "/a%2Fb/%7e/caf%C3%A9/%zz;v=1",
        "/odata?$filter=name%20eq%20'x'&list[]=a+b&json={%22a%22:1}",
        "/smiles/F\\C=C/F/{id}",
        "/a/./b/..c/...?up=../..",
    ];
    for server in [Server::builder().tls().start(), Server::builder().http2().start()] {
        let proxy = Proxy::to(&server, &["--ca-bundle", server.ca_file().to_str().unwrap()]);
        sent.iter().for_each(|target| assert_eq!(proxy.ask(&format!("GET {target}"), &[]).status, 200));
        assert_eq!(targets(&server), sent);
    }
}

#[test]
fn hop_by_hop_headers_and_instructions_stop_at_the_proxy() {
    let answer =
        Answer::ok().header("connection", "x-hop").header("x-hop", "1").header("keep-alive", "max=5");
    let server = Server::builder().always(answer.header("x-end", "1")).start();
    let proxy = Proxy::to(&server, &[]);
    let stopped = ["Connection: X-Hop", "X-Hop: 1", "TE: trailers", "Upgrade: h2c", "Proxy-Authorization: x"];
    let reply =
        proxy.ask("GET /", &[&stopped[..], &["Paceline-Priority: 1", "X-End: a", "X-End: b"]].concat());

    let arrival = &server.arrivals()[0];
    let mut lines: Vec<_> =
        arrival.headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    lines.sort();
    assert_eq!(lines, [&format!("host: {}", server.address()), "x-end: a", "x-end: b"]);
    assert_eq!(["x-hop", "keep-alive", "x-end"].map(|name| reply.header(name)), [None, None, Some("1")]);
}

#[test]
fn routes_take_the_longest_prefix_of_whole_segments() {
    let (one, two, home) = (Server::start(), Server::start(), Home::new());
    let routes = format!(
        "[default.routes]\n'/a' = '{}'\n'/a/b/' = {{ to = '{}', headers = {{ X-Key = 'k {{env.KEY}}' }} }}",
        one.url("/v1/"),
        two.url("/graphql?key={env.KEY}"),
    );
    home.write("paceline.toml", routes);
    let proxy = Proxy::start(home, &[("KEY", "a&b-c")], &[]);
    for path in ["/a", "/a/bc?q=1", "/a/b", "/a/b/c?q=1"] {
        assert_eq!(proxy.ask(&format!("GET {path}"), &["X-Key: mine", "Connection: x-key"]).status, 200);
    }
    proxy.ask("GET /ab", &[]).refused(404, "no_route");
    assert_eq!(targets(&one), ["/v1/", "/v1/bc?q=1"]);
    assert_eq!(targets(&two), ["/graphql?key=a%26b-c", "/graphql/c?q=1&key=a%26b-c"]);
    assert_eq!(
        [&one, &two].map(|server| server.arrivals()[0].header("x-key") == Some("k a&b-c")),
        [false, true]
    );
}

#[test]
fn a_small_body_is_sent_again_after_a_refusal_however_it_was_framed() {
    let body = pattern(300_000);
    let chunked = [format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n0\r\n\r\n"].concat();
    for (headers, sent) in [(&[][..], &body), (&["Transfer-Encoding: chunked"], &chunked)] {
        let server = Server::builder().script([Answer::retry_after("0.05")]).always(Answer::ok()).start();
        let proxy = Proxy::to(&server, &[]);
        assert_eq!(Reply::read(proxy.send("POST /", headers, sent)).status, 200);
        assert!(server.count() == 2 && server.arrivals().iter().all(|arrival| arrival.body == body));
    }
}

#[test]
fn a_post_that_may_have_been_carried_out_is_repeated_only_if_the_caller_allows() {
    let script = [Answer::status(504), Answer::hang_up(), Answer::status(504)];
    let server = Server::builder().script(script).start();
    let proxy = Proxy::to(&server, &[]);
    assert_eq!(proxy.ask("POST /a", &[]).status, 504);
    proxy.ask("POST /b", &[]).refused(502, "unknown_outcome");
    assert_eq!(proxy.ask("POST /c", &["Paceline-Idempotent: true"]).status, 200);
    assert_eq!(targets(&server), ["/a", "/b", "/c", "/c"]);
}

#[test]
fn a_large_upload_is_forwarded_before_it_ends_and_never_twice() {
    let body = pattern(3 << 20);
    let (start, rest) = body.split_at(2 << 20);
    let length = format!("Content-Length: {}", body.len());
    let chunk_size = format!("{:x}\r\n", body.len());
    for (framing, before, after) in
        [(&*length, "", ""), ("Transfer-Encoding: chunked", &*chunk_size, "\r\n0\r\n\r\n")]
    {
        let server = Server::builder().always(Answer::status(503)).start();
        let proxy = Proxy::to(&server, &[]);
        let mut caller = proxy.send("PUT /", &[framing], &[before.as_bytes(), start].concat());
        wait_until(|| server.open() == 1);
        caller.write_all(&[rest, after.as_bytes()].concat()).unwrap();
        assert_eq!(Reply::read(caller).status, 503);
        assert!(server.count() == 1 && server.arrivals()[0].body == body);
        assert_eq!(server.arrivals()[0].header("content-length").is_some(), before.is_empty());
    }
}

#[test]
fn a_cut_reply_is_fetched_again_if_small_and_visibly_cut_if_streamed() {
    let large = pattern(4 << 20);
    let (small, whole) = (Answer::text("all of it"), Answer::ok().body(large.clone()));
    let script = [
        small.clone().cut_short(),
        small.clone(),
        whole.clone(),
        whole.cut_short(),
        small.chunked().cut_short(),
    ];
    let server = Server::builder().script(script).start();
    let proxy = Proxy::to(&server, &[]);
    assert_eq!(proxy.ask("GET /", &[]).text(), "all of it");
    assert!(proxy.ask("GET /", &[]).body == large);
    let cut = proxy.ask("GET /", &[]);
    assert!(cut.header("content-length") == Some("4194304") && cut.body.len() < large.len());
    assert!(!std::io::read_to_string(proxy.send("GET /", &[], b"")).unwrap().ends_with("0\r\n\r\n"));
}

#[test]
fn an_event_arrives_before_the_next_is_made_and_hanging_up_ends_the_stream() {
    let server =
        Server::builder().always(Answer::events(["first", "second"], Duration::from_secs(3600))).start();
    let proxy = Proxy::to(&server, &["--timeout", "none"]);
    let lines = BufReader::new(proxy.send("GET /", &[], b"")).lines();
    assert!(lines.map(Result::unwrap).any(|line| line == "data: first"));
    wait_until(|| server.open() == 0);
}

#[test]
fn a_compressed_reply_stays_compressed_and_rules_still_read_it() {
    // A deflate stream of one stored block, holding `text`.
    let stored =
        |text: &str| [&[1, text.len() as u8, 0, !(text.len() as u8), 0xff], text.as_bytes()].concat();
    let deflated = |text| Answer::ok().header("content-encoding", "deflate").body(stored(text));
    let server = Server::builder().script([deflated(r#"{"code":"busy"}"#), deflated("{}")]).start();
    let proxy = Proxy::to(&server, &["--rules", r#"{ json = { "/code" = "busy" }, verdict = "retry" }"#]);
    let reply = proxy.ask("GET /", &["Accept-Encoding: deflate"]);
    assert_eq!((reply.header("content-encoding"), &reply.body), (Some("deflate"), &stored("{}")));
}
