//! The order in which rules, headers and defaults decide.

use std::time::{Duration, SystemTime};

use super::evidence::Evidence;
use super::{Cause, Explanation, Reading, Reply, Rule, Verdict, WaitSource, hints, quota_headers};
use crate::service::Service;

/// Reads responses by the user's rules, then a preset's, then the defaults.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use paceline_core::reading::{Reader, Reply, Verdict};
/// let headers = [(http::header::RETRY_AFTER, 15.into())].into_iter().collect();
/// let status = http::StatusCode::SERVICE_UNAVAILABLE;
/// let reply = Reply { method: &http::Method::GET, status, headers: &headers, body: b"" };
///
/// let reading = Reader::default().read(&reply, SystemTime::now);
/// assert_eq!((reading.verdict, reading.wait), (Verdict::Throttled, Some(Duration::from_secs(15))));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Reader {
    user_rules: Vec<Rule>,
    service: Option<&'static Service>,
}

/// What the matching rules say beyond what goes straight into the reading. The first to speak wins.
#[derive(Default)]
struct Ruling<'r> {
    verdict: Option<(Verdict, Cause<'r>)>,
    resend: Option<bool>,
    /// Rules with a `wait_from`, which is looked up only if a wait turns out to be needed.
    wait_finders: Vec<&'r Rule>,
    refill: Option<Duration>,
    wait: Option<Duration>,
}

impl Reader {
    /// A reader that tries `user_rules` before those of `service`.
    pub fn new(user_rules: &[Rule], service: Option<&'static Service>) -> Self {
        Self { user_rules: user_rules.to_vec(), service }
    }

    /// What a response means. `now` is called only for a date that the response gives no `Date` to
    /// measure from, or whose century is in doubt.
    pub fn read(&self, reply: &Reply<'_>, now: impl Fn() -> SystemTime) -> Reading {
        if reply.status.is_success() && !self.has_rules() && !quota_headers::are_present(reply.headers) {
            return Reading::default();
        }
        self.judge(None, &Evidence::new(reply, &now)).reading
    }

    /// Reads the waits and quotas of a response whose verdict the caller has chosen.
    pub fn read_as(&self, verdict: Verdict, reply: &Reply<'_>, now: impl Fn() -> SystemTime) -> Reading {
        self.judge(Some(verdict), &Evidence::new(reply, &now)).reading
    }

    /// The same as [`read`](Self::read), with the reasons.
    pub fn explain(&self, reply: &Reply<'_>, now: impl Fn() -> SystemTime) -> Explanation<'_> {
        self.judge(None, &Evidence::new(reply, &now))
    }

    #[inline]
    fn has_rules(&self) -> bool {
        !self.user_rules.is_empty() || self.service.is_some_and(|service| !service.rules().is_empty())
    }

    fn judge(&self, chosen: Option<Verdict>, evidence: &Evidence<'_>) -> Explanation<'_> {
        let mut reading = Reading::default();
        quota_headers::read(evidence, &mut reading);
        let ruling = self.apply_rules(chosen, evidence, &mut reading);
        let ruled = chosen.map(|verdict| (verdict, Cause::Caller)).or(ruling.verdict);
        let status = evidence.reply.status;
        if ruled.is_none() && status.is_success() {
            return Explanation { reading, cause: Cause::Status, wait_source: None };
        }

        let named_wait = hints::header_wait(evidence);
        let advice = hints::should_retry(evidence.reply.headers).filter(|_| status.as_u16() >= 400);
        let is_empty = reading.quotas.iter().any(|quota| quota.remaining == 0);
        let (verdict, cause) = heed(
            advice,
            ruled.unwrap_or_else(|| by_default(status.as_u16(), named_wait.is_some(), is_empty)),
        );
        reading.verdict = verdict;

        let mut wait = named_wait.filter(|_| verdict == Verdict::Ok && status.is_redirection());
        if verdict.asks_for_resend() {
            let not_carried_out =
                matches!((status.as_u16(), verdict), (408 | 421 | 425 | 429, _) | (403, Verdict::Throttled));
            reading.resend_any_method = ruling.resend.unwrap_or(not_carried_out || advice == Some(true));
            wait = named_wait.or_else(|| other_wait(&ruling, &reading, evidence));
        }
        reading.wait = wait.map(|(wait, _)| wait);
        Explanation { reading, cause, wait_source: wait.map(|(_, source)| source) }
    }

    /// The first matching rule with a verdict decides, and later ones with a verdict are passed
    /// over. Every matching rule without one applies.
    fn apply_rules(
        &self,
        chosen: Option<Verdict>,
        evidence: &Evidence<'_>,
        reading: &mut Reading,
    ) -> Ruling<'_> {
        let mut ruling = Ruling::default();
        let mut ruled_quotas = Vec::new();
        let preset = self.service.map(|service| (Some(service.name()), service.rules()));
        for (service, rules) in [(None, &*self.user_rules)].into_iter().chain(preset) {
            for (at, rule) in rules.iter().enumerate() {
                let outranked = rule.verdict.is_some_and(|verdict| {
                    ruling.verdict.is_some() || chosen.is_some_and(|chosen| chosen != verdict)
                });
                if outranked || !rule.matches(evidence) {
                    continue;
                }
                let cause = Cause::Rule { service, number: at + 1, name: rule.name.as_deref() };
                ruling.verdict = ruling.verdict.or(rule.verdict.map(|verdict| (verdict, cause)));
                ruling.resend = ruling.resend.or(rule.resend);
                ruling.wait = ruling.wait.or(rule.wait);
                ruling.wait_finders.extend(rule.wait_from.is_some().then_some(rule));
                reading.strain = reading.strain.max(rule.strain.unwrap_or_default());
                if let Some((quota, refill)) = rule.quota.as_ref().and_then(|quota| quota.read(evidence)) {
                    ruled_quotas.push(quota);
                    ruling.refill = ruling.refill.max(refill);
                }
                for (unit, amount) in rule.costs(evidence) {
                    if reading.used.iter().all(|(known, _)| *known != unit) {
                        reading.used.push((unit, amount));
                    }
                }
            }
        }
        // A rule's account of a quota replaces the general one, and the user's replaces the preset's.
        for quota in ruled_quotas.into_iter().rev() {
            reading.quotas.retain(|known| !known.is_same_allowance(&quota));
            reading.quotas.push(quota);
        }
        ruling
    }
}

fn by_default(status: u16, names_wait: bool, quota_is_empty: bool) -> (Verdict, Cause<'static>) {
    let verdict = match status {
        403 | 503 if names_wait || quota_is_empty => return (Verdict::Throttled, Cause::StatusAndHeaders),
        // A wait makes "too large" temporary (RFC 9110, section 15.5.14).
        413 if names_wait => return (Verdict::Retry, Cause::StatusAndHeaders),
        200..400 => Verdict::Ok,
        404 | 410 => Verdict::Absent,
        429 => Verdict::Throttled,
        501 | 505 => Verdict::Fatal,
        408 | 421 | 425 | 500..600 => Verdict::Retry,
        _ => Verdict::Fatal,
    };
    (verdict, Cause::Status)
}

/// A server's "do not retry" outranks a default or a preset. Its "retry" outranks only a default,
/// since a preset may know that an error is for good. Neither outranks the user.
fn heed(advice: Option<bool>, (verdict, cause): (Verdict, Cause<'_>)) -> (Verdict, Cause<'_>) {
    match (advice, cause) {
        (_, Cause::Caller | Cause::Rule { service: None, .. }) => (verdict, cause),
        (Some(false), _) if verdict.asks_for_resend() => (Verdict::Fatal, Cause::ShouldRetry),
        (Some(true), Cause::Status) if !verdict.asks_for_resend() => (Verdict::Retry, Cause::ShouldRetry),
        _ => (verdict, cause),
    }
}

/// The wait of a response whose headers name none.
fn other_wait(
    ruling: &Ruling<'_>,
    reading: &Reading,
    evidence: &Evidence<'_>,
) -> Option<(Duration, WaitSource)> {
    let throttled = reading.verdict == Verdict::Throttled;
    let found = || {
        ruling.wait_finders.iter().find_map(|rule| Some(rule.wait_from.as_ref()?.countdown(evidence)?.left))
    };
    let in_body = || (evidence.reply.status == 429).then(|| hints::body_wait(evidence))?;
    // One that refills has room again long before its reset.
    let spent = reading.quotas.iter().filter(|quota| throttled && quota.remaining == 0 && !quota.refills);
    found()
        .zip(Some(WaitSource::RulePlace))
        .or_else(|| in_body().zip(Some(WaitSource::Body)))
        .or(ruling.refill.filter(|_| throttled).zip(Some(WaitSource::Refill)))
        .or_else(|| spent.filter_map(|quota| quota.reset).max().zip(Some(WaitSource::Reset)))
        .or(ruling.wait.zip(Some(WaitSource::Rule)))
}
