//! The request that one row stands for.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Method};
use paceline::redact::is_credential;
use paceline_core::rate::Unit;

use super::secrets::{self, Secrets};
use crate::batch::json::{self, Members};

/// The client takes no more, and merging them is quadratic.
const MOST_HEADERS: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) url: String,
    /// A value is marked sensitive if it is a credential that is the same for every row.
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    /// JSON, or empty for none.
    pub(crate) body: String,
    pub(crate) costs: Vec<(Unit, u64)>,
}

impl Call {
    /// Whether rows that make this same request can share one answer.
    pub(crate) fn only_reads(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    /// The host and port as they were typed.
    pub(crate) fn host(&self) -> &str {
        let authority = secrets::authority(&self.url);
        authority.rsplit_once('@').map_or(authority, |(_, host)| host)
    }

    /// Appends everything that decides the answer. Keys are left out, so that renewing one repeats no work.
    pub(super) fn identify(&self, out: &mut Vec<u8>) {
        let mut field = |bytes: &[u8]| {
            out.extend((bytes.len() as u64).to_le_bytes());
            out.extend(bytes);
        };
        field(self.method.as_str().as_bytes());
        field(self.url.as_bytes());
        field(self.body.as_bytes());
        for (name, value) in self.headers.iter().filter(|(_, value)| !value.is_sensitive()) {
            field(name.as_str().as_bytes());
            field(value.as_bytes());
        }
    }

    /// `common`, with the credentials that this request alone carries.
    pub(crate) fn secrets<'a>(&self, common: &'a Secrets) -> Cow<'a, Secrets> {
        let mut all = common.with_those_in(&self.url, &self.body);
        for (name, value) in &self.headers {
            if !value.is_sensitive() && is_credential(name.as_str()) {
                all.to_mut().add_header(&String::from_utf8_lossy(value.as_bytes()));
            }
        }
        all
    }

    /// Takes in the `headers` of a JSON line, which replace those of the same name.
    pub(super) fn add_headers(&mut self, object: &str) -> Result<()> {
        let Members(members) = Members::of(object).context("\"headers\" must be a JSON object")?;
        ensure!(members.len() <= MOST_HEADERS, "\"headers\" has more than {MOST_HEADERS} members");
        for (name, value) in members {
            let name = HeaderName::try_from(&*name)
                .ok()
                .context("\"headers\" has a name that HTTP does not allow")?;
            let text = json::string(value.get()).unwrap_or(value.get().into());
            let value = HeaderValue::from_bytes(text.as_bytes());
            let value = value.with_context(|| format!("the header {name} holds a control character"))?;
            self.headers.retain(|(known, _)| *known != name);
            self.headers.push((name, value));
        }
        Ok(())
    }

    /// Takes in the `cost` of a JSON line: a count of requests, or an object such as `{"tokens": 800}`.
    pub(super) fn add_costs(&mut self, cost: &str) -> Result<()> {
        let count = |text: &str| {
            let number = text.trim_matches('"').parse::<f64>().ok().filter(|number| *number >= 0.0);
            // An estimate, such as a length over four, need not be whole.
            number
                .map(|number| number.ceil() as u64)
                .context("\"cost\" must be a number, or an object like {\"tokens\": 800}")
        };
        match Members::of(cost) {
            None => self.costs.push((Unit::REQUESTS, count(cost)?)),
            Some(Members(members)) => {
                for (unit, amount) in members {
                    self.costs.push((unit.parse()?, count(amount.get())?));
                }
            }
        }
        Ok(())
    }
}
