//! Kills, interrupts, full disks and second runs.

use std::fs;

use paceline_mock::{Answer, Server};

use super::{Job, number, targets, urls};

#[test]
fn after_kills_each_row_appears_exactly_once() {
    let server = Server::start();
    let job = Job::numbered(&server, 200);
    for done in [1, 40, 90] {
        let mut child = job.spawn(&["--rate", "200/s", "--concurrency", "2"]);
        job.wait_for_results(done);
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    job.run(&[]).succeeded();
    job.assert_all_echoed(200);
    let sent = server.count();
    job.run(&[]).succeeded();
    assert_eq!(server.count(), sent);
}

#[test]
fn retry_failed_sends_exactly_the_failures() {
    let server = Server::builder()
        .handler(|arrival| match number(arrival) % 10 {
            0..3 if arrival.index < 100 => Answer::status(400),
            3 => Answer::echo(arrival).with_status(404),
            _ => Answer::echo(arrival),
        })
        .start();
    let job = Job::numbered(&server, 100);
    job.run(&[]).failed(1, "30 fatal: status 400 Bad Request (rows 1, 2, 10, 11, 12, …)");
    job.run(&[]).failed(1, "--retry-failed");
    assert_eq!(server.count(), 100);
    job.run(&["--retry-failed"]).succeeded();
    assert_eq!(server.count(), 130);
    job.assert_all_echoed(100);
}

#[test]
fn a_post_in_flight_at_a_kill_comes_back_unknown_and_is_not_sent_again() {
    let server = Server::builder().script([Answer::ok(), Answer::stall()]).start();
    let job = Job::numbered(&server, 3);
    let mut child = job.spawn(&["-X", "POST", "--concurrency", "1"]);
    server.wait_for(2);
    job.wait_for_results(1);
    child.kill().and_then(|()| child.wait()).unwrap();
    job.home.write("in.txt", urls(&server, 3).lines().rev().collect::<Vec<_>>().join("\n"));
    job.run(&["-X", "POST", "--retry-failed"]).failed(1, "--retry-unknown");
    assert_eq!(job.field("outcome"), ["ok", "unknown_outcome", "ok"]);
    assert_eq!(targets(&server), ["/1", "/2", "/3"]);
    job.run(&["-X", "POST", "--retry-unknown"]).succeeded();
    assert_eq!(targets(&server), ["/1", "/2", "/2", "/3"]);
}

#[test]
fn a_post_that_was_refused_or_is_idempotent_is_sent_by_the_next_run() {
    let server = Server::builder().script([Answer::retry_after(60), Answer::stall()]).start();
    let job = Job::numbered(&server, 1);
    job.run(&["-X", "POST", "--max-backoff", "1s", "--share", "client"]).failed(3, "1 left to do");
    let mut child = job.spawn(&["-X", "POST", "--idempotent"]);
    server.wait_for(2);
    child.kill().and_then(|()| child.wait()).unwrap();
    job.run(&["-X", "POST", "--idempotent"]).succeeded();
    assert_eq!(server.count(), 3);
}

#[test]
fn a_changed_template_fetches_afresh_and_changing_it_back_fetches_nothing() {
    let (server, job) = (Server::start(), Job::new("name\na\nb\n"));
    for (path, sent) in [("/old/{name}", 2), ("/new/{name}", 4), ("/old/{name}", 4)] {
        job.run(&["--url", &server.url(path)]).succeeded();
        job.assert_all_echoed(2);
        assert_eq!(job.field("url")[0], server.url(&path.replace("{name}", "a")));
        assert_eq!(server.count(), sent);
    }
}

#[test]
fn two_runs_on_one_output_cannot_mix() {
    let server = Server::builder().script([Answer::stall()]).start();
    let job = Job::numbered(&server, 1);
    let mut first = job.spawn(&[]);
    server.wait_for(1);
    job.run(&[]).failed(2, "another run is writing out.jsonl");
    first.kill().and_then(|()| first.wait()).unwrap();
    job.run(&[]).succeeded();
    assert_eq!(server.count(), 2);
}

#[test]
fn a_file_that_is_not_its_results_is_never_overwritten() {
    let server = Server::start();
    let job = Job::numbered(&server, 1);
    for name in ["mine.jsonl", "mine.csv", "mine.xlsx"] {
        job.home.write(name, "precious");
        job.run(&["--output", name]).failed(2, "left as it is");
        assert_eq!(job.read(name), "precious");
    }
    job.run(&["--output", "./in.txt"]).failed(2, "the same file");
    job.run(&["--output", "."]).failed(2, "an ordinary file");
    job.run(&["--output", "no/such/folder.jsonl"]).failed(2, "cannot write");
    assert_eq!(
        (
            server.count(),
            fs::read_dir(job.home.path(""))
                .unwrap()
                .filter(|entry| entry.as_ref().unwrap().path().is_file())
                .count()
        ),
        (0, 4)
    );
}

#[cfg(unix)]
mod unix {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Command};
    use std::time::Duration;

    use super::*;
    use crate::command::Ran;

    fn interrupt(child: &Child) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
        );
    }

    #[test]
    fn ctrl_c_finishes_what_is_in_flight_and_says_how_to_go_on() {
        let slow = Answer::ok().delay(Duration::from_secs(1));
        let server = Server::builder().script([slow]).start();
        let job = Job::numbered(&server, 3);
        let child = job.spawn(&["-X", "POST", "--rate", "1/min", "--share", "client", "--output", "out.csv"]);
        server.wait_for(1);
        interrupt(&child);
        Ran::from(child.wait_with_output().unwrap()).failed(130, "Run the same command again");
        let outcomes = |job: &Job| {
            job.read("out.csv")
                .lines()
                .map(|line| line.split(',').nth(1).unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(outcomes(&job), ["outcome", "ok", "pending", "pending"]);
        job.run(&["-X", "POST", "--output", "out.csv"]).succeeded();
        assert_eq!(outcomes(&job), ["outcome", "ok", "ok", "ok"]);
        assert_eq!(targets(&server), ["/1", "/2", "/3"]);
    }

    #[test]
    fn a_second_ctrl_c_stops_at_once() {
        let server = Server::builder().always(Answer::stall()).start();
        let job = Job::numbered(&server, 1);
        let mut child = job.spawn(&["--timeout", "1h"]);
        server.wait_for(1);
        interrupt(&child);
        let told = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(told.contains("Ctrl-C again"), "{told}");
        interrupt(&child);
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }

    #[test]
    fn a_full_disk_stops_it_with_whole_lines_and_a_rerun_goes_on() {
        let server =
            Server::builder().handler(|arrival| Answer::text(format!("{:>1000}", number(arrival)))).start();
        let job = Job::numbered(&server, 200);
        let batch = job.command(&["--share", "client", "--concurrency", "1"]);
        let mut limited = Command::new("/bin/sh");
        limited
            .args(["-c", "ulimit -f 40; exec \"$@\"", "sh"])
            .arg(batch.get_program())
            .args(batch.get_args());
        limited
            .env_clear()
            .envs(batch.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(job.home.path(""));
        let ran = Ran::from(limited.output().unwrap());
        let kept = job.results().len();
        ran.failed(3, "cannot write out.jsonl");
        ran.failed(3, &format!("{kept} ok, {} left to do", 200 - kept));
        assert!(kept > 0 && server.count() < 100);
        job.run(&[]).succeeded();
        assert_eq!(job.results().len(), 200);
    }
}
