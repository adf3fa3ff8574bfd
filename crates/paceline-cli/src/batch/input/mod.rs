//! Reads the rows of a batch. Each format has a file here, and each ends as a [`Table`].

mod csv;
mod header;
mod jsonl;
mod lines;
mod list;
mod row;
mod table;
mod xlsx;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};

use self::csv::Dialect;
pub(crate) use self::header::{find_column, fold};
use self::lines::Lines;
pub(crate) use self::row::{Cell, Kind, Row};
pub(crate) use self::table::{Shape, Table};
pub(crate) use self::xlsx::UNCALCULATED;

const MAX_ROWS: usize = 100_000_000;
const MAX_ROW_BYTES: usize = 16 << 20;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
/// How far down the header is looked for.
const HEAD_ROWS: usize = 100;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const OLD_OFFICE_MAGIC: &[u8] = b"\xD0\xCF\x11\xE0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// One value a line
    List,
    /// Columns under a header
    #[value(alias = "tsv")]
    Csv,
    /// A JSON object a line
    Jsonl,
    /// An Excel workbook
    Xlsx,
}

/// How to read the input, where it cannot be told from the file.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputFlags {
    /// The input's format [default: from its name and first lines]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) input_format: Option<Format>,
    /// The input's encoding, such as windows-1252 [default: UTF-8, or as its byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// What separates columns: one character, or "tab" [default: found from the header]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// The workbook's sheet [default: the first with the template's columns]
    #[arg(long, value_name = "NAME")]
    pub(crate) sheet: Option<String>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .context("use a name such as utf-8, utf-16le, windows-1252, macintosh, shift_jis or gbk")
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        &[byte] if byte.is_ascii_punctuation() && byte != b'"' => Ok(byte),
        _ => bail!("use one punctuation mark, or \"tab\""),
    }
}

/// Reads the file at `path`, or standard input for `-`. The `wanted` columns tell which row is the header.
pub(crate) fn read_path(path: &Path, flags: &InputFlags, wanted: &[String]) -> Result<Table> {
    if path == "-" {
        return read(io::stdin().lock(), flags, wanted).context("cannot use standard input");
    }
    let named = match super::extension(path).as_str() {
        "csv" | "tsv" | "tab" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
        _ => None,
    };
    File::open(path)
        .map_err(anyhow::Error::from)
        .and_then(|file| read_as(file, named, flags, wanted))
        .with_context(|| format!("cannot use {}", path.display()))
}

/// Reads input that has no name to go by.
pub(crate) fn read(source: impl Read, flags: &InputFlags, wanted: &[String]) -> Result<Table> {
    read_as(source, None, flags, wanted)
}

fn read_as(
    mut source: impl Read,
    named: Option<Format>,
    flags: &InputFlags,
    wanted: &[String],
) -> Result<Table> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    ensure!(
        magic != OLD_OFFICE_MAGIC,
        "it is an old .xls workbook, or has a password: save it as .xlsx or CSV"
    );
    let mut source = BufReader::with_capacity(1 << 16, magic.chain(source));
    let is_workbook = flags.input_format.map_or(magic == ZIP_MAGIC, |format| format == Format::Xlsx);
    let mut table = if is_workbook {
        // A zip archive is read from its end, which a pipe does not allow.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut source, &mut copy)?;
        copy.rewind()?;
        xlsx::read(BufReader::new(copy), flags.sheet.as_deref(), wanted)?
    } else {
        ensure!(flags.sheet.is_none(), "--sheet is for a workbook, and this is text");
        read_text(Box::new(source), named, flags, wanted)?
    };
    table.from_spreadsheet = is_workbook || flags.encoding.is_some() || Encoding::for_bom(&magic).is_some();
    // Going on would set aside every result of an earlier run, for the sake of a failed export.
    ensure!(table.len() > 0, "it has no rows");
    Ok(table)
}

fn read_text(
    source: Box<dyn BufRead + '_>,
    named: Option<Format>,
    flags: &InputFlags,
    wanted: &[String],
) -> Result<Table> {
    let mut lines = Lines::new(source, flags.encoding.unwrap_or(UTF_8));
    let head = lines.head()?;
    let (number, first) =
        head.first().map(|(number, line)| (number, line.trim())).context("it has no rows")?;
    ensure!(
        !first.starts_with("```"),
        "line {number} is a Markdown code fence: remove it, and the one at the end"
    );
    let dialect = Dialect::find(&head, wanted, flags.delimiter);
    let has_header = dialect.as_ref().is_some_and(Dialect::has_header);
    let is_grid = flags.delimiter.is_some() || dialect.as_ref().is_some_and(Dialect::is_grid);
    let format = match (flags.input_format, named) {
        (Some(format), _) | (_, Some(format @ Format::Jsonl)) => format,
        (_, None) if first.starts_with("{\"") || first.starts_with("{ ") => Format::Jsonl,
        _ if wanted == ["url"] && starts_with_url(&head) => Format::List,
        _ if has_header => Format::Csv,
        _ if wanted == [list::COLUMN] => Format::List,
        (_, None) if !is_grid && wanted.len() <= 1 => Format::List,
        _ => Format::Csv,
    };
    match (format, dialect) {
        (Format::Jsonl, _) => jsonl::read(lines),
        (Format::List, _) => list::read(lines, wanted),
        (_, Some(dialect)) if !has_header && wanted.len() == 1 && wanted != ["url"] => {
            csv::read(lines, &dialect, wanted).map_err(|error| {
                anyhow!("{error:#}. If it has no header and one value a line, add --input-format list")
            })
        }
        (_, Some(dialect)) => csv::read(lines, &dialect, wanted),
        (_, None) => bail!("line {number} starts no header: is a quote left open?"),
    }
}

fn starts_with_url(head: &[(u64, String)]) -> bool {
    let mut values = head.iter().map(|(_, line)| line.trim()).filter(|line| !line.is_empty());
    values.find(|line| !line.starts_with('#')).is_some_and(super::request::is_http_url)
}

#[cfg(test)]
mod tests;
