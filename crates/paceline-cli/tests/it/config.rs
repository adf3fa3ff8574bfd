//! Flags, `paceline config`, and what every subcommand has in common.

use serde_json::{Value, json};

use crate::command::{Home, Ran};

fn settings(home: &Home, flags: &[&str]) -> Value {
    let printed = home.run(&[&["config", "--json"], flags].concat()).succeeded();
    serde_json::from_str::<Value>(&printed).unwrap()["settings"].take()
}

#[test]
fn config_shows_each_value_and_its_source_but_no_password() {
    let home = Home::new();
    home.write(
        "paceline.toml",
        "[default]\nshare = 'redis://:SECRET@store'\n[work.hosts.'api.test']\nburst = 4",
    );
    let args = ["config", "API.test./path", "--profile", "work", "--rate", "5 rps", "--rate", "9/min"];
    let printed = home.run_with(&[("PACELINE_TIMEOUT", "90")], &args).succeeded();
    let rows: Vec<_> =
        printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "profile: work",
        "rate 5/s, 9/min argument",
        "timeout 1m30s PACELINE_TIMEOUT",
        "burst 4 [work.hosts.\"api.test\"]",
        "share redis://***@store [default]",
        "max_retries 3 default",
    ] {
        assert!(rows.iter().any(|shown| shown == row), "{row} in {printed}");
    }
}

#[test]
fn config_finds_the_preset_from_the_host_and_path() {
    let shown = settings(&Home::new(), &["https://pubchem.ncbi.nlm.nih.gov/rest/pug/compound"]);
    assert_eq!(shown["service"], json!({"value": "pubchem", "source": "preset pubchem"}));
    assert_eq!(shown["rate"]["source"], "preset pubchem");
}

#[test]
fn a_flag_can_be_written_in_each_usual_way_and_the_last_wins() {
    let home = Home::new();
    for (flags, name, value) in [
        (&["--cookies", "a.test"][..], "cookies", json!(true)),
        (&["--verify", "false", "a.test"], "verify", json!(false)),
        (&["--verify=no"], "verify", json!(false)),
        (&["--http2", "--no-http2"], "http2", json!(false)),
        (&["--no-http2", "--http2"], "http2", json!(true)),
        (&["--max-retries", "1", "--max-retries=2"], "max_retries", json!(2)),
        (&["--timeout", "none"], "timeout", json!(null)),
    ] {
        assert_eq!(settings(&home, flags)[name], json!({"value": value, "source": "argument"}), "{flags:?}");
    }
}

#[test]
fn bad_usage_and_bad_settings_exit_with_2() {
    let home = Home::new();
    home.run(&["config", "--max-retrys", "1"]).failed(2, "--max-retries");
    home.run(&["config", "--max-retries", "-1"]).failed(2, "whole number");
    home.run(&["config", "http://me:SECRET@"]).failed(2, "give a URL or a host");
    let ran = home.run(&["config", "--share", "reddis://:SECRET@store"]);
    ran.failed(2, "error: share: must be");
    assert_eq!(ran.stderr.lines().count(), 1);
}

#[test]
fn completions_know_the_settings() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Home::new().run(&["completions", shell]).succeeded().contains("max-backoff"));
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = Home::new();
    for args in [&["config"][..], &["completions", "bash"], &["--help"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let ran = Ran::from(home.command(args).stdout(writer).output().unwrap());
        assert_eq!((ran.status, &*ran.stderr), (Some(0), ""), "{args:?}");
    }
}
