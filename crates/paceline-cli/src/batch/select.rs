//! `--select`: picks fields out of a body.

use std::fmt::Write;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use serde_json::value::RawValue;

use super::json::{self, Members};

const MAX_STEPS: usize = 64;

/// A JSON pointer (RFC 6901), in which `*` also stands for every element of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    text: String,
    steps: Vec<String>,
}

impl FromStr for Pointer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text.is_empty() || text.starts_with('/'),
            "a JSON pointer starts with a slash, like /items/0/name"
        );
        let steps: Vec<_> =
            text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        ensure!(steps.len() <= MAX_STEPS, "a JSON pointer has at most {MAX_STEPS} steps");
        Ok(Self { text: text.to_owned(), steps })
    }
}

impl Pointer {
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// What it points to, as compact JSON. The empty pointer takes a body that is not JSON as text.
    pub(crate) fn find(&self, body: &str) -> Option<String> {
        let body = body.trim_start_matches('\u{feff}').trim();
        if self.steps.is_empty() && serde_json::from_str::<&RawValue>(body).is_err() {
            return Some(json::quote(body));
        }
        follow(body, &self.steps)
    }

    /// Says what `body` holds at the last step that can be followed.
    pub(crate) fn explain_miss(&self, body: &str) -> String {
        let reached = (1..self.steps.len())
            .rev()
            .find_map(|depth| Some((depth, follow(body.trim(), &self.steps[..depth])?)));
        let (place, value) = match &reached {
            Some((depth, value)) => {
                (self.text.split('/').take(depth + 1).collect::<Vec<_>>().join("/"), value.as_str())
            }
            None => ("the body".to_owned(), body),
        };
        match (Members::of(value), json::elements(value)) {
            (Some(Members(members)), _) => {
                format!(
                    "{place} has the keys {:?}",
                    members.iter().take(20).map(|(key, _)| key).collect::<Vec<_>>()
                )
            }
            (_, Some(elements)) => {
                format!("{place} is an array of {}, so an index from 0 or * comes next", elements.count())
            }
            _ => format!("{place} is not a JSON object or array"),
        }
    }
}

fn follow(value: &str, steps: &[String]) -> Option<String> {
    let Some((step, rest)) = steps.split_first() else { return Some(json::compact(value).into_owned()) };
    if value.starts_with('{') {
        return follow(Members::of(value)?.get(step)?, rest);
    }
    let mut elements = json::elements(value)?;
    if step != "*" {
        return follow(elements.nth(step.parse().ok()?)?, rest);
    }
    let found: Vec<String> = elements.filter_map(|element| follow(element, rest)).collect();
    (!found.is_empty()).then(|| format!("[{}]", found.join(",")))
}

/// One `NAME=POINTER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Select {
    pub(crate) name: String,
    pub(crate) pointer: Pointer,
}

impl FromStr for Select {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, pointer) = text
            .split_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .context("write it as NAME=POINTER, like weight=/items/0/weight")?;
        Ok(Self { name: name.trim().to_owned(), pointer: pointer.parse()? })
    }
}

impl Select {
    /// What all of a row's pages hold there, as one array.
    fn gather<'a>(&self, pages: impl Iterator<Item = &'a str>) -> Option<String> {
        let found: Vec<String> = pages.filter_map(|page| self.pointer.find(page)).collect();
        let items = found
            .iter()
            .map(|json| json.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(json));
        let items: Vec<&str> = items.filter(|items| !items.is_empty()).collect();
        (!found.is_empty()).then(|| format!("[{}]", items.join(",")))
    }
}

/// A JSON object of the fields that matched. `later` is given for a row that was paginated.
pub(crate) fn apply(selects: &[Select], body: &str, later: Option<&[String]>) -> String {
    let mut object = String::from("{");
    for select in selects {
        let found = match later {
            Some(later) => select.gather([body].into_iter().chain(later.iter().map(String::as_str))),
            None => select.pointer.find(body),
        };
        if let Some(found) = found {
            let comma = if object.len() > 1 { "," } else { "" };
            let _ = write!(object, "{comma}{}:{found}", json::quote(&select.name));
        }
    }
    object + "}"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(select: &str, body: &str) -> String {
        apply(&[select.parse().unwrap()], body, None)
    }

    #[test]
    fn a_pointer_follows_keys_indexes_and_escapes() {
        let body = r#"{"a/b": [{"~": 1}, {"~": "two"}, {}], "": null}"#;
        assert_eq!(pick("x=/a~1b/1/~0", body), r#"{"x":"two"}"#);
        assert_eq!(pick("x=/a~1b/*/~0", body), r#"{"x":[1,"two"]}"#);
        assert_eq!(pick("x=/", body), r#"{"x":null}"#);
        for missing in ["x=/a", "x=/a~1b/3", "x=/a~1b/first", "x=/a~1b/0/~0/deeper", "x=/a~1b/*/y"] {
            assert_eq!(pick(missing, body), "{}", "{missing}");
        }
    }

    #[test]
    fn numbers_keep_every_digit_and_padding_is_dropped() {
        let body = "{\"n\": [\n 123456789012345678901234567890,\n 1.10, \"a \\\" b\" ]}";
        assert_eq!(pick("n=/n", body), r#"{"n":[123456789012345678901234567890,1.10,"a \" b"]}"#);
    }

    #[test]
    fn the_empty_pointer_takes_a_body_of_plain_text() {
        assert_eq!(pick("smiles=", "CC(=O)O\n"), r#"{"smiles":"CC(=O)O"}"#);
        assert_eq!(pick("smiles=/a", "CC(=O)O\n"), "{}");
    }

    #[test]
    fn pages_are_joined_into_one_array() {
        let later = [r#"{"items": []}"#.to_owned(), r#"{"items": [3]}"#.to_owned()];
        let selects = ["all=/items".parse().unwrap()];
        assert_eq!(apply(&selects, r#"{"items": [1, 2]}"#, Some(&later)), r#"{"all":[1,2,3]}"#);
    }
}
