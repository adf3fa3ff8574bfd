//! Who may send, and when.
//!
//! A store keeps a [`Record`] for each budget and offers one operation: change it atomically, on the
//! store's clock. Every such change is a method of [`Budget`], so memory, a mapped file and Redis all run
//! the same decisions.
//!
//! A send is counted at the time it was due, if it comes within [`CATCH_UP`] of that. Windows are
//! stretched to match, so a late timer costs no quota and never puts an extra send into a window.

mod admission;
mod cost;
mod lateness;
mod learner;
mod leases;
mod limits;
mod line;
mod pacer;
mod quota;
mod record;
mod run;
mod stamp;
mod state;
mod window;

use std::time::Duration;

pub use admission::{Admission, Ask, Cause, HoldCause, Permit, Report, Wait};
pub use cost::{Cost, NeverFits};
pub use leases::{LEASE_RENEWAL, Lease};
pub use limits::{CATCH_UP, Limits, MARGIN};
pub use line::Turn;
pub use record::{Record, TooManyWindows};
pub use run::{Run, Slot};
pub use stamp::Stamp;
pub use state::{State, WindowState};

use crate::Moment;
use crate::moment::nanos;
use crate::reading::Verdict;

/// A budget's records, borrowed from a store for one atomic change.
pub struct Budget<'a> {
    shared: &'a mut Record,
    credential: Option<&'a mut Record>,
}

/// The times before which a send may not go, by reason.
struct Obstacles {
    hold: (Moment, HoldCause),
    pace: Moment,
    line: Moment,
    full: bool,
    interval: f64,
}

impl<'a> Budget<'a> {
    /// `shared` counts everyone's sends. What the server says goes to `credential`, if there is one, so
    /// that one spent key does not block another.
    pub fn new(shared: &'a mut Record, credential: Option<&'a mut Record>) -> Self {
        Self { shared, credential }
    }

    /// Counts a send if every limit allows it now, and otherwise spends nothing.
    // Inlined so that a caller's fixed `Ask` drops the branches that it cannot take.
    #[inline(always)]
    pub fn admit(&mut self, now: Moment, ask: &Ask<'_>) -> Result<Admission, TooManyWindows> {
        let obstacles = self.obstacles(now, ask)?;
        if let Some(wait) = obstacles.wait(now, ask) {
            return Ok(Admission::Wait(self.join_line(now, ask, &obstacles, wait)));
        }
        let turn = ask.turn.unwrap_or_default();
        // Only a sender that was kept waiting is late, or at a high rate, those who were behind it.
        let follows = obstacles.interval > 0.0
            && obstacles.interval < nanos(CATCH_UP) as f64
            && (ask.limits.burst() == 1 || obstacles.pace >= now - CATCH_UP);
        let late = !ask.bypass && (turn.has_waited() || follows);
        let at = if late { obstacles.pace.max(obstacles.hold.0).max(now - CATCH_UP) } else { now };
        self.withdraw(&turn);
        let mut permit = Permit { at, lease: Lease::at(now), stamp: Stamp::default() };
        if ask.tracked {
            let interval = if ask.bypass { self.interval(ask.limits) } else { obstacles.interval };
            permit.stamp = self.stamp(now, at, interval);
            self.shared.leases_mut().take(permit.lease);
            if !self.told().quotas().is_empty() {
                permit.stamp.spent = self.told_mut().quotas_mut().on_send(at, ask.cost);
            }
        }
        self.each_record(|record| record.head_mut().sent = record.head().sent.wrapping_add(1));
        self.count(at, ask.limits, ask.cost, obstacles.hold.0);
        Ok(Admission::Go(permit))
    }

    /// The stamp of a send that is about to be counted at `at`.
    fn stamp(&self, now: Moment, at: Moment, interval: f64) -> Stamp {
        let head = self.told().head();
        Stamp {
            sequence: head.sent.wrapping_add(1),
            gap: at.nanos_since(head.last.at) as f32 * 1e-9 / head.last.weight.max(1) as f32,
            interval: interval as f32 * 1e-9,
            in_flight: self.shared.leases().in_flight(now),
            spent: Default::default(),
        }
    }

    /// Gives up a place in the line.
    #[inline]
    pub fn withdraw(&mut self, turn: &Turn) {
        if turn.has_waited() {
            self.each_record(|record| record.line_mut().leave(turn));
        }
    }

    /// Takes in what a response said.
    pub fn settle(&mut self, now: Moment, limits: &Limits, report: &Report) {
        let (latest, in_flight) = (self.told().head().sent, self.shared.leases().in_flight(now));
        let heard = stamp::Heard { report, latest, is_alone: in_flight <= 1 };
        let has_quotas = !(self.told().quotas().is_empty() && report.reading.quotas.is_empty());
        let quota_spent = has_quotas && self.told_mut().quotas_mut().on_reply(now, heard, limits);
        if report.reading.verdict == Verdict::Throttled {
            let refused = &mut self.told_mut().advice_mut().refused;
            *refused = refused.wrapping_add(1);
        }
        if let Some(wait) = self.told_mut().experience_mut().learner.on_reply(heard, limits, quota_spent) {
            self.hold_for_server(now, wait.min(limits.max_hold));
        }
        if self.told_mut().experience_mut().lateness.is_suspect(report.latency) && limits.spacing.is_some() {
            // The server may have counted it as late as now, in a window that we think has room.
            let at = self.shared.head().last.next(limits.interval()).max(now);
            self.count(at, limits, &report.cost, Moment::NEVER);
        }
        for &(unit, used) in &report.reading.used {
            self.correct(now, &report.permit, unit, report.cost.of(unit), used);
        }
    }

    /// Starts the hold that a refusal names, ahead of its [report](Self::settle).
    pub fn hold_for_server(&mut self, now: Moment, wait: Duration) {
        let advice = self.told_mut().advice_mut();
        advice.server_hold = advice.server_hold.max(now + wait);
    }

    /// Replaces the amount of `unit` that a send was admitted for with what it really used.
    fn correct(&mut self, now: Moment, permit: &Permit, unit: crate::rate::Unit, reserved: u64, used: u64) {
        let difference = Cost::from(0).with(unit, reserved.abs_diff(used));
        if used < reserved {
            self.shared.refund(permit.at, &difference, 0);
        } else {
            self.shared.count(now, &difference);
        }
    }

    /// Keeps a request in flight from being taken for a dead process's, by moving its lease to `renewed`.
    pub fn renew(&mut self, lease: Lease, renewed: Lease) {
        self.end(lease);
        self.shared.leases_mut().take(renewed);
    }

    /// Notes that a request is no longer in flight.
    pub fn end(&mut self, lease: Lease) {
        self.shared.leases_mut().give_back(lease);
    }

    /// Stops everyone, whatever their credential, for `duration`. A longer hold stays.
    pub fn hold(&mut self, now: Moment, duration: Duration) {
        if !duration.is_zero() {
            let advice = self.shared.advice_mut();
            advice.manual_hold = advice.manual_hold.max(now + duration);
        }
    }

    /// Ends any hold, and forgets a spent quota. Sends stay counted.
    pub fn release(&mut self, now: Moment) {
        self.each_record(|record| {
            let advice = record.advice_mut();
            advice.server_hold = advice.server_hold.min(now);
            advice.manual_hold = advice.manual_hold.min(now);
            *record.quotas_mut() = bytemuck::Zeroable::zeroed();
        });
    }

    /// Forgets everything but the requests in flight.
    pub fn reset(&mut self) {
        let leases = *self.shared.leases();
        self.each_record(Record::clear);
        *self.shared.leases_mut() = leases;
    }

    #[inline(always)]
    fn each_record(&mut self, mut change: impl FnMut(&mut Record)) {
        change(self.shared);
        if let Some(credential) = &mut self.credential {
            change(credential);
        }
    }

    /// The record that holds what the server has said.
    fn told(&self) -> &Record {
        self.credential.as_deref().unwrap_or(self.shared)
    }

    fn told_mut(&mut self) -> &mut Record {
        self.credential.as_deref_mut().unwrap_or(self.shared)
    }

    fn hold_end(&self, room: &quota::Room) -> (Moment, HoldCause) {
        let advice = self.told().advice();
        let later = |a: (Moment, HoldCause), b: (Moment, HoldCause)| if b.0 > a.0 { b } else { a };
        let asked = later(
            (advice.server_hold, HoldCause::Server),
            (self.shared.advice().manual_hold, HoldCause::Manual),
        );
        later(asked, (room.resets_at, HoldCause::Quota))
    }

    /// Nanoseconds between requests at the present pace.
    fn interval(&self, limits: &Limits) -> f64 {
        self.told().experience().learner.interval(limits).unwrap_or(limits.interval())
    }

    /// Also notes `ask`'s limits, so that its windows are counted from now on.
    #[inline(always)]
    fn obstacles(&mut self, now: Moment, ask: &Ask<'_>) -> Result<Obstacles, TooManyWindows> {
        let limits = ask.limits;
        let room_at = self.shared.room_at(now, limits, ask.cost)?;
        if let Some(spacing) = &limits.spacing {
            self.shared.state_spacing(spacing);
        }
        let (shared, told) = (&*self.shared, self.told());
        let learner = &told.experience().learner;
        let mut room = told.quotas().room(now, ask.cost);
        learner.narrow(&mut room, now, told.head(), limits);
        let hold = self.hold_end(&room);
        let full = ask.tracked
            && (room.awaits_reply || shared.leases().in_flight(now) >= learner.concurrency(limits));
        if ask.bypass {
            return Ok(Obstacles { hold, pace: Moment::NEVER, line: Moment::NEVER, full, interval: 0.0 });
        }
        let stated = match &limits.spacing {
            Some(spacing) if spacing.burst > 1 => {
                shared.bucket().seen_by(spacing, hold.0).ready_at(ask.cost.requests())
            }
            Some(spacing) => shared.head().last.next_by(spacing),
            None => Moment::NEVER,
        };
        let pace = stated.max(room.paced_until).max(room_at).max(shared.advice().restored_by);
        let (interval, pace, line) = match learner.interval(limits) {
            Some(learned) => (learned, pace.max(told.head().last.next(learned)), told.line()),
            None => (limits.interval(), pace, shared.line()),
        };
        let line = line.reached_at(&ask.turn.unwrap_or_default(), limits.interval());
        Ok(Obstacles { hold, pace, line, full, interval })
    }

    #[inline]
    fn join_line(&mut self, now: Moment, ask: &Ask<'_>, obstacles: &Obstacles, wait: Wait) -> Wait {
        let Some(turn) = ask.turn.filter(|_| !wait.duration.is_zero()) else { return wait };
        let interval = ask.limits.interval();
        // A learned pace belongs to one credential, and must not slow the line of the others.
        let record = if obstacles.interval > interval { self.told_mut() } else { &mut *self.shared };
        let line = record.line_mut();
        let turn = match wait.cause {
            Cause::Held(_) => Turn::default(),
            Cause::InFlight => line.linger(now, turn, interval, now + wait.duration + CATCH_UP),
            Cause::Pace => {
                let slot = (ask.cost.requests() as f64 * obstacles.interval) as u64;
                line.wait(now, turn, &line::Need { ready_at: obstacles.pace, slot, interval })
            }
        };
        let line = line.reached_at(&turn, interval);
        Wait { turn, duration: wait.duration.max(line.since(now)), ..wait }
    }

    #[inline(always)]
    fn count(&mut self, at: Moment, limits: &Limits, cost: &Cost, hold_end: Moment) {
        self.each_record(|record| record.head_mut().last.note(at, cost.requests()));
        let mut bucket = *self.shared.bucket();
        if let Some(spacing) = limits.spacing.as_ref().filter(|spacing| spacing.burst > 1) {
            bucket = bucket.seen_by(spacing, hold_end);
        }
        if bucket.size > 0 {
            bucket.take(at, cost.requests());
            *self.shared.bucket_mut() = bucket;
        }
        self.shared.count(at, cost);
    }
}

impl Obstacles {
    #[inline(always)]
    fn wait(&self, now: Moment, ask: &Ask<'_>) -> Option<Wait> {
        let turn = ask.turn.unwrap_or_default();
        let paced = self.pace.max(self.line);
        let (duration, cause) = match self.hold {
            (end, cause) if end > now => (end.since(now), Cause::Held(cause)),
            _ if paced > now => (paced.since(now), Cause::Pace),
            _ if self.full => (line::poll_interval(now, &turn), Cause::InFlight),
            _ if !ask.prepared => (Duration::ZERO, Cause::Pace),
            _ => return None,
        };
        Some(Wait { duration, cause, interval: Duration::from_nanos(self.interval as u64), turn })
    }
}
