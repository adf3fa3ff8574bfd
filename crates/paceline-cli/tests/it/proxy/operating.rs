//! Metrics, limits on callers, and stopping.

use std::io::{Read, Write};

use paceline_mock::{Answer, Server};

use super::{Proxy, Reply, connect, wait_until};

#[test]
fn metrics_are_labelled_by_budget() {
    let server = Server::builder().script([Answer::retry_after("0.05")]).start();
    let proxy = Proxy::to(&server, &["--budget", "api"]);
    proxy.ask("GET /", &[]);
    proxy.ask("GET /..", &[]);
    let page = proxy.ask_admin("/metrics", &[]).text();
    for line in [
        r#"paceline_attempts_total{budget="api",verdict="ok"} 1"#,
        r#"paceline_attempts_total{budget="api",verdict="throttled"} 1"#,
        r#"paceline_queue_seconds_bucket{budget="api",le="+Inf"} 2"#,
        r#"paceline_server_wait_seconds_count{budget="api"} 1"#,
        r#"paceline_proxy_refusals_total{kind="invalid"} 1"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} in {page}");
    }
}

#[test]
fn a_head_may_be_large_but_not_past_the_limit() {
    let server = Server::start();
    let proxy = Proxy::to(&server, &[]);
    let status = |size| proxy.ask("GET /", &[&format!("Cookie: {}", "x".repeat(size))]).status;
    assert_eq!([status(60_000), status(70_000), proxy.ask("GET /", &["A: b"; 200]).status], [200, 431, 431]);
    assert_eq!(server.count(), 1);
}

#[test]
fn a_slow_caller_is_cut_off_at_each_stage() {
    let endless =
        Answer::ok().drip(vec![bytes::Bytes::from(vec![0; 1 << 20]); 10_000], std::time::Duration::ZERO);
    let server = Server::builder().always(endless).start();
    let proxy = Proxy::to(&server, &["--caller-timeout", "1s"]);
    let mut half_a_head = connect(proxy.address);
    half_a_head.write_all(b"GET / HTTP/1.1\r\nHo").unwrap();
    let half_a_body = proxy.send("POST /", &["Content-Length: 10"], b"half");
    let _never_reads = proxy.send("GET /", &[], b"");
    let half_an_upload = proxy.send("POST /", &["Content-Length: 9000000"], b"half");

    assert_eq!(half_a_head.read(&mut [0]).unwrap(), 0);
    Reply::read(half_a_body).refused(408, "timeout");
    Reply::read(half_an_upload).refused(400, "invalid");
    wait_until(|| server.count() == 2 && server.open() == 0);
}

#[cfg(unix)]
fn terminate(proxy: &Proxy) {
    let kill =
        std::process::Command::new("sh").args(["-c", &format!("kill {}", proxy.process.id())]).status();
    assert!(kill.unwrap().success());
}

#[cfg(unix)]
#[test]
fn sigterm_lets_queued_callers_finish_and_closes_idle_ones() {
    let server = Server::builder().script([Answer::stall()]).start();
    let mut proxy = Proxy::to(&server, &["--concurrency", "1", "--drain", "1h"]);
    let (mut idle, blocker) = (connect(proxy.address), proxy.send("GET /", &[], b""));
    server.wait_for(1);
    let queued = proxy.send("GET /", &[], b"");
    proxy.wait_for_waiting(2);
    terminate(&proxy);
    wait_until(|| proxy.ask_admin("/health", &[]).status == 503);
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    drop(blocker);
    assert_eq!(Reply::read(queued).status, 200);
    assert_eq!(proxy.process.wait().unwrap().code(), Some(0));
}

#[cfg(unix)]
#[test]
fn draining_is_bounded() {
    let server = Server::builder().always(Answer::stall()).start();
    let mut proxy = Proxy::to(&server, &["--drain", "100ms"]);
    let _stuck = proxy.send("GET /", &[], b"");
    server.wait_for(1);
    terminate(&proxy);
    assert_eq!(proxy.process.wait().unwrap().code(), Some(3));
}
