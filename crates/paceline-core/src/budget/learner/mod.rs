//! Finding a server's rate from its refusals.
//!
//! The pace [climbs](climb) until a request is refused. The traffic from one refusal to the next is a
//! [cycle](cycle), and what got through in it measures the limit. The pace then starts just under that
//! and climbs again, slowly near the limit and faster the further it gets past it. Two kinds of refusal
//! say nothing about the pace and are set aside: a [block](blocks) that does not recur, and
//! [noise](noise) that slowing down does not cure.
//!
//! Rates here are requests a second and times are seconds. Only replies move anything, so a client that
//! is idle learns nothing and forgets nothing.

mod blocks;
mod climb;
mod cycle;
mod noise;
mod told;

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use http::StatusCode;

use super::Limits;
use super::quota::Room;
use super::record::Head;
use super::stamp::{Heard, duration};
use crate::Moment;
use crate::rate::Pace;
use crate::reading::Verdict;
use blocks::Blocks;
use climb::{Climb, Outcome};
use cycle::{Cycle, Kind, Sample};
use noise::{Finding, Noise};
use told::Told;

/// The longest that we hold on our own guess. The longest blocks that come with no hint last ten minutes.
const LONGEST_GUESS: f64 = 900.0;

/// A longer pause after a refusal is a hold, so that callers can see it and need not sit it out.
const LONGEST_GAP: f64 = 2.0;

/// Each refusal straight after a hold makes the next this much longer than the server asked.
const LENGTHENING: f64 = 1.5;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Learner {
    climb: Climb,
    cycle: Cycle,
    blocks: Blocks,
    noise: Noise,
    told: Told,
}

impl Learner {
    /// Nanoseconds to leave between requests, if that is more than `limits` do.
    #[inline]
    pub(super) fn interval(&self, limits: &Limits) -> Option<f64> {
        let is_unheard_of = limits.spacing.is_some() && !self.climb.knows_limit() && self.told.is_silent();
        if is_unheard_of { None } else { self.own_interval(limits).filter(|own| *own > limits.interval()) }
    }

    #[inline(never)]
    fn own_interval(&self, limits: &Limits) -> Option<f64> {
        if *limits.pace() == Pace::Off {
            return None;
        }
        let told = self.told.interval();
        let seconds = if limits.adaptive {
            let paced = self.climb.interval(limits.is_auto()).max(told).max(limits.interval() * 1e-9);
            // Scaling the stated interval there and back could leave it a hair above itself.
            if paced <= limits.interval() * 1e-9 && !self.told.is_strained() {
                return None;
            }
            paced * self.told.slowdown()
        } else if limits.is_auto() && told == 0.0 {
            1.0 / climb::START
        } else {
            told
        };
        Some(seconds * 1e9)
    }

    /// Keeps sends apart while the server refuses everything. `head` has the latest of them.
    #[inline]
    pub(super) fn narrow(&self, room: &mut Room, now: Moment, head: &Head, limits: &Limits) {
        if self.cycle.pause() > 0.0 && limits.adaptive && *limits.pace() != Pace::Off {
            std::hint::cold_path();
            let until = head.last.at + duration(self.cycle.pause().min(LONGEST_GAP));
            if self.cycle.has_tried_again(head.sent) {
                room.awaits_reply |= now < until;
            } else {
                room.paced_until = room.paced_until.max(until);
            }
        }
    }

    /// The most requests that may be in flight.
    pub(super) fn concurrency(&self, limits: &Limits) -> u32 {
        self.told.concurrency().map_or(limits.concurrency, |most| most.min(limits.concurrency))
    }

    /// Takes in a reply, and returns the hold that it calls for. `quota_spent` says that a refusal is
    /// accounted for by an allowance that the server reported.
    pub(super) fn on_reply(
        &mut self,
        heard: Heard<'_>,
        limits: &Limits,
        quota_spent: bool,
    ) -> Option<Duration> {
        let reading = &heard.report.reading;
        let throttled = reading.verdict == Verdict::Throttled;
        let named = reading.wait.or(limits.throttle_hold).filter(|_| throttled);
        if let Some(rate) = self.told.hear(reading) {
            self.climb.start_at(rate);
        }
        if !limits.adaptive || heard.later_sends().is_none() {
            return named;
        }
        let sample = Sample::of(heard);
        let kind = match (reading.verdict, heard.report.status) {
            _ if throttled && (quota_spent || *limits.pace() == Pace::Off) => Kind::Explained,
            _ if named.is_some_and(|wait| !wait.is_zero()) => Kind::Named,
            (Verdict::Throttled, _) => Kind::Bare,
            (Verdict::Retry, StatusCode::SERVICE_UNAVAILABLE) => Kind::Unavailable,
            // These may come from in front of the limit, so they do not show that there is room.
            (Verdict::Retry, _) | (Verdict::Fatal, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return None;
            }
            _ => {
                self.on_accepted(&sample, limits);
                return None;
            }
        };
        self.on_refused(&sample, kind, named, limits)
    }

    fn on_accepted(&mut self, sample: &Sample, limits: &Limits) {
        if self.cycle.is_ended_by(sample) {
            self.conclude(sample, limits);
        } else if self.cycle.is_ending() {
            self.cycle.add_straggler(sample);
            self.revise(limits);
        } else {
            self.advance(sample, limits);
        }
        let finding = self.noise.on_accepted();
        self.act_on(finding);
    }

    fn advance(&mut self, sample: &Sample, limits: &Limits) {
        self.cycle.add(sample, self.climb.lag());
        let held_back = *limits.pace() == Pace::Off || self.told.is_strained() || self.noise.is_on_trial();
        self.climb.on_accepted(sample, limits.is_auto(), !held_back && self.cycle.includes(sample));
    }

    fn on_refused(
        &mut self,
        sample: &Sample,
        kind: Kind,
        named: Option<Duration>,
        limits: &Limits,
    ) -> Option<Duration> {
        if !self.cycle.includes(sample) {
            return named;
        }
        if kind != Kind::Explained && !self.cycle.is_ending() {
            let (excused, finding) = self.noise.on_refused();
            self.act_on(finding);
            if excused {
                self.advance(sample, limits);
                return named;
            }
        }
        let repeats = self.cycle.add_refusal(sample, kind, named.unwrap_or_default().as_secs_f64());
        if repeats > 0 {
            self.noise.on_repeat(repeats);
        }
        self.revise(limits);
        let guess = match named {
            Some(wait) if !wait.is_zero() => wait.as_secs_f64() * LENGTHENING.powi(repeats.min(64) as i32),
            _ if repeats > 0 && self.cycle.pause() > LONGEST_GAP && *limits.pace() != Pace::Off => {
                self.cycle.pause()
            }
            _ => return named,
        };
        named.max((repeats > 0).then(|| duration(guess.min(LONGEST_GUESS))))
    }

    /// Slows to what the cycle has shown so far, while its last replies come in.
    fn revise(&mut self, limits: &Limits) {
        if self.cycle.kind() == Kind::Explained || self.is_block() {
            return;
        }
        if self.climb.knows_limit() || limits.is_auto() {
            self.climb.stay_under(self.cycle.measure(0.0, self.climb.lag()).whole);
        }
    }

    /// Whether the refusals have lasted longer than any window that we know this server to have.
    fn is_block(&self) -> bool {
        // An outage looks the same, and is far more common than a long window that refuses with 503.
        let share = if self.cycle.kind() == Kind::Unavailable { 0.3 } else { 1.0 };
        self.cycle.blocked_for() > (self.climb.lag() * share).max(2.5 / self.cycle.refused_pace())
    }

    /// Ends the cycle at the first request to get through again, and starts the next with it.
    fn conclude(&mut self, first: &Sample, limits: &Limits) {
        let (cycle, is_block) = (self.cycle, self.is_block());
        let is_first = !self.climb.knows_limit();
        let idle = cycle.idle_before(first);
        let is_penalty = self.blocks.add(&cycle, idle);
        self.cycle = cycle.followed_by(first);
        self.noise.on_new_cycle();

        if cycle.kind() == Kind::Explained || cycle.accepted() == 0.0 {
            self.climb.resume();
        } else if is_penalty {
            self.climb.settle_under_penalty(cycle.rate_before(self.climb.lag()), cycle.blocked_for());
        } else if is_block {
            match self.blocks.on_block(&cycle, is_first && limits.is_auto()) {
                Some(window) => {
                    let limit = self.climb.limit();
                    self.climb.settle_on_window(window.rate, window.length);
                    self.doubt(limit);
                }
                None if cycle.kind() == Kind::Unavailable => self.climb.resume(),
                None if is_first && limits.is_auto() => {
                    self.climb.settle_on(cycle.rate_before(self.climb.lag()))
                }
                None => self.climb.settle_on(cycle.refused_pace()),
            }
        } else if is_first && !limits.is_auto() {
            // One refusal does not outweigh the user's word. If the rate is too high, another will follow.
            self.climb.settle_on(cycle.refused_pace());
        } else {
            self.remeasure(&cycle, idle);
        }
    }

    fn remeasure(&mut self, cycle: &Cycle, idle: f64) {
        self.climb.note_lag(cycle.window_at_least(idle));
        let limit = self.climb.limit();
        match self.climb.remeasure(&cycle.measure(idle, self.climb.lag())) {
            Outcome::Confirmed => self.noise.on_confirmation(),
            Outcome::Surprised => self.doubt(limit),
            Outcome::Searching => self.noise.on_overrun(),
        }
    }

    /// Notes that what was taken for the `limit` has had to be cut.
    fn doubt(&mut self, limit: f64) {
        if limit > 0.0 {
            self.noise.on_surprise(limit, self.climb.limit());
        }
        if self.noise.is_on_trial() {
            self.climb.stay_under(self.climb.limit() * noise::TRIAL_PACE);
        }
    }

    fn act_on(&mut self, finding: Option<Finding>) {
        match finding {
            Some(Finding::Noise { limit_before }) => {
                self.climb.restore(limit_before);
                self.blocks = Blocks::zeroed();
            }
            Some(Finding::Limit) => self.climb.settle_on(self.climb.limit()),
            None => return,
        }
        self.cycle.forget_traffic();
    }

    /// The requests a second that the server was found to allow.
    pub(super) fn learned_rate(&self) -> Option<f64> {
        self.climb.learned_rate()
    }
}
