//! Request bodies, and whether they can be sent twice.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::{BoxError, Fault, SendError};

/// Bodies are handed over in pieces of this size, so that a slow upload shows progress.
const PIECE: usize = 256 * 1024;

type Frames = UnsyncBoxBody<Bytes, BoxError>;

/// A request's body. Bytes and files are sent again on a retry; a stream only if none of it was read.
#[derive(Clone)]
pub struct Body(Content);

#[derive(Clone)]
enum Content {
    Bytes(Bytes),
    File(Arc<PathBuf>),
    Once { frames: Arc<Mutex<Option<Frames>>>, length: Option<u64> },
}

impl Body {
    /// The most bytes of a request that the adapters and the proxy keep in memory for a retry.
    pub const SMALL: u64 = 1 << 20;

    /// The file at `path`, read afresh for each attempt.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Content::File(Arc::new(path.into())))
    }

    /// The chunks of `stream`. With a `Content-Length` header, a stream of any other length is an error.
    pub fn stream<B: Into<Bytes>, E: Into<BoxError>>(
        stream: impl Stream<Item = Result<B, E>> + Send + 'static,
    ) -> Self {
        Self::wrap(StreamBody::new(stream.map_ok(|chunk| Frame::data(chunk.into()))))
    }

    /// Another library's body, as a stream.
    pub fn wrap(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        let length = body.size_hint().exact();
        let frames = Arc::new(Mutex::new(Some(body.map_err(Into::into).boxed_unsync())));
        Self(Content::Once { frames, length })
    }

    pub(crate) fn as_bytes(&self) -> Option<&Bytes> {
        if let Content::Bytes(bytes) = &self.0 { Some(bytes) } else { None }
    }

    pub(crate) fn can_be_sent(&self) -> bool {
        !matches!(&self.0, Content::Once { frames, .. } if frames.lock().is_none())
    }

    /// Finds a missing file before any budget is spent on it.
    pub(crate) fn check(&self) -> io::Result<()> {
        if let Content::File(_) = &self.0 { self.open().map(drop) } else { Ok(()) }
    }

    /// The body for one attempt.
    pub(crate) fn open(&self) -> io::Result<Upload> {
        let (source, length) = match &self.0 {
            Content::Bytes(bytes) => (Source::Bytes(bytes.clone()), Some(bytes.len() as u64)),
            Content::Once { frames, length } => {
                (Source::Untouched { frames: frames.clone(), stated: None }, *length)
            }
            Content::File(path) => {
                let naming =
                    |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
                let metadata = std::fs::metadata(&**path).map_err(naming)?;
                if !metadata.is_file() {
                    return Err(naming(io::Error::other("not a regular file")));
                }
                let file = tokio::fs::File::from_std(std::fs::File::open(&**path).map_err(naming)?);
                let chunks = ReaderStream::with_capacity(file.take(metadata.len()), PIECE);
                let frames = StreamBody::new(chunks.map_ok(Frame::data).map_err(BoxError::from));
                (Source::Frames(frames.boxed_unsync()), Some(metadata.len()))
            }
        };
        let is_small = matches!(&source, Source::Bytes(bytes) if bytes.len() <= PIECE);
        Ok(Upload { source, length, progress: (!is_small).then(Progress::default) })
    }
}

impl Default for Body {
    fn default() -> Self {
        Bytes::new().into()
    }
}

macro_rules! from_bytes {
    ($($type:ty),+) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Self {
                Self(Content::Bytes(bytes.into()))
            }
        }
    )+};
}

from_bytes!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// How an upload is going, for those who have handed it to hyper.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Signs>);

#[derive(Default)]
struct Signs {
    has_moved: AtomicBool,
    is_over: AtomicBool,
    failure: OnceLock<UploadError>,
}

impl Progress {
    /// Whether it has moved since this was last asked.
    pub(crate) fn take(&self) -> bool {
        self.0.has_moved.swap(false, Ordering::Relaxed)
    }

    /// Whether hyper has taken all that it is going to.
    pub(crate) fn is_over(&self) -> bool {
        self.0.is_over.load(Ordering::Relaxed)
    }

    /// The body's own failure, which hyper passes on neither over HTTP/2 nor after a response.
    pub(crate) fn failure(&self) -> Option<SendError> {
        self.0.failure.get().map(|error| SendError::new(Fault::Upload, error.clone()))
    }
}

/// A [`Body`] on its way out in one attempt.
pub struct Upload {
    source: Source,
    length: Option<u64>,
    pub(crate) progress: Option<Progress>,
}

enum Source {
    Bytes(Bytes),
    /// Left where the next attempt can find it until the first read.
    Untouched {
        frames: Arc<Mutex<Option<Frames>>>,
        stated: Option<u64>,
    },
    Frames(Frames),
}

impl Upload {
    /// What is left to send, if it is all in memory.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        if let Source::Bytes(bytes) = &self.source { Some(bytes) } else { None }
    }

    /// Makes a stream of unknown length fail unless it is `length` bytes long.
    pub(crate) fn hold_to(&mut self, length: u64) {
        if let Source::Untouched { stated, .. } = &mut self.source {
            *stated = Some(length);
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(progress) = &self.progress {
            progress.0.is_over.store(true, Ordering::Relaxed);
        }
    }
}

/// The last piece is kept back until the stream has ended, so the server never sees a cut body as whole.
fn exactly(frames: Frames, length: u64) -> Frames {
    async fn next(frames: &mut Frames) -> Result<Option<Bytes>, BoxError> {
        while let Some(frame) = frames.frame().await {
            if let Some(piece) = frame?.into_data().ok().filter(|piece| !piece.is_empty()) {
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }
    let wrong = move |way| format!("it is {way} than its Content-Length of {length} bytes");
    let pieces = stream::try_unfold((frames, length), move |(mut frames, left)| async move {
        if left == 0 {
            return Ok::<_, BoxError>(None);
        }
        let piece = next(&mut frames).await?.ok_or_else(|| wrong("shorter"))?;
        let left = left.checked_sub(piece.len() as u64).ok_or_else(|| wrong("longer"))?;
        if left == 0 && next(&mut frames).await?.is_some() {
            return Err(wrong("longer").into());
        }
        Ok(Some((Frame::data(piece), (frames, left))))
    });
    StreamBody::new(pieces).boxed_unsync()
}

/// Marks a failure of the caller's own body among the connection's errors.
#[derive(Clone, Debug)]
pub struct UploadError(Arc<BoxError>);

impl fmt::Display for UploadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request's body could not be read")
    }
}

impl std::error::Error for UploadError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.0)
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let frame = match &mut self.source {
            Source::Bytes(bytes) => {
                (!bytes.is_empty()).then(|| Ok(Frame::data(bytes.split_to(bytes.len().min(PIECE)))))
            }
            Source::Frames(frames) => ready!(Pin::new(frames).poll_frame(cx)),
            Source::Untouched { frames, stated } => {
                let taken = frames.lock().take();
                if let Some(frames) = taken {
                    self.source = Source::Frames(stated.take().into_iter().fold(frames, exactly));
                    return self.poll_frame(cx);
                }
                Some(Err("its stream has already been read".into()))
            }
        };
        let frame = frame.map(|frame| frame.map_err(|error| UploadError(Arc::new(error))));
        if let Some(Progress(signs)) = &self.progress {
            signs.has_moved.store(true, Ordering::Relaxed);
            if let Some(Err(error)) = &frame {
                signs.failure.get_or_init(|| error.clone());
            }
        }
        let sent = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.length = self.length.map(|length| length.saturating_sub(sent as u64));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.length == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
