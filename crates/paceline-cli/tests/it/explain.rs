//! `paceline explain` and `paceline services`.

use std::fs::File;

use serde_json::{Value, json};

use crate::command::{Home, Ran};

fn explain(home: &Home, saved: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    home.write("saved", saved);
    let saved = File::open(home.path("saved")).unwrap();
    home.command(&[&["explain"], args].concat()).stdin(saved).output().unwrap().into()
}

/// The outcome, wait, remaining count and reset.
fn summary(home: &Home, saved: impl AsRef<[u8]>, args: &[&str]) -> Value {
    let report: Value = explain(home, saved, &[args, &["--json"]].concat()).succeeded().parse().unwrap();
    json!([report["outcome"], report["wait_s"], report["remaining"], report["reset_s"]])
}

#[test]
fn a_response_is_read_however_it_was_saved() {
    let plain =
        "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 2.5\r\nRateLimit: \"a\";r=0;t=9\r\n\r\nSlow down";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.to_owned(),
        plain.replace('\r', ""),
        plain.replace('\n', ""),
        plain.replace(' ', "\u{a0}"),
        plain.replace('\n', "\n    "),
        plain.replace("Retry-After", "\x1b[1mRetry-After\x1b[0m"),
        plain.replace("HTTP/1.1 429 Too Many Requests", "HTTP/2 429 "),
        plain.replace("\r\n\r\nSlow down", ""),
        plain.replace(";t=9", ";\r\n\tt=9"),
        plain.replace("\r\n", " \r\n"),
        format!("\u{feff}\n{plain}"),
        format!("HTTP/1.1 100 Continue\r\n\r\n{plain}"),
        format!(
            "HTTP/1.1 200 Connection established\r\n\r\nHTTP/2 301\r\nContent-Length: 9\r\nRetry-After: 99\r\n\r\n{plain}"
        ),
    ];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let seen = summary(&Home::new(), &saved, &[]);
        assert_eq!(seen, json!(["throttled", 2.5, 0, 9.0]), "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn a_body_that_looks_like_a_response_is_only_a_body() {
    let saved = "HTTP/1.1 200 OK\nContent-Type: text/plain\n\nHTTP/1.1 429 Too Many Requests\n\n";
    assert_eq!(summary(&Home::new(), saved, &[])[0], "ok");
}

#[test]
fn what_is_not_a_response_is_refused_without_being_quoted() {
    let home = Home::new();
    explain(&home, "", &[]).failed(2, "curl -i");
    explain(&home, r#"{"token": "SECRET"}"#, &[]).failed(2, "curl -i");
    explain(&home, "HTTP/1.1 200 OK\nA: b\n{\"token\": \"SECRET\"}", &[]).failed(2, "line 3 is not a header");
    explain(&home, format!("HTTP/1.1 200 OK\n{}", "A: b\n".repeat(1001)), &[])
        .failed(2, "more than 1000 headers");
    home.run(&["explain", "missing.txt"]).failed(2, "cannot read missing.txt");
}

#[test]
fn a_post_that_may_not_be_resent_is_fatal() {
    let (home, saved) = (Home::new(), "HTTP/1.1 503 Busy\nRetry-After: 4\n");
    assert_eq!(summary(&home, saved, &["-X", "post"]), json!(["fatal", null, null, null]));
    assert_eq!(summary(&home, saved, &["-X", "PUT"]), json!(["throttled", 4.0, null, null]));
    assert_eq!(summary(&home, saved, &["-X", "POST", "--service", "pubchem"])[0], "throttled");
}

#[test]
fn now_is_what_an_undated_response_is_measured_from() {
    let saved = "HTTP/1.1 429\nRetry-After: Fri, 05 Jun 2026 08:00:20 GMT\n";
    assert_eq!(summary(&Home::new(), saved, &["--now", "2026-06-05T08:00:00.5Z"])[1], 19.5);
}

#[test]
fn the_url_chooses_the_preset_and_the_users_rules() {
    let home = Home::new();
    home.write(
        "paceline.toml",
        "[[default.hosts.\"a.example\".rules]]\nname = 'busy'\nstatus = 404\nverdict = 'retry'\nwait = 3",
    );
    let saved = "HTTP/1.1 404 Not Found\n";
    assert_eq!(summary(&home, saved, &["--url", "https://www.ebi.ac.uk/opsin/ws/x"])[0], "ok");
    assert_eq!(summary(&home, saved, &["--url", "b.example"])[0], "absent");
    assert_eq!(
        explain(&home, saved, &["--url", "a.example"]).succeeded(),
        "outcome      retry: the request is resent after a backoff\n\
         decided by   your rule 1 (busy)\n\
         wait         3s, from a rule's fixed wait\n"
    );
}

#[test]
fn every_preset_is_listed_and_its_settings_are_ones_that_a_user_could_write() {
    let home = Home::new();
    let table = home.run(&["services"]).succeeded();
    let listed: Vec<Value> = serde_json::from_str(&home.run(&["services", "--json"]).succeeded()).unwrap();
    assert_eq!(table.lines().count(), listed.len() + 1);
    for service in listed {
        let mut options = paceline::settings::Options::default();
        for (key, value) in service["settings"].as_object().unwrap() {
            for one in value.as_array().unwrap_or(&vec![value.clone()]) {
                let text = one.as_str().map_or(one.to_string(), str::to_owned);
                assert_eq!(options.add(key, text).map_err(|error| error.to_string()), Ok(()), "{service}");
            }
        }
    }
}

#[test]
fn a_preset_is_shown_whole_and_a_misspelt_one_is_suggested() {
    let home = Home::new();
    assert!(home.run(&["services", "PubChem"]).succeeded().contains("rate = \"5/s\""));
    home.run(&["services", "pubchm"]).failed(2, "'pubchem'");
}

#[test]
fn a_date_is_read_alike_in_every_form_and_time_zone() {
    let home = Home::new();
    for date in
        ["Fri, 05 Jun 2026 08:00:02 GMT", "Friday, 05-Jun-26 08:00:02 GMT", "Fri Jun  5 08:00:02 2026"]
    {
        home.write("saved", format!("HTTP/1.1 429\nRetry-After: {date}\n"));
        // The second of each pair needs no time zone database.
        for zone in ["Asia/Tokyo", "JST-9", "America/Los_Angeles", "PST8"] {
            let args = ["explain", "saved", "--json", "--now", "2026-06-05T08:00:00Z"];
            let report: Value = home.run_with(&[("TZ", zone)], &args).succeeded().parse().unwrap();
            assert_eq!(report["wait_s"], 2.0, "{date} in {zone}");
        }
    }
}
