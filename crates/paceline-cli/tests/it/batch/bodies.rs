//! Bodies that are binary, in another charset, or saved to files.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use paceline_mock::{Answer, Server};

use super::{Job, number};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\xff";

#[test]
fn a_binary_body_is_kept_exactly_and_text_is_read_in_its_charset() {
    let bodies: [(&str, &[u8]); 4] = [
        ("image/png", PNG),
        ("application/octet-stream", b"\xff\xfea\0"),
        ("text/plain", b"caf\xe9"),
        ("text/plain; charset=iso-8859-1", b"caf\xe9"),
    ];
    let answer =
        move |(kind, body): (&str, &'static [u8])| Answer::ok().header("content-type", kind).body(body);
    let server = Server::builder().handler(move |arrival| answer(bodies[number(arrival) - 1])).start();
    let job = Job::numbered(&server, 4);
    job.run(&[]).succeeded();
    let results = job.results();
    for (line, (_, body)) in results.iter().zip(&bodies[..3]) {
        assert!(line["body"].is_null());
        assert_eq!(BASE64_STANDARD.decode(line["body_base64"].as_str().unwrap()).unwrap(), *body);
    }
    assert_eq!(results[3]["body"], "café");
}

#[test]
fn saved_bodies_get_safe_distinct_names_inside_the_folder() {
    let image = Answer::ok()
        .header("content-type", "image/png")
        .header("content-disposition", "attachment; filename=../x");
    let server = Server::builder().always(image.body(PNG)).start();
    let job = Job::new(format!("name\n../../up\nCON\ncon\n-rf *\n{}\n", "é".repeat(300)));
    job.run(&["--url", &server.url("/{name}/image"), "--save-dir", "saved"]).succeeded();
    for (file, start) in job.field("file").iter().zip(["up-", "CON-", "con-", "rf__-", "éé"]) {
        let path = job.home.path(file.as_str().unwrap());
        let name = path.strip_prefix(job.home.path("saved")).unwrap().to_str().unwrap();
        assert!(name.starts_with(start) && name.ends_with(".png") && !name.contains('/'), "{name}");
        assert_eq!(fs::read(path).unwrap(), PNG);
    }
    assert_eq!(fs::read_dir(job.home.path("saved")).unwrap().count(), 5);
}

#[test]
fn a_download_streams_past_max_body_and_a_cut_one_is_begun_again_or_leaves_no_file() {
    let large = Answer::ok().body(vec![7; 3 << 20]);
    let server = Server::builder()
        .handler(move |arrival| {
            if arrival.index == 0 || number(arrival) == 2 { large.clone().cut_short() } else { large.clone() }
        })
        .start();
    let job = Job::numbered(&server, 2);
    job.run(&["--save-dir", "saved", "--max-body", "1MB", "--concurrency", "1"]).failed(1, "1 ok, 1 ");
    assert_eq!(job.field("attempts"), [2, 4]);
    let files: Vec<_> = fs::read_dir(job.home.path("saved"))
        .unwrap()
        .map(|entry| fs::read(entry.unwrap().path()).unwrap())
        .collect();
    assert!(files == [vec![7; 3 << 20]]);
}
