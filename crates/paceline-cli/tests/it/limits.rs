//! Input and responses past a limit are refused within a cap on memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use paceline_mock::{Answer, Server};
use serde_json::json;
use zip::write::SimpleFileOptions;

use crate::command::{Home, Ran};

/// Runs the command with 400 MiB for its data.
fn run_capped(home: &Home, args: &[&str]) -> Ran {
    let plain = home.command(args);
    let mut capped = Command::new("/bin/sh");
    capped.args(["-c", "ulimit -d 409600; exec \"$@\"", "sh"]).arg(plain.get_program()).args(args);
    capped.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    capped.current_dir(home.path("")).output().unwrap().into()
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn input_past_a_limit_names_the_line_and_the_limit() {
    let (home, server) = (Home::new(), Server::start());
    let url = server.url("/{name}");
    let keys: serde_json::Map<_, _> = (0..20_000).map(|key| (key.to_string(), json!(1))).collect();
    for (input, saying) in [
        (format!("name\n{}", "x".repeat(17 << 20)), "line 2 is longer than 16 MiB"),
        (
            format!("name,id\n\"{}", format!("{}\n", "x".repeat(1 << 20)).repeat(18)),
            "line 2 is longer than 16 MiB",
        ),
        (format!("name,id\n{}", ",".repeat(20_000)), "line 2 has more than 16384 cells"),
        (json!(keys).to_string(), "line 1 brings the keys to more than 16384"),
        (format!(r#"{{"name": {}}}"#, nested(127)), "line 1 is nested more than 127 deep"),
        (format!(r#"{{"name": {}}}"#, nested(1_000_000)), "line 1 is nested more than 127 deep"),
    ] {
        home.write("in.txt", input);
        run_capped(&home, &["batch", "in.txt", "--url", &url, "-o", "out.jsonl"]).failed(2, saying);
    }
    assert_eq!(server.count(), 0);

    home.write(
        "in.txt",
        format!(r#"{{"name": "a", "deep": {}, "text": ["{}"]}}"#, nested(126), "[".repeat(999)),
    );
    run_capped(&home, &["batch", "in.txt", "--url", &url, "-o", "out.jsonl"]).succeeded();
}

#[test]
fn a_row_with_too_many_headers_fails_alone() {
    let (home, server) = (Home::new(), Server::start());
    let headers: serde_json::Map<_, _> = (0..100_000).map(|line| (format!("x-{line}"), json!(1))).collect();
    let rows = [json!({ "url": server.url("/"), "headers": headers }), json!({ "url": server.url("/") })];
    home.write("in.txt", format!("{}\n{}", rows[0], rows[1]));
    run_capped(&home, &["batch", "in.txt", "-o", "out.jsonl"]).failed(1, "more than 1000");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_small_workbook_with_an_enormous_cell_is_refused() -> anyhow::Result<()> {
    let (home, mut book) = (Home::new(), rust_xlsxwriter::Workbook::new());
    book.add_worksheet().write(0, 0, "url")?;
    let mut plain = zip::ZipArchive::new(io::Cursor::new(book.save_to_buffer()?))?;
    let mut swollen = zip::ZipWriter::new(File::create(home.path("in.xlsx"))?);
    for index in 0..plain.len() {
        let part = plain.by_index(index)?;
        if part.name_raw() != b"xl/worksheets/sheet1.xml" {
            swollen.raw_copy_file(part)?;
        }
    }
    swollen
        .start_file("xl/worksheets/sheet1.xml", SimpleFileOptions::default().compression_level(Some(1)))?;
    swollen.write_all(br#"<worksheet><sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>"#)?;
    io::copy(&mut io::repeat(b'x').take(300 << 20), &mut swollen)?;
    swollen.write_all(b"</t></is></c></row></sheetData></worksheet>")?;
    swollen.finish()?;

    run_capped(&home, &["batch", "in.xlsx", "-o", "out.jsonl"]).failed(2, "a cell of more than 16 MiB");
    Ok(())
}

#[test]
fn a_body_past_max_body_is_refused_whether_or_not_its_length_is_stated() {
    let huge = Answer::ok().drip(vec![Bytes::from(vec![b'x'; 1 << 20]); 4000], Duration::ZERO);
    let (home, server) =
        (Home::new(), Server::builder().script([huge.clone()]).always(huge.chunked()).start());
    run_capped(&home, &["get", &server.url("/")]).failed(1, "larger than max_body");
    run_capped(&home, &["get", &server.url("/"), "--max-body", "50MB"]).failed(1, "larger than max_body");
    assert_eq!(server.count(), 2);
}

#[test]
fn a_body_of_any_depth_passes_rules_and_selects() {
    let body = format!(r#"{{"code": {}, "id": 7}}"#, nested(500_000));
    let (home, server) = (Home::new(), Server::builder().always(Answer::text(body)).start());
    home.write("in.txt", server.url("/"));
    let rule = "{ json = { '/code/*' = 1 }, verdict = 'fatal' }";
    run_capped(&home, &["batch", "in.txt", "-o", "out.csv", "--select", "id=/id", "--rules", rule])
        .succeeded();
    assert!(fs::read_to_string(home.path("out.csv")).unwrap().ends_with(",ok,200,7,\n"));
}

#[test]
fn a_settings_file_that_is_endless_or_too_deep_is_refused() {
    let home = Home::new();
    run_capped(&home, &["config", "--config", "/dev/zero"]).failed(2, "16 MiB at most");
    home.write("paceline.toml", format!("[default]\nrate = {}", nested(100_000)));
    run_capped(&home, &["config"]).failed(2, "line 2 is not valid TOML");
}
