//! One waiter's way from entering the queue to its permit.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use paceline_core::budget::{Admission, Ask, Cause, Cost, Limits, Permit, Turn, Wait};
use paceline_core::retry::spread;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::queue::ROLL_CALL;
use super::{Blocked, Bound, Claim, Lane, Preparation, Rank, after};
use crate::Error;
use crate::store::{Note, StoreError};

/// The head looks at the budget about this often. Another process may lift a hold or give back a cost, and our
/// timers do not count time suspended.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A wait for a long window is shortened by whatever others are refunded, so it is looked at more often.
const LOOK_AGAIN_FOR_COSTS: Duration = Duration::from_millis(100);

/// Even a caller who will not wait for a turn waits this long for a remote store to say whether one is free.
const ROUND_TRIP: Duration = Duration::from_millis(500);

const STORE_RETRY: Duration = Duration::from_millis(250);

/// A limiter has no `max_backoff`, but must not wait for a dead store for ever.
const LONGEST_STORE_OUTAGE: Duration = Duration::from_secs(3600);

pub(super) struct Waiter<'a> {
    lane: &'a Lane,
    claim: &'a Claim<'a>,
    rank: Rank,
    /// The runtime has looked for I/O since this waiter arrived.
    rested: bool,
}

impl<'a> Waiter<'a> {
    pub(super) fn enter(lane: &'a Lane, claim: &'a Claim<'a>) -> Result<Self, Blocked> {
        let profile = claim.site.profile();
        let rank = if claim.bypass { Rank::next(i32::MAX) } else { claim.rank };
        let mut queue = lane.queue.lock();
        if queue.len() >= profile.settings.max_queue {
            return Err(Blocked::QueueFull(queue.len()));
        }
        let ahead = if claim.patience.end().is_some() { queue.weight_ahead(rank) } else { 0 };
        if ahead > 0 {
            let now = Instant::now();
            if let Some((end, cause)) = queue.hold.filter(|(end, _)| *end > now) {
                claim.patience.check_hold(now, end - now, cause)?;
            }
            let head_wait = queue.head_due.map_or(Duration::ZERO, |due| due - now);
            claim.patience.check_turn(now, head_wait.saturating_add(profile.limits.time_for(ahead)))?;
        }
        queue.insert(rank, claim.weight());
        queue.newest = Some(rank);
        lane.waiting.store(queue.len(), SeqCst);
        Ok(Self { lane, claim, rank, rested: false })
    }

    /// Waits for the permit, answering and calling the roll meanwhile.
    pub(super) async fn wait<P: Preparation>(
        self,
        preparation: &mut P,
    ) -> Result<(Permit, P::Ready), Blocked> {
        let (lane, rank, weight) = (self.lane, self.rank, self.claim.weight());
        let mut advancing = pin!(self.advance(preparation));
        let mut roll_call = Some(Box::pin(sleep(ROLL_CALL)));
        poll_fn(|cx| {
            let is_due = roll_call.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready());
            let mut queue = lane.queue.lock();
            queue.answer(rank, weight, cx.waker());
            if is_due {
                queue.call_roll(Instant::now());
                roll_call = (queue.newest == Some(rank)).then(|| Box::pin(sleep(ROLL_CALL)));
                roll_call.iter_mut().for_each(|timer| _ = timer.as_mut().poll(cx));
            }
            lane.waiting.store(queue.len(), SeqCst);
            drop(queue);
            advancing.as_mut().poll(cx)
        })
        .await
    }

    async fn advance<P: Preparation>(mut self, preparation: &mut P) -> Result<(Permit, P::Ready), Blocked> {
        loop {
            if self.is_next()? {
                // Boxed because only the head needs this much state, and a queue can be very long.
                if let Some(granted) = Box::pin(self.lead(preparation)).await? {
                    return Ok(granted);
                }
            } else if !self.pause(self.claim.patience.end().map(|(end, _)| end)).await {
                return Err(self.out_of_time());
            }
        }
    }

    fn out_of_time(&self) -> Blocked {
        let bound = self.claim.patience.end().map_or(Bound::MaxWait, |(_, bound)| bound);
        let store_down = self.lane.queue.lock().store_down.clone();
        store_down.map_or(Blocked::Turn { wait: Duration::ZERO, bound }, |(_, error)| Blocked::Store(error))
    }

    /// Whether this waiter is the head and has room to fly. A follower fails here on a hold it cannot sit out.
    fn is_next(&self) -> Result<bool, Blocked> {
        let concurrency = self.claim.site.profile().limits.concurrency;
        let mut queue = self.lane.queue.lock();
        if queue.head() != Some(self.rank) {
            if let Some((end, cause)) = queue.hold {
                let now = Instant::now();
                if end > now {
                    self.claim.patience.check_hold(now, end - now, cause)?;
                }
            }
            return Ok(false);
        }
        queue.needs_room = self.claim.tracked && self.lane.in_flight.load(SeqCst) >= concurrency;
        Ok(!queue.needs_room)
    }

    /// One step as the head: a permit, or one wait that brings it nearer.
    async fn lead<P: Preparation>(
        &mut self,
        preparation: &mut P,
    ) -> Result<Option<(Permit, P::Ready)>, Blocked> {
        let Claim { site, cost, bypass, tracked, patience, .. } = *self.claim;
        let limits = site.profile().limits.clone();
        limits.check(cost).map_err(|error| Blocked::Other(Error::invalid(error)))?;
        let probe_position = preparation.probe_position();
        let turn = {
            let mut queue = self.lane.queue.lock();
            queue.draw_probe(probe_position);
            if queue.head() != Some(self.rank) {
                return Ok(None);
            }
            queue.turn
        };
        let ready = preparation.take(self.rested);
        let ask = Ask {
            limits: &limits,
            cost,
            bypass,
            tracked,
            prepared: ready.is_some(),
            turn: (!bypass).then_some(turn),
        };
        let answer = match self.lane.ledger.admit_now(&ask) {
            Some(answer) => answer,
            None => self.ask_remote(&ask).await,
        };
        let wait = match (answer, ready) {
            (Ok(Admission::Go(permit)), Some(ready)) => {
                self.on_permit();
                return Ok(Some((permit, ready)));
            }
            (answer, ready) => {
                ready.into_iter().for_each(|ready| preparation.put_back(ready));
                match answer {
                    Ok(Admission::Wait(wait)) => wait,
                    Ok(Admission::Go(_)) => return Ok(None),
                    Err(error) => return self.wait_for_store(error).await.map(|()| None),
                }
            }
        };
        let wake_at = self.on_wait(&wait)?;
        preparation.expect(self.could_fly(&limits), wait.duration, wait.interval);
        if !wait.duration.is_zero() {
            self.pause(Some(wake_at)).await;
            return Ok(None);
        }
        self.rested = true;
        let preparing = preparation.prepare(&patience);
        match patience.deadline {
            Some(deadline) => timeout_at(deadline, preparing)
                .await
                .unwrap_or(Err(Blocked::Turn { wait: Duration::ZERO, bound: Bound::Deadline })),
            None => preparing.await,
        }
        .map(|()| None)
    }

    async fn ask_remote(&self, ask: &Ask<'_>) -> Result<Admission, StoreError> {
        let asking = self.lane.ledger.admit(ask);
        let Some((end, _)) = self.claim.patience.end() else { return asking.await };
        timeout_at(end.max(Instant::now() + ROUND_TRIP), asking).await.unwrap_or_else(|_| {
            let share = &self.claim.site.profile().settings.share;
            Err(StoreError::Unreachable(format!("Redis at {share} has not answered in time")))
        })
    }

    fn could_fly(&self, limits: &Limits) -> usize {
        let room = limits.concurrency.saturating_sub(self.lane.in_flight.load(SeqCst));
        self.lane.waiting.load(SeqCst).min(room as usize)
    }

    fn on_permit(&self) {
        if self.claim.tracked {
            self.lane.in_flight.fetch_add(1, SeqCst);
        }
        let mut queue = self.lane.queue.lock();
        (queue.head_due, queue.hold, queue.store_down) = (None, None, None);
        if !self.claim.bypass {
            queue.turn = Turn::default();
        }
    }

    /// Tells the followers of `wait`, and says when to ask again.
    fn on_wait(&mut self, wait: &Wait) -> Result<Instant, Blocked> {
        let (now, patience) = (Instant::now(), &self.claim.patience);
        let due = after(now, wait.duration);
        let mut queue = self.lane.queue.lock();
        queue.store_down = None;
        if !self.claim.bypass {
            (queue.turn, queue.head_due) = (wait.turn, Some(due));
        }
        let Cause::Held(cause) = wait.cause else {
            queue.hold = None;
            drop(queue);
            match wait.cause {
                _ if wait.duration.is_zero() => {}
                Cause::InFlight => patience.check_turn(now, Duration::ZERO)?,
                _ => patience.check_turn(now, wait.duration)?,
            }
            let step = if self.claim.cost == &Cost::ONE { LOOK_AGAIN } else { LOOK_AGAIN_FOR_COSTS };
            return Ok(due.min(now + step));
        };
        if queue.hold.replace((due, cause)).is_none_or(|(known, _)| due > after(known, LOOK_AGAIN)) {
            queue.wake_others(self.rank);
        }
        drop(queue);
        self.lane.announce_hold(wait.duration, cause);
        patience.check_hold(now, wait.duration, cause)?;
        // The last step is a long one, so that the spread added to it is worth something.
        let is_last_step = wait.duration <= LOOK_AGAIN * 2;
        Ok(if is_last_step { due + spread(wait.duration, fastrand::f64()) } else { now + LOOK_AGAIN })
    }

    async fn wait_for_store(&mut self, error: StoreError) -> Result<(), Blocked> {
        let (now, patience) = (Instant::now(), &self.claim.patience);
        let down_for = {
            let mut queue = self.lane.queue.lock();
            let since = queue.store_down.as_ref().map_or(now, |(since, _)| *since);
            queue.store_down = Some((since, error.clone()));
            now - since
        };
        let hopeless = down_for >= patience.longest_pause.min(LONGEST_STORE_OUTAGE)
            || patience.passed_by(now, STORE_RETRY).is_some();
        if hopeless || matches!(error, StoreError::Unusable(_)) {
            return Err(Blocked::Store(error));
        }
        self.pause(Some(now + STORE_RETRY)).await;
        Ok(())
    }

    /// Waits to be woken, and says whether that happened before `until`.
    async fn pause(&mut self, until: Option<Instant>) -> bool {
        let mut timer = until.map(|until| Box::pin(sleep_until(until)));
        self.rested = true;
        poll_fn(|cx| {
            if self.lane.queue.lock().take_wake(self.rank) {
                return Poll::Ready(true);
            }
            timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx).map(|()| false))
        })
        .await
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut queue = self.lane.queue.lock();
        queue.remove(self.rank);
        self.lane.waiting.store(queue.len(), SeqCst);
        if queue.len() == 0 {
            let turn = std::mem::take(&mut *queue).turn;
            drop(queue);
            if turn != Turn::default() {
                self.lane.ledger.note(Note::Withdrew(turn));
            }
        }
    }
}
