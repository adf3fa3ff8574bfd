//! The timers of a request in flight: silence, the deadline, and renewing its lease.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use paceline_core::duration::display;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::body::Progress;
use crate::lane::{Flight, after};
use crate::net::Connection;
use crate::{Fault, SendError};

pub(super) struct Watchdog {
    pub flight: Flight,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    /// `None` while the caller, not the server, is the one being waited for.
    silent_since: Option<Instant>,
    upload: Option<Progress>,
    /// Left alone until it fires, however often the silence ends, since moving a timer takes a lock.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Watchdog {
    pub(super) fn new(
        flight: Flight,
        timeout: Option<Duration>,
        deadline: Option<Instant>,
        upload: Option<Progress>,
    ) -> Self {
        Self { silent_since: Some(flight.started), flight, timeout, deadline, upload, timer: None }
    }

    /// Borrows `connection`'s timer, or gives it back. One that is still running spares setting another.
    pub(super) fn swap_timer(&mut self, connection: &mut Connection) {
        if let Connection::Http1(connection) = connection {
            std::mem::swap(&mut self.timer, &mut connection.timer);
        }
    }

    /// Notes that the server has sent something at `now`. A body that never pauses meets the deadline here.
    pub(super) fn heard(&mut self, now: Instant) -> Result<(), SendError> {
        self.silent_since = None;
        self.check(now)
    }

    fn check(&mut self, now: Instant) -> Result<(), SendError> {
        self.flight.renew(now);
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(SendError::new(Fault::Deadline, "the deadline passed before the reply was whole"));
        }
        match self.timeout.zip(self.silent_since) {
            Some((timeout, since)) if now >= after(since, timeout) => Err(SendError::new(
                Fault::Timeout,
                format!("the server sent next to nothing for {}", display(timeout)),
            )),
            _ => Ok(()),
        }
    }

    /// To be polled whenever the server is being waited for.
    pub(super) fn poll_alarm(&mut self, cx: &mut Context<'_>) -> Poll<SendError> {
        loop {
            if self.upload.as_ref().is_some_and(Progress::take) {
                self.silent_since = None;
            }
            let since = *self.silent_since.get_or_insert_with(Instant::now);
            let silence_ends = self.timeout.map(|timeout| after(since, timeout));
            let next =
                [silence_ends, self.deadline].into_iter().flatten().fold(self.flight.renew_at, Instant::min);
            self.timer.take_if(|timer| timer.deadline() > next);
            ready!(self.timer.get_or_insert_with(|| Box::pin(sleep_until(next))).as_mut().poll(cx));
            self.timer = None;
            if let Err(alarm) = self.check(Instant::now()) {
                return Poll::Ready(alarm);
            }
        }
    }

    pub(super) async fn watch<T>(
        &mut self,
        work: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, SendError> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending => self.poll_alarm(cx).map(Err),
            done => done,
        })
        .await
    }
}
