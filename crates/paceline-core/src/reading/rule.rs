//! Rules: conditions on a response, and what follows from them.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;

use super::body::Pointer;
use super::evidence::Evidence;
use super::pattern::{Patterns, Statuses, Texts};
use super::place::{Place, header_name};
use super::quota_rule::QuotaRule;
use super::{Strain, Verdict};
use crate::duration;
use crate::rate::Unit;

/// An error page says what it is at its top. Text further down is the answer itself.
const BODY_SEARCHED: usize = 64 * 1024;

/// Says how to read the responses that meet all of its conditions.
///
/// Presets and users' settings hold the same rules. `docs/services.md` lists their keys.
///
/// ```
/// let rule: paceline_core::reading::Rule = toml::from_str(r#"
///     status = 403
///     json = { "/errors/*/reason" = ["rateLimitExceeded", "quota*"] }
///     verdict = "throttled"
///     wait = "30s"
/// "#).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "Written")]
pub struct Rule {
    pub(super) name: Option<String>,
    status: Option<Statuses>,
    header: Vec<(HeaderName, Patterns)>,
    json: Vec<(Pointer, Patterns)>,
    body: Option<Patterns>,
    pub(super) verdict: Option<Verdict>,
    pub(super) wait: Option<Duration>,
    pub(super) wait_from: Option<Place>,
    pub(super) resend: Option<bool>,
    pub(super) strain: Option<Strain>,
    pub(super) quota: Option<QuotaRule>,
    cost: Vec<(Unit, Vec<Place>)>,
}

impl Rule {
    /// The cheap conditions come first, so that most bodies are never looked at.
    pub(super) fn matches(&self, evidence: &Evidence<'_>) -> bool {
        let reply = &evidence.reply;
        let top = &reply.body[..reply.body.len().min(BODY_SEARCHED)];
        self.status.as_ref().is_none_or(|statuses| statuses.contains(reply.status.as_u16()))
            && self.header.iter().all(|(name, patterns)| {
                reply
                    .headers
                    .get_all(name)
                    .iter()
                    .any(|line| patterns.match_whole(line.as_bytes().trim_ascii()))
            })
            && self.body.as_ref().is_none_or(|patterns| patterns.occur_in(top))
            && self
                .json
                .iter()
                .all(|(at, patterns)| evidence.body.any(at, &mut |value| patterns.match_json(value)))
    }

    /// What the response says that the request cost, in each unit.
    pub(super) fn costs(&self, evidence: &Evidence<'_>) -> impl Iterator<Item = (Unit, u64)> {
        self.cost.iter().filter_map(|(unit, places)| {
            let total = places.iter().filter_map(|place| place.total(evidence)).reduce(|a, b| a + b)?;
            Some((*unit, total.ceil() as u64))
        })
    }

    fn check(&self) -> Result<(), &'static str> {
        let has_condition =
            self.status.is_some() || self.body.is_some() || !self.header.is_empty() || !self.json.is_empty();
        let shapes_resend = self.wait.is_some() || self.wait_from.is_some() || self.resend.is_some();
        let measures = self.strain.is_some() || self.quota.is_some() || !self.cost.is_empty();
        if self.verdict.is_none() && !shapes_resend && !measures {
            Err("this rule does nothing: give it a verdict, wait, wait_from, resend, strain, quota or cost")
        } else if !has_condition && (self.verdict.is_some() || self.strain.is_some()) {
            Err("this rule would match every response: give it a status, header, json or body")
        } else if shapes_resend && self.verdict.is_some_and(|verdict| !verdict.asks_for_resend()) {
            Err("wait, wait_from and resend go only with the verdicts \"throttled\" and \"retry\"")
        } else if self.body.as_ref().is_some_and(Patterns::has_blank) {
            Err("body needs some text to look for")
        } else if self.quota.as_ref().is_some_and(|quota| !quota.has_a_count()) {
            Err("a quota needs remaining, or both used and limit")
        } else {
            Ok(())
        }
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule, such as { status = 503, verdict = \"throttled\" }")]
struct Written {
    name: Option<String>,
    status: Option<Statuses>,
    #[serde(default)]
    header: BTreeMap<String, Patterns>,
    #[serde(default)]
    json: BTreeMap<String, Patterns>,
    body: Option<Patterns>,
    verdict: Option<Verdict>,
    wait: Option<Texts>,
    wait_from: Option<Place>,
    resend: Option<bool>,
    strain: Option<Strain>,
    quota: Option<QuotaRule>,
    #[serde(default)]
    cost: BTreeMap<String, Texts>,
}

impl TryFrom<Written> for Rule {
    type Error = Box<dyn std::error::Error>;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let Written {
            name,
            status,
            header,
            json,
            body,
            verdict,
            wait,
            wait_from,
            resend,
            strain,
            quota,
            cost,
        } = written;
        let places = |texts: Texts| texts.0.iter().map(|text| text.parse()).collect::<Result<_, String>>();
        let rule = Self {
            header: each(header, |name, patterns| Ok((header_name(name)?, patterns)))?,
            json: each(json, |pointer, patterns| Ok((pointer.parse()?, patterns)))?,
            cost: each(cost, |unit, texts| Ok((unit.parse()?, places(texts)?)))?,
            wait: wait.map(|texts| duration::parse(&texts.0.join(", "))).transpose()?,
            name,
            status,
            body,
            verdict,
            wait_from,
            resend,
            strain,
            quota,
        };
        rule.check()?;
        Ok(rule)
    }
}

fn each<V, T>(
    table: BTreeMap<String, V>,
    convert: impl Fn(&str, V) -> Result<T, Box<dyn std::error::Error>>,
) -> Result<Vec<T>, Box<dyn std::error::Error>> {
    table.into_iter().map(|(key, value)| convert(&key, value)).collect()
}
