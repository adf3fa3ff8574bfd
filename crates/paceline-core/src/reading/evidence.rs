//! One response, with what has been worked out about it so far.

use std::time::SystemTime;

use super::Reply;
use super::body::Body;
use super::time::ServerClock;

pub(super) struct Evidence<'a> {
    pub(super) reply: Reply<'a>,
    pub(super) body: Body<'a>,
    pub(super) clock: ServerClock<'a>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(reply: &Reply<'a>, now: &'a dyn Fn() -> SystemTime) -> Self {
        Self { reply: *reply, body: Body::new(reply.body), clock: ServerClock::new(reply.headers, now) }
    }
}
