//! From a row to a request, and to what may be shown of both.

mod call;
mod secrets;
mod template;

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Method};
use paceline::redact::{MASK, is_credential};

pub(crate) use self::call::Call;
pub(crate) use self::secrets::{Secrets, credential_pairs, mask_body, mask_url};
use self::secrets::{mask_members, names_a_secret};
pub(crate) use self::template::{Environment, View};
use self::template::{Place, Slot, Source, Template};
use super::input::{Cell, Kind, Row, Shape, Table, find_column, fold};
use super::json;

/// How a row becomes a request.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Request")]
pub(crate) struct RequestFlags {
    /// Build each URL from this, with {column} and {env.NAME} filled in [default: the input holds URLs]
    #[arg(long, value_name = "TEMPLATE")]
    pub(crate) url: Option<String>,
    /// The method [default: GET, or POST with --json]
    #[arg(short = 'X', long, value_parser = parse_method)]
    pub(crate) method: Option<Method>,
    /// Add a header, such as 'Authorization: Bearer {env.TOKEN}'
    #[arg(short = 'H', long, value_name = "NAME: TEMPLATE")]
    pub(crate) header: Vec<String>,
    /// Send a JSON body, such as '{"name": "{name}", "count": {count}}'
    #[arg(long, value_name = "TEMPLATE")]
    pub(crate) json: Option<String>,
}

fn parse_method(text: &str) -> Result<Method> {
    let word =
        Some(text.trim()).filter(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-'));
    word.and_then(|word| word.to_ascii_uppercase().parse().ok())
        .context("the method must be one word, such as POST")
}

pub(crate) fn is_http_url(text: &str) -> bool {
    let starts_with =
        |scheme: &str| text.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    starts_with("http://") || starts_with("https://")
}

struct Header {
    name: HeaderName,
    value: Template,
    is_credential: bool,
}

impl Header {
    fn parse(text: &str, env: Environment) -> Result<Self> {
        let (name, value) = text.split_once(':').context("write it as 'Name: value'")?;
        let name = HeaderName::try_from(name.trim()).context("write it as 'Name: value'")?;
        Ok(Self {
            is_credential: is_credential(name.as_str()),
            name,
            value: Template::header(value.trim(), env)?,
        })
    }
}

/// The columns of a JSON line that is a whole request.
#[derive(Default)]
struct WholeRequest {
    method: Option<usize>,
    headers: Option<usize>,
    json: Option<usize>,
    cost: Option<usize>,
    /// What other tools call a body.
    stray_body: Option<usize>,
}

/// Makes each row's [`Call`].
pub(crate) struct Recipe {
    method: Option<Method>,
    url: Template,
    urls_are_given: bool,
    headers: Vec<Header>,
    body: Option<Template>,
    whole: WholeRequest,
    secret_columns: Vec<usize>,
    /// The values that `{env.NAME}` brings in and that are not keys, and so tell one request from another.
    salt: Vec<u8>,
    pub(crate) secrets: Secrets,
}

impl Recipe {
    pub(crate) fn new(flags: &RequestFlags, env: Environment) -> Result<Self> {
        let headers =
            flags.header.iter().map(|header| Header::parse(header, env).context("cannot use --header"));
        let body = flags.json.as_deref().map(|json| Template::json(json, env));
        let mut recipe = Self {
            method: flags.method.clone(),
            url: Template::url(flags.url.as_deref().unwrap_or("{url}"), env).context("cannot use --url")?,
            urls_are_given: flags.url.is_none(),
            headers: headers.collect::<Result<_>>()?,
            body: body.transpose().context("cannot use --json")?,
            whole: WholeRequest::default(),
            secret_columns: Vec::new(),
            salt: Vec::new(),
            secrets: Secrets::default(),
        };
        ensure!(
            !recipe.wanted().is_empty(),
            "--url names no {{column}}, so every row would make the same request"
        );
        (recipe.secrets, recipe.salt) = recipe.sort_values()?;
        Ok(recipe)
    }

    /// Every slot, and whether it stands where a credential goes.
    fn slots(&self) -> impl Iterator<Item = (&Slot, bool)> {
        let in_url = self.url.slots.iter();
        let in_url = in_url
            .map(|slot| (slot, slot.place == Place::Userinfo || slot.query_key().is_some_and(is_credential)));
        let in_headers = self.headers.iter();
        let in_headers =
            in_headers.flat_map(|header| header.value.slots.iter().map(|slot| (slot, header.is_credential)));
        in_url
            .chain(in_headers)
            .chain(self.body.iter().flat_map(|body| &body.slots).map(|slot| (slot, false)))
    }

    fn sort_values(&self) -> Result<(Secrets, Vec<u8>)> {
        let (mut secrets, mut salt, mut text) = (Secrets::default(), Vec::new(), String::new());
        for (slot, is_for_a_key) in self.slots() {
            if let Source::Env { name, value } = &slot.source {
                secrets.add(value, &format!("{{env.{name}}}"));
                if !is_for_a_key && !is_credential(name) {
                    salt.extend(value.bytes().chain([0]));
                }
            }
        }
        for header in self.headers.iter().filter(|header| !header.value.has_columns()) {
            header.value.render(&Row::default(), View::Wire, &mut text).context("cannot use --header")?;
            if header.is_credential {
                secrets.add_header(&text);
            }
        }
        Ok((secrets, salt))
    }

    /// The columns that the input must have.
    pub(crate) fn wanted(&self) -> Vec<String> {
        let mut wanted: Vec<String> = Vec::new();
        for (slot, _) in self.slots() {
            if let Source::Column { name, .. } = &slot.source
                && !wanted.iter().any(|known| fold(known) == fold(name))
            {
                wanted.push(name.clone());
            }
        }
        wanted
    }

    /// Finds its columns in the input, or fails and lists the real ones.
    pub(crate) fn bind(&mut self, table: &Table) -> Result<()> {
        let values = self.headers.iter_mut().map(|header| &mut header.value);
        for template in values.chain([&mut self.url]).chain(&mut self.body) {
            template.bind(&table.columns)?;
        }
        if self.urls_are_given && table.shape == Shape::Objects {
            let find = |name| find_column(&table.columns, name).ok();
            let [method, headers, json, cost] = ["method", "headers", "json", "cost"].map(find);
            let stray_body = ["body", "data"].into_iter().find_map(find);
            self.whole = WholeRequest { method, headers, json, cost, stray_body };
        }
        let secret = |(slot, is_for_a_key): (&Slot, bool)| match &slot.source {
            Source::Column { name, index }
                if names_a_secret(name)
                    || slot.fills_a_secret()
                    || (is_for_a_key && slot.place != Place::Query) =>
            {
                Some(*index)
            }
            _ => None,
        };
        self.secret_columns = self.slots().filter_map(secret).collect();
        Ok(())
    }

    pub(crate) fn urls_are_given(&self) -> bool {
        self.urls_are_given
    }

    /// Makes `call` the request for `row`. An error fails only that row.
    pub(crate) fn fill(&self, row: &Row, view: View, call: &mut Call) -> Result<()> {
        call.headers.clear();
        call.body.clear();
        call.costs.clear();
        self.url.render(row, view, &mut call.url)?;
        let starts_hidden = view == View::Shown && call.url.starts_with("{env.");
        ensure!(is_http_url(&call.url) || starts_hidden, "the URL does not start with http:// or https://");
        let mut text = String::new();
        for Header { name, value: template, is_credential } in &self.headers {
            template.render(row, view, &mut text)?;
            let mut value =
                HeaderValue::from_bytes(text.as_bytes()).with_context(|| format!("the header {name}"))?;
            value.set_sensitive(*is_credential && !template.has_columns());
            call.headers.push((name.clone(), value));
        }
        if let Some(body) = &self.body {
            body.render(row, view, &mut call.body)?;
        }
        self.fill_from_line(row, call)
    }

    fn fill_from_line(&self, row: &Row, call: &mut Call) -> Result<()> {
        let given = |column: Option<usize>| {
            column.map(|column| row.cell(column)).filter(|cell| !cell.text.is_empty())
        };
        if let Some(headers) = given(self.whole.headers) {
            call.add_headers(headers.text)?;
        }
        if let Some(Cell { kind, text }) = given(self.whole.json) {
            call.body = if kind == Kind::Json { text.to_owned() } else { json::quote(text) };
        }
        if let Some(cost) = given(self.whole.cost) {
            call.add_costs(cost.text)?;
        }
        call.method = match (given(self.whole.method), &self.method) {
            (Some(method), _) => parse_method(method.text)?,
            (None, Some(method)) => method.clone(),
            (None, None) if call.body.is_empty() => Method::GET,
            (None, None) => Method::POST,
        };
        let loses_body = !call.only_reads() && call.body.is_empty() && given(self.whole.stray_body).is_some();
        ensure!(!loses_body, "it would be sent with no body: put the body under the key \"json\"");
        Ok(())
    }

    /// Appends what tells `call`, made for [`View::Shown`], from every other request.
    pub(crate) fn identify(&self, call: &Call, out: &mut Vec<u8>) {
        call.identify(out);
        out.extend(&self.salt);
    }

    /// A row's URL as results give it. `None` if the row cannot make one.
    pub(crate) fn shown_url(&self, row: &Row) -> Option<String> {
        let mut url = String::with_capacity(128);
        self.url.render(row, View::Shown, &mut url).ok()?;
        let masked = self.secrets.scrub(mask_url(&url));
        Some(if masked == url { url } else { masked.into_owned() })
    }

    /// The values that `--url` takes from a row, for naming a file after it.
    pub(crate) fn label(&self, row: &Row) -> Option<String> {
        let value = |slot: &Slot| match slot.source {
            Source::Column { index, .. } if slot.place != Place::UrlStart => {
                Some(self.shown_cell(row, index).1)
            }
            _ => None,
        };
        let values: Vec<_> = self.url.slots.iter().filter_map(value).collect();
        (!values.is_empty()).then(|| values.join("_"))
    }

    /// A row as results give it.
    pub(crate) fn shown_row(&self, row: &Row) -> Row {
        let mut shown = Row::default();
        for (kind, text) in (0..row.width()).map(|column| self.shown_cell(row, column)) {
            shown.push(kind, &text);
        }
        shown
    }

    /// A cell's kind and text as results give them.
    pub(crate) fn shown_cell<'a>(&self, row: &'a Row, column: usize) -> (Kind, Cow<'a, str>) {
        let Cell { kind, text } = row.cell(column);
        let shown = match kind {
            _ if self.secret_columns.contains(&column) && !text.is_empty() => {
                return (Kind::Text, MASK.into());
            }
            Kind::Json if Some(column) == self.whole.headers => mask_members(text, is_credential),
            Kind::Json => mask_body(text),
            _ => self.secrets.scrub(mask_url(text)),
        };
        (kind, shown)
    }
}

#[cfg(test)]
mod tests;
