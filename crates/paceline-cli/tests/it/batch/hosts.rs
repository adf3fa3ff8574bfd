//! Holds, outages, retries, and giving a host up.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use paceline_mock::{Answer, Server};

use super::{Job, number, urls};
use crate::command::Ran;

const ONE_AT_A_TIME: [&str; 2] = ["--concurrency", "1"];

/// A loopback address that was just freed, so that nothing listens there.
fn closed_address() -> std::net::SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[test]
fn a_hold_silences_its_host_and_then_every_row_finishes() {
    let server = Server::builder().script([Answer::retry_after(1)]).start();
    let job = Job::numbered(&server, 10);
    job.run(&ONE_AT_A_TIME).succeeded();
    assert!(server.gaps()[0] >= Duration::from_secs(1));
    job.assert_all_echoed(10);
}

#[test]
fn one_hosts_hold_and_backlog_do_not_delay_another() {
    let (held, free) = (Server::builder().always(Answer::retry_after(600)).start(), Server::start());
    let job = Job::new(urls(&held, 20_000) + &urls(&free, 50));
    let mut child = job.spawn(&ONE_AT_A_TIME);
    job.wait_for_results(50);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(held.count() <= 1);
    job.assert_all_echoed(50);
}

#[test]
fn a_hold_past_max_backoff_leaves_its_rows_to_do_and_says_when_it_ends() {
    let server = Server::builder().always(Answer::retry_after(3000)).start();
    let job = Job::numbered(&server, 120);
    let ran = job.run(&["--max-backoff", "2s", "--concurrency", "1"]);
    ran.failed(3, "120 left to do");
    ran.failed(3, "on hold");
    assert_eq!((server.count(), job.results().len()), (1, 0));
}

#[test]
fn rows_that_fail_once_are_retried_even_if_all_back_off_together() {
    for count in [1, 8] {
        let server = Server::builder().script(vec![Answer::status(500); count]).start();
        let job = Job::numbered(&server, count);
        job.run(&["--concurrency", "8", "--backoff", "200ms", "--max-retries", "8"]).succeeded();
        assert_eq!(server.count(), 2 * count);
        assert!(server.span() >= Duration::from_millis(100));
        job.assert_all_echoed(count);
    }
}

#[test]
fn a_body_that_is_cut_short_once_costs_no_row() {
    let is_first = AtomicBool::new(true);
    let server = Server::builder()
        .handler(move |arrival| match Answer::echo(arrival) {
            answer if number(arrival) == 64 && is_first.swap(false, Relaxed) => answer.cut_short(),
            answer => answer,
        })
        .start();
    let job = Job::numbered(&server, 100);
    job.run(&[]).succeeded();
    job.assert_all_echoed(100);
    assert_eq!(job.field("attempts")[63], 2);
}

#[test]
fn an_outage_is_ridden_out_though_it_outlasts_the_retries() {
    let down = |arrival: &paceline_mock::Arrival| (10..22).contains(&arrival.index);
    let server = Server::builder()
        .handler(move |arrival| if down(arrival) { Answer::status(503) } else { Answer::echo(arrival) })
        .start();
    let job = Job::numbered(&server, 60);
    job.run(&["--max-retries", "1", "--backoff", "1s", "--concurrency", "1", "--adaptive=false"]).succeeded();
    job.assert_all_echoed(60);
}

#[test]
fn the_last_row_waits_for_a_server_that_restarts() {
    let server = Server::start();
    let (job, address) = (Job::numbered(&server, 2), server.address());
    let child = job.spawn(&["--rate", "1/s", "--max-retries", "0"]);
    job.wait_for_results(1);
    drop(server);
    std::thread::sleep(Duration::from_secs(2));
    let _restarted = Server::builder().listen(address).start();
    Ran::from(child.wait_with_output().unwrap()).succeeded();
    job.assert_all_echoed(2);
}

#[test]
fn a_host_that_never_answers_is_given_up_while_others_finish_and_a_rerun_does_the_rest() {
    let (address, alive) = (closed_address(), Server::start());
    let dead: String = (1..=40).map(|number| format!("http://{address}/{number}\n")).collect();
    let job = Job::new(dead + &urls(&alive, 5));
    job.run(&["--max-backoff", "1s"]).failed(3, &format!("Gave up on {address}"));
    job.assert_all_echoed(5);
    let revived = Server::builder().listen(address).start();
    job.run(&[]).succeeded();
    assert_eq!((revived.count(), alive.count()), (40, 5));
}

#[test]
fn a_host_that_only_denies_is_given_up_early_with_no_row_failed() {
    for status in [401, 403] {
        let server = Server::builder().always(Answer::status(status)).start();
        let job = Job::numbered(&server, 300);
        job.run(&ONE_AT_A_TIME).failed(3, &format!("it answers only {status}"));
        assert!(server.count() < 30 && job.results().is_empty());
        job.run(&["--record-denied"]).failed(1, "300 fatal");
    }
}

#[test]
fn a_denial_among_answers_is_its_rows_own_failure() {
    let server = Server::builder()
        .handler(|arrival| Answer::status([403, 401, 200, 401][number(arrival) - 1]))
        .start();
    let job = Job::numbered(&server, 4);
    job.run(&ONE_AT_A_TIME).failed(1, "1 ok, 3 fatal");
    assert_eq!(server.count(), 4);
}

#[test]
fn a_key_that_expires_leaves_the_rest_to_do_and_a_new_key_repeats_nothing() {
    let uses_left = Arc::new(AtomicUsize::new(10));
    let server = Server::builder()
        .handler(move |arrival| {
            let works = arrival.header("authorization") == Some("new")
                || uses_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            if works { Answer::echo(arrival) } else { Answer::status(401) }
        })
        .start();
    let job = Job::numbered(&server, 100);
    job.run(&["-X", "POST", "-H", "Authorization: old", "--concurrency", "1"])
        .failed(3, "10 ok, 90 left to do");
    let before = server.count();
    job.run(&["-X", "POST", "-H", "Authorization: new"]).succeeded();
    assert_eq!(server.count() - before, 90);
}

#[test]
fn a_redirect_to_a_dead_host_does_not_give_up_the_live_one() {
    let address = closed_address();
    let server = Server::builder()
        .handler(move |arrival| match number(arrival) {
            1 => Answer::redirect(302, format!("http://{address}/")),
            _ => Answer::echo(arrival),
        })
        .start();
    let job = Job::numbered(&server, 20);
    job.run(&["--rate", "40/s"]).failed(3, &format!("Gave up on {address}"));
    job.assert_all_echoed(19);
}

#[test]
fn a_deadline_is_not_spent_waiting_behind_other_rows() {
    let server = Server::start();
    let job = Job::numbered(&server, 30);
    job.run(&["--rate", "10/s", "--max-wait", "2s"]).succeeded();
    job.assert_all_echoed(30);
}
