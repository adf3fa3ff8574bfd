//! `paceline get`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use paceline_mock::{Answer, Server};

use crate::command::{Home, Ran};

fn files(home: &Home) -> Vec<String> {
    let names =
        home.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name != "state").collect()
}

#[test]
fn the_method_headers_and_body_arrive_as_given() {
    let (home, server) = (Home::new(), Server::start());
    home.write("body.txt", "line 1\r\nline 2\n");
    let form = Some("application/x-www-form-urlencoded");
    for (flags, method, content_type, body) in [
        (&[][..], "GET", None, ""),
        (&["-X", "delete"], "DELETE", None, ""),
        (&["-d", "a=1", "-d", "b=2"], "POST", form, "a=1&b=2"),
        (&["--json", "{}", "-X", "PUT"], "PUT", Some("application/json"), "{}"),
        (
            &["-d", "@body.txt", "-H", "content-type:text/plain"],
            "POST",
            Some("text/plain"),
            "line 1\r\nline 2\n",
        ),
    ] {
        home.run(&[&["get", &server.url("/"), "-H", "X-Note: a: b"], flags].concat()).succeeded();
        let seen = server.arrivals().pop().unwrap();
        assert_eq!(
            (seen.method.as_str(), seen.header("content-type"), &*seen.text()),
            (method, content_type, body)
        );
        assert_eq!(seen.header("x-note"), Some("a: b"));
    }
}

#[test]
fn a_body_from_standard_input_is_sent_again_after_a_refusal() {
    let (home, server) = (Home::new(), Server::builder().script([Answer::retry_after(0)]).start());
    home.write("input", "piped");
    let input = std::fs::File::open(home.path("input")).unwrap();
    let mut command = home.command(&["get", &server.url("/"), "-d", "@-", "--backoff", "1ms"]);
    Ran::from(command.stdin(input).output().unwrap()).succeeded();
    assert_eq!(server.arrivals().iter().map(|arrival| arrival.text()).collect::<Vec<_>>(), ["piped"; 2]);
}

#[test]
fn a_failure_exits_with_1_and_shows_the_servers_answer_but_leaves_the_file_alone() {
    let (home, server) =
        (Home::new(), Server::builder().always(Answer::text("no such").with_status(404)).start());
    home.write("out", "old");
    let ran = home.run(&["get", &server.url("/?key=SECRET"), "-H", "X-Key: SECRET", "-iv", "-o", "out"]);
    ran.failed(1, "404");
    assert!(
        ran.stdout.starts_with("HTTP/1.1 404 Not Found\r\n") && ran.stdout.ends_with("\r\n\r\nno such"),
        "{ran:?}"
    );
    assert_eq!(
        (std::fs::read_to_string(home.path("out")).unwrap(), files(&home)),
        ("old".into(), vec!["out".into()])
    );
}

#[test]
fn bad_input_exits_with_2_and_sends_nothing() {
    let (home, server) = (Home::new(), Server::start());
    for (flags, saying) in [
        (["-H", "Bearer SECRET"], "'Name: value'"),
        (["-H", "A: SECRET\r\nB: 1"], "one line"),
        (["-X", "NO WAY"], "method"),
        (["-d", "@missing"], "cannot read missing"),
        (["-o", "missing/out"], "cannot write to missing/out"),
        (["-o", "missing/"], "directory"),
        (["-o", "."], "directory"),
    ] {
        home.run(&[&["get", &server.url("/")], &flags[..]].concat()).failed(2, saying);
    }
    home.run(&["get", "me:SECRET@127.0.0.1"]).failed(2, "must start with http");
    assert_eq!(server.count(), 0);
}

#[test]
fn a_download_that_is_cut_starts_again_and_one_that_never_ends_whole_leaves_no_file() {
    let whole = Answer::text("0123456789".repeat(300_000));
    let server = Server::builder()
        .script([whole.clone().cut_short(), whole.clone()])
        .always(whole.cut_short())
        .start();
    let home = Home::new();
    home.run(&["get", &server.url("/"), "-o", "first", "--max-body", "1kB"]).succeeded();
    assert!(std::fs::read_to_string(home.path("first")).unwrap() == "0123456789".repeat(300_000));
    home.run(&["get", &server.url("/"), "-o", "second", "--max-retries", "1"]).failed(1, "broke off");
    home.run(&["get", &server.url("/"), "-o", "third", "-d", "once"]).failed(1, "broke off");
    assert_eq!((server.count(), files(&home)), (5, vec!["first".into()]));
}

#[test]
fn a_rule_sees_the_body_before_it_is_saved() {
    let server = Server::builder().script([Answer::text("busy"), Answer::text("data")]).start();
    let (home, rule) = (Home::new(), "{ status = 200, body = 'busy', verdict = 'retry' }");
    home.run(&["get", &server.url("/"), "-o", "out", "--rules", rule, "--backoff", "1ms"]).succeeded();
    assert_eq!(std::fs::read_to_string(home.path("out")).unwrap(), "data");
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (home, server) = (Home::new(), Server::builder().always(Answer::text("new")).start());
    home.write("private", "old");
    std::fs::set_permissions(home.path("private"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("private", home.path("link")).unwrap();
    home.run(&["get", &server.url("/"), "-o", "link"]).succeeded();
    assert_eq!(std::fs::read_to_string(home.path("private")).unwrap(), "new");
    assert_eq!(home.path("private").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_stream_is_printed_while_the_rest_is_unsent() {
    let server =
        Server::builder().always(Answer::events(["first", "second"], Duration::from_secs(3600))).start();
    let home = Home::new();
    let mut child = home.command(&["get", "-N", &server.url("/")]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(line.unwrap().unwrap(), "data: first");
}

#[test]
fn retries_are_reported_unless_quiet_and_requests_only_if_verbose() {
    let home = Home::new();
    for (flags, retries, requests) in [(&[][..], true, false), (&["-q"], false, false), (&["-v"], true, true)]
    {
        let server = Server::builder().script([Answer::status(500)]).start();
        let ran = home.run(&[&["get", &server.url("/?key=SECRET"), "--backoff", "1ms"], flags].concat());
        assert_eq!(
            (ran.stderr.contains("WARN"), ran.stderr.contains("DEBUG")),
            (retries, requests),
            "{ran:?}"
        );
        assert!(ran.status == Some(0) && !ran.stderr.contains("SECRET"), "{ran:?}");
    }
}

#[test]
fn a_failure_is_still_a_failure_when_nobody_reads_the_output() {
    let server = Server::builder().script([Answer::text("no").with_status(400)]).start();
    let home = Home::new();
    for status in [1, 0] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = home.command(&["get", "-v", &server.url("/")]);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status));
    }
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_no_partial_file_and_still_ends_a_shells_loop() {
    use std::os::unix::process::ExitStatusExt;

    for signal in [2, 15] {
        let (home, server) = (Home::new(), Server::builder().always(Answer::stall()).start());
        home.write("out.txt", "earlier");
        let mut child = home.command(&["get", &server.url("/"), "-o", "out.txt"]).spawn().unwrap();
        server.wait_for(1);
        assert_eq!(files(&home).len(), 2);
        let kill = format!("kill -{signal} {}", child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(files(&home), ["out.txt"]);
        assert_eq!(std::fs::read_to_string(home.path("out.txt")).unwrap(), "earlier");
    }
}
