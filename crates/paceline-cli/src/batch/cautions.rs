//! Signs that a run gave less than the user expects. Each may also be as intended, so none fails the run.

use std::path::Path;

use anyhow::Result;

use super::plan::Plan;
use super::results::{Answer, Files, Outcome, Results, answer_in};
use super::run::PageFlags;
use super::summary::counted;
use crate::logging::one_line;

/// The answer of each `ok` row, with the row's number.
fn answers<'a>(
    plan: &Plan,
    results: &'a Results,
) -> Result<impl Iterator<Item = Result<(usize, Answer)>> + use<'a>> {
    let mut reader = results.reader()?;
    let answered = (0..plan.len()).filter(move |&index| results.outcome(index) == Some(Outcome::Ok));
    Ok(answered.map(move |index| Ok((index + 1, answer_in(reader.line(index)?.unwrap_or_default())?))))
}

/// A mistyped `--paginate` looks just like a service whose every answer has one page.
pub(super) fn no_second_page(pages: &PageFlags, plan: &Plan, results: &Results) -> Result<Option<String>> {
    if !pages.is_on() {
        return Ok(None);
    }
    let mut first = None;
    for answer in answers(plan, results)? {
        let (row, answer) = answer?;
        let body = answer.body.unwrap_or_default();
        if answer.truncated
            || answer.later_pages.is_some_and(|later| !later.is_empty())
            || pages.pointer().is_some_and(|pointer| pointer.find(&body).is_some())
        {
            return Ok(None);
        }
        first.get_or_insert((row, body));
    }
    let reason = |(row, body): (usize, String)| match pages.pointer() {
        Some(pointer) => {
            format!(
                "--paginate {} matched nothing: in row {row}, {}",
                pointer.as_str(),
                pointer.explain_miss(&body)
            )
        }
        None => {
            "no reply had `Link: rel=next`. If the body names the next page, use --paginate POINTER".into()
        }
    };
    Ok(first.map(|first| one_line(&format!("No row had a second page, since {}.", reason(first)))))
}

/// A row stays done when its file is moved away, since fetching it again would spend quota unasked.
pub(super) fn missing_files(
    folder: Option<&Path>,
    files: &Files,
    plan: &Plan,
    results: &Results,
) -> Result<Option<String>> {
    let Some(folder) = folder else { return Ok(None) };
    let (mut count, mut first) = (0, None);
    for answer in answers(plan, results)? {
        let (row, answer) = answer?;
        let file = answer.file.unwrap_or_default();
        if Path::new(&file).file_name().is_some_and(|name| !folder.join(name).exists()) {
            count += 1;
            first.get_or_insert((row, file));
        }
    }
    Ok(first.map(|(row, file)| {
        one_line(&format!(
            "{} lacks the file of {} done earlier, such as row {row}, saved as {file}. To fetch it again, delete \
             the lines that name it from {}.",
            folder.display(),
            counted(count, "row"),
            files.results.display(),
        ))
    }))
}
