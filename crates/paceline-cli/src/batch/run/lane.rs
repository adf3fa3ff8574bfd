//! One host's rows, and the decision to give the host up.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use paceline::settings::Settings;
use paceline::{Attempt, Url};
use paceline_core::reading::Verdict;
use paceline_core::retry::is_idempotent;
use paceline_core::service::Service;

use crate::batch::request::Call;
use crate::batch::results::{Answer, Outcome};

/// Rows that wait in the client's queue. More would only take memory, and make Ctrl-C and retries slower.
const QUEUE_DEPTH: usize = 32;
/// Rows in a row that fail as if the host or the key were at fault, before we believe it.
const SUSPECTS_TO_GIVE_UP: usize = 20;
/// After a first failure, which may itself have taken a 10 s `connect_timeout`.
const PATIENCE_WITH_FAILURES: Duration = Duration::from_secs(15);
/// After a first request, unless `timeout` was raised for a server that is known to be slow.
const PATIENCE_WITH_SILENCE: Duration = Duration::from_secs(27);
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Times are from the start of the run.
pub(super) struct Lane {
    pub(super) host: String,
    /// Its chart in the timeline, if it is one of the largest.
    pub(super) chart: Option<usize>,
    /// The places in the backlog that have not been offered.
    pub(super) places: Range<u32>,
    /// Rows to offer again, since they failed before the host came up.
    pub(super) again: Vec<usize>,
    /// Rows in the client, and those of them that have not been sent once.
    pub(super) open: usize,
    pub(super) unsent: usize,
    /// Failures that are kept out of the results until it is clear that the host is not to blame.
    pub(super) withheld: Vec<(usize, Answer)>,
    pub(super) halted: Arc<AtomicBool>,
    /// Why it was given up.
    pub(super) reason: Option<String>,
    most_open: usize,
    most_unsent: usize,
    patience_with_silence: Option<Duration>,
    /// It has answered with something other than 401 or 403.
    is_proven: bool,
    last_answer: Duration,
    longest_outage: Duration,
    service: Option<&'static Service>,
    denial_is_an_answer: bool,
    give_up_at: Option<Duration>,
    last_failure: Option<Attempt>,
    suspects: usize,
}

impl Lane {
    pub(super) fn new(
        host: String,
        places: Range<u32>,
        settings: &Settings,
        denial_is_an_answer: bool,
    ) -> Self {
        Self {
            host,
            chart: None,
            places,
            again: Vec::new(),
            open: 0,
            unsent: 0,
            withheld: Vec::new(),
            halted: Arc::default(),
            reason: None,
            // As many again may be waiting to be retried.
            most_open: 2 * settings.concurrency as usize + QUEUE_DEPTH,
            // A row must not run out of time behind rows that we ourselves put in its way.
            most_unsent: if settings.max_wait.or(settings.deadline).is_some() { 1 } else { QUEUE_DEPTH },
            patience_with_silence: settings
                .timeout
                .map(|timeout| if timeout > USUAL_TIMEOUT { timeout } else { PATIENCE_WITH_SILENCE }),
            is_proven: false,
            last_answer: Duration::ZERO,
            longest_outage: settings.max_backoff,
            service: settings.service,
            denial_is_an_answer,
            give_up_at: None,
            last_failure: None,
            suspects: 0,
        }
    }

    /// Whether to offer another row, when a lane's share of the run's open rows is `share`.
    pub(super) fn has_room(&self, share: usize) -> bool {
        !self.is_halted() && self.unsent < self.most_unsent && self.open < self.most_open.min(share)
    }

    pub(super) fn rows_to_offer(&self) -> usize {
        self.places.len() + self.again.len()
    }

    pub(super) fn is_halted(&self) -> bool {
        self.halted.load(Relaxed)
    }

    pub(super) fn halt(&self) {
        self.halted.store(true, Relaxed);
    }

    fn give_up(&mut self, reason: String) {
        self.halt();
        self.reason.get_or_insert(reason);
    }

    pub(super) fn on_sent(&mut self, now: Duration, is_first: bool) {
        self.unsent -= usize::from(is_first);
        if let Some(patience) = self.patience_with_silence {
            self.give_up_by(now + patience);
        }
    }

    pub(super) fn on_attempt(&mut self, now: Duration, attempt: Attempt) {
        let is_denial =
            |status: http::StatusCode| matches!(status.as_u16(), 401 | 403) && !self.denial_is_an_answer;
        if attempt.status.is_some_and(|status| !is_denial(status) || attempt.verdict != Verdict::Fatal) {
            (self.is_proven, self.last_answer) = (true, now);
        } else if !self.is_proven {
            self.give_up_by(now + PATIENCE_WITH_FAILURES);
            self.last_failure = Some(attempt);
        }
    }

    /// A row came back because the host is held or down. Unless it is given up, the row is offered again.
    pub(super) fn on_obstacle(&mut self, now: Duration, reason: String, may_pass: bool) {
        if !(may_pass && self.is_proven && now - self.last_answer < self.longest_outage) {
            self.give_up(reason);
        }
    }

    /// A row was sent on to another host, which is held or down. If all are, asking for more only spends quota.
    pub(super) fn on_detour_blocked(&mut self, host: &str) {
        self.suspects += 1;
        if self.suspects >= SUSPECTS_TO_GIVE_UP {
            self.give_up(format!("its rows lead to {host}"));
        }
    }

    /// Whether sending `call` twice does no harm, by its method or because the preset says that it only reads.
    pub(super) fn may_repeat(&self, call: &Call) -> bool {
        let is_read = |service: &Service| {
            Url::parse(&call.url).is_ok_and(|url| service.is_read(&call.method, url.path()))
        };
        is_idempotent(&call.method) || self.service.is_some_and(is_read)
    }

    fn give_up_by(&mut self, time: Duration) {
        self.give_up_at = Some(self.give_up_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Gives the host up if it has had its time to answer. True if so: what is in flight is not worth awaiting.
    pub(super) fn expire(&mut self, now: Duration) -> bool {
        let expired = !self.is_proven && self.give_up_at.is_some_and(|time| now >= time);
        if expired {
            self.give_up(self.complaint(self.withheld.last().map(|(_, answer)| answer)));
        }
        expired
    }

    /// Takes a row's answer. Returns it unless it is withheld, which a row that is `in_doubt` never is.
    pub(super) fn screen(&mut self, index: usize, answer: Answer, in_doubt: bool) -> Option<Answer> {
        let is_suspect = match (answer.outcome, answer.status) {
            (Outcome::Invalid, _) => return Some(answer),
            (Outcome::RateLimited, _) => true,
            // A key can expire halfway through.
            (Outcome::Fatal, Some(401)) => !self.denial_is_an_answer,
            _ => !self.is_proven,
        };
        self.suspects = if is_suspect { self.suspects + 1 } else { 0 };
        if self.suspects >= SUSPECTS_TO_GIVE_UP {
            self.give_up(self.complaint(Some(&answer)));
        }
        if !is_suspect || in_doubt {
            return Some(answer);
        }
        self.withheld.push((index, answer));
        None
    }

    /// The withheld failures that have turned out to be their rows' own.
    pub(super) fn release(&mut self) -> Vec<(usize, Answer)> {
        let has_ended = self.open == 0 && self.rows_to_offer() == 0;
        if self.withheld.is_empty() || self.is_halted() || (self.suspects > 0 && !has_ended) {
            return Vec::new();
        }
        if !self.is_proven {
            self.give_up(self.complaint(self.withheld.last().map(|(_, answer)| answer)));
            return Vec::new();
        }
        let unanswered = self.withheld.extract_if(.., |(_, answer)| answer.status.is_none());
        self.again.extend(unanswered.map(|(index, _)| index));
        std::mem::take(&mut self.withheld)
    }

    fn complaint(&self, last: Option<&Answer>) -> String {
        let attempt = self.last_failure.as_ref();
        let status =
            last.map_or(attempt.and_then(|attempt| Some(attempt.status?.as_u16())), |answer| answer.status);
        let error = last.and_then(|answer| answer.error.as_deref());
        match (status, error) {
            (_, Some(error)) if last.is_some_and(|answer| answer.outcome == Outcome::RateLimited) => {
                format!("it refuses every request ({error})")
            }
            (Some(status), _) => format!(
                "it answers only {status}. Check the key; or, if these rows really are forbidden, add --record-denied"
            ),
            (None, Some(error)) => format!("it has never answered ({error})"),
            (None, None) => match attempt.and_then(|attempt| attempt.fault) {
                Some(fault) if !fault.may_have_arrived() => {
                    "it has never answered (no connection could be made)".into()
                }
                _ => "it has never answered. If it is only slow, raise --timeout above 30s".into(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use paceline::settings::{Config, Options};

    use super::*;

    fn lane(timeout: &str) -> Lane {
        let config = Config::load_from(Options::default(), [("PACELINE_CONFIG", "none")]).unwrap();
        Lane::new("example.org".into(), 0..100, &config.with("timeout", timeout).unwrap().general(), false)
    }

    #[test]
    fn a_silent_host_is_given_up_within_thirty_seconds_of_the_first_request() {
        let mut lane = lane("30s");
        assert!(!lane.expire(Duration::from_secs(1000)), "waiting for a turn is not the host's silence");
        lane.on_sent(Duration::from_secs(1000), false);
        lane.on_sent(Duration::from_secs(1020), false);
        assert!(!lane.expire(Duration::from_secs(1025)));
        assert!(lane.expire(Duration::from_secs(1029)) && lane.is_halted());
    }

    #[test]
    fn a_longer_timeout_gives_a_slow_host_longer() {
        let mut lane = lane("2min");
        lane.on_sent(Duration::ZERO, false);
        assert!(!lane.expire(Duration::from_secs(119)));
        assert!(lane.expire(Duration::from_secs(120)));
    }
}
