//! The IETF drafts' `RateLimit` and `RateLimit-Policy` fields.

use std::time::Duration;

use http::HeaderName;

use super::Quota;
use super::evidence::Evidence;
use super::fields::{Member, count, lines, members};
use super::quota_headers::{MOST_QUOTAS, policy_id};
use super::time;
use crate::rate::Unit;

static STATE: HeaderName = HeaderName::from_static("ratelimit");
static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// What a policy counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counted {
    Spent(Unit),
    InFlight,
}

/// A limit that a server states: `"name";q=60;w=30`, or `60;w=30` before draft 8.
pub(super) struct Policy<'a> {
    name: &'a str,
    pub(super) limit: u64,
    pub(super) window: Option<Duration>,
    pub(super) counted: Counted,
}

impl<'a> Policy<'a> {
    pub(super) fn read(member: Member<'a>) -> Option<Self> {
        let counted = match member.parameter(&["qu"]) {
            None => Counted::Spent(Unit::REQUESTS),
            Some("concurrent-requests") => Counted::InFlight,
            Some("content-bytes") => Counted::Spent("bytes".parse().ok()?),
            // Whatever a unit with an unusable name counts, it is not requests.
            Some(unit) => Counted::Spent(unit.parse().or_else(|_| "units".parse()).ok()?),
        };
        let name = member.item();
        Some(Self {
            name,
            limit: count(member.parameter(&["q"]).unwrap_or(name))?,
            window: member.parameter(&["w", "window"]).and_then(time::length),
            counted,
        })
    }
}

fn list<'a>(
    evidence: &Evidence<'a>,
    name: &'static HeaderName,
) -> impl Iterator<Item = Member<'a>> + use<'a> {
    lines(evidence.reply.headers, name).flat_map(members).take(MOST_QUOTAS)
}

pub(super) fn policies<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = Policy<'a>> + use<'a> {
    list(evidence, &POLICY).filter_map(Policy::read)
}

/// The quotas in `RateLimit`. A malformed one is ignored, as the drafts require.
pub(super) fn quotas(evidence: &Evidence<'_>, policies: &[Policy<'_>]) -> impl Iterator<Item = Quota> {
    list(evidence, &STATE).filter_map(|member| named(member, evidence, policies)).chain(draft_7(evidence))
}

/// `"name";r=9;t=20` from draft 8, and `"name";a=9;w=20` from draft 12.
fn named(member: Member<'_>, evidence: &Evidence<'_>, policies: &[Policy<'_>]) -> Option<Quota> {
    let name = member.item();
    let remaining = count(member.parameter(&["r", "a"])?)?;
    let policy = policies.iter().find(|policy| policy.name == name);
    let Counted::Spent(unit) = policy.map_or(Counted::Spent(Unit::REQUESTS), |policy| policy.counted) else {
        return None;
    };
    Some(Quota {
        policy: policy_id(&[name]),
        unit,
        remaining,
        limit: policy.map(|policy| policy.limit),
        window: policy.and_then(|policy| policy.window),
        cost: member.parameter(&["c"]).and_then(count),
        ..resetting(member.parameter(&["t", "w"]), evidence)?
    })
}

/// `limit=60, remaining=9, reset=20`.
fn draft_7(evidence: &Evidence<'_>) -> Option<Quota> {
    let value = |key| list(evidence, &STATE).find_map(|member| member.parameter(&[key]));
    let remaining = count(value("remaining")?)?;
    Some(Quota { remaining, limit: value("limit").and_then(count), ..resetting(value("reset"), evidence)? })
}

/// A quota with only its reset filled in, unless the reset is there but malformed.
fn resetting(reset: Option<&str>, evidence: &Evidence<'_>) -> Option<Quota> {
    let Some(text) = reset else { return Some(Quota::default()) };
    let reset = evidence.clock.until(text)?;
    Some(Quota { reset: Some(reset.left), rounding: reset.rounding, ..Quota::default() })
}
