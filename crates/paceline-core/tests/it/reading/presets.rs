use http::Method;
use paceline_core::reading::Verdict::{self, Absent, Fatal, Retry, Throttled};
use paceline_core::reading::{Reading, Strain};
use paceline_core::service::Service;

use super::{response, seconds};

#[test]
fn every_preset_is_well_formed_and_listed_as_its_file_says() {
    for service in Service::all() {
        let mut file: toml::Table = service.text().parse().unwrap();
        for (key, listed) in [("hosts", service.hosts()), ("paths", service.paths())] {
            let written: Vec<String> = file.remove(key).map_or(vec![], |list| list.try_into().unwrap());
            assert_eq!(written, listed, "{service:?}");
        }
        if let Some(base) = file.remove("extends") {
            assert!(Service::named(base.as_str().unwrap()).is_some_and(|base| base != service));
        }
        file.retain(|key, _| !["title", "sources", "reads", "settings", "rules"].contains(&key));
        assert!(file.is_empty(), "{service:?} has unknown keys: {file}");
        assert!(!service.sources().is_empty(), "{service:?}");
    }
}

#[test]
fn every_preset_is_found_on_each_of_its_hosts() {
    for service in Service::all() {
        for host in service.hosts() {
            let host = host.replace("*.", "a.b.").to_ascii_lowercase();
            assert_eq!(Service::find(&host, service.paths().first().unwrap_or(&"/")), Some(service));
        }
    }
}

#[test]
fn a_preset_is_chosen_by_whole_labels_and_segments() {
    let found = |host, path| Service::find(host, path).map(Service::name);
    assert_eq!(found("pubchem.ncbi.nlm.nih.gov", "/rest/pug_view/data"), Some("pubchem-view"));
    assert_eq!(found("pubchem.ncbi.nlm.nih.gov", "/rest/pug/compound"), Some("pubchem"));
    assert_eq!(found("www.ebi.ac.uk", "/opsin/ws/benzene.json"), Some("opsin"));
    assert_eq!(found("www.ebi.ac.uk", "/opsinx"), None);
    assert_eq!(found("notamazonaws.com", "/"), None);
    assert_eq!(found("api.github.com.example", "/"), None);
}

#[test]
fn pug_view_has_pug_rests_limits_and_reads() {
    let [rest, view, binance] =
        ["pubchem", "PubChem-View", "binance"].map(|name| Service::named(name).unwrap());
    assert_eq!(view.settings(), rest.settings());
    assert!(view.is_read(&Method::POST, "/rest/pug_view/data"));
    assert!(!view.is_read(&Method::PATCH, "/") && !binance.is_read(&Method::POST, "/"));
}

#[test]
fn a_plain_success_is_only_that_under_every_preset() {
    let success =
        response(200, &["Content-Type: application/json"]).body(r#"{"data": {"error": "Throttling"}}"#);
    for name in Service::names() {
        assert_eq!(success.read_from(name), Reading::default(), "{name}");
    }
}

#[test]
fn a_pubchem_fault_outranks_its_status_in_json_xml_and_text() {
    for (code, status, verdict) in [
        ("ServerBusy", 404, Throttled),
        ("NotFound", 503, Absent),
        ("Timeout", 400, Retry),
        ("ServerError", 404, Retry),
        ("BadRequest", 400, Fatal),
        ("Unimplemented", 501, Fatal),
        ("ServerBusy", 200, Verdict::Ok),
    ] {
        for body in [
            format!(r#"{{"Fault": {{"Code": "PUGREST.{code}"}}}}"#),
            format!("<Fault><Code>PUGREST.{code}</Code></Fault>"),
            format!("Status: {status}\nCode: PUGREST.{code}\n"),
        ] {
            assert_eq!(response(status, &[]).body(&*body).read_from("pubchem").verdict, verdict, "{body}");
        }
    }
}

#[test]
fn pubchems_worst_meter_sets_the_strain() {
    for (count, load, strain) in [
        ("Green (1%)", "Green (20%)", Strain::None),
        ("Green (1%)", "Yellow (60%)", Strain::Moderate),
        ("Red (90%)", "Yellow (60%)", Strain::Severe),
        ("Black (100%)", "Green (20%)", Strain::Severe),
    ] {
        let line = format!("X-Throttling-Control: Request Count status: {count}, Service status: {load}");
        assert_eq!(
            response(200, &[&line]).read_from("pubchem-view"),
            Reading { strain, ..Reading::default() }
        );
    }
}

#[test]
fn each_services_own_signals_are_read() {
    // The service, status, header, body, verdict, wait in seconds, and whether a POST is resent.
    #[rustfmt::skip]
    let cases = [
        ("pubchem", 503, "", "<h1>Busy</h1>", Throttled, None, false),
        ("pubchem-view", 400, "", "", Absent, None, false),
        ("nci-resolver", 502, "", "PAGE NOT FOUND", Absent, None, false),
        ("nci-resolver", 500, "", "Oops", Retry, None, false),
        ("opsin", 404, "", "{}", Verdict::Ok, None, false),
        ("ncbi", 200, "", r#"{"error":"API rate limit exceeded"}"#, Throttled, None, false),
        ("wikimedia", 200, "MediaWiki-API-Error: badtags, ratelimited", "", Throttled, None, true),
        ("wikimedia", 200, "MediaWiki-API-Error: badtitle", "", Verdict::Ok, None, false),
        ("sec-edgar", 403, "", "Request Rate Threshold Exceeded", Throttled, Some(600.0), true),
        ("sec-edgar", 403, "", "An Undeclared Automated Tool", Fatal, None, false),
        ("github", 403, "X-RateLimit-Remaining: 9", "a secondary rate limit", Throttled, Some(60.0), true),
        ("github", 403, "Retry-After: 5", "a secondary rate limit", Throttled, Some(5.0), true),
        ("github", 403, "X-RateLimit-Remaining: 9", "Must have admin rights", Fatal, None, false),
        ("github", 200, "", r#"{"errors":[{},{"type":"RATE_LIMITED"}]}"#, Throttled, Some(60.0), true),
        ("openai", 429, "", r#"{"error":{"code":"project_spend_limit_exceeded"}}"#, Fatal, None, false),
        ("openai", 429, "X-Should-Retry: true", r#"{"error":{"type":"insufficient_quota"}}"#, Fatal, None, false),
        ("openai", 503, "", "", Retry, None, true),
        ("openai", 409, "X-Should-Retry: false", "", Fatal, None, false),
        ("anthropic", 429, "", r#"{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#, Fatal, None, false),
        ("anthropic", 529, "", "", Retry, None, true),
        ("slack", 200, "", r#"{"ok":false,"error":"ratelimited"}"#, Throttled, None, true),
        ("shopify", 200, "", r#"{"errors":[{"extensions":{"code":"MAX_COST_EXCEEDED"}}]}"#, Fatal, None, false),
        ("stripe", 429, "Stripe-Rate-Limited-Reason: endpoint-rate", "", Throttled, None, true),
        ("stripe", 429, "", "", Retry, None, true),
        ("stripe", 500, "", "", Retry, None, false),
        ("x", 429, "", r#"{"title":"UsageCapExceeded"}"#, Fatal, None, false),
        ("binance", 418, "", "", Throttled, Some(120.0), true),
        ("binance", 500, "", "", Retry, None, false),
        ("azure", 429, "Retry-After: 3", "RetryableErrorDueToAnotherOperation", Retry, Some(3.0), true),
        ("azure", 449, "x-ms-retry-after-ms: 20", "", Retry, Some(0.02), true),
        ("google", 403, "", r#"{"error":{"errors":[{"reason":"rateLimitExceeded"}]}}"#, Throttled, None, true),
        ("google", 403, "", r#"{"error":{"errors":[{"reason":"forbidden"}]}}"#, Fatal, None, false),
        ("google", 503, "", r#"{"error":{"details":[{},{"retryDelay":"2.5s"}]}}"#, Retry, Some(2.5), false),
        ("cloudflare", 429, "", "", Throttled, Some(300.0), true),
        ("aws", 400, "x-amzn-ErrorType: LimitExceededException:http://example.org/", "", Throttled, None, true),
        ("aws", 400, "", r#"{"__type":"a.b#ResourceLimitExceededException"}"#, Fatal, None, false),
        ("aws", 400, "", r#"{"__type":"a.b#ProvisionedThroughputExceededException"}"#, Throttled, None, true),
        ("aws", 503, "", "<Code>RequestLimitExceeded</Code>", Throttled, None, true),
        ("aws", 400, "", "<Code>RequestTimeout</Code>", Retry, None, true),
        ("nginx", 503, "", "", Throttled, None, true),
    ];
    for (service, status, header, body, verdict, wait, resent) in cases {
        let headers = Some(header).filter(|header| !header.is_empty());
        let reading = response(status, headers.as_slice()).body(body).read_from(service);
        let seen = (reading.verdict, reading.wait, reading.resend_any_method);
        assert_eq!(seen, (verdict, wait.and_then(seconds), resent), "{service} {status} {header} {body}");
    }
}

#[test]
fn a_throttled_shopify_query_waits_for_its_missing_points() {
    let body = r#"{"errors": [{"extensions": {"code": "THROTTLED"}}], "extensions": {"cost": {"requestedQueryCost": 250,
        "throttleStatus": {"maximumAvailable": 1000.0, "currentlyAvailable": 50, "restoreRate": 50.0}}}}"#;
    let reading = response(200, &[]).body(body).read_from("shopify");
    assert_eq!((reading.verdict, reading.wait), (Throttled, seconds(4.0)));
    let quota = reading.tightest_quota().unwrap();
    assert_eq!((quota.unit.name(), quota.remaining, quota.window), ("points", 50, seconds(20.0)));
}

#[test]
fn vendors_own_quota_headers_are_read() {
    for (service, lines, remaining, window) in [
        ("shopify", &["X-Shopify-Shop-Api-Call-Limit: 31/40"][..], 9, Some(20.0)),
        (
            "hubspot",
            &["X-HubSpot-RateLimit-Remaining: 9", "X-HubSpot-RateLimit-Interval-Milliseconds: 10000"],
            9,
            Some(10.0),
        ),
        ("hubspot", &["X-HubSpot-RateLimit-Daily-Remaining: 9"], 9, Some(86_400.0)),
        ("azure", &["x-ms-ratelimit-remaining-tenant-writes: 9"], 9, None),
        ("openalex", &["X-RateLimit-Remaining-USD: 0.02"], 1, None),
    ] {
        let quota = response(200, lines).read_from(service).quotas[0];
        assert_eq!((quota.remaining, quota.window), (remaining, window.and_then(seconds)), "{lines:?}");
    }
}

#[test]
fn model_apis_say_what_a_request_cost() {
    for (service, usage) in [
        ("openai", r#"{"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}"#),
        ("openai", r#"{"input_tokens": 30, "output_tokens": 12, "total_tokens": 42}"#),
        ("anthropic", r#"{"input_tokens": 10, "cache_creation_input_tokens": 20, "output_tokens": 12}"#),
    ] {
        let used = response(200, &[]).body(format!(r#"{{"usage": {usage}}}"#)).read_from(service).used;
        let used: Vec<_> = used.iter().map(|(unit, amount)| (unit.name(), *amount)).collect();
        assert_eq!(used, [("input_tokens", 30), ("output_tokens", 12), ("tokens", 42)]);
    }
}
