//! Excel workbooks. Text is written as text, so it is never run as a formula.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rust_xlsxwriter::{Format, Workbook};

use super::{Sheet, is_plain_number};
use crate::batch::input::{Kind, Row};

const MAX_ROWS: usize = 1_048_576;
const MAX_COLUMNS: usize = 16_384;
/// In UTF-16 units.
const MAX_CELL_LENGTH: usize = 32_767;

pub(super) fn check_size(rows: usize, columns: usize) -> Result<()> {
    ensure!(
        rows <= MAX_ROWS && columns <= MAX_COLUMNS,
        "a workbook holds {MAX_ROWS} rows of {MAX_COLUMNS} columns, and this needs {rows} of {columns}: write CSV"
    );
    Ok(())
}

pub(super) struct Xlsx {
    path: PathBuf,
    book: Workbook,
    rows: u32,
    cut_cells: usize,
}

impl Xlsx {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let mut book = Workbook::new();
        // This checks the folder, which adding the sheet would panic on.
        book.set_tempdir(std::env::temp_dir())?;
        book.add_worksheet_with_constant_memory()?.set_name("Results")?.set_freeze_panes(1, 0)?;
        Ok(Self { path: path.into(), book, rows: 0, cut_cells: 0 })
    }
}

impl Sheet for Xlsx {
    fn write(&mut self, row: &Row) -> Result<()> {
        let (sheet, line) = (self.book.worksheet_from_index(0)?, self.rows);
        self.rows += 1;
        for (column, cell) in (0..).zip(row.cells()).filter(|(_, cell)| !cell.text.is_empty()) {
            let text = fitting(cell.text);
            self.cut_cells += usize::from(text.len() < cell.text.len());
            let number =
                text.parse::<f64>().ok().filter(|number| number.is_finite() && is_plain_number(cell));
            match (number, text.split_once('.')) {
                _ if line == 0 => sheet
                    .set_column_width(column, (text.chars().count() as f64 + 2.0).clamp(14.0, 60.0))?
                    .write_string_with_format(line, column, text, &Format::new().set_bold())?,
                // Text that became a number keeps its look: `180.10`, and no exponent for a long one.
                (Some(number), point)
                    if cell.kind == Kind::Untyped && (text.len() > 10 || point.is_some()) =>
                {
                    let decimals = point.map(|(_, decimals)| format!(".{}", "0".repeat(decimals.len())));
                    let format = Format::new().set_num_format(format!("0{}", decimals.unwrap_or_default()));
                    sheet.write_number_with_format(line, column, number, &format)?
                }
                (Some(number), _) => sheet.write_number(line, column, number)?,
                _ if cell.kind == Kind::Json && matches!(text, "true" | "false") => {
                    sheet.write_boolean(line, column, text == "true")?
                }
                _ => sheet.write_string(line, column, text)?,
            };
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Option<String>> {
        self.book.save(&self.path)?;
        let cut = self.cut_cells;
        Ok((cut > 0).then(|| format!("{cut} of the workbook's cells were cut to Excel's {MAX_CELL_LENGTH} characters. CSV keeps them whole.")))
    }
}

fn fitting(text: &str) -> &str {
    let mut units = 0;
    let overflows = |c: char| {
        units += c.len_utf16();
        units > MAX_CELL_LENGTH
    };
    if text.len() <= MAX_CELL_LENGTH { text } else { &text[..text.find(overflows).unwrap_or(text.len())] }
}
