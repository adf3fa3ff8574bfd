use paceline_core::reading::Verdict::{self, Absent, Fatal, Retry, Throttled};
use paceline_core::reading::{Reader, Strain, WaitSource};
use paceline_core::service::Service;

use super::{Response, now, response, rules, seconds};

fn reader(tables: &[&str]) -> Reader {
    Reader::new(&rules(tables).unwrap(), None)
}

fn matches(conditions: &str, response: &Response) -> bool {
    response.read_by(&reader(&[&format!("{{ {conditions}, strain = 'severe' }}")])).strain == Strain::Severe
}

#[test]
fn a_status_condition_takes_codes_classes_and_ranges() {
    let matched = |status| matches("status = [200, '4xx', '502-504']", &response(status, &[]));
    assert_eq!(
        [200, 201, 400, 499, 501, 502, 504, 505].map(matched),
        [true, false, true, true, false, true, true, false]
    );
}

#[test]
fn a_header_condition_matches_a_whole_line_in_any_case() {
    let response = response(200, &["X-State: calm", "X-State: Over Quota"]);
    for (pattern, expected) in [
        ("over quota", true),
        ("quota", false),
        ("*QUOTA", true),
        ("o*r*a", true),
        ("calm*m", false),
        ("*", true),
    ] {
        assert_eq!(matches(&format!("header.X-State = '{pattern}'"), &response), expected, "{pattern}");
    }
    assert!(!matches("header.x-other = '*'", &response));
}

#[test]
fn a_json_condition_follows_pointers_and_wildcards() {
    let object = response(200, &[])
        .body(r#"{"ok": false, "gone": null, "a\/b": {"~": 1}, "errors": [{"code": 7}, {"code": "Busy"}]}"#);
    for (condition, expected) in [
        ("'/ok' = false", true),
        ("'/gone' = '*'", false),
        ("'/errors' = '*'", true),
        ("'/a~1b/~0' = 1", true),
        ("'/errors/*/code' = ['x', 'busy']", true),
        ("'/errors/0/code' = 7", true),
        ("'/errors/1/code' = 7", false),
        ("'/code' = 7", false),
        ("'/ok' = false, '/errors/*/code' = 8", false),
    ] {
        assert_eq!(matches(&format!("json = {{ {condition} }}"), &object), expected, "{condition}");
    }
    assert!(matches("json.'/*/error' = 'x'", &response(200, &[]).body(r#" [{}, {"error": "x"}]"#)));
}

#[test]
fn a_body_that_is_not_json_meets_no_json_condition() {
    let deep = format!(r#"{{"error": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for body in
        [&b""[..], br#"{"error": "x""#, br#"<p>"error": "x"</p>"#, b"{\"error\": \"\xff\"}", deep.as_bytes()]
    {
        assert!(!matches("json.'/error' = '*'", &response(200, &[]).body(body)));
    }
}

#[test]
fn json_is_found_after_a_long_answer_but_text_only_near_the_top() {
    let long =
        response(200, &[]).body(format!(r#"{{"data": "Top {}", "error": "late"}}"#, "x".repeat(70_000)));
    assert!(matches("json.'/error' = 'late'", &long));
    assert!(matches("body = 'top'", &long));
    assert!(!matches("body = 'late'", &long));
}

#[test]
fn prose_about_quota_does_not_make_a_429_fatal() {
    let reader = reader(&["{ json.'/code' = 'no_credit', verdict = 'fatal' }"]);
    let verdict = |body: &str| response(429, &[]).body(body).read_by(&reader).verdict;
    assert_eq!(verdict(r#"{"code": "no_credit"}"#), Fatal);
    assert_eq!(verdict(r#"{"code": "slow", "message": "quota exceeded, no_credit soon"}"#), Throttled);
}

#[test]
fn the_first_verdict_wins_and_the_users_rules_come_before_the_presets() {
    let own = rules(&[
        "{ status = 500, verdict = 'absent' }",
        "{ name = 'mine', status = '5xx', body = '!', verdict = 'retry' }",
    ]);
    let reader = Reader::new(&own.unwrap(), Service::named("nginx"));
    let decided = |response: Response| {
        let explanation = reader.explain(&response.reply(), now);
        (explanation.reading.verdict, explanation.cause.to_string())
    };
    assert_eq!(decided(response(500, &[]).body("!")), (Absent, "your rule 1".into()));
    assert_eq!(
        decided(response(503, &["X-Should-Retry: false"]).body("!")),
        (Retry, "your rule 2 (mine)".into())
    );
    assert_eq!(
        decided(response(503, &[])),
        (Throttled, "rule 1 of the nginx preset (503 is the refusal)".into())
    );
    assert_eq!(decided(response(502, &[])), (Retry, "the default for this status".into()));
}

#[test]
fn a_rules_fixed_wait_is_the_last_resort() {
    let reader = reader(&["{ status = 403, verdict = 'throttled', wait = 90, wait_from = '/pause in ms' }"]);
    let wait = |response: Response| {
        let explanation = reader.explain(&response.reply(), now);
        (explanation.reading.wait, explanation.wait_source.unwrap())
    };
    let body = r#"{"pause": 1500}"#;
    assert_eq!(
        wait(response(403, &["Retry-After: 4"]).body(body)),
        (seconds(4.0), WaitSource::Header("retry-after"))
    );
    assert_eq!(wait(response(403, &[]).body(body)), (seconds(1.5), WaitSource::RulePlace));
    assert_eq!(wait(response(403, &[]).body(r#"{"pause": -1}"#)), (seconds(90.0), WaitSource::Rule));
}

#[test]
fn a_rule_resends_a_post_only_if_it_says_so() {
    let resent = |status, rule| response(status, &[]).read_by(&reader(&[rule])).resend_any_method;
    assert!(!resent(200, "{ status = 200, verdict = 'throttled' }"));
    assert!(resent(200, "{ status = 200, verdict = 'throttled', resend = true }"));
    assert!(resent(502, "{ status = '5xx', resend = true }"));
    assert!(!resent(429, "{ status = 429, resend = false }"));
}

#[test]
fn a_rule_that_the_callers_verdict_contradicts_adds_nothing() {
    let reader = reader(&["{ status = 200, verdict = 'throttled', wait = '1h', resend = true }"]);
    let response = response(200, &[]);
    assert_eq!(reader.read_as(Throttled, &response.reply(), now).wait, seconds(3600.0));
    let overruled = reader.read_as(Retry, &response.reply(), now);
    assert_eq!((overruled.wait, overruled.resend_any_method), (None, false));
}

#[test]
fn costs_are_added_up_from_headers_and_the_body() {
    let reader =
        reader(&["{ cost = { rows = ['/pages/*/rows', 'x-extra', '/missing'], credits = '/missing' } }"]);
    let reading =
        response(200, &["X-Extra: 0.5"]).body(r#"{"pages": [{"rows": 3}, {"rows": "4"}]}"#).read_by(&reader);
    assert_eq!((reading.verdict, reading.used), (Verdict::Ok, vec![("rows".parse().unwrap(), 8)]));
}

#[test]
fn a_rules_quota_replaces_the_general_reading_of_it() {
    let reader = reader(&[
        "{ quota = { remaining = 'x-ratelimit-remaining', limit = 60, reset = 'x-ratelimit-reset in ms', refills = true } }",
    ]);
    let quotas =
        response(200, &["X-RateLimit-Remaining: 5", "X-RateLimit-Reset: 500"]).read_by(&reader).quotas;
    let seen: Vec<_> =
        quotas.iter().map(|quota| (quota.remaining, quota.limit, quota.reset, quota.refills)).collect();
    assert_eq!(seen, [(5, Some(60), seconds(0.5), true)]);
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    let long = format!("{{ body = '{}', verdict = 'ok' }}", "x".repeat(1001));
    for (rule, cause) in [
        ("{ stats = 403, verdict = 'fatal' }", "unknown field `stats`"),
        ("{ status = 403, verdict = 'slow' }", "unknown variant `slow`"),
        ("{ status = 403 }", "does nothing"),
        ("{ verdict = 'retry' }", "every response"),
        ("{ status = 42, verdict = 'ok' }", "\"42\" is not a status"),
        ("{ status = '4x9', verdict = 'ok' }", "is not a status"),
        ("{ status = '504-500', verdict = 'ok' }", "is not a status"),
        ("{ status = [], verdict = 'ok' }", "empty list"),
        ("{ body = '*', verdict = 'ok' }", "needs some text"),
        ("{ json.code = 1, verdict = 'ok' }", "not a JSON pointer"),
        ("{ header.'a b' = 1, verdict = 'ok' }", "not the name of a header"),
        ("{ status = 403, wait = 'soon' }", "not a duration"),
        ("{ status = 403, wait = -1 }", "not a duration"),
        ("{ status = 403, wait = 5, verdict = 'fatal' }", "go only with"),
        ("{ wait_from = 'x-wait in hours' }", "not a header's name"),
        ("{ quota.used = 'x-used' }", "needs remaining"),
        ("{ cost.'2x' = '/a' }", "not a unit"),
        (&long, "longer than 1000"),
    ] {
        let error = rules(&[rule]).unwrap_err().to_string();
        assert!(error.contains(cause), "{rule}: {error}");
    }
}
