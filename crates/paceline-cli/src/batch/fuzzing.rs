//! Ways in to the batch's parsers, for fuzz targets. Each panics if a promise is broken.

use std::fs;

use super::input::{self, InputFlags, Row};
use super::plan::Plan;
use super::request::{Recipe, RequestFlags, View};
use super::results::{Files, Journal, Results, Retry};

fn plan(flags: &RequestFlags, input: &[u8]) -> Option<Plan> {
    let recipe = Recipe::new(flags, &|_| Some("a/secret value".into())).ok()?;
    let table = input::read(input, &InputFlags::default(), &recipe.wanted()).ok()?;
    Plan::new(table, recipe, vec!["field=/a/*".parse().ok()?], "").ok()
}

/// Reads `bytes` as a list of requests, and as a table for a template.
pub fn input(bytes: &[u8]) {
    for url in [None, Some("http://localhost/{name}".to_owned())] {
        let Some(mut plan) = plan(&RequestFlags { url, ..RequestFlags::default() }, bytes) else { continue };
        let (mut row, mut line) = (Row::default(), Vec::new());
        for index in 0..plan.len() {
            plan.table.read(index, &mut row).expect("a row that was kept can be read");
            super::results::write_line(&mut line, &plan, index, &row, &Default::default())
                .expect("any row can be written");
        }
        assert_eq!(line.iter().filter(|&&byte| byte == b'\n').count(), plan.len(), "each row is one line");
    }
}

/// Takes the first line of `text` as a template for each place, and the rest as a cell's value.
pub fn template(text: &str) {
    let (template, value) = text.split_once('\n').unwrap_or((text, "a/b"));
    let input = serde_json::json!({ "a": value, "b": 1 }).to_string();
    let fixed = || RequestFlags { url: Some("http://localhost/{a}".into()), ..RequestFlags::default() };
    for flags in [
        RequestFlags { url: Some(template.into()), ..fixed() },
        RequestFlags { header: vec![template.into()], ..fixed() },
        RequestFlags { json: Some(template.into()), ..fixed() },
    ] {
        let Some(mut plan) = plan(&flags, input.as_bytes()) else { continue };
        let mut row = Row::default();
        let Ok(Ok(call)) = plan.call(0, View::Wire, &mut row) else { continue };
        plan.recipe.shown_url(&row).expect("a URL that can be sent can be shown");
        assert!(call.body.is_empty() || serde_json::from_str::<serde::de::IgnoredAny>(&call.body).is_ok());
    }
    if let Ok(select) = template.parse() {
        super::select::apply(&[select], value, Some(&[value.to_owned()]));
    }
}

/// Resumes from `bytes`: results, then after a form feed, a journal.
pub fn results(bytes: &[u8]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let files = Files::new(&folder.path().join("out.jsonl"), false).expect("a plain path");
    let mut parts = bytes.splitn(2, |&byte| byte == 0x0c);
    for (name, part) in ["out.jsonl", "out.jsonl.paceline"].into_iter().zip(&mut parts) {
        fs::write(folder.path().join(name), part).expect("a writable folder");
    }
    let mut plan =
        plan(&RequestFlags::default(), b"http://localhost/1\nhttp://localhost/2").expect("a valid list");
    let Ok(_journal) = Journal::open(&files) else { return };
    let before = fs::read(&files.results).expect("it was written");
    match Results::open(&files, &mut plan, Retry::default()) {
        Ok(results) => {
            let lines = fs::read(&files.results)
                .expect("it was opened")
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count();
            assert_eq!(lines, results.done(), "one line for each finished row, and nothing else");
        }
        Err(_) => assert_eq!(
            fs::read(&files.results).expect("it is still there"),
            before,
            "a refused file is untouched"
        ),
    }
}
