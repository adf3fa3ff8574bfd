//! Reading settings, and which layer wins.

use std::fmt::Write;
use std::time::Duration;

use paceline::settings::{Config, DEFINITIONS, Options, Settings, SettingsError, Share, Source, Value};
use paceline_core::service::Service;
use tempfile::TempDir;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn options(pairs: Pairs) -> Result<Options, SettingsError> {
    let mut options = Options::default();
    pairs.iter().try_for_each(|(name, value)| options.add(name, *value))?;
    Ok(options)
}

/// Loads with `file` as the user's own `paceline.toml`.
fn load_in(home: &TempDir, arguments: Pairs, variables: Pairs, file: &str) -> Result<Config, SettingsError> {
    std::fs::write(home.path().join("paceline.toml"), file).unwrap();
    let folder = [("XDG_CONFIG_HOME", home.path().to_str().unwrap())];
    Config::load_from(options(arguments)?, variables.iter().copied().chain(folder))
}

fn load(arguments: Pairs, variables: Pairs, file: &str) -> Result<Config, SettingsError> {
    load_in(&TempDir::new().unwrap(), arguments, variables, file)
}

fn given(name: &str, value: impl Into<Value>) -> Settings {
    load(&[], &[], "").unwrap().with(name, value).unwrap().general()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, SettingsError>, saying: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(saying) && !message.contains("SECRET"), "{message}");
}

#[test]
fn each_layer_wins_over_those_below_it() {
    let headings = ["[work.hosts.'a.test']", "[default.hosts.'a.test']", "[work]", "[default]"];
    let sources = [
        "argument",
        "PACELINE_MAX_RETRIES",
        "[work.hosts.\"a.test\"]",
        "[default.hosts.\"a.test\"]",
        "[work]",
        "[default]",
        "default",
    ];
    for (top, source) in sources.into_iter().enumerate() {
        let mut file = String::new();
        for (layer, heading) in (2..).zip(headings) {
            let line = if layer >= top { format!("max_retries = {layer}") } else { String::new() };
            writeln!(file, "{heading}\n{line}").unwrap();
        }
        let arguments = [("profile", "work"), ("max_retries", "0")];
        let variables = [("PACELINE_MAX_RETRIES", "1")];
        let config =
            load(&arguments[..if top == 0 { 2 } else { 1 }], &variables[..usize::from(top <= 1)], &file);
        let config = config.unwrap().with_defaults(options(&[("max_retries", "6")]).unwrap());
        assert_eq!(config.for_host("a.test", None, None).max_retries as usize, top);
        let explained = config.explain(Some(("a.test", None)), None);
        assert_eq!(
            explained.iter().find(|one| one.name == "max_retries").unwrap().source.to_string(),
            source
        );
    }
}

#[test]
fn a_host_section_matches_however_the_host_is_written() {
    let file = r#"[default.hosts]
        "API.Example.ORG." = { burst = 2 }
        "api.example.org:8443" = { burst = 3 }
        "bücher.example" = { burst = 4 }
        "[0:0::1]:81" = { burst = 5 }
        "secure.example:443" = { burst = 6 }"#;
    let config = load(&[], &[], file).unwrap();
    for (host, port, burst) in [
        ("api.example.org", None, 2),
        ("api.example.org", Some(81), 2),
        ("api.example.org", Some(8443), 3),
        ("xn--bcher-kva.example", None, 4),
        ("[::1]", Some(81), 5),
        ("[::1]", Some(82), 1),
        ("secure.example", None, 6),
        ("sub.api.example.org", None, 1),
    ] {
        assert_eq!(config.for_host(host, port, None).burst, burst, "{host} {port:?}");
    }
    assert_eq!(config.general().burst, 1);
}

#[test]
fn a_preset_applies_unless_the_user_says_otherwise() {
    let preset = Service::named("pubchem");
    let limit = given("service", "pubchem").rate.to_string();
    assert!(limit.starts_with("5/s"), "{limit}");
    for (arguments, rate, service) in [
        (&[][..], &*limit, preset),
        (&[("rate", "auto")], &limit, preset),
        (&[("service", "auto")], &limit, preset),
        (&[("rate", "2/s")], "2/s", preset),
        (&[("rate", "off")], "off", preset),
        (&[("service", "none")], "auto", None),
    ] {
        let settings = load(arguments, &[], "").unwrap().for_host("a.test", None, preset);
        assert_eq!((&*settings.rate.to_string(), settings.service), (rate, service), "{arguments:?}");
    }
    for other in Service::all() {
        let config = load(&[("service", &other.name().to_uppercase())], &[], "").unwrap();
        assert_eq!(config.for_host("a.test", None, preset).service, Some(other));
    }
}

#[test]
fn every_preset_sets_what_it_says_and_lends_no_burst_to_another_rate() {
    for service in Service::all() {
        let config = load(&[("service", service.name())], &[], "").unwrap();
        let from_preset =
            config.explain(None, None).into_iter().filter(|one| matches!(one.source, Source::Preset(_)));
        assert_eq!(from_preset.count(), service.settings().len(), "{}", service.name());
        assert_eq!(config.with("rate", "1/s").unwrap().general().burst, 1);
    }
}

#[test]
fn values_are_read_alike_as_text_and_as_themselves() {
    for value in [Value::from("1m30s"), 90.into(), 90.0.into(), Duration::from_secs(90).into(), " 90 ".into()]
    {
        assert_eq!(given("timeout", value).timeout, Some(Duration::from_secs(90)));
    }
    assert_eq!(given("backoff", Duration::from_micros(15)).backoff, Duration::from_micros(15));
    assert_eq!(given("timeout", None::<Duration>).timeout, None);
    assert_eq!(given("timeout", "None").timeout, None);
    assert_eq!(given("max_body", "10MB").max_body, 10_000_000);
    assert_eq!(given("user_agent", "Zürich lab").user_agent.as_bytes(), "Zürich lab".as_bytes());
    assert_eq!(given("max_body", "1.5 KiB").max_body, 1536);
    assert_eq!(given("rate", ["5/s", "100 per minute"]).rate.to_string(), "5/s, 100/min");
    assert_eq!(given("split_by_path", "/a, /b").split_by_path, ["/a", "/b"]);
    assert_eq!(
        given("share", "REDIS+cluster://a:1,b:2").share,
        Share::Redis("redis+cluster://a:1,b:2".into())
    );
    assert!(!given("adaptive", "No").adaptive && given("cookies", 1).cookies);
}

#[test]
fn adding_extends_a_list_and_replaces_anything_else() {
    let arguments = [("rate", "5/s"), ("rate", "90000 tokens/min"), ("burst", "2"), ("burst", "3")];
    let settings = load(&arguments, &[("PACELINE_RATE", "1/h")], "").unwrap().general();
    assert_eq!((&*settings.rate.to_string(), settings.burst), ("5/s, 90000 tokens/min", 3));
    assert_refused(options(&[("rate", "off"), ("rate", "5/s")]), "off cannot be combined");
}

#[test]
fn rules_are_read_alike_from_a_flag_and_from_the_file() {
    let inline =
        [("rules", "{ status = 403, verdict = 'throttled' }"), ("rules", "{status=500,verdict='fatal'}")];
    let file = "[[default.rules]]\nstatus = 403\nverdict = 'throttled'\n[[default.rules]]\nstatus = 500\nverdict = 'fatal'";
    let (flags, file) = (load(&inline, &[], "").unwrap().general(), load(&[], &[], file).unwrap().general());
    assert_eq!(flags.rules.len(), 2);
    assert_eq!(format!("{:?}", flags.rules), format!("{:?}", file.rules));
    assert_refused(options(&[("rules", "{ statos = 403, verdict = 'fatal' }")]), "statos");
}

#[test]
fn a_bad_value_is_refused_with_what_would_be_right() {
    for (name, value, saying) in [
        ("rate", "5", "like 5/s"),
        ("rate", "none", "off for no pacing"),
        ("burst", "0", "from 1"),
        ("concurrency", "2.5", "whole number"),
        ("max_retries", "-1", "from 0"),
        ("timeout", "0", "write none"),
        ("backoff", "none", "not a duration"),
        ("verify", "maybe", "neither true nor false"),
        ("max_body", "lots", "like 500kB"),
        ("fallback_rate", "5 tokens/s", "must count requests"),
        ("service", "pubchm", "did you mean pubchem?"),
        ("split_by_path", "search", "such as /search"),
        ("split_by_header", "X-Key: SECRET", "name alone"),
        ("user_agent", "a\r\nX-Key: SECRET", "one line"),
        ("share", "reddis://:SECRET@host", "redis://"),
        ("proxy", "ftp://me:SECRET@host", "socks5h"),
        ("proxy", "http://me:12/SECRET@host", "percent-encoded"),
        ("proxy", "http://me:a@SECRET@host", "percent-encoded"),
        ("proxy", "http://host:port", "host:3128"),
        ("client_key", "key.pem", "client_cert must be too"),
        ("ca_bundle", "no-such-file.pem", "ca_bundle: cannot read"),
        ("retries", "1", "did you mean max_retries?"),
        ("rate_limit", "1/s", "did you mean rate?"),
        ("Max-Wait", "1", "did you mean max_wait?"),
        ("timout", "1", "did you mean timeout?"),
        ("profile", "wrok", "no profile [wrok]; did you mean work?"),
        ("config", "no-such-file.toml", "cannot read this settings file"),
    ] {
        assert_refused(load(&[(name, value)], &[], "[work]"), saying);
    }
}

#[test]
fn no_value_panics_and_a_refused_one_changes_nothing() {
    let texts =
        ["", " ", "\0", "é", "://", "@", "{", "[[]]", "1e999", "-0", "~", "99999999999999999999999999"];
    let others =
        [f64::NAN.into(), f64::MAX.into(), u64::MAX.into(), Duration::MAX.into(), [[1]].into(), Value::None];
    for definition in DEFINITIONS {
        for value in texts.into_iter().map(Value::from).chain(others.clone()) {
            let mut layer = options(&[(definition.name, definition.default)]).unwrap();
            if layer.set(definition.name, value).is_err() {
                assert_eq!(layer.get(definition.name), Some(&definition.default.into()));
            }
        }
    }
}

#[test]
fn a_mistake_anywhere_in_the_file_is_named() {
    for (file, saying) in [
        ("[unused]\nrat = '5/s'", "paceline.toml: [unused]: \"rat\" is not a setting; did you mean rate?"),
        ("[default.hosts.'a.test']\nburst = 0", "[default.hosts.\"a.test\"]: burst: "),
        ("rate = '5/s'", "under a heading"),
        ("[Defaults]\nrate = '5/s'", "did you mean [default]?"),
        ("[hosts.'a.test']\nrate = '5/s'", "[default.hosts]"),
        ("[default.host.'a.test']\nrate = '5/s'", "did you mean hosts?"),
        ("[default.hosts.api.example.org]\nrate = '5/s'", "needs quotes"),
        ("[default.hosts.'https://me:SECRET@a.test/']", "no scheme"),
        ("[default.hosts.'*.a.test']", "wildcard"),
        ("[default.hosts.'a.test']\n[default.hosts.'A.test']", "the same host"),
        ("[default]\nprofile = 'work'", "only be an argument"),
        ("[default]\n\nshare = redis://:SECRET@host", "line 3 is not valid TOML"),
    ] {
        assert_refused(load(&[], &[], file), saying);
    }
}

#[test]
fn only_variables_that_look_like_ours_are_judged() {
    assert_refused(load(&[], &[("PACELINE_MAX_RETRYS", "1")], ""), "did you mean PACELINE_MAX_RETRIES?");
    assert_refused(load(&[], &[("PACELINE_rate", "1/s")], ""), "did you mean PACELINE_RATE?");
    assert_refused(load(&[], &[("PACELINE_BURST", "many")], ""), "PACELINE_BURST: ");
    let unrelated = [
        ("PACELINE_PORT", "1"),
        ("PACELINE_SERVICE_HOST", "a"),
        ("PACELINE_LOG", "1"),
        ("PACELINE_BURST", ""),
    ];
    assert_eq!(load(&[], &unrelated, "").unwrap().general().burst, 1);
}

#[test]
fn the_file_can_be_replaced_or_turned_off_and_its_paths_are_beside_it() {
    let home = TempDir::new().unwrap();
    let other = home.path().join("other.toml");
    std::fs::write(&other, "[default]\nburst = 3\nstate_dir = 'state'").unwrap();
    let variable = [("PACELINE_CONFIG", other.to_str().unwrap())];
    let settings = load_in(&home, &[], &variable, "[default]\nburst = 2").unwrap().general();
    assert_eq!((settings.burst, settings.state_dir), (3, Some(home.path().join("state"))));
    assert_eq!(load_in(&home, &[("config", "none")], &variable, "junk").unwrap().general().burst, 1);
    assert_refused(load(&[("config", "none"), ("profile", "work")], &[], ""), "no settings file");
}

#[test]
fn a_section_comes_from_the_profile_before_the_default() {
    let file = "[default]\nroutes = 1\n[work]\nroutes = 2\n[home]";
    for (profile, routes) in [("default", 1), ("work", 2), ("home", 1)] {
        let config = load(&[], &[("PACELINE_PROFILE", profile)], file).unwrap();
        assert_eq!(config.section("routes"), Some(&routes.into()));
    }
}

#[test]
fn passwords_never_show() {
    for url in
        ["://me:SECRET@host:1", "://:a/b@SECRET@host", "://host?password=SECRET", "://host?pass=a@SECRET"]
    {
        let share = format!("rediss{url}");
        let config = load(&[("share", &share)], &[("PACELINE_PROXY", "me:SECRET@host:1")], "").unwrap();
        let settings = config.general();
        let shown = format!("{config:?} {settings:?} {:?} {}", config.explain(None, None), settings.share);
        assert!(shown.contains("rediss://") && !shown.contains("SECRET"), "{shown}");
        assert_eq!(settings.share, Share::Redis(share));
    }
}

#[test]
fn options_survive_being_stored_as_plain_data() {
    let mut layer = options(&[("rate", "5/s"), ("rate", "9/min"), ("share", "redis://:pw@host")]).unwrap();
    layer.set("timeout", Duration::from_millis(1500)).unwrap();
    layer.set("deadline", Value::None).unwrap();
    let stored = serde_json::to_string(&layer.iter().collect::<Vec<_>>()).unwrap();
    let mut again = Options::default();
    for (name, value) in serde_json::from_str::<Vec<(String, Value)>>(&stored).unwrap() {
        again.set(&name, value).unwrap();
    }
    assert!(again.iter().eq(layer.iter()));
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let manual = include_str!("../../../../docs/settings.md");
    for definition in DEFINITIONS {
        let default = definition.default.replace(env!("CARGO_PKG_VERSION"), "VERSION");
        assert!(manual.contains(&format!("| `{}` | `{default}` |", definition.name)), "{}", definition.name);
    }
}
