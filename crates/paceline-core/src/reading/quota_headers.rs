//! Quota headers that are read on every response, whatever the service.

use std::time::Duration;

use http::header::{AGE, HeaderMap, HeaderName};

use super::evidence::Evidence;
use super::fields::{count, lines, members, number};
use super::ietf::{self, Counted, Policy};
use super::{Quota, Reading, time};
use crate::duration::unit_seconds;
use crate::rate::{Rate, Unit};

/// Servers report up to about six. The rest of a longer list is not read.
pub(super) const MOST_QUOTAS: usize = 32;

/// How the names of quota headers begin. Gateways pass these on under hosts of their own.
const PREFIXES: [&str; 5] = ["x-ratelimit", "ratelimit", "x-rate-limit", "rate-limit", "anthropic-ratelimit"];
const CONCURRENCY: &str = "x-concurrency-limit";
/// Headers that name the policy that the other headers describe.
const POLICY_NAMES: [&str; 3] = ["-resource", "-bucket", "-name"];

#[derive(Clone, Copy)]
enum Field {
    Limit,
    Remaining,
    Used,
    ResetAfter,
    Reset,
    ResetTime,
    Window,
}

/// `reset-after` must be tried before `reset`.
const FIELDS: [(&str, Field); 8] = [
    ("-limit", Field::Limit),
    ("-remaining", Field::Remaining),
    ("-used", Field::Used),
    ("-reset-after", Field::ResetAfter),
    ("-resettime", Field::ResetTime),
    ("-reset", Field::Reset),
    ("-interval", Field::Window),
    ("-window", Field::Window),
];

/// The same number in every process and release (FNV-1a), and zero for no name.
pub(super) fn policy_id(name: &[&str]) -> u64 {
    let mut bytes = name.iter().flat_map(|part| part.bytes()).peekable();
    if bytes.peek().is_none() {
        return 0;
    }
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// This runs on every header of every response. It compares eight bytes at once, as one word.
#[inline]
fn may_be_about_quota(name: &HeaderName) -> bool {
    let start = name.as_str().as_bytes().first_chunk::<8>();
    let is_start_of = |known: &str| known.as_bytes().first_chunk() == start;
    start.is_some() && (is_start_of(CONCURRENCY) || PREFIXES.iter().any(|prefix| is_start_of(prefix)))
}

pub(super) fn are_present(headers: &HeaderMap) -> bool {
    headers.keys().any(may_be_about_quota)
}

fn split_prefix(name: &str) -> Option<(&'static str, &str)> {
    PREFIXES.iter().find_map(|prefix| Some((*prefix, name.strip_prefix(prefix)?)))
}

/// Adds the quotas, the stated rate and the cap on requests in flight.
pub(super) fn read(evidence: &Evidence<'_>, reading: &mut Reading) {
    let headers = evidence.reply.headers;
    // A response from a cache reports the quota of an earlier request, perhaps someone else's.
    if !are_present(headers) || lines(headers, AGE).filter_map(count).any(|age| age > 0) {
        return;
    }
    let (families, name) = families(evidence);
    let mut policies: Vec<_> = ietf::policies(evidence).collect();
    let mut quotas: Vec<_> = ietf::quotas(evidence, &policies).collect();
    quotas.extend(families.iter().filter_map(|family| family.quota(name, evidence)));
    policies.extend(families.iter().flat_map(Family::policies));

    for mut quota in quotas {
        // Before draft 8, a quota is tied to its policy only by the size of its limit.
        let is_its = |policy: &&Policy<'_>| Some(policy.limit) == quota.limit;
        quota.window =
            quota.window.or_else(|| policies.iter().filter(is_its).find_map(|policy| policy.window));
        match reading.quotas.iter_mut().find(|known| known.is_same_allowance(&quota)) {
            Some(known) if quota.tightness() < known.tightness() => *known = quota,
            Some(_) => {}
            None => reading.quotas.push(quota),
        }
    }

    let counting = |counted| policies.iter().filter(move |policy| policy.counted == counted);
    if reading.quotas.iter().all(|quota| quota.unit != Unit::REQUESTS) {
        reading.rate = counting(Counted::Spent(Unit::REQUESTS))
            .filter_map(|policy| Rate::new(policy.limit as f64, policy.window?).ok())
            .min_by_key(Rate::window);
    }
    let caps =
        lines(headers, CONCURRENCY).filter_map(count).chain(counting(Counted::InFlight).map(|cap| cap.limit));
    reading.concurrency = caps.filter_map(|cap| u32::try_from(cap).ok()).filter(|cap| *cap > 0).min();
}

/// The headers that describe one quota, such as `x-ratelimit-{limit,remaining,reset}-tokens`.
struct Family<'a> {
    prefix: &'static str,
    /// What the names have besides the prefix and the field: nothing, `-tokens`, `-requests-day`.
    dimension: &'a str,
    values: [Option<&'a str>; Field::Window as usize + 1],
}

/// The families in a response, and the name of their policy.
fn families<'a>(evidence: &Evidence<'a>) -> (Vec<Family<'a>>, &'a str) {
    let (mut families, mut policy_name) = (Vec::<Family<'a>>::new(), "");
    for (name, value) in evidence.reply.headers.iter().filter(|(name, _)| may_be_about_quota(name)) {
        let Some((prefix, rest)) = split_prefix(name.as_str()) else { continue };
        let Ok(value) = value.to_str().map(str::trim) else { continue };
        if POLICY_NAMES.contains(&rest) {
            policy_name = value;
        }
        let Some((field, dimension)) = FIELDS.iter().find_map(|&(word, field)| {
            Some((field, rest.strip_prefix(word).or_else(|| rest.strip_suffix(word))?))
        }) else {
            continue;
        };
        let known =
            families.iter().position(|family| family.prefix == prefix && family.dimension == dimension);
        if known.is_none() {
            if families.len() == MOST_QUOTAS {
                continue;
            }
            families.push(Family { prefix, dimension, values: Default::default() });
        }
        let at = known.unwrap_or(families.len() - 1);
        families[at].values[field as usize].get_or_insert(value);
    }
    (families, policy_name)
}

impl<'a> Family<'a> {
    fn get(&self, field: Field) -> Option<&'a str> {
        self.values[field as usize]
    }

    /// The number in `60`, `61;w=21600` or `60, 60;w=30`. A negative one means unknown.
    fn count(&self, field: Field) -> Option<u64> {
        count(members(self.get(field)?).next()?.item())
    }

    /// What is counted and over what window. Nothing for a dimension that is not understood, since
    /// to take dollars or connections for requests would stall the budget.
    fn unit_and_window(&self) -> Option<(Unit, Option<Duration>)> {
        let (rest, last) = self.dimension.rsplit_once('-').unwrap_or_default();
        let named = unit_seconds(last).map(time::seconds);
        let counted = if named.is_some() { rest } else { self.dimension };
        let unit = match counted.trim_start_matches('-') {
            "" => Unit::REQUESTS,
            name if name.ends_with("requests") => Unit::REQUESTS,
            name @ ("input-tokens" | "output-tokens") => name.parse().ok()?,
            name if name.ends_with("tokens") => "tokens".parse().ok()?,
            _ => return None,
        };
        Some((unit, self.get(Field::Window).and_then(time::length).or(named)))
    }

    fn quota(&self, name: &str, evidence: &Evidence<'_>) -> Option<Quota> {
        let (unit, window) = self.unit_and_window()?;
        let limit = self.count(Field::Limit);
        let remaining = match self.get(Field::Remaining) {
            Some(_) => self.count(Field::Remaining)?,
            None => limit?.saturating_sub(self.count(Field::Used)?),
        };
        // A delay comes first, as it does not depend on anyone's clock.
        let reset = [Field::ResetAfter, Field::Reset, Field::ResetTime]
            .into_iter()
            .find_map(|field| evidence.clock.until(self.get(field)?));
        // Model APIs name the unit, and give the time to a full bucket as a duration or a date.
        let refills = !self.dimension.is_empty()
            && window.is_none()
            && self.get(Field::Reset).is_some_and(|reset| number(reset).is_none());
        let own_window = || time::length(members(self.get(Field::Remaining)?).next()?.parameter(&["w"])?);
        Some(Quota {
            policy: policy_id(&[name, self.dimension]),
            unit,
            remaining,
            limit,
            window: window.or_else(own_window),
            reset: reset.map(|reset| reset.left),
            rounding: reset.map_or(Duration::ZERO, |reset| reset.rounding),
            refills,
            cost: None,
        })
    }

    /// The limits in `60, 60;w=30, 1000;w=3600`, or in a limit with an interval beside it.
    fn policies(&self) -> impl Iterator<Item = Policy<'a>> {
        let limits = self.unit_and_window().zip(self.get(Field::Limit));
        limits.into_iter().flat_map(|((unit, window), line)| {
            members(line).take(MOST_QUOTAS).filter_map(Policy::read).map(move |mut policy| {
                policy.window = policy.window.or(window);
                policy.counted = Counted::Spent(unit);
                policy
            })
        })
    }
}
