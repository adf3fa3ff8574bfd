//! A setting's value as it was given.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paceline_core::rate::{Pace, Rate};

/// A setting's value as plain data. Every setting also takes its value as text.
///
/// It serializes as the JSON that one would expect.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// The same as the text `none`.
    None,
    /// True or false.
    Bool(bool),
    /// A count, a size in bytes, or a number of seconds.
    Integer(i64),
    /// A number of seconds.
    Float(f64),
    /// A value as one would type it.
    Text(String),
    /// A path, which need not be Unicode.
    Path(PathBuf),
    /// Several rates, path prefixes or rules.
    List(Vec<Value>),
    /// A rule.
    Table(BTreeMap<String, Value>),
}

impl Value {
    pub(super) fn is_none(&self) -> bool {
        *self == Self::None || self.is_word("none")
    }

    pub(super) fn is_word(&self, word: &str) -> bool {
        matches!(self, Self::Text(text) if text.trim().eq_ignore_ascii_case(word))
    }

    /// The items of a list, or else the value itself.
    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::Path(path) => path.display().fmt(f),
            Self::List(items) if items.is_empty() => f.write_str("none"),
            Self::List(items) => {
                f.write_str(&items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Table(table) => f.write_str(&serde_json::to_string(table).map_err(|_| fmt::Error)?),
        }
    }
}

macro_rules! conversions {
    ($($($from:ty),+ => $convert:expr;)+) => {$($(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                let convert: fn($from) -> Self = $convert;
                convert(value)
            }
        }
    )+)+};
}

conversions! {
    bool => Self::Bool;
    i64 => Self::Integer;
    f64 => Self::Float;
    String => Self::Text;
    PathBuf => Self::Path;
    i8, u8, i16, u16, i32, u32 => |number| Self::Integer(number.into());
    u64, usize, isize => |number| i64::try_from(number).map_or(Self::Float(number as f64), Self::Integer);
    f32 => |number| Self::Float(number.into());
    Duration => |duration| Self::Float(duration.as_secs_f64());
    &str, &String => |text| Self::Text(text.into());
    &Path, &PathBuf => |path| Self::Path(path.into());
    &OsString => |text| text.to_str().map_or_else(|| Self::Path(text.into()), Self::from);
    Pace, Rate, &Pace, &Rate => |rate| Self::Text(rate.to_string());
    &Value => Self::clone;
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

impl From<toml::Value> for Value {
    fn from(value: toml::Value) -> Self {
        match value {
            toml::Value::String(text) => Self::Text(text),
            toml::Value::Integer(number) => Self::Integer(number),
            toml::Value::Float(number) => Self::Float(number),
            toml::Value::Boolean(value) => Self::Bool(value),
            toml::Value::Datetime(moment) => Self::Text(moment.to_string()),
            toml::Value::Array(items) => items.into(),
            toml::Value::Table(table) => {
                Self::Table(table.into_iter().map(|(key, value)| (key, value.into())).collect())
            }
        }
    }
}
