//! Reads each kind of value. An error says what would be right, and never repeats a URL.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use paceline_core::duration;
use paceline_core::rate::{Pace, Rate, Unit};
use paceline_core::reading::Rule;
use paceline_core::service::Service;

use super::error::suggestion;
use super::{ProxySetting, Share, Value};

type Read<T> = Result<T, String>;

const REDIS_SCHEMES: [&str; 6] =
    ["redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel"];

pub(super) fn optional<T>(read: fn(&Value) -> Read<T>) -> impl Fn(&Value) -> Read<Option<T>> {
    move |value| if value.is_none() { Ok(None) } else { read(value).map(Some) }
}

/// One value as text, so that `5` and `"5"` are read alike.
fn text(value: &Value) -> Read<String> {
    match value {
        Value::List(_) => Err("takes one value, not a list".into()),
        Value::Table(_) => Err("takes one value, not a table".into()),
        single => Ok(single.to_string().trim().to_owned()),
    }
}

pub(super) fn boolean(value: &Value) -> Read<bool> {
    match &*text(value)?.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        other => Err(format!("{other:?} is neither true nor false")),
    }
}

pub(super) fn count<T: TryFrom<u32>, const LEAST: u32>(value: &Value) -> Read<T> {
    let text = text(value)?;
    let number = text.replace('_', "").parse().ok().filter(|number| *number >= LEAST);
    number
        .and_then(|number| T::try_from(number).ok())
        .ok_or_else(|| format!("{text:?} is not a whole number from {LEAST} to {}", u32::MAX))
}

pub(super) fn duration(value: &Value) -> Read<Duration> {
    duration::parse(&text(value)?).map_err(|error| error.to_string())
}

/// Other tools take a limit of 0 to mean no limit, and here it would fail every request.
pub(super) fn time_limit(value: &Value) -> Read<Duration> {
    Some(duration(value)?)
        .filter(|limit| !limit.is_zero())
        .ok_or_else(|| "must be above 0; for no limit, write none".into())
}

pub(super) fn size(value: &Value) -> Read<u64> {
    if value.is_none() {
        return Ok(u64::MAX);
    }
    let text = text(value)?;
    parse_size::parse_size(&text)
        .ok()
        .filter(|size| *size > 0)
        .ok_or_else(|| format!("{text:?} is not a size above 0: write it like 500kB, 10MB or 1GiB, or none"))
}

pub(super) fn pace(value: &Value) -> Read<Pace> {
    if value.is_none() || value.items().is_empty() {
        return Err("write auto to learn the limit, off for no pacing, or a rate such as 5/s".into());
    }
    let mut rates = Vec::new();
    for item in value.items() {
        match text(item)?.parse::<Pace>().map_err(|error| error.to_string())? {
            Pace::Stated(stated) => rates.extend(stated),
            word if value.items().len() == 1 => return Ok(word),
            word => return Err(format!("{word} cannot be combined with other rates")),
        }
    }
    Ok(Pace::Stated(rates))
}

pub(super) fn request_rate(value: &Value) -> Read<Rate> {
    let rate = text(value)?.parse::<Rate>().map_err(|error| error.to_string())?;
    if rate.unit() == Unit::REQUESTS { Ok(rate) } else { Err(format!("must count requests, unlike {rate}")) }
}

pub(super) fn name(value: &Value) -> Read<String> {
    let name = text(value)?;
    crate::redact::check_name(&name)?;
    Some(name)
        .filter(|name| (1..=200).contains(&name.len()) && !name.contains(char::is_control))
        .ok_or_else(|| "must be a name of 1 to 200 bytes, on one line".into())
}

pub(super) fn path(value: &Value) -> Read<PathBuf> {
    let path = match value {
        Value::Path(path) => path.clone(),
        Value::Text(text) if !text.is_empty() => text.into(),
        _ => return Err("must be a path, or none".into()),
    };
    // Paths are shown in errors and by `paceline config`.
    if ["-----BEGIN", "://"].iter().any(|sign| path.to_string_lossy().contains(sign)) {
        return Err("must be a file's path, not its contents or a URL".into());
    }
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        // Made absolute now, so that a later change of directory does not move it.
        _ => std::path::absolute(&path).map_err(|error| format!("cannot find {}: {error}", path.display())),
    }
}

pub(super) fn path_prefixes(value: &Value) -> Read<Vec<String>> {
    let mut prefixes = Vec::new();
    for item in value.items().iter().filter(|item| !item.is_none()) {
        for prefix in text(item)?.split(',').map(str::trim) {
            if !prefix.starts_with('/') || prefix.contains(['?', '#', '*']) {
                return Err("each prefix must be the plain start of a path, such as /search".into());
            }
            prefixes.push(prefix.to_owned());
        }
    }
    Ok(prefixes)
}

pub(super) fn header_name(value: &Value) -> Read<HeaderName> {
    text(value)?.parse().map_err(|_| "must be a header's name alone, such as X-Api-Key".into())
}

pub(super) fn header_value(value: &Value) -> Read<HeaderValue> {
    HeaderValue::from_bytes(text(value)?.as_bytes())
        .map_err(|_| "must be one line, with no control characters".into())
}

pub(super) fn share(value: &Value) -> Read<Share> {
    let text = text(value)?;
    match text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
        Some((scheme, rest)) if REDIS_SCHEMES.contains(&&*scheme) && !rest.is_empty() => {
            Ok(Share::Redis(format!("{scheme}://{rest}")))
        }
        _ if value.is_word("client") => Ok(Share::Client),
        _ if value.is_word("process") => Ok(Share::Process),
        _ if value.is_word("machine") => Ok(Share::Machine),
        _ => Err(format!(
            "must be client, process, machine, or a URL that starts with {}://",
            REDIS_SCHEMES.join("://, ")
        )),
    }
}

pub(super) fn proxy(value: &Value) -> Read<ProxySetting> {
    if value.is_none() {
        Ok(ProxySetting::None)
    } else if value.is_word("environment") {
        Ok(ProxySetting::Environment)
    } else {
        let url = text(value)?;
        crate::net::proxy::check_url(&url)?;
        Ok(ProxySetting::Url(url))
    }
}

/// Both `auto` and `none` name no preset; `Config` tells them apart.
pub(super) fn service(value: &Value) -> Read<Option<&'static Service>> {
    if value.is_none() || value.is_word("auto") {
        return Ok(None);
    }
    let name = text(value)?.to_ascii_lowercase();
    Service::named(&name).map(Some).ok_or_else(|| {
        let hint = suggestion(&name, Service::names());
        format!("{name:?} is not among the presets that `paceline services` lists{hint}")
    })
}

pub(super) fn rules(value: &Value) -> Read<Vec<Rule>> {
    let mut rules = Vec::new();
    for item in value.items().iter().filter(|item| !item.is_none()) {
        let given = match item {
            Value::Text(inline) => inline.trim().parse::<toml::Value>().map_err(|error| {
                format!(
                    "write a rule as a TOML table, like {{ status = 403, verdict = \"throttled\" }}: {}",
                    error.message()
                )
            })?,
            table => toml::Value::try_from(table).map_err(|error| error.to_string())?,
        };
        let tables = match given {
            toml::Value::Array(tables) => tables,
            table => vec![table],
        };
        for table in tables {
            let rule = table.try_into::<Rule>();
            rules.push(rule.map_err(|error| format!("rule {}: {}", rules.len() + 1, error.message()))?);
        }
    }
    Ok(rules)
}
