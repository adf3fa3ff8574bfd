use rust_xlsxwriter::{ExcelDateTime, Format as CellFormat, Formula, Workbook};

use super::*;

const NAMES: [&str; 4] = ["1,2-dichloroethane", "007", "50-00-0", "β-carotene"];

fn column_with(bytes: &[u8], named: Option<Format>, flags: &InputFlags, name: &str) -> Result<Vec<String>> {
    let mut table = read_as(bytes, named, flags, &[name.to_owned()])?;
    let (column, mut row) = (find_column(&table.columns, name)?, Row::default());
    (0..table.len())
        .map(|index| {
            table.read(index, &mut row).map(|()| row.cell(column).text.to_owned()).map_err(Into::into)
        })
        .collect()
}

fn names(bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    column_with(bytes.as_ref(), Some(Format::Csv), &InputFlags::default(), "name")
}

fn piped(text: &str, name: &str) -> Result<Vec<String>> {
    column_with(text.as_bytes(), None, &InputFlags::default(), name)
}

#[track_caller]
fn assert_refused(result: Result<Vec<String>>, saying: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(saying), "{error}");
}

#[test]
fn names_arrive_as_typed_however_the_table_was_saved() {
    for text in [
        "id,name\n1,\"1,2-dichloroethane\"\n2,007\n3,50-00-0\n4,β-carotene\n",
        "\u{feff}Name;Mass\r\n1,2-dichloroethane;98,96\r\n007;\r\n50-00-0;30,03\r\nβ-carotene;536,9",
        "id\t NAME \r1\t1,2-dichloroethane\r2\t007\r3\t50-00-0\r4\t β-carotene \r",
        "name\n1,2-dichloroethane\n007\n\n50-00-0\n   \nβ-carotene\n",
        "\"name\"\n\"1,2-dichloroethane\"\n\"007\"\n\"50-00-0\"\n\"β-carotene\"\n",
        "Samples, May\nName,Ada\n\nid,name,note\n1,\"1,2-dichloroethane\",\"a\nb\"\n,,\n2,007\n3,50-00-0\n4,β-carotene\n,,,,\n",
        "sep=;\nid;name;\n1;1,2-dichloroethane;\n2;007;\n3;50-00-0;\n4;β-carotene;\n",
        "id, name\n1, \"1,2-dichloroethane\"\n2, 007\n3, 50-00-0\n4, β-carotene\n",
        "id,name\n1,\"1,2-dichloroethane\",\n2,007,\n3,50-00-0,\n4,β-carotene,\n",
    ] {
        assert_eq!(names(text).unwrap(), NAMES, "{text:?}");
        assert_eq!(piped(text, "name").unwrap(), NAMES, "{text:?}");
        let units = || "\u{feff}".encode_utf16().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        assert_eq!(names(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), NAMES);
        assert_eq!(names(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()).unwrap(), NAMES);
    }
}

#[test]
fn a_plain_list_keeps_its_first_line_and_its_commas() {
    assert_eq!(piped(&NAMES.join("\n"), "name").unwrap(), NAMES);
    assert_eq!(piped("verb\nnoun\nword\nphrase", "word").unwrap(), ["verb", "noun", "word", "phrase"]);
    assert_eq!(piped("1,2-a\n1,3-b\n#c", "line").unwrap(), ["1,2-a", "1,3-b", "#c"]);
    assert_eq!(
        piped("# mine\nhttp://a/1,2\n\nhttp://a/3,4\n", "url").unwrap(),
        ["http://a/1,2", "http://a/3,4"]
    );
}

#[test]
fn an_unknown_column_lists_the_real_ones() {
    let saying = r#"no column "name"; the columns are "id", "Compound""#;
    assert_refused(names("Samples\nid;Compound\n1;a\n"), saying);
    assert_refused(piped("id,Compound\n1,a\n2,b\n", "name"), saying);
    assert_refused(piped("{\"id\": 1}\n{\"Compound\": 2}", "name"), saying);
    assert_refused(names("name,name\na,b\n"), "2 columns are called \"name\"");
}

#[test]
fn bad_bytes_name_their_line_and_the_flag() {
    let latin = [b"name\n".as_slice(), &b"water\n".repeat(30_000), b"caf\xe9ine\n"].concat();
    assert_refused(names(&latin), "line 30002 is not valid UTF-8: name the file's encoding with --encoding");
    assert_refused(names(b"n\0a\0m\0e\0"), "line 1 holds a NUL byte");
    assert_refused(names(b"\xff\xfen\0\n\0\x00\xd8a\0"), "line 2 is not valid UTF-16LE");
    let flags = InputFlags { encoding: parse_encoding("latin1").ok(), ..InputFlags::default() };
    assert_eq!(column_with(&latin, None, &flags, "name").unwrap()[30_000], "caféine");
}

#[test]
fn what_could_be_misread_is_refused_by_line() {
    assert_refused(
        names("name,note\nwater,\n1,2-dichloroethane,\n"),
        "line 3 has 3 cells, but the header has 2",
    );
    assert_refused(
        names("name,id\nwater,1\n\"salt,2\nsugar,3\n"),
        "line 3 opens a quote that is never closed",
    );
    assert_refused(piped("{\"name\": 1}\n\n[2]\n", "name"), "line 3 is not a JSON object");
    assert_refused(piped("{\"name\": 1, \"name\": 2}", "name"), "line 1 has the key \"name\" twice");
    for empty in ["", "\n \n", "name\n"] {
        assert_refused(names(empty), "it has no rows");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let endless = read(io::repeat(b'x'), &InputFlags::default(), &[]).map(|_| Vec::new());
    assert_refused(endless, "line 1 is longer than 16 MiB");
    assert_refused(
        names(format!("name,id\n{}", ",".repeat(MAX_COLUMNS))),
        "line 2 has more than 16384 cells",
    );
}

#[test]
fn json_lines_keep_their_values_exactly() {
    let text = "{\"name\": \" a\\u00e9\"}\n{\"id\": 1, \"Other\": null, \"name\": 12345678901234567890123}\n{\"id\": 2}";
    assert_eq!(piped(text, "name").unwrap(), [" aé", "12345678901234567890123", ""]);
}

#[test]
fn a_workbook_is_read_as_it_shows() -> Result<()> {
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Notes")?.write(0, 0, "Read me")?;
    let sheet = book.add_worksheet();
    let format = |code: &str| CellFormat::new().set_num_format(code);
    sheet.write(0, 0, "Samples")?.write(2, 1, "ID")?.write(2, 2, " Name ")?;
    sheet.write(3, 2, "β-carotene")?.write(4, 2, "007")?.write_with_format(6, 2, 7, &format("000"))?;
    sheet.write(7, 2, 2244)?.write(8, 2, 0.1 + 0.2)?.write(9, 2, true)?;
    sheet.write_with_format(10, 2, ExcelDateTime::from_ymd(2024, 2, 29)?, &format("d/m/yy"))?;
    sheet.write_formula(11, 2, Formula::new("=6*7").set_result("42"))?;
    let bytes = book.save_to_buffer()?;
    assert_eq!(names(&bytes)?, ["β-carotene", "007", "007", "2244", "0.3", "true", "2024-02-29", "42"]);

    let sheet = |name: &str| InputFlags { sheet: Some(name.into()), ..InputFlags::default() };
    assert_refused(column_with(&bytes, None, &sheet("notes"), "name"), "the columns are \"Read me\"");
    assert_refused(
        column_with(&bytes, None, &sheet("Data"), "name"),
        "the sheets are [\"Notes\", \"Sheet2\"]",
    );
    assert_refused(names(&bytes[..bytes.len() / 2]), "not an .xlsx workbook");
    Ok(())
}
