use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::batch::input::{self, InputFlags};
use crate::batch::request::{Recipe, RequestFlags};

struct Folder {
    files: Files,
    method: http::Method,
    _folder: TempDir,
}

impl Folder {
    fn new(method: http::Method) -> Self {
        let folder = TempDir::new().unwrap();
        Self { files: Files::new(&folder.path().join("out.jsonl"), false).unwrap(), method, _folder: folder }
    }

    /// Each row is `name,note`, and only the name goes into its request.
    fn plan(&self, rows: &[&str]) -> Plan {
        let (url, method) = (Some("http://h/{name}".into()), Some(self.method.clone()));
        let recipe =
            Recipe::new(&RequestFlags { url, method, ..RequestFlags::default() }, &|_| None).unwrap();
        let text = format!("name,note\n{}", rows.join("\n"));
        let table = input::read(text.as_bytes(), &InputFlags::default(), &recipe.wanted()).unwrap();
        Plan::new(table, recipe, Vec::new(), "").unwrap()
    }

    /// Answers each open row with its own text, and returns those rows.
    fn run<'a>(&self, rows: &[&'a str]) -> Result<Vec<&'a str>> {
        let (mut plan, _journal) = (self.plan(rows), Journal::open(&self.files)?);
        let (mut results, mut row) =
            (Results::open(&self.files, &mut plan, Retry::default())?, Row::default());
        let open: Vec<usize> = (0..rows.len()).filter(|&index| results.outcome(index).is_none()).collect();
        for &index in &open {
            plan.table.read(index, &mut row)?;
            results.record(
                &plan,
                index,
                &row,
                &Answer { body: Some(rows[index].into()), ..Answer::default() },
            )?;
        }
        results.flush()?;
        Ok(open.into_iter().map(|index| rows[index]).collect())
    }

    /// One field of every line, by row, having checked that no row is missing or doubled.
    fn field(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(&self.files.results).unwrap();
        let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.sort_by_key(|line| line["row"].as_u64());
        assert!(lines.iter().zip(1..).all(|(line, number)| line["row"] == number), "{text}");
        lines.iter().map(|line| line[name].clone()).collect()
    }
}

#[test]
fn after_a_cut_at_any_byte_each_row_appears_once_and_none_is_fetched_twice() {
    let (folder, rows) = (Folder::new(http::Method::GET), ["β,\"}\"", "b,2", "c,3"]);
    folder.run(&rows).unwrap();
    let whole = fs::read(&folder.files.results).unwrap();
    for length in 0..=whole.len() {
        fs::write(&folder.files.results, &whole[..length]).unwrap();
        let kept = whole.iter().take(length + 1).filter(|&&byte| byte == b'\n').count();
        assert_eq!(folder.run(&rows).unwrap(), rows[kept..], "cut at {length}");
        assert_eq!(fs::read(&folder.files.results).unwrap(), whole, "cut at {length}");
    }
}

#[test]
fn after_a_cut_at_any_byte_of_the_journal_a_post_is_sent_only_if_it_was_never_carried_out() {
    let (folder, rows) = (Folder::new(http::Method::POST), ["a,1", "b,2"]);
    let (mut plan, mut journal) = (folder.plan(&rows), Journal::open(&folder.files).unwrap());
    for index in 0..2 {
        let (mut row, mut line) = (Row::default(), Vec::new());
        plan.table.read(index, &mut row).unwrap();
        write_line(&mut line, &plan, index, &row, &Answer::unknown()).unwrap();
        journal.sending(&line).unwrap();
    }
    journal.refused(0).unwrap();
    drop(journal);
    let whole = fs::read(&folder.files.journal).unwrap();
    for length in 0..=whole.len() {
        fs::write(&folder.files.results, "").unwrap();
        fs::write(&folder.files.journal, &whole[..length]).unwrap();
        let notes = whole.iter().take(length + 1).filter(|&&byte| byte == b'\n').count();
        let expected =
            [["ok", "ok"], ["unknown_outcome", "ok"], ["unknown_outcome"; 2], ["ok", "unknown_outcome"]];
        folder.run(&rows).unwrap();
        assert_eq!(folder.field("outcome"), expected[notes], "cut at {length}");
        assert!(!folder.files.journal.exists());
    }
}

#[test]
fn however_the_input_is_edited_each_row_keeps_its_own_answer_and_none_is_fetched_twice() {
    let pool = ["a,", "b,", "c,", "d,", "e,", "f,", "g,", "h,"];
    for (seed, method) in (0..10).zip([http::Method::GET, http::Method::POST].into_iter().cycle()) {
        let (folder, mut random, mut fetched) =
            (Folder::new(method), fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..8 {
            let mut rows = pool;
            random.shuffle(&mut rows);
            let rows = &rows[..random.usize(1..=pool.len())];
            fetched.extend(folder.run(rows).unwrap());
            assert_eq!(folder.field("body"), rows);
        }
        assert!(
            pool.iter().all(|row| fetched.iter().filter(|done| *done == row).count() <= 1),
            "{fetched:?}"
        );
    }
}

#[test]
fn identical_posts_keep_their_own_answers_and_an_added_one_is_sent() {
    let folder = Folder::new(http::Method::POST);
    folder.run(&["a,first", "a,second"]).unwrap();
    assert_eq!(folder.run(&["a,new", "a,second", "a,first"]).unwrap(), ["a,new"]);
    assert_eq!(folder.field("body"), ["a,new", "a,second", "a,first"]);
    assert_eq!(folder.run(&["a,new", "a,edited", "a,first"]).unwrap(), [""; 0]);
    assert_eq!(folder.field("input")[1]["note"], "edited");
}

#[test]
fn an_added_get_shares_the_answer_of_an_identical_one() {
    let folder = Folder::new(http::Method::GET);
    folder.run(&["a,first"]).unwrap();
    assert_eq!(folder.run(&["a,first", "a,second"]).unwrap(), [""; 0]);
    assert_eq!(folder.field("body"), ["a,first"; 2]);
}

#[test]
fn deleting_the_results_starts_afresh() {
    let folder = Folder::new(http::Method::GET);
    folder.run(&["a,", "b,"]).unwrap();
    folder.run(&["a,"]).unwrap();
    fs::remove_file(&folder.files.results).unwrap();
    assert_eq!(folder.run(&["a,"]).unwrap(), ["a,"]);
    assert_eq!(folder.run(&["a,", "b,"]).unwrap(), ["b,"]);
}

#[test]
fn a_file_that_is_not_wholly_ours_is_refused_and_untouched() {
    let folder = Folder::new(http::Method::GET);
    folder.run(&["a,"]).unwrap();
    let ours = fs::read_to_string(&folder.files.results).unwrap();
    for (contents, saying) in [
        ("notes".to_owned(), "something other than Paceline's results (line 1)"),
        ("{\"row\":1,\"outcome\":\"ok\"}\n".to_owned(), "(line 1)"),
        ("\0\0\0".to_owned(), "(line 1)"),
        (format!("{ours}my note"), "(line 2)"),
        (format!("{}\n{ours}", &ours[..40]), "line 1 of"),
        (ours.replace("\"paceline\":1", "\"paceline\":2"), "results format 2"),
    ] {
        fs::write(&folder.files.results, &contents).unwrap();
        let error = format!("{:#}", folder.run(&["a,"]).unwrap_err());
        assert!(error.contains(saying), "{error}");
        assert_eq!(fs::read_to_string(&folder.files.results).unwrap(), contents);
    }
}

#[test]
fn blank_lines_and_the_zeros_of_a_power_cut_are_dropped() {
    let folder = Folder::new(http::Method::GET);
    folder.run(&["a,"]).unwrap();
    let ours = fs::read_to_string(&folder.files.results).unwrap();
    fs::write(&folder.files.results, format!("\r\n{ours}{}", "\0".repeat(20_000))).unwrap();
    assert_eq!(folder.run(&["a,", "b,"]).unwrap(), ["b,"]);
    assert_eq!(folder.field("body"), ["a,", "b,"]);
}
