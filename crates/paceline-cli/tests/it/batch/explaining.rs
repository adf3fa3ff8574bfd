//! What a batch tells its user when a run gives less than was asked for.

use std::fs;
use std::io::{Cursor, Write};

use paceline_mock::{Answer, Server};
use rust_xlsxwriter::Workbook;
use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Job, number, targets};

/// A workbook whose sheet holds this XML, for cells that no writer at hand makes.
fn workbook(rows: &str) -> Vec<u8> {
    const SHEET: &str = "xl/worksheets/sheet1.xml";
    let mut blank = ZipArchive::new(Cursor::new(Workbook::new().save_to_buffer().unwrap())).unwrap();
    let mut book = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..blank.len() {
        let part = blank.by_index_raw(index).unwrap();
        if part.name_raw() != SHEET.as_bytes() {
            book.raw_copy_file(part).unwrap();
        }
    }
    book.start_file(SHEET, SimpleFileOptions::default()).unwrap();
    write!(book, "<worksheet><sheetData>{rows}</sheetData></worksheet>").unwrap();
    book.finish().unwrap().into_inner()
}

#[test]
fn a_formula_with_no_saved_result_fails_its_row_instead_of_vanishing() {
    let book = workbook(
        r#"<row><c><f>TODAY()</f><v></v></c></row>
        <row><c t="str"><v>name</v></c></row>
        <row><c t="str"><v>water</v></c></row>
        <row><c><f>A3</f><v></v></c></row>
        <row><c t="str"><f>IF(B5="","",B5)</f><v></v></c></row>"#,
    );
    let (server, job) = (Server::start(), Job::new(book));
    job.run(&["--url", &server.url("/{name}")]).failed(1, "formula has no saved result");
    assert_eq!(job.field("outcome"), ["ok", "invalid"]);
    assert_eq!(targets(&server), ["/water"]);
}

#[test]
fn a_failed_row_of_a_sheet_has_the_servers_reason_as_its_error_and_no_file() {
    let server = Server::builder().always(Answer::text("no such\n  structure\n").with_status(400)).start();
    for flags in [["--select", "weight=/weight"], ["--save-dir", "saved"]] {
        let job = Job::numbered(&server, 1);
        job.run(&[&["--output", "out.csv"], &flags[..]].concat()).failed(1, "1 fatal");
        let sheet = job.read("out.csv");
        assert!(sheet.ends_with(",fatal,400,,status 400 Bad Request: no such structure\n"), "{sheet}");
    }
}

#[test]
fn a_sheet_marks_the_rows_that_max_pages_cut_short() {
    let server = Server::builder().always(Answer::text("page").header("link", "</2>; rel=next")).start();
    let job = Job::numbered(&server, 1);
    job.run(&["--output", "out.csv", "--max-pages", "1", "--paginate"]).succeeded();
    assert!(job.read("out.csv").ends_with(",ok,200,page,it has more pages than --max-pages\n"));
}

#[test]
fn paginating_by_something_that_no_reply_has_is_pointed_out() {
    let server = Server::builder().always(Answer::json(&json!({ "next": null }))).start();
    let job = Job::numbered(&server, 1);
    job.run(&["--paginate", "/nxt"])
        .failed(0, "/nxt matched nothing: in row 1, the body has the keys [\"next\"]");
    job.run(&["--paginate"]).failed(0, "no reply had `Link: rel=next`");
    assert!(!job.run(&["--paginate", "/next"]).stderr.contains("second page"));
}

#[test]
fn saved_files_that_have_gone_are_pointed_out_and_not_fetched_unasked() {
    let server = Server::start();
    let job = Job::numbered(&server, 2);
    assert!(!job.run(&["--save-dir", "saved"]).stderr.contains("lacks"));
    fs::remove_file(job.home.path(job.field("file")[1].as_str().unwrap())).unwrap();
    job.run(&["--save-dir", "saved"]).failed(0, "saved lacks the file of 1 row done earlier, such as row 2");
    job.run(&["--save-dir", "other"]).failed(0, "other lacks the file of 2 rows");
    assert_eq!(server.count(), 2);
}

#[test]
fn a_dry_run_names_invalid_rows_past_the_first_few() {
    let job = Job::new("name\na\nb\nc\nd\ne\nf\n..\n");
    let shown = job.run(&["--url", &Server::start().url("/{name}"), "--dry-run"]).succeeded();
    assert!(shown.contains("row 7: invalid") && !shown.contains("row 6"), "{shown}");
}

#[test]
fn a_dry_run_leaves_out_a_post_that_was_in_flight_at_a_kill() {
    let reply =
        |arrival: &paceline_mock::Arrival| if number(arrival) == 2 { Answer::stall() } else { Answer::ok() };
    let server = Server::builder().handler(reply).start();
    let job = Job::numbered(&server, 3);
    let mut child = job.spawn(&["-X", "POST", "--concurrency", "1"]);
    server.wait_for(2);
    job.wait_for_results(1);
    child.kill().and_then(|()| child.wait()).unwrap();
    let shown = job.run(&["-X", "POST", "--dry-run"]).succeeded();
    assert!(shown.starts_with("row 3: ") && shown.contains("2 already done: 1 request"), "{shown}");
    let shown = job.run(&["-X", "POST", "--dry-run", "--retry-unknown"]).succeeded();
    assert!(shown.starts_with("row 2: ") && shown.contains("2 requests"), "{shown}");
}

#[test]
fn a_csv_file_with_no_header_is_refused_with_the_way_to_read_it() {
    let (server, job) = (Server::start(), Job::new(""));
    job.home.write("names.csv", "aspirin\n1,2-dichloroethane\n");
    let batch = ["batch", "names.csv", "--dry-run", "--url", &server.url("/{name}")];
    job.home.run(&batch).failed(2, "add --input-format list");
    let shown = job.home.run(&[&batch[..], &["--input-format", "list"]].concat()).succeeded();
    assert!(shown.contains("/1%2C2-dichloroethane"), "{shown}");
}

#[test]
fn the_help_gives_the_batchs_own_max_backoff() {
    let help = Job::new("").run(&["--help"]).succeeded();
    assert!(help.contains("given up [default: 1h]"), "{help}");
}
