//! The error for a bad setting, and guesses at what was meant.

use std::fmt;

/// A setting that is unknown, unreadable or impossible. The message says where it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsError {
    /// An error with this message, which must hold no secret.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn within(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// The known name that `typed` is a slip of the fingers away from.
pub(super) fn misspelling_of<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.trim().to_lowercase().replace(['-', ' '], "_");
    known
        .filter(|name| name.len().abs_diff(typed.len()) <= 2)
        .map(|name| (strsim::osa_distance(&typed, name), name))
        .filter(|(distance, name)| *distance <= if name.len() < 8 { 1 } else { 2 })
        .min()
        .map(|(_, name)| name)
}

/// Ends an error about an unknown name: a misspelling, else a name with a word in common, else nothing.
pub(super) fn suggestion<'a>(typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let lower = typed.to_lowercase();
    let words_in_common = |name: &str| {
        let typed_words = lower.split(['_', '-', ' ']);
        name.split(['_', '-'])
            .filter(|word| *word != "max" && typed_words.clone().any(|typed| typed == *word))
            .count()
    };
    let related = || {
        let candidates = known.clone().filter(|name| words_in_common(name) > 0);
        candidates.min_by_key(|name| (std::cmp::Reverse(words_in_common(name)), name.len()))
    };
    misspelling_of(typed, known.clone())
        .or_else(related)
        .map_or_else(String::new, |name| format!("; did you mean {name}?"))
}
