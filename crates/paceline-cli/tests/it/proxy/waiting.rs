//! Pacing, holds, and callers who will not wait.

use std::time::Duration;

use paceline_mock::{Answer, Server};

use super::{Proxy, Reply, targets};

/// A proxy with room for one request in flight, and the caller that is taking it up until dropped.
fn blocked(flags: &[&str]) -> (Server, Proxy, std::net::TcpStream) {
    let server = Server::builder().script([Answer::stall()]).start();
    let proxy = Proxy::to(&server, &[&["--concurrency", "1", "--timeout", "none"], flags].concat());
    let blocker = proxy.send("GET /blocker", &[], b"");
    server.wait_for(1);
    (server, proxy, blocker)
}

#[test]
fn callers_that_all_come_at_once_are_paced_and_sit_out_a_hold() {
    let server = Server::builder().script([Answer::retry_after(1)]).start();
    let proxy = Proxy::to(&server, &["--rate", "20/s", "--concurrency", "1"]);
    let started = std::time::Instant::now();
    let callers: Vec<_> = (0..11).map(|_| proxy.send("GET /", &[], b"")).collect();
    assert!(callers.into_iter().all(|caller| Reply::read(caller).status == 200));
    assert!(server.count() == 12 && server.gaps()[0] >= Duration::from_secs(1));
    assert!(started.elapsed() >= Duration::from_millis(1480));
}

#[test]
fn a_hold_past_the_callers_patience_is_refused_without_a_request() {
    let server = Server::builder().script([Answer::retry_after(3000).body("theirs")]).start();
    let proxy = Proxy::to(&server, &["--max-backoff", "1h"]);
    let theirs = proxy.ask("GET /", &["Paceline-Deadline: 600"]);
    assert_eq!((theirs.status, &*theirs.text()), (429, "theirs"));
    for patience in ["Paceline-Deadline: 10m", "Paceline-Max-Wait: 600"] {
        let ours = proxy.ask("GET /", &[patience]);
        ours.refused(429, "rate_limited");
        assert!((2800..=3001).contains(&ours.header("retry-after").unwrap().parse().unwrap()), "{ours:?}");
    }
    // The answer survives an upload that nobody reads.
    Reply::read(proxy.send("PUT /", &["Paceline-Max-Wait: 0"], &vec![0; 8 << 20]))
        .refused(429, "rate_limited");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_full_queue_refuses_the_excess() {
    let (server, proxy, blocker) = blocked(&["--max-queue", "1"]);
    let queued = proxy.send("GET /queued", &[], b"");
    proxy.wait_for_waiting(2);
    let excess = proxy.ask("GET /excess", &[]);
    excess.refused(429, "rate_limited");
    assert_eq!(excess.header("retry-after"), Some("1"));
    drop(blocker);
    assert_eq!(Reply::read(queued).status, 200);
    assert_eq!(targets(&server), ["/blocker", "/queued"]);
}

#[test]
fn a_caller_that_hangs_up_while_queued_is_never_forwarded() {
    let (server, proxy, blocker) = blocked(&[]);
    let plain = [proxy.send("GET /gone", &[], b""), proxy.send("POST /gone", &[], b"{}")];
    let with_bytes_unread = [
        proxy.send("PUT /gone", &["Content-Length: 9000000", "Expect: 100-continue"], b""),
        proxy.send("PUT /gone", &["Content-Length: 9000000"], &[0; 30_000]),
        proxy.send("POST /gone", &["Content-Length: 2"], b"{}\r\n"),
    ];
    proxy.wait_for_waiting(6);
    drop((plain, with_bytes_unread));
    let stays = proxy.send("GET /stays", &[], b"");
    drop(blocker);
    assert_eq!(Reply::read(stays).status, 200);
    proxy.wait_for_waiting(0);
    assert_eq!(targets(&server), ["/blocker", "/stays"]);
}

#[test]
fn a_higher_priority_goes_first() {
    let (server, proxy, blocker) = blocked(&[]);
    let callers = [-1, 0, 7]
        .map(|rank| proxy.send(&format!("GET /{rank}"), &[&format!("Paceline-Priority: {rank}")], b""));
    proxy.wait_for_waiting(4);
    drop(blocker);
    assert_eq!(callers.map(|caller| Reply::read(caller).status), [200; 3]);
    assert_eq!(targets(&server), ["/blocker", "/7", "/0", "/-1"]);
}

#[test]
fn a_cost_is_spent_in_its_unit() {
    let server = Server::start();
    let proxy = Proxy::to(&server, &["--rate", "1000/s", "--rate", "1000 tokens/day"]);
    proxy.ask("GET /never", &["Paceline-Cost: 1001 tokens"]).refused(400, "invalid");
    assert_eq!(proxy.ask("GET /dear", &["Paceline-Cost: 2, 900 tokens"]).status, 200);
    proxy
        .ask("GET /over", &["Paceline-Cost: 900 tokens", "Paceline-Max-Wait: 1m"])
        .refused(429, "rate_limited");
    assert_eq!(targets(&server), ["/dear"]);
}

#[test]
fn a_deadline_in_the_queue_is_a_429_and_a_silent_upstream_is_a_504() {
    let (server, proxy, blocker) = blocked(&[]);
    proxy.ask("GET /late", &["Paceline-Deadline: 50ms"]).refused(429, "rate_limited");
    drop(blocker);
    assert_eq!(server.count(), 1);

    let silent = Server::builder().always(Answer::stall()).start();
    let proxy = Proxy::to(&silent, &["--max-retries", "0"]);
    proxy.ask("GET /", &["Paceline-Timeout: 50ms"]).refused(504, "timeout");
}

#[test]
fn a_mistaken_instruction_is_named_and_nothing_is_sent() {
    let server = Server::start();
    let proxy = Proxy::to(&server, &[]);
    for line in ["Priority: high", "Cost: -1", "Cost: tokens", "Deadline: 0", "Max-Wait: soon", "Priorty: 1"]
    {
        let reply = proxy.ask("GET /", &[&format!("Paceline-{line}")]);
        reply.refused(400, "invalid");
        assert!(reply.text().contains(&line.split(':').next().unwrap().to_lowercase()), "{}", reply.text());
    }
    assert_eq!(server.count(), 0);
}
