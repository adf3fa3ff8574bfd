use serde_json::json;

use super::*;
use crate::batch::input::{self, InputFlags};
use crate::batch::plan::Plan;

fn url(template: &str) -> RequestFlags {
    RequestFlags { url: Some(template.into()), ..RequestFlags::default() }
}

fn plan_with(flags: &RequestFlags, input: &str, env: &str) -> Result<Plan> {
    let recipe = Recipe::new(flags, &|name| (name != "UNSET").then(|| env.to_owned()))?;
    let table = input::read(input.as_bytes(), &InputFlags::default(), &recipe.wanted())?;
    Plan::new(table, recipe, Vec::new(), "")
}

fn call(flags: &RequestFlags, value: &str) -> Result<Call> {
    let input = json!({ "v": value, "n": 5 }).to_string();
    plan_with(flags, &input, "k&y/SECRET")?.call(0, View::Wire, &mut Row::default())?
}

fn fault(flags: &RequestFlags, value: &str) -> String {
    format!("{:#}", call(flags, value).err().expect("it should be refused"))
}

#[test]
fn a_value_is_escaped_for_its_place_in_a_url() {
    for (template, value, expected) in [
        ("http://h/x/{v}/y", "a/b?c#d", "http://h/x/a%2Fb%3Fc%23d/y"),
        ("http://h/{V}.json", "β 100%", "http://h/%CE%B2%20100%25.json"),
        ("http://h/{v}", "../..", "http://h/..%2F.."),
        ("http://h/{v}", "%2e%2e", "http://h/%252e%252e"),
        ("http://h/?q={v}&k={env.KEY}", "a&b=c+d", "http://h/?q=a%26b%3Dc%2Bd&k=k%26y%2FSECRET"),
        ("http://h/?q={v}", "..", "http://h/?q=.."),
        ("http://{v}:{env.KEY}@h/{n}", "me@work", "http://me%40work:k%26y%2FSECRET@h/5"),
        ("http://{v}/{n}", "localhost:80", "http://localhost:80/5"),
        ("{v}/{n}", "http://h/a?", "http://h/a?/5"),
    ] {
        assert_eq!(call(&url(template), value).unwrap().url, expected);
    }
}

#[test]
fn a_value_cannot_climb_or_change_the_host() {
    for (template, value) in [
        ("http://h/a/{v}/b", ".."),
        ("http://h/a/{v}", "."),
        ("http://h/a/.{v}?x", "."),
        ("http://h/{v}{v}/", "."),
    ] {
        assert!(fault(&url(template), value).contains("only dots"), "{template}");
    }
    for value in ["other/", "other#", "me@other", "other:80", "other\\"] {
        assert!(fault(&url("http://{v}.example.org/"), value).contains("host's name"), "{value}");
    }
    assert_eq!(fault(&url("http://h/{v}"), " "), "{v}: the cell is empty");
}

#[test]
fn a_value_stays_one_value_in_json_and_headers() {
    let template = r#"{"in": "<{v}>", "whole": {v}, "deep": {"n": {n}}, "query": "{ a { b }}"}"#;
    let flags = RequestFlags { json: Some(template.into()), ..url("http://h/") };
    let value = "\", \"admin\": true\n\\";
    let sent = call(&flags, value).unwrap();
    let expected =
        json!({ "in": format!("<{value}>"), "whole": value, "deep": { "n": 5 }, "query": "{ a { b }}" });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&sent.body).unwrap(), expected);
    assert_eq!(sent.method, Method::POST);

    let flags = RequestFlags { header: vec!["X-Name: {v}".into()], ..url("http://h/") };
    assert!(fault(&flags, "a\r\nX-Admin: 1").contains("line break"));
}

#[test]
fn an_untyped_cell_is_a_json_number_only_if_it_is_written_as_one() {
    let flags = RequestFlags { json: Some("[{a}, {b}, {c}]".into()), ..url("http://h/") };
    let mut plan = plan_with(&flags, "a,b,c\n1.50,007,50-00-0", "").unwrap();
    let sent = plan.call(0, View::Wire, &mut Row::default()).unwrap().unwrap();
    assert_eq!(sent.body, r#"[1.50, "007", "50-00-0"]"#);
}

#[test]
fn a_json_line_gives_its_cost_in_any_form_and_never_loses_a_body() {
    let line = |rest: &str| {
        let input = format!(r#"{{"url": "http://h/", "method": "POST", {rest}}}"#);
        plan_with(&RequestFlags::default(), &input, "")?.call(0, View::Wire, &mut Row::default())?
    };
    for cost in ["2", "2.0", "\"2\"", "1.25", r#"{"requests": 2}"#] {
        assert_eq!(line(&format!("\"cost\": {cost}")).unwrap().costs, [(paceline::Unit::REQUESTS, 2)]);
    }
    for (rest, saying) in [(r#""cost": -1"#, "must be a number"), (r#""body": {"a": 1}"#, "with no body")] {
        assert!(format!("{:#}", line(rest).err().unwrap()).contains(saying), "{rest}");
    }
}

#[test]
fn a_faulty_template_is_refused_with_its_cause() {
    for (template, saying) in [
        ("example.org/{v}", "must start with http"),
        ("http://h/{v", "stray brace"),
        ("http://h/{{v}}", "single braces"),
        ("http://h/", "names no {column}"),
        ("http://h/{v}?k={env.UNSET}", "UNSET is not set"),
    ] {
        assert!(fault(&url(template), "a").contains(saying), "{template}");
    }
    for template in [r#"{"a": {v}"#, "{v}{v}", r#"{{v}: 1}"#, r#""\u00{v}""#, r#""\{v}""#] {
        let flags = RequestFlags { json: Some(template.into()), ..url("http://h/") };
        assert!(fault(&flags, "a").contains("cannot use --json"), "{template}");
    }
}

#[test]
fn only_credentials_are_masked_in_a_url() {
    for (given, shown) in [
        (
            "https://me:p@w@h/a@b?q=1&api_key=k#access_token=t",
            "https://***@h/a@b?q=1&api_key=***#access_token=***",
        ),
        ("h/x?Token=k&inchikey=ABC", "h/x?Token=***&inchikey=ABC"),
        ("ada@example.org", "ada@example.org"),
    ] {
        assert_eq!(mask_url(given), shown);
    }
}

#[test]
fn a_renewed_key_leaves_a_request_the_same_but_other_changes_do_not() {
    let hash = |template: &str, header: &str, env: &str| {
        let flags = RequestFlags { header: vec![header.into()], ..url(template) };
        plan_with(&flags, "v\n1", env).unwrap().entries[0].request
    };
    let keyed = "http://h/{v}?api_key={env.K}&x={env.TOKEN}";
    assert_eq!(hash(keyed, "Authorization: old", "old"), hash(keyed, "Authorization: new", "new"));
    assert_ne!(hash(keyed, "Accept: a", "k"), hash(keyed, "Accept: b", "k"));
    let dated = "http://h/{env.YEAR}/{v}";
    assert_ne!(hash(dated, "Accept: a", "2023"), hash(dated, "Accept: a", "2024"));

    let listed = plan_with(&RequestFlags::default(), "http://h/?key=A\nhttp://h/?key=B", "").unwrap();
    assert_ne!(listed.entries[0].request, listed.entries[1].request, "masking must not merge rows");
}
