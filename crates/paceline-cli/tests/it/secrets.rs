//! A marker goes in every place that takes a secret, and must come out nowhere but at the server.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use calamine::{Reader, Xlsx, open_workbook};
use paceline_mock::{Answer, Arrival, Redis, Server};
use serde_json::json;

use crate::command::{Home, Ran};
use crate::relay::Relay;

const MARKER: &str = "hunter2marker";
/// The files that the tests write themselves.
const GIVEN: [&str; 2] = ["in.txt", "paceline.toml"];

/// The marker may have been put in another case, or in Basic credentials.
fn holds_marker(text: &str) -> bool {
    let basic = ["me:", ""].map(|user| BASE64_STANDARD.encode(format!("{user}{MARKER}"))[..16].to_owned());
    text.to_lowercase().contains(MARKER) || basic.iter().any(|encoded| text.contains(encoded))
}

#[track_caller]
fn assert_clean(ran: &Ran) {
    assert!(!holds_marker(&ran.stdout) && !holds_marker(&ran.stderr), "{ran:?}");
}

/// Searches the names and contents of everything that the command wrote, and counts the files.
fn assert_folder_clean(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let search = |path: std::path::PathBuf| {
        let text = match path.extension() {
            _ if path.is_dir() => return assert_folder_clean(&path),
            Some(extension) if extension == "xlsx" => {
                format!("{:?}", open_workbook::<Xlsx<_>, _>(&path).unwrap().worksheets())
            }
            _ => String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned(),
        };
        assert!(!holds_marker(&format!("{path:?}{text}")), "{path:?}: {text}");
        1
    };
    paths.filter(|path| !GIVEN.iter().any(|name| path.ends_with(name))).map(search).sum()
}

/// Fails in the way that the path names.
fn failing(arrival: &Arrival) -> Answer {
    match arrival.path().rsplit('/').next().unwrap() {
        "held" => Answer::retry_after(3000),
        "silent" => Answer::stall(),
        "rude" => Answer::hang_up(),
        "cut" => Answer::text("0123456789").cut_short(),
        "corrupt" => Answer::text("plain").header("content-encoding", "gzip"),
        "loop" => Answer::redirect(307, &arrival.target),
        "astray" => Answer::redirect(302, format!("ftp://me:{MARKER}@127.0.0.1/?key={MARKER}")),
        status => Answer::status(status.parse().unwrap()),
    }
}

/// The hold comes last, since nothing is sent after it.
const FAILURES: [&str; 11] =
    ["400", "404", "429", "500", "silent", "rude", "cut", "corrupt", "loop", "astray", "held"];

const HASTY: [(&str, &str); 6] = [
    ("PACELINE_RATE", "off"),
    ("PACELINE_BACKOFF", "1ms"),
    ("PACELINE_MAX_RETRIES", "1"),
    ("PACELINE_MAX_BACKOFF", "1s"),
    ("PACELINE_TIMEOUT", "500ms"),
    ("KEY", MARKER),
];

fn with_secrets(url: &str) -> String {
    format!("{url}?api_key={MARKER}").replace("://", &format!("://me:{MARKER}@"))
}

#[test]
fn no_failure_of_get_shows_or_stores_a_secret() {
    let (home, server) = (Home::new(), Server::builder().handler(failing).start());
    let (relay, untrusted) = (Relay::to(server.address(), &[403]), Server::builder().tls().start());
    let [key, cookie, body] =
        ["X-Api-Key: ", "Cookie: id=", "password="].map(|start| format!("{start}{MARKER}"));
    let get = |url: String, more: &[&str]| {
        let url = format!("{}&{MARKER}#{MARKER}", with_secrets(&url));
        let flags =
            ["-v", "-H", &key, "-H", &cookie, "-d", &body, "--split-by-header", "cookie", "-o", "out"];
        let ran = home.run_with(&HASTY, &[&["get", &url, "--idempotent"], &flags[..], more].concat());
        assert_eq!(ran.status, Some(1), "{ran:?}");
        assert_clean(&ran);
    };
    FAILURES.iter().for_each(|failure| get(server.url(&format!("/{failure}")), &[]));
    get(untrusted.url("/"), &[]);
    get(untrusted.url("/"), &["--proxy", &format!("http://me:{MARKER}@{}", relay.address)]);

    assert!(holds_marker(&format!("{:?}", server.arrivals())) && holds_marker(&relay.asked().concat()));
    for args in [&["status"][..], &["status", "--json"], &["release"]] {
        assert_clean(&home.run(args));
    }
    assert!(assert_folder_clean(&home.path("")) >= 2);
}

#[test]
fn no_failure_of_a_batch_shows_or_stores_a_secret_in_any_output() {
    for output in ["out.jsonl", "out.csv", "out.xlsx"] {
        let (home, server) = (Home::new(), Server::builder().handler(failing).start());
        home.write("in.txt", format!("how\n200\n{}", FAILURES.join("\n")));
        let (url, cookie) = (with_secrets(&server.url("/{env.KEY}/{how}")), format!("Cookie: id={MARKER}"));
        let args = [
            &["batch", "in.txt", "-v", "--url", &url, "-H", &cookie, "-H", "X-Own: {env.KEY}"][..],
            &["--json", r#"{"a": "{env.KEY}"}"#, "--concurrency", "1"],
            &["--output", output, "--report", "run.html", "--save-dir", "saved"],
        ];
        assert_clean(&home.run_with(&HASTY, &[&args.concat()[..], &["--dry-run"]].concat()));
        assert_clean(&home.run_with(&HASTY, &args.concat()));
        assert!(server.count() > FAILURES.len() && assert_folder_clean(&home.path("")) >= 4);
    }
}

/// Repeats every part of a request, whole and taken apart, as servers for debugging do.
fn echo_all(arrival: &Arrival) -> Answer {
    let headers: Vec<_> = arrival.headers.values().map(|value| value.to_str().unwrap()).collect();
    let basic = arrival.header("authorization").and_then(|value| value.strip_prefix("Basic "));
    let decoded = basic.map(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap());
    let whole = format!("{} {headers:?} {decoded:?} {}", arrival.target, arrival.text());
    Answer::json(&json!({ "whole": whole, "parts": Vec::from_iter(whole.split(['=', ':', '&', ';'])) }))
}

#[test]
fn a_batch_keeps_no_secret_that_its_input_holds_or_a_server_echoes() {
    let server = Server::builder().handler(echo_all).start();
    let (url, named) = (server.url("/a"), server.url("/{name}"));
    let at = |userinfo: &str| url.replace("://", &format!("://{userinfo}@"));
    let (names, keyed) = ("name\na".to_owned(), format!("name,k\na,{MARKER}"));
    let cases = [
        (at(&format!("me:{MARKER}")), vec![]),
        (at(MARKER), vec![]),
        (at(&format!("me:a/{MARKER}")), vec![]),
        (format!("{url}?api_key={MARKER}"), vec![]),
        (
            json!({ "url": url, "headers": { "Cookie": format!("session={MARKER}; b=2") } }).to_string(),
            vec![],
        ),
        (json!({ "url": url, "json": { "users": [{ "password": MARKER }] } }).to_string(), vec![]),
        (names.clone(), vec![named.replace("://", "://me:{env.KEY}@")]),
        (names.clone(), vec![named.clone(), format!("-HCookie: session={MARKER}; b=2")]),
        (names, vec![named.clone(), format!(r#"--json={{"login": {{"password": "{MARKER}"}}}}"#)]),
        (keyed.clone(), vec![format!("{named}?api_key={{k}}")]),
        (keyed, vec![named, r#"--json={"password": "{k}"}"#.into()]),
    ];
    for (input, flags) in cases {
        let home = Home::new();
        home.write("in.txt", &input);
        let mut args = vec!["batch", "in.txt", "-v", "-o", "out.csv", "--report", "run.html"];
        args.extend(flags.first().map(|_| "--url").into_iter().chain(flags.iter().map(String::as_str)));
        assert_clean(&home.run_with(&HASTY, &[&args[..], &["--dry-run"]].concat()));
        assert_clean(&home.run_with(&HASTY, &args));
        assert!(assert_folder_clean(&home.path("")) >= 3, "{input}");
    }
    let arrivals = server.arrivals();
    assert!(arrivals.len() == 10 && arrivals.iter().all(|arrival| holds_marker(&format!("{arrival:?}"))));
}

#[test]
fn a_value_that_only_looks_like_a_key_stays_in_a_batchs_bodies() {
    let (home, server) =
        (Home::new(), Server::builder().always(Answer::text("2023-24 created dollars")).start());
    home.write("in.txt", server.url("/?session=2023-24&sort_key=created"));
    home.run(&["batch", "in.txt", "-o", "out.jsonl", "-H", "Cookie: currency=dollars; b=2"]).succeeded();
    assert!(fs::read_to_string(home.path("out.jsonl")).unwrap().contains("2023-24 created dollars"));
}

#[test]
fn a_secret_that_is_given_in_the_wrong_place_is_not_repeated() {
    let (home, server) = (Home::new(), Server::start());
    let (url, secret_url) = (server.url("/"), with_secrets(&server.url("/")));
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{MARKER}\n-----END PRIVATE KEY-----");
    let key = format!("--client-key={pem}");
    home.write("in.txt", &url);
    for args in [
        &[&*secret_url][..],
        &["get", &url, &secret_url],
        &["get", &url, "-H", "X-Api-Key:", MARKER],
        &["get", &url, "--client-cert", "in.txt", &key],
        &["get", &url, "--budget", &secret_url],
        &["get", &url, "--config", &secret_url],
        &["config", &key],
        &["batch", &secret_url, "-o", "out.jsonl"],
        &["explain", &secret_url],
        &["hold", &format!("api.example.org/v1?key={MARKER}"), "1h"],
        &["proxy", "--to", &url, "--listen", &secret_url],
        &["proxy", "--to", &url, "--token-file", MARKER],
    ] {
        let ran = home.run(args);
        assert_eq!(ran.status, Some(2), "{ran:?}");
        assert_clean(&ran);
    }
    home.write("paceline.toml", format!("[default]\nclient_key = '''{pem}'''"));
    for ran in [home.run(&["config"]), home.run_with(&[("PACELINE_CLIENT_KEY", &pem)], &["config"])] {
        ran.failed(2, "must be a file's path");
        assert_clean(&ran);
    }
    assert_eq!((assert_folder_clean(&home.path("")), server.count()), (0, 0));
}

#[test]
fn redis_holds_no_secret_and_its_password_is_never_shown() {
    let (home, redis) = (Home::new(), Redis::start());
    let server = Server::builder().always(Answer::retry_after(3000)).start();
    redis.command(&["ACL", "SETUSER", "me", "on", &format!(">{MARKER}"), "~*", "+@all"]);
    let share = redis.url().replace("://", &format!("://me:{MARKER}@"));
    let proxy = format!("http://me:{MARKER}@{}", server.address());
    home.write("paceline.toml", format!("[default]\nshare = '{share}'\nproxy = '{proxy}'"));
    let (url, key) = (with_secrets(&server.url("/")), format!("Authorization: Bearer {MARKER}"));

    let get = ["get", &url, "-v", "-H", &key, "--split-by-header", "authorization"];
    let wrong_password = [("PACELINE_SHARE", &*share.replace("me:", "me:not-"))];
    for args in [&get[..], &["status"], &["status", "--json"], &["config", &url], &["config", "--json"]] {
        assert_clean(&home.run(args));
        assert_clean(&home.run_with(&wrong_password, args));
    }
    let everything = "local all = {} for _, key in ipairs(redis.call('KEYS', '*')) do \
        table.insert(all, key .. string.gsub(table.concat(redis.call('HGETALL', key)), '[^%w]', '')) end return all";
    let stored = redis.command(&["EVAL", everything, "0"]);
    assert!(server.count() == 1 && stored.contains("stamp") && !holds_marker(&stored), "{stored}");
}
