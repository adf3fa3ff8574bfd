//! Exit statuses, and the line that explains a failure.

use std::io;

use clap::error::{ContextKind, ContextValue};
use paceline::redact::MASK;

use crate::batch::mask_url;
use crate::logging;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Every request was `ok`, or in a batch `absent`.
    Done = 0,
    /// Some request failed.
    Failed = 1,
    /// Bad usage, settings or input.
    Usage = 2,
    /// Stopped with rows left to do.
    Unfinished = 3,
    /// Stopped by Ctrl-C.
    Interrupted = 130,
}

/// Reports an error on one line, and gives `status`. A reader that has had enough, as `head` does, is no error.
pub(crate) fn after(error: &anyhow::Error, status: Exit) -> Exit {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    let mut line = String::from("error");
    for cause in error.chain().map(ToString::to_string) {
        // Many errors already quote their cause.
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    logging::line(&logging::one_line(&mask_urls(&line)));
    status
}

/// An error may quote an argument, and that may be a URL given in the wrong place.
fn mask_urls(text: &str) -> String {
    let words = text.split_inclusive(' ');
    words.map(|word| if word.contains("://") { mask_word(word) } else { word.into() }).collect()
}

fn mask_word(word: &str) -> String {
    let url = word.trim_end_matches([' ', ':', ',', '"']);
    format!("{}{}", mask_url(url), &word[url.len()..])
}

/// Hides secrets in the arguments that a usage error quotes. With `header_is_split`, as when
/// `-H Name: value` lacks its quotes, a stray argument is that header's value.
pub(crate) fn mask_usage(error: &mut clap::Error, header_is_split: bool) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        let Some(ContextValue::String(given)) = error.get(kind) else { continue };
        let is_stray = kind == ContextKind::InvalidArg && !given.starts_with('-');
        let is_secret = (is_stray && header_is_split) || given.contains("-----BEGIN");
        let shown = if is_secret { MASK.into() } else { mask_url(given).into_owned() };
        if shown != *given {
            error.insert(kind, ContextValue::String(shown));
            error.remove(ContextKind::Suggested);
        }
    }
}
