//! Text with `{column}` and `{env.NAME}` in it, each escaped for the place where it stands.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::utf8_percent_encode;

use super::secrets::{follows_a_secrets_name, surely_names_a_secret};
use crate::batch::input::{Cell, Kind, Row, UNCALCULATED, find_column};
use crate::batch::json::{self, Quoting};
use crate::escaping::RESERVED;

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The start of a URL, where the value brings its own scheme and host.
    UrlStart,
    Userinfo,
    Host,
    Path,
    Query,
    Header,
    JsonString,
    JsonValue,
}

pub(super) enum Source {
    Column { name: String, index: usize },
    Env { name: String, value: String },
}

pub(super) struct Slot {
    /// The literal text between the slot before and this one.
    before: String,
    pub(super) place: Place,
    pub(super) source: Source,
}

impl Slot {
    /// The query key whose whole value this slot is.
    pub(super) fn query_key(&self) -> Option<&str> {
        self.before.strip_suffix('=').filter(|_| self.place == Place::Query)?.rsplit(['?', '&']).next()
    }

    /// Whether it is the value of a query key or a JSON member that is surely a secret.
    pub(super) fn fills_a_secret(&self) -> bool {
        match self.place {
            Place::JsonString => self.before.strip_suffix('"').is_some_and(follows_a_secrets_name),
            Place::JsonValue => follows_a_secrets_name(&self.before),
            _ => self.query_key().is_some_and(surely_names_a_secret),
        }
    }
}

/// Whether `{env.NAME}` is filled in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Wire,
    Shown,
}

pub(super) struct Template {
    pub(super) slots: Vec<Slot>,
    tail: String,
}

impl Template {
    pub(super) fn url(text: &str, env: Environment) -> Result<Self> {
        let text = text.trim();
        ensure!(text.starts_with('{') || super::is_http_url(text), "it must start with http:// or https://");
        let mut place = Place::UrlStart;
        let mut template = Self::split(text, env, |literal| {
            let mut rest = literal;
            if place == Place::UrlStart && !literal.is_empty() {
                (place, rest) =
                    literal.split_once("://").map_or((Place::Path, literal), |(_, rest)| (Place::Host, rest));
            }
            if rest.contains(['?', '#']) {
                place = Place::Query;
            } else if place == Place::Host && rest.contains('/') {
                place = Place::Path;
            }
            place
        })?;
        ensure!(
            !template.literals().any(|literal| literal.contains(['{', '}'])),
            "it has a stray brace: write a column as {{name}}, and a real brace as %7B or %7D"
        );
        let ends_userinfo =
            |literal: &str| literal.split(['/', '?', '#']).next().is_some_and(|part| part.contains('@'));
        let userinfo = template.literals().skip(1).position(ends_userinfo).map_or(0, |last| last + 1);
        for slot in template.slots[..userinfo].iter_mut().rev().take_while(|slot| slot.place == Place::Host) {
            slot.place = Place::Userinfo;
        }
        Ok(template)
    }

    pub(super) fn header(text: &str, env: Environment) -> Result<Self> {
        Self::split(text, env, |_| Place::Header)
    }

    pub(super) fn json(text: &str, env: Environment) -> Result<Self> {
        let (mut quoting, mut follows_backslash) = (Quoting::default(), false);
        let template = Self::split(text, env, |literal| {
            literal.chars().for_each(|c| quoting.pass(c));
            follows_backslash |= quoting.escaped;
            if quoting.inside { Place::JsonString } else { Place::JsonValue }
        })?;
        ensure!(!follows_backslash, "a backslash stands before a column: write a real brace as \\u007b");
        // `null` is a whole value and joins with nothing, so if it fits every slot, any value does.
        let sample: Vec<&str> = template.literals().collect();
        serde_json::from_str::<serde_json::Value>(&sample.join("null"))
            .context("it is not JSON: write it like {\"name\": \"{name}\", \"count\": {count}}")?;
        Ok(template)
    }

    /// `place_after` is shown each literal in turn, and says where the slot that follows it stands.
    fn split(text: &str, env: Environment, mut place_after: impl FnMut(&str) -> Place) -> Result<Self> {
        let (mut slots, mut start) = (Vec::new(), 0);
        for (open, _) in text.match_indices('{') {
            let Some(name) = name_at(&text[open + 1..]) else { continue };
            let (before, end) = (&text[start..open], open + name.len() + 2);
            ensure!(
                !(before.ends_with('{') && text[end..].starts_with('}')),
                "write {{{name}}} with single braces"
            );
            slots.push(Slot {
                before: before.to_owned(),
                place: place_after(before),
                source: source(name, env)?,
            });
            start = end;
        }
        Ok(Self { slots, tail: text[start..].to_owned() })
    }

    fn literals(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|slot| slot.before.as_str()).chain([self.tail.as_str()])
    }

    /// Finds each slot's column.
    pub(super) fn bind(&mut self, columns: &[String]) -> Result<()> {
        for slot in &mut self.slots {
            if let Source::Column { name, index } = &mut slot.source {
                *index = find_column(columns, name)?;
            }
        }
        Ok(())
    }

    pub(super) fn has_columns(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.source, Source::Column { .. }))
    }

    /// Replaces `out` with the text for `row`. An error is that row's own, and holds none of its values.
    pub(super) fn render(&self, row: &Row, view: View, out: &mut String) -> Result<()> {
        out.clear();
        for (slot, after) in self.slots.iter().zip(self.literals().skip(1)) {
            out.push_str(&slot.before);
            match &slot.source {
                Source::Env { name, .. } if view == View::Shown => out.extend(["{env.", name, "}"]),
                Source::Env { name, value } => {
                    write(Cell { kind: Kind::Untyped, text: value }, slot.place, after, out)
                        .with_context(|| format!("{{env.{name}}}"))?
                }
                Source::Column { name, index } => {
                    write(row.cell(*index), slot.place, after, out).with_context(|| format!("{{{name}}}"))?;
                }
            }
        }
        out.push_str(&self.tail);
        Ok(())
    }
}

/// The name in a slot. JSON's and GraphQL's own braces are followed by a quote, a space or another brace.
fn name_at(text: &str) -> Option<&str> {
    let end = text.find(['{', '}', '"', '\n']).filter(|&end| end > 0 && text[end..].starts_with('}'))?;
    (!text.starts_with(char::is_whitespace)).then(|| &text[..end])
}

fn source(name: &str, env: Environment) -> Result<Source> {
    let Some(variable) = name.strip_prefix("env.") else {
        return Ok(Source::Column { name: name.to_owned(), index: 0 });
    };
    let value = env(variable).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    let value =
        value.with_context(|| format!("the environment variable {variable} is not set, or is empty"))?;
    Ok(Source::Env { name: variable.to_owned(), value })
}

fn write(Cell { kind, text }: Cell, place: Place, after: &str, out: &mut String) -> Result<()> {
    ensure!(!text.trim().is_empty(), "the cell is empty");
    ensure!(
        (kind, text) != (Kind::Error, UNCALCULATED),
        "the cell's formula has no saved result: open the workbook in a spreadsheet program and save it"
    );
    ensure!(kind != Kind::Error, "the cell holds the error {text}");
    match place {
        Place::UrlStart => out.push_str(text.trim()),
        Place::Userinfo | Place::Query => out.extend(utf8_percent_encode(text, RESERVED)),
        Place::Host => {
            // In `{tenant}.example.org`, a colon would cut the rest of the host off.
            let may_have_port = after.is_empty() || after.starts_with(['/', '?']);
            let fits =
                |c: char| c.is_alphanumeric() || "-._".contains(c) || (may_have_port && ":[]".contains(c));
            ensure!(text.chars().all(fits), "the value cannot be part of a host's name");
            out.push_str(text);
        }
        Place::Path => {
            out.extend(utf8_percent_encode(text, RESERVED));
            let start = out.rsplit('/').next().unwrap_or_default();
            let end = after.split(['/', '?', '#']).next().unwrap_or_default();
            // Servers read `%2E%2E` as `..` too, so no escape keeps these in place.
            if start.len() + end.len() <= 2 && start.bytes().chain(end.bytes()).all(|byte| byte == b'.') {
                bail!("the value would make a path segment of only dots, which leads to another path");
            }
        }
        Place::Header => {
            ensure!(
                !text.contains(|c: char| c.is_ascii_control() && c != '\t'),
                "a header cannot hold a line break or control character"
            );
            out.push_str(text);
        }
        Place::JsonString => out.push_str(&json::escape(text)),
        Place::JsonValue => match kind {
            Kind::Json => out.push_str(text),
            Kind::Untyped if json::is_number(text) || matches!(text, "true" | "false") => out.push_str(text),
            _ => out.push_str(&json::quote(text)),
        },
    }
    Ok(())
}
