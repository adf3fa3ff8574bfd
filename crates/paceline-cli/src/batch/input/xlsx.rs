//! Excel workbooks, read a cell at a time.

use std::io::{BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::header::{Fit, fold};
use super::table::TableBuilder;
use super::{HEAD_ROWS, Kind, MAX_COLUMNS, MAX_ROW_BYTES, Row, Table};

/// Everything but the sheets themselves is unpacked into memory.
const MAX_PART_BYTES: u64 = 512 << 20;
const UNREADABLE: &str = "it is not an .xlsx workbook that can be read (save it as .xlsx or CSV)";
/// Stands for a formula with no saved result, as programs that do not calculate write them.
pub(crate) const UNCALCULATED: &str = "#UNCALCULATED";

/// A row and a column, from 0.
type Position = (u32, u32);

/// Reads the sheet called `sheet`, or else the first visible one that has the wanted columns.
pub(super) fn read(mut source: impl Read + Seek, sheet: Option<&str>, wanted: &[String]) -> Result<Table> {
    check_size(&mut source)?;
    let mut book = Xlsx::new(source).context(UNREADABLE)?;
    let mut best: Option<(String, Vec<Row>, Fit)> = None;
    for name in candidates(&book, sheet)? {
        let head = first_rows(&mut book, &name, &[])?;
        let Some(fit) = Fit::best(&head, wanted) else { continue };
        if best.is_none() || fit.holds_all(wanted) {
            best = Some((name, head, fit));
        }
        if fit.holds_all(wanted) {
            break;
        }
    }
    let (name, mut head, mut fit) = best.context("it has no rows")?;
    let uncalculated = uncalculated(&mut book, &name)?;
    if !uncalculated.is_empty() {
        // Rows that seemed blank may now come before the header.
        head = first_rows(&mut book, &name, &uncalculated)?;
        fit = Fit::best(&head, wanted).unwrap_or(fit);
    }
    fit.check(&head, wanted).with_context(|| format!("in the sheet {name:?}"))?;

    let (mut table, mut seen) = (TableBuilder::new()?, 0);
    each_row(&mut book, &name, &uncalculated, |row| {
        seen += 1;
        if seen > fit.place() + 1 {
            table.push(row)?;
        }
        Ok(true)
    })?;
    table.finish_under(&head[fit.place()], fit.place())
}

fn check_size(source: impl Read + Seek) -> Result<()> {
    let mut archive = zip::ZipArchive::new(source).context(UNREADABLE)?;
    for index in 0..archive.len() {
        let part = archive.by_index(index).context(UNREADABLE)?;
        let name = part.name_raw();
        let (is_sheet, is_xml) = (name.starts_with(b"xl/worksheets/"), name.ends_with(b".xml"));
        ensure!(
            part.size() <= MAX_PART_BYTES || is_sheet,
            "its text unpacks to more than {} MiB: save the sheet as CSV",
            MAX_PART_BYTES >> 20
        );
        if is_xml && part.size() > MAX_ROW_BYTES as u64 {
            check_texts(BufReader::with_capacity(1 << 16, part))?;
        }
    }
    Ok(())
}

/// The XML parser holds all the text between two tags in memory, before we see any of it.
fn check_texts(mut xml: impl BufRead) -> Result<()> {
    let mut untagged = 0;
    while let piece @ [_, ..] = xml.fill_buf().context(UNREADABLE)? {
        let length = piece.len();
        untagged = memchr::memrchr(b'<', piece).map_or(untagged + length, |tag| length - tag);
        ensure!(untagged <= MAX_ROW_BYTES, "it has a cell of more than {} MiB", MAX_ROW_BYTES >> 20);
        xml.consume(length);
    }
    Ok(())
}

fn candidates<R: Read + Seek>(book: &Xlsx<R>, asked: Option<&str>) -> Result<Vec<String>> {
    let sheets = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<String> = sheets
        .filter(|sheet| {
            asked.map_or(sheet.visible == SheetVisible::Visible, |name| fold(name) == fold(&sheet.name))
        })
        .map(|sheet| sheet.name.clone())
        .collect();
    match asked {
        Some(name) if names.is_empty() => {
            bail!("there is no sheet {name:?}; the sheets are {:?}", book.sheet_names())
        }
        _ => Ok(names),
    }
}

/// The formulas with no saved result, in order. Reading values alone, they would pass for empty cells.
fn uncalculated<R: Read + Seek>(book: &mut Xlsx<R>, sheet: &str) -> Result<Vec<Position>> {
    let (mut cells, mut found) = (book.worksheet_cells_reader(sheet).context(UNREADABLE)?, Vec::new());
    while let Some(cell) = cells.next_cell_with_formula_metadata().context(UNREADABLE)? {
        if cell.formula.is_some() && matches!(cell.value, DataRef::Empty) {
            found.push(cell.pos);
        }
    }
    found.sort_unstable();
    Ok(found)
}

fn first_rows<R: Read + Seek>(
    book: &mut Xlsx<R>,
    sheet: &str,
    uncalculated: &[Position],
) -> Result<Vec<Row>> {
    let mut head = Vec::new();
    each_row(book, sheet, uncalculated, |row| {
        head.push(row.clone());
        Ok(head.len() < HEAD_ROWS)
    })?;
    Ok(head)
}

/// Hands `visit` each row that is not blank, for as long as it returns true.
fn each_row<R: Read + Seek>(
    book: &mut Xlsx<R>,
    sheet: &str,
    uncalculated: &[Position],
    mut visit: impl FnMut(&Row) -> Result<bool>,
) -> Result<()> {
    let mut cells = book.worksheet_cells_reader(sheet).context(UNREADABLE)?;
    let (mut row, mut current) = (Row::default(), 0);
    while let Some((cell, style)) = cells.next_cell_with_style_id().context(UNREADABLE)? {
        let (line, column) = (cell.get_position().0, cell.get_position().1 as usize);
        if line != std::mem::replace(&mut current, line) {
            if !row.is_blank() && !visit(&row)? {
                return Ok(());
            }
            row.clear();
        }
        let is_empty = matches!(cell.get_value(), DataRef::Empty);
        if is_empty && uncalculated.binary_search(&cell.get_position()).is_err() {
            continue;
        }
        ensure!(
            (row.width()..MAX_COLUMNS).contains(&column) && row.size() <= MAX_ROW_BYTES,
            "row {} of the sheet {sheet:?} is too large, or its cells are out of order",
            u64::from(line) + 1
        );
        (row.width()..column).for_each(|_| row.push(Kind::Text, ""));
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        push_value(&mut row, cell.get_value(), format.map_or("", |format| &format.format_code));
    }
    if !row.is_blank() {
        visit(&row)?;
    }
    Ok(())
}

fn push_value(row: &mut Row, value: &DataRef, format: &str) {
    match value {
        DataRef::SharedString(text) => row.push(Kind::Text, text.trim()),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            row.push(Kind::Text, text.trim());
        }
        DataRef::Int(number) => push_number(row, *number as f64, format),
        DataRef::Float(number) => push_number(row, *number, format),
        DataRef::Bool(truth) => row.push(Kind::Json, if *truth { "true" } else { "false" }),
        DataRef::DateTime(moment) => row.push(Kind::Text, &iso_8601(moment)),
        DataRef::Error(error) => row.push(Kind::Error, &error.to_string()),
        // Any other empty cell has been passed over.
        DataRef::Empty => row.push(Kind::Error, UNCALCULATED),
    }
}

fn push_number(row: &mut Row, number: f64, format: &str) {
    let pads_with_zeros = format.len() > 1 && format.bytes().all(|byte| byte == b'0');
    if !number.is_finite() {
        row.push(Kind::Error, "#NUM!");
    } else if number.fract() != 0.0 {
        // Excel shows 15 digits, so that 0.1 + 0.2 reads 0.3.
        row.push(Kind::Json, &format!("{number:.14e}").parse().unwrap_or(number).to_string());
    } else if pads_with_zeros && number >= 0.0 {
        row.push(Kind::Text, &format!("{number:0width$}", width = format.len().min(255)));
    } else {
        row.push(Kind::Json, &number.to_string());
    }
}

fn iso_8601(moment: &ExcelDateTime) -> String {
    /// The day after 9999-12-31, Excel's last.
    const END_OF_DAYS: f64 = 2_958_466.0;
    let days = moment.as_f64();
    if !(0.0..END_OF_DAYS).contains(&days) {
        return days.to_string();
    }
    if moment.is_duration() || days < 1.0 {
        let seconds = (days * 86_400.0).round() as u64;
        return format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date}T{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date}T{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
