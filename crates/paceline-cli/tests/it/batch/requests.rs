//! What is sent for a row, and what is written for it.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use paceline_mock::{Answer, Server};
use serde_json::json;

use super::{Job, number, targets, urls};
use crate::command::Ran;

#[test]
fn each_row_gets_one_line_in_the_documented_format_and_nothing_is_left_beside_it() {
    let server = Server::builder()
        .handler(|arrival| Answer::text("text").with_status([200, 404, 400][number(arrival) - 1]))
        .start();
    let job = Job::numbered(&server, 3);
    job.run(&[]).failed(1, "3 rows: 1 ok, 1 absent, 1 fatal.");
    let mut first = job.results()[0].clone();
    assert_eq!(first.as_object_mut().unwrap().remove("key").unwrap().as_str().unwrap().len(), 48);
    let url = server.url("/1");
    let expected = json!({
        "paceline": 1, "row": 1, "input": url, "url": url,
        "outcome": "ok", "status": 200, "attempts": 1, "body": "text", "error": null,
    });
    assert_eq!(first, expected);
    assert_eq!(job.field("error"), [json!(null), json!(null), json!("status 400 Bad Request")]);
    let mut names: Vec<_> =
        fs::read_dir(job.home.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| name != "state" && name != "in.txt");
    assert_eq!(names, ["out.jsonl"]);
}

#[test]
fn urls_can_come_from_standard_input() {
    let (server, job) = (Server::start(), Job::new(""));
    let mut command = job.home.command(&["batch", "-", "-o", "out.jsonl", "--quiet"]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(urls(&server, 3).as_bytes()).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.status, &*ran.stderr), (Some(0), ""));
    job.assert_all_echoed(3);
}

#[test]
fn the_stated_rate_is_kept() {
    let server = Server::start();
    let (job, started) = (Job::numbered(&server, 21), std::time::Instant::now());
    job.run(&["--rate", "20/s"]).succeeded();
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(server.count(), 21);
}

#[test]
fn identical_gets_are_fetched_once_and_identical_posts_each_time() {
    let server = Server::start();
    let job = Job::new(urls(&server, 2).repeat(3));
    job.run(&[]).succeeded();
    assert_eq!(targets(&server), ["/1", "/2"]);
    job.assert_all_echoed(6);
    job.run(&["--method", "post"]).succeeded();
    assert_eq!(server.count(), 2 + 6);
}

#[test]
fn a_json_line_may_be_a_whole_request() {
    let server = Server::start();
    let line = json!({ "url": server.url("/a"), "method": "put", "headers": { "X-Id": 7 }, "json": { "n": [1] }, "cost": { "tokens": 80 } });
    let too_dear = json!({ "url": server.url("/b"), "cost": { "tokens": 101 } });
    let job = Job::new(format!("{line}\n{too_dear}\n{}\n", json!({ "url": "ftp://elsewhere" })));
    job.run(&["--rate", "100/s", "--rate", "100 tokens/s"]).failed(1, "1 ok, 2 invalid");
    let [arrival] = &server.arrivals()[..] else { panic!("{:?}", server.arrivals()) };
    assert_eq!(
        (arrival.method.as_str(), arrival.header("x-id"), &*arrival.text()),
        ("PUT", Some("7"), r#"{"n":[1]}"#)
    );
    assert_eq!(arrival.header("content-type"), Some("application/json"));
    assert_eq!(job.field("input")[0], line);
}

#[test]
fn an_unknown_column_stops_everything_and_an_empty_cell_only_its_row() {
    let (server, job) = (Server::start(), Job::new("id,name\n1,a/b?c#d\n2,\n3,..\n"));
    job.run(&["--url", &server.url("/{nmae}")])
        .failed(2, r#"no column "nmae"; the columns are "id", "name""#);
    job.run(&[]).failed(2, "give --url");
    assert!(server.count() == 0 && !job.home.path("out.jsonl").exists());
    job.run(&["--url", &server.url("/x/{name}/y")]).failed(1, "1 invalid: {name}: the cell is empty (row 2)");
    assert_eq!(targets(&server), ["/x/a%2Fb%3Fc%23d/y"]);
    assert_eq!(job.field("outcome"), ["ok", "invalid", "invalid"]);
}

#[test]
fn a_dry_run_shows_requests_count_and_duration_and_touches_nothing() {
    let rows: String = (1..=101).chain([1]).map(|number| format!("n{number}\n")).collect();
    let (server, job) = (Server::start(), Job::new(format!("name\n{rows}")));
    let url = server.url("/{name}?k={env.API_KEY}");
    let shown =
        job.run(&["--url", &url, "-H", "Authorization: SECRET", "--rate", "5/s", "--dry-run"]).succeeded();
    assert!(
        shown.starts_with(&format!("row 1: GET {}\n    authorization: ***\n", url.replace("{name}", "n1"))),
        "{shown}"
    );
    assert!(shown.contains("102 rows, 1 the same as another: 101 requests to send"), "{shown}");
    assert!(shown.contains("Expected duration: 20") && !shown.contains("SECRET"), "{shown}");
    assert!(server.count() == 0 && !job.home.path("out.jsonl").exists());
}

#[test]
fn keys_reach_the_server_and_nothing_else() {
    let server = Server::builder()
        .handler(|arrival| {
            let echo = json!([arrival.target, arrival.header("x-api-key"), arrival.header("x-other")]);
            Answer::json(&echo).with_status(if arrival.target.contains("bad") { 400 } else { 200 })
        })
        .start();
    let with_userinfo = server.url("/bad?api_key=SECRET-query").replace("//", "//me:SECRET-password@");
    let listed = json!({ "url": with_userinfo, "headers": { "X-Api-Key": "SECRET-line" }, "json": { "password": "SECRET-body" } });
    let template = server.url("/{env.API_KEY}/{name}?k={env.API_KEY}");
    for (input, flags) in [
        (listed.to_string(), vec!["-H", "X-Other: {env.API_KEY}"]),
        ("name\ngood\nbad".into(), vec!["--url", &template, "-H", "X-Api-Key: SECRET-flag"]),
        ("name,k\nbad,SECRET-cell".into(), vec!["--url", &template, "-H", "X-Api-Key: {k}"]),
    ] {
        let job = Job::new(input);
        let flags = [flags, vec!["--output", "out.csv", "--report", "run.html", "--verbose"]].concat();
        let shown = job.run(&[&flags[..], &["--dry-run"]].concat()).succeeded();
        job.run(&flags).failed(1, "1 fatal");
        for written in
            ["out.csv", "out.csv.paceline-results", "out.csv.paceline", "run.html"].map(|name| job.read(name))
        {
            assert!(!written.contains("SECRET") && !shown.contains("SECRET"), "{written}{shown}");
        }
    }
    let last = server.arrivals().pop().unwrap();
    assert_eq!(last.target, "/SECRET%2Ffrom%2Benv/bad?k=SECRET%2Ffrom%2Benv");
    assert_eq!(last.header("x-api-key"), Some("SECRET-cell"));
}

#[test]
fn the_report_shows_the_run_keeps_text_as_text_and_replaces_only_a_report() {
    let server = Server::builder().script([Answer::retry_after("0.3")]).start();
    let job = Job::new("<b>,id\na,1\n,2\n");
    let flags = ["--url", &server.url("/{<b>}"), "--rate", "20/s", "--report", "run.html"];
    job.run(&flags).failed(1, "1 throttled");
    let page = job.read("run.html");
    for part in
        ["limit 20/s; 1 hold", "1 ok", "1 invalid", "{&lt;b&gt;}: the cell is empty", "median", "<svg"]
    {
        assert!(page.contains(part), "{part}: {page}");
    }
    assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("href="));
    job.run(&flags).failed(1, "2 rows done earlier");
    job.home.write("run.html", "<p>Mine</p>");
    job.run(&flags).failed(2, "not a Paceline report");
    assert_eq!(job.read("run.html"), "<p>Mine</p>");
}
