//! A spreadsheet in, a spreadsheet out.

use std::fs;
use std::time::Duration;

use calamine::{Data, Reader, Xlsx, open_workbook};
use paceline_mock::{Answer, Server};
use percent_encoding::percent_decode_str;
use rust_xlsxwriter::Workbook;
use serde_json::json;

use super::Job;
use crate::command::Home;

const WEIGHT: &str = "weight=/PropertyTable/Properties/0/MolecularWeight";
const PATH: &str = "/rest/pug/compound/name/{name}/property/MolecularWeight/JSON";

/// The first name is answered last.
fn pubchem() -> Server {
    Server::builder()
        .handler(|arrival| {
            let name = percent_decode_str(arrival.path().split('/').nth(5).unwrap()).decode_utf8().unwrap();
            let (id, weight, delay) = match &*name {
                "1,2-dichloroethane" => (11, "98.96", 300),
                "50-00-0" => (712, "30.026", 0),
                "β-carotene" => (5_280_489, "536.9", 0),
                _ => {
                    return Answer::json(&json!({ "Fault": { "Code": "PUGREST.NotFound" } }))
                        .with_status(404);
                }
            };
            let table =
                json!({ "PropertyTable": { "Properties": [{ "CID": id, "MolecularWeight": weight }] } });
            Answer::json(&table).delay(Duration::from_millis(delay))
        })
        .start()
}

#[test]
fn a_workbook_of_names_becomes_a_sheet_of_weights_in_one_command() {
    let (server, home, mut book) = (pubchem(), Home::new(), Workbook::new());
    let sheet =
        book.add_worksheet().write(0, 0, "Samples for May").unwrap().write_row(2, 0, ["ID", "Name"]).unwrap();
    sheet.write_column(3, 0, [1, 2, 3, 4]).unwrap();
    sheet.write_column(3, 1, ["1,2-dichloroethane", "007", "50-00-0", "β-carotene"]).unwrap();
    book.save(home.path("names.xlsx")).unwrap();
    home.run(&[
        "batch",
        "names.xlsx",
        "--url",
        &server.url(PATH),
        "--select",
        WEIGHT,
        "--output",
        "weights.csv",
        "--service",
        "pubchem",
    ])
    .succeeded();
    assert_eq!(
        fs::read_to_string(home.path("weights.csv")).unwrap(),
        "\u{feff}ID,Name,outcome,status,weight,error\n1,\"1,2-dichloroethane\",ok,200,98.96,\n2,007,absent,404,,\n\
         3,50-00-0,ok,200,30.026,\n4,β-carotene,ok,200,536.9,\n"
    );
}

#[test]
fn a_select_that_never_matches_is_named_and_changing_it_fetches_nothing() {
    let (server, job) = (pubchem(), Job::new("name\n50-00-0\nβ-carotene\n"));
    let run = |output, select| job.run(&["--url", &server.url(PATH), "--output", output, "--select", select]);
    for output in ["out.jsonl", "out.tsv"] {
        let mistyped = run(output, "id=/PropertyTable/Properties/0/cid");
        mistyped.failed(1, r#"typing mistake: in row 1, /PropertyTable/Properties/0 has the keys ["CID", "MolecularWeight"]"#);
        run(output, "id=/PropertyTable/Properties/0/CID").succeeded();
    }
    assert_eq!(job.field("selected"), [json!({ "id": 712 }), json!({ "id": 5_280_489 })]);
    assert_eq!(job.read("out.tsv").lines().nth(1), Some("50-00-0\tok\t200\t712\t"));
    assert_eq!(server.count(), 4);
}

#[test]
fn a_run_in_which_every_row_is_absent_is_named_as_a_likely_mistake() {
    let (server, job) = (pubchem(), Job::new("name\nunobtainium\nkryptonite\n"));
    job.run(&["--url", &server.url(PATH)])
        .failed(1, "Every row was absent, so the URL probably has a typing mistake");
}

#[test]
fn formulas_stay_text_and_numbers_stay_numbers() {
    let body = r#"{"a": "=1+1", "b": -2.5, "c": "007", "d": 12345678901234567890, "e": "180.10", "f": true}"#;
    let server = Server::builder().always(Answer::text(body)).start();
    let job = Job::new("name,status\n@SUM(A1),-3\n");
    let selects = ["a", "b", "c", "d", "e", "f"].map(|key| format!("--select={key}=/{key}"));
    for output in ["out.csv", "out.xlsx"] {
        let url = server.url("/{name}");
        job.run(
            &[&["--url", &url, "--output", output], &selects.each_ref().map(String::as_str)[..]].concat(),
        )
        .succeeded();
    }
    assert_eq!(
        job.read("out.csv"),
        "name,status,outcome,result_status,a,b,c,d,e,f,error\n'@SUM(A1),-3,ok,200,'=1+1,-2.5,007,12345678901234567890,180.10,true,\n"
    );
    let mut book: Xlsx<_> = open_workbook(job.home.path("out.xlsx")).unwrap();
    assert!(book.worksheet_formula("Results").unwrap().is_empty());
    let (text, number) = (|text: &str| Data::String(text.into()), Data::Float);
    let expected = [
        text("@SUM(A1)"),
        number(-3.0),
        text("ok"),
        number(200.0),
        text("=1+1"),
        number(-2.5),
        text("007"),
        text("12345678901234567890"),
        number(180.1),
        Data::Bool(true),
        Data::Empty,
    ];
    assert_eq!(book.worksheet_range("Results").unwrap().rows().nth(1).unwrap(), expected);
}

#[test]
fn a_sheet_resumes_after_an_edited_input_but_an_edited_sheet_is_kept() {
    let server = Server::builder().handler(|arrival| Answer::text(arrival.path().to_uppercase())).start();
    let job = Job::new("name\na\nb\n");
    let run = |output| job.run(&["--url", &server.url("/{name}"), "--output", output]);
    for output in ["out.xlsx", "out.csv"] {
        job.home.write("in.txt", "name\na\nb\n");
        run(output).succeeded();
        job.home.write("in.txt", "name\nc\nb\n");
        run(output).succeeded();
    }
    let written = "name,outcome,status,body,error\nc,ok,200,/C,\nb,ok,200,/B,\n";
    assert_eq!(job.read("out.csv"), written);
    job.home.write("out.csv", format!("{written}my note\n"));
    run("out.csv").failed(2, "changed since Paceline wrote it");
    fs::remove_file(job.home.path("out.csv")).unwrap();
    run("out.csv").succeeded();
    assert_eq!((&*job.read("out.csv"), server.count()), (written, 6));
}

#[test]
fn a_body_too_long_for_a_workbook_is_cut_with_a_warning() {
    let server = Server::builder().always(Answer::text("😀".repeat(20_000))).start();
    Job::numbered(&server, 1).run(&["--output", "out.xlsx"]).failed(0, "1 of the workbook's cells were cut");
}
