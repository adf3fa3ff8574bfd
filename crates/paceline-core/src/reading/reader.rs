//! Reading a response by its status.

use std::time::SystemTime;

use super::{Reading, Reply, Verdict};
use crate::service::Service;

/// Gives responses of one status a verdict.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    status: u16,
    verdict: Verdict,
}

/// Reads responses by the user's rules, then a preset's, then the defaults.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    rules: Vec<Rule>,
}

impl Reader {
    /// A reader that tries `user_rules` before those of `service`.
    pub fn new(user_rules: &[Rule], service: Option<&'static Service>) -> Self {
        Self { rules: [user_rules, service.map_or(&[], Service::rules)].concat() }
    }

    /// What a response means.
    pub fn read(&self, reply: &Reply<'_>, now: impl Fn() -> SystemTime) -> Reading {
        let status = reply.status.as_u16();
        let default = match status {
            ..400 => Verdict::Ok,
            404 | 410 => Verdict::Absent,
            429 => Verdict::Throttled,
            408 | 421 | 425 | 500 | 502..=504 | 506..600 => Verdict::Retry,
            _ => Verdict::Fatal,
        };
        let rule = self.rules.iter().find(|rule| rule.status == status);
        self.read_as(rule.map_or(default, |rule| rule.verdict), reply, now)
    }

    /// Reads a response whose verdict the caller has chosen.
    pub fn read_as(&self, verdict: Verdict, reply: &Reply<'_>, _now: impl Fn() -> SystemTime) -> Reading {
        let resend_any_method = matches!(reply.status.as_u16(), 408 | 421 | 425 | 429);
        Reading { verdict, resend_any_method, ..Reading::default() }
    }
}
