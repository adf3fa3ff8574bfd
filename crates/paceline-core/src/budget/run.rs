//! Several sends counted in one change, for a store that is a round trip away.

use std::time::Duration;

use super::{Admission, Ask, Budget, Cause, Cost, Permit, TooManyWindows, Turn, Wait};
use crate::Moment;
use crate::moment::nanos;

/// How much of a budget one run may take. A hold that another machine sets cannot recall it.
const LONGEST_RUN: u64 = nanos(Duration::from_millis(20));

/// A run may be booked this long before it starts, so that the round trip leaves no gap.
const BOOK_AHEAD: Duration = Duration::from_millis(5);

/// A shorter place in line would be overrun before its owner's timer had fired.
const SHORTEST_PLACE: u64 = nanos(Duration::from_millis(2));

/// Unused slots go back only to windows longer than this. A refund blurs its slice, which would cost a
/// short window more than the slot.
const SHORT_WINDOW: u64 = nanos(Duration::from_secs(1));

/// A send that has been counted, and may go at `due`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    /// Not before this, nor long after.
    pub due: Moment,
    /// Its permit.
    pub permit: Permit,
}

/// The answer to [`Budget::admit_run`].
#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    /// One or more slots, in order, and the gap between sends at the present pace.
    Go(Vec<Slot>, Duration),
    /// Ask again later. Nothing has been spent.
    Wait(Wait),
}

impl Budget<'_> {
    /// Like [`Self::admit`], but counts up to `most` sends of the same cost, as far as they fit in about
    /// 20 ms and in the asker's turn.
    pub fn admit_run(&mut self, now: Moment, ask: &Ask<'_>, most: usize) -> Result<Run, TooManyWindows> {
        let first = self.obstacles(now, ask)?;
        let slot = first.interval * ask.cost.requests().max(1) as f64;
        let most = if ask.bypass { 1 } else { most.min((LONGEST_RUN as f64 / slot) as usize).max(1) };
        let eager = most > 1 && ask.turn.is_some();
        let opens = first.pace.max(first.line);
        // Those ahead in line have taken their slots if the pace has caught up with their places.
        let is_next = first.pace.plus_nanos(slot as u64) >= first.line && opens <= now + BOOK_AHEAD;
        let early = eager && is_next && ask.prepared && !first.full && first.hold.0 <= now;
        let mut due = if early { opens.max(now) } else { now };

        let mut slots = match self.admit(due, ask)? {
            Admission::Go(permit) => vec![Slot { due, permit }],
            Admission::Wait(mut wait) => {
                wait.duration += due.since(now);
                if wait.cause == Cause::Pace && Some(wait.turn) != ask.turn {
                    let extra = ((most as f64 * slot) as u64).max(SHORTEST_PLACE).saturating_sub(slot as u64);
                    self.each_record(|record| record.line_mut().lengthen(&mut wait.turn, extra));
                }
                if wait.cause == Cause::Pace && eager && wait.duration > BOOK_AHEAD {
                    wait.duration -= BOOK_AHEAD;
                }
                return Ok(Run::Wait(wait));
            }
        };
        let (turn, last) = (ask.turn.unwrap_or_default(), due.plus_nanos(LONGEST_RUN));
        let others = self.obstacles(due, &Ask { turn: Some(Turn::default()), ..*ask })?.line;
        let turn_ends = turn.ends().filter(|ends| others > *ends);
        while slots.len() < most {
            let next = self.obstacles(due, ask)?;
            due = due.max(next.pace);
            let overruns = turn_ends.is_some_and(|ends| next.pace.plus_nanos(slot as u64 / 2) > ends);
            if due > last || overruns || next.wait(due, ask).is_some() {
                break;
            }
            let Admission::Go(permit) = self.admit(due, ask)? else { break };
            slots.push(Slot { due, permit });
        }
        Ok(Run::Go(slots, Duration::from_nanos(first.interval as u64)))
    }

    /// Takes back a send that was never made. The time that it took from the pace stays spent.
    pub fn give_back(&mut self, permit: &Permit, cost: &Cost, tracked: bool) {
        if tracked {
            self.end(permit.lease);
        }
        self.shared.refund(permit.at, cost, SHORT_WINDOW);
        let given_back = &mut self.shared.advice_mut().given_back;
        *given_back = given_back.wrapping_add(1);
    }

    /// Counts a send at `to` instead, because its permit was slow to arrive.
    pub fn postpone(&mut self, permit: &Permit, cost: &Cost, to: Moment) {
        self.shared.refund(permit.at, cost, 0);
        self.shared.count(to, cost);
        self.each_record(|record| record.head_mut().last.note(to, cost.requests()));
    }
}
