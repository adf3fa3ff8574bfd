//! Several limits in front of one service.

use std::time::Duration;

use crate::{Limit, Standing};

/// Admits a request only if every one of its limits has room.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    limits: Vec<Limit>,
}

/// What a [`Gate`] made of one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ruling {
    /// Some limit had no room.
    pub refused: bool,
    /// The limit with least left, once the request has been counted.
    pub standing: Option<Standing>,
}

impl Gate {
    /// Adds a limit.
    pub fn with(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Judges and counts a request that arrives at `now`.
    pub fn arrive(&mut self, now: Duration) -> Ruling {
        let refused = self.limits.iter_mut().any(|limit| limit.standing(now).remaining == 0);
        for limit in self.limits.iter_mut().filter(|limit| !refused || limit.counts_refusals()) {
            limit.take(now);
        }
        Ruling { refused, standing: self.standing(now) }
    }

    /// The limit with least left at `now`, if there is any limit.
    pub fn standing(&mut self, now: Duration) -> Option<Standing> {
        let standings = self.limits.iter_mut().map(|limit| limit.standing(now));
        standings.min_by_key(|it| (it.remaining, std::cmp::Reverse(it.more_in)))
    }
}
