//! A reply's body, sent whole, dripped or broken off.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::Answer;
use super::answer::Fault;
use super::exchange::OpenRequest;

/// hyper drops what it has buffered when a body fails, so the first half is given time to leave.
const BEFORE_A_CUT: Duration = Duration::from_millis(20);

pub(super) struct AnswerBody {
    pieces: VecDeque<Bytes>,
    gap: Duration,
    pause: Option<Pin<Box<Sleep>>>,
    /// What the head promised and has not been sent, unless the body is chunked.
    promised: Option<u64>,
    /// What follows the pieces, if not a proper end.
    fault: Option<Fault>,
    _open: OpenRequest,
}

impl AnswerBody {
    pub(super) fn new(answer: Answer, open: OpenRequest) -> Self {
        let mut pieces = answer.pieces;
        let length: usize = pieces.iter().map(Bytes::len).sum();
        let fault = answer.fault.filter(|fault| matches!(fault, Fault::CutBody | Fault::StallBody));
        if fault.is_some() {
            let mut room = length / 2;
            for piece in &mut pieces {
                piece.truncate(room);
                room -= piece.len();
            }
        }
        pieces.retain(|piece| !piece.is_empty());
        // A broken body must leave something owing, even when the answer had none.
        let promised = (!answer.chunked).then_some(length.max(usize::from(fault.is_some())) as u64);
        let pause = (pieces.is_empty() && fault.is_some()).then(|| Box::pin(sleep(BEFORE_A_CUT)));
        Self { pieces: pieces.into(), gap: answer.gap, pause, promised, fault, _open: open }
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
        }
        let Some(piece) = self.pieces.pop_front() else {
            return match self.fault {
                None => Poll::Ready(None),
                Some(Fault::CutBody) => Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into()))),
                Some(_) => Poll::Pending,
            };
        };
        let pause = match (self.pieces.is_empty(), self.fault) {
            (false, _) => self.gap,
            (true, Some(_)) => BEFORE_A_CUT,
            (true, None) => Duration::ZERO,
        };
        self.pause = (!pause.is_zero()).then(|| Box::pin(sleep(pause)));
        self.promised = self.promised.map(|owed| owed - piece.len() as u64);
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.promised == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.promised.map(SizeHint::with_exact).unwrap_or_default()
    }
}
