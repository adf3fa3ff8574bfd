//! A caller's body: kept whole if it is small, so that it can be sent again.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use paceline::{Body, BoxError};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::refusal::Refusal;

/// Memory for the bodies of all open requests. Once it is taken, further bodies wait in their sockets.
const MOST_KEPT: usize = 256 << 20;

pub(super) struct Uploads {
    room: Semaphore,
}

impl Uploads {
    pub(super) fn new() -> Self {
        Self { room: Semaphore::new(MOST_KEPT) }
    }

    /// The body, and the memory to give back once its request has ended.
    pub(super) async fn receive(
        &self,
        patience: Duration,
        body: Incoming,
    ) -> Result<(Body, Option<SemaphorePermit<'_>>), Refusal> {
        let most = body.size_hint().exact().unwrap_or(Body::SMALL);
        let room = (most <= Body::SMALL).then(|| self.room.try_acquire_many(most as u32).ok()).flatten();
        let Some(mut room) = room else { return Ok((streamed(Bytes::new(), body, patience), None)) };
        let (body, kept) = timeout(patience, gather(body, patience))
            .await
            .map_err(|_| {
                Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the request's body came too slowly")
            })?
            .map_err(|_| Refusal::invalid("the request's body is malformed or cut short"))?;
        Ok((body, room.split(kept.min(most as usize))))
    }
}

/// Reads until the body ends or proves large. Gives all of it, and how many bytes are in memory.
async fn gather(mut body: Incoming, patience: Duration) -> hyper::Result<(Body, usize)> {
    let expected = body.size_hint().exact();
    let mut start = BytesMut::new();
    while start.len() as u64 <= Body::SMALL {
        let Some(frame) = body.frame().await.transpose()? else {
            let length = start.len();
            return Ok((start.freeze().into(), length));
        };
        // Trailers may be dropped when a body is no longer chunked (RFC 9112 7.1.2).
        let data: Bytes = frame.into_data().unwrap_or_default();
        if expected == Some(data.len() as u64) {
            let length = data.len();
            return Ok((data.into(), length));
        }
        start.reserve((expected.unwrap_or(0) as usize).saturating_sub(start.len()));
        start.extend_from_slice(&data);
    }
    let length = start.len();
    Ok((streamed(start.freeze(), body, patience), length))
}

/// `start` and then `rest`, as a body that fails if the caller goes silent. It holds a place in flight.
fn streamed(start: Bytes, rest: Incoming, patience: Duration) -> Body {
    let rest = stream::try_unfold(rest, move |mut rest| async move {
        let frame = timeout(patience, rest.frame()).await.map_err(|_| "the caller has stopped sending")?;
        Ok::<_, BoxError>(frame.transpose()?.map(|frame| (frame, rest)))
    });
    let start = (!start.is_empty()).then(|| Ok(Frame::data(start)));
    Body::wrap(StreamBody::new(stream::iter(start).chain(rest)))
}
