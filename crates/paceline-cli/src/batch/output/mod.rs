//! Spreadsheets, made from the input and the results. Each format has a file here.

mod csv;
mod xlsx;

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::input::{Cell, Kind, Row, fold};
use super::json::{self, Members};
use super::plan::Plan;
use super::results::{self, Answer, Files, Journal, Results};

/// The outcome of a row that is left to do.
const PENDING: &str = "pending";
/// Characters of a server's explanation that go in the `error` column.
const LONGEST_EXPLANATION: usize = 300;

/// Takes a table a row at a time, the header first.
trait Sheet {
    fn write(&mut self, row: &Row) -> Result<()>;
    /// Ends the file. Returns anything that the user should be told about it.
    fn finish(self: Box<Self>) -> Result<Option<String>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spreadsheet {
    Csv,
    Tsv,
    Xlsx,
}

impl Spreadsheet {
    /// `None` for JSON lines.
    pub(crate) fn for_path(path: &Path) -> Result<Option<Self>> {
        Ok(match super::extension(path).as_str() {
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "xlsx" => Some(Self::Xlsx),
            other @ ("xls" | "xlsm" | "xlsb" | "ods" | "numbers" | "parquet") => {
                bail!("cannot write .{other}: end --output in .jsonl, .csv, .tsv or .xlsx")
            }
            _ => None,
        })
    }

    /// Fails, before anything is sent, if the sheet could not be written at the end.
    pub(crate) fn check(self, files: &Files, journal: &Journal, plan: &Plan) -> Result<()> {
        if self == Self::Xlsx {
            xlsx::check_size(plan.len() + 1, header(plan, false).width())?;
        }
        check_is_ours(files, journal)
    }

    /// Writes every row, in the input's order. With `saves`, a row shows its file and not its body.
    pub(crate) fn export(
        self,
        files: &Files,
        journal: &mut Journal,
        plan: &mut Plan,
        results: &Results,
        saves: bool,
    ) -> Result<Option<String>> {
        check_is_ours(files, journal)?;
        results::replace(&files.output, &files.draft, |draft| {
            let mut sheet: Box<dyn Sheet> = match self {
                Self::Csv => Box::new(csv::Csv::create(draft, b',', plan.table.from_spreadsheet)?),
                Self::Tsv => Box::new(csv::Csv::create(draft, b'\t', plan.table.from_spreadsheet)?),
                Self::Xlsx => Box::new(xlsx::Xlsx::create(draft)?),
            };
            sheet.write(&header(plan, saves))?;
            let (mut reader, mut input, mut row) = (results.reader()?, Row::default(), Row::default());
            for index in 0..plan.len() {
                plan.table.read(index, &mut input)?;
                fill(&mut row, plan, &input, reader.line(index)?, saves)?;
                sheet.write(&row)?;
            }
            let note = sheet.finish()?;
            journal.add_sheet(fingerprint(draft)?)?;
            Ok(note)
        })
    }
}

fn check_is_ours(files: &Files, journal: &Journal) -> Result<()> {
    let output = files.output.display();
    if files.output.metadata().is_ok_and(|found| found.len() > 0) {
        let advice = if files.results.exists() {
            "it has been changed since Paceline wrote it. Move or delete it, and it will be made again from the saved results"
        } else {
            "it is not Paceline's. Name another --output, or move it"
        };
        let hash = fingerprint(&files.output).with_context(|| format!("cannot read {output}"))?;
        ensure!(journal.wrote_sheet(hash), "{output} is left as it is, since {advice}");
    }
    Ok(())
}

fn fingerprint(path: &Path) -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(hasher.digest())
}

fn header(plan: &Plan, saves: bool) -> Row {
    let mut row = Row::default();
    plan.table.columns.iter().for_each(|name| row.push(Kind::Text, name));
    let mut taken: Vec<String> = plan.table.columns.iter().map(|name| fold(name)).collect();
    let fields = plan.selects.iter().map(|select| select.name.as_str());
    let fields = fields.chain(plan.selects.is_empty().then_some(if saves { "file" } else { "body" }));
    for name in ["outcome", "status"].into_iter().chain(fields).chain(["error"]) {
        let mut name = name.to_owned();
        while taken.contains(&fold(&name)) {
            name.insert_str(0, "result_");
        }
        taken.push(fold(&name));
        row.push(Kind::Text, &name);
    }
    row
}

fn fill(row: &mut Row, plan: &Plan, input: &Row, line: Option<&[u8]>, saves: bool) -> Result<()> {
    row.clear();
    for column in 0..plan.table.columns.len() {
        let (kind, text) = plan.recipe.shown_cell(input, column);
        row.push(kind, &text);
    }
    let answer = line.map(results::answer_in).transpose()?;
    row.push(Kind::Text, answer.as_ref().map_or(PENDING, |answer| answer.outcome.name()));
    let answer = answer.unwrap_or_default();
    row.push(Kind::Json, &answer.status.map(|status| status.to_string()).unwrap_or_default());
    let shows_body = plan.selects.is_empty() && !saves;
    if saves {
        row.push(Kind::Text, answer.file.as_deref().unwrap_or_default());
    } else if shows_body {
        row.push(Kind::Untyped, &body(&answer));
    } else {
        let selected = line.and_then(results::selected).and_then(Members::of);
        for select in &plan.selects {
            match selected.as_ref().and_then(|selected| selected.get(&select.name)) {
                None | Some("null") => row.push(Kind::Text, ""),
                Some(value) => match json::string(value) {
                    // Many services send a number as a string, PubChem among them.
                    Ok(text) => row.push(Kind::Untyped, &text),
                    Err(_) => row.push(Kind::Json, value),
                },
            }
        }
    }
    row.push(Kind::Text, &error(&answer, shows_body));
    Ok(())
}

/// Where no column shows the body, a failure also says what the server had to say.
fn error(answer: &Answer, shows_body: bool) -> Cow<'_, str> {
    let Some(error) = &answer.error else {
        return if answer.truncated { "it has more pages than --max-pages" } else { "" }.into();
    };
    let is_refusal = answer.status.is_some_and(|status| status >= 400);
    let Some(body) =
        answer.body.as_deref().filter(|body| is_refusal && !shows_body && !body.trim().is_empty())
    else {
        return error.into();
    };
    let mut words = body.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let start: String = words.by_ref().take(LONGEST_EXPLANATION).collect();
    format!("{error}:{start}{}", if words.next().is_some() { "…" } else { "" }).into()
}

fn body(answer: &Answer) -> Cow<'_, str> {
    match answer {
        Answer { body: Some(first), later_pages: Some(later), .. } if !later.is_empty() => {
            format!("{first}\n{}", later.join("\n")).into()
        }
        Answer { body: Some(body), .. } => body.trim_end().into(),
        Answer { body_base64: Some(encoded), .. } => format!("base64:{encoded}").into(),
        _ => "".into(),
    }
}

/// Whether a spreadsheet can hold the cell as a number and show it unchanged. `007` and long identifiers are text.
fn is_plain_number(cell: Cell) -> bool {
    let mantissa = cell.text.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let fits = match cell.kind {
        // A computed fraction loses nothing that matters by being rounded to 15 digits.
        Kind::Json => digits <= 15 || mantissa.contains('.'),
        // `1E5` may be a well, a gene or a part.
        Kind::Untyped => digits <= 15 && mantissa == cell.text && cell.text.len() <= 30,
        Kind::Text | Kind::Error => false,
    };
    fits && json::is_number(cell.text)
}
