//! The time on a Redis server, told from this machine's own clock between round trips.

use std::time::Duration;

use paceline_core::Moment;

use crate::store::{Clock, clock};

/// Two clocks drift a few milliseconds apart in this long, and must then be compared again.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// A correction this large is no drift: the clock was stepped, or it is another server's.
const STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct ServerClock {
    /// The same instant on the two clocks.
    local: Moment,
    server: Moment,
    /// About the shortest round trip of late.
    trip: Option<Duration>,
}

impl ServerClock {
    /// Until the server has been heard from, our own wall clock is the best guess.
    pub(super) fn new() -> Self {
        Self { local: Clock::System.now(), server: clock::wall(), trip: None }
    }

    pub(super) fn is_known(&self) -> bool {
        self.trip.is_some()
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.is_known() && Clock::System.now() < self.local + TRUSTED_FOR
    }

    pub(super) fn trip(&self) -> Duration {
        self.trip.unwrap_or_default()
    }

    pub(super) fn at(&self, local: Moment) -> Moment {
        local.rebased(self.local, self.server)
    }

    pub(super) fn now(&self) -> Moment {
        self.at(Clock::System.now())
    }

    pub(super) fn local(&self, server: Moment) -> Moment {
        server.rebased(self.server, self.local)
    }

    /// Takes in that the server's clock read `time` between `sent` and `received`, and says whether it had
    /// been stepped. A slow reply says little, so the estimate moves only as far as it must.
    pub(super) fn observe(&mut self, sent: Moment, time: Moment, received: Moment) -> bool {
        let (trip, expected) = (received.since(sent), self.at(received));
        let server = if self.is_known() { expected.clamp(time, time + trip) } else { time };
        let shortest = self.trip.map_or(trip, |known| trip.min(known + known / 16));
        *self = Self { local: received, server, trip: Some(shortest) };
        server.since(expected).max(expected.since(server)) > STEP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reply_does_not_move_the_clock_but_a_step_does() {
        let ms = |ms: u64| Moment::from_nanos(ms * 1_000_000);
        let mut clock = ServerClock::new();
        clock.observe(ms(1000), ms(31_000), ms(1001));
        assert!(!clock.observe(ms(2000), ms(32_000), ms(2500)));
        assert_eq!((clock.at(ms(3001)), clock.local(ms(33_000))), (ms(33_000), ms(3001)));
        assert!(clock.trip() < Duration::from_millis(2));
        assert!(clock.observe(ms(4000), ms(94_000), ms(4001)));
        assert_eq!(clock.at(ms(4001)), ms(94_000));
    }
}
