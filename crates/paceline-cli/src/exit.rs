//! Exit statuses, and the line that explains a failure.

use std::io;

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
    logging::line(&logging::one_line(&line));
    status
}
