//! CSV and TSV.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::Sheet;
use crate::batch::input::Row;

pub(super) struct Csv(csv::Writer<File>);

impl Csv {
    /// Excel reads UTF-8 only after a byte-order mark, which many other programs stumble on.
    pub(super) fn create(path: &Path, delimiter: u8, for_excel: bool) -> Result<Self> {
        let mut file = File::create(path)?;
        if for_excel {
            file.write_all("\u{feff}".as_bytes())?;
        }
        Ok(Self(csv::WriterBuilder::new().delimiter(delimiter).from_writer(file)))
    }
}

impl Sheet for Csv {
    fn write(&mut self, row: &Row) -> Result<()> {
        for cell in row.cells() {
            if would_run(cell.text) {
                self.0.write_field(format!("'{}", cell.text))?;
            } else {
                self.0.write_field(cell.text)?;
            }
        }
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    fn finish(mut self: Box<Self>) -> Result<Option<String>> {
        self.0.flush()?;
        Ok(None)
    }
}

/// Whether a spreadsheet would take the text for a formula.
fn would_run(text: &str) -> bool {
    let is_negative_number = || {
        text.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '.'))
            && text.replacen(',', ".", 1).parse::<f64>().is_ok()
    };
    text.starts_with(['\t', '\r'])
        || (text.trim_start().starts_with(['=', '+', '-', '@']) && !is_negative_number())
}

#[cfg(test)]
mod tests {
    use super::would_run;

    #[test]
    fn formulas_are_told_from_numbers_and_names() {
        for formula in ["=1+1", " =A1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(1)", "\t=1", "-inf", "+15551234"]
        {
            assert!(would_run(formula), "{formula}");
        }
        for harmless in ["-5", "-1.5e-3", "-0,5", "50-00-0", "(+)-camphor", "a=b", ""] {
            assert!(!would_run(harmless), "{harmless}");
        }
    }
}
