//! Undoes a response's `Content-Encoding`, a frame at a time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use async_compression::tokio::bufread::{
    BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use bytes::Bytes;
use futures_util::stream::{self, Stream, TryStreamExt};
use http::header::{CONTENT_ENCODING, HeaderMap, HeaderValue};
use http_body::{Body, Frame};
use http_body_util::{BodyDataStream, BodyExt, Full, Limited, StreamBody};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

/// Every coding that [`decoder`] undoes.
pub(crate) const ACCEPT_ENCODING: HeaderValue = HeaderValue::from_static("gzip, deflate, br, zstd");

/// However well the data was compressed, no frame is larger, so a cap on the total is met in time.
const LARGEST_FRAME: usize = 32 * 1024;

/// Each layer costs a decoder's memory, and no honest server uses more than two.
const MOST_CODINGS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// A body's codings, in the order in which they were applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Codings([Option<Coding>; MOST_CODINGS]);

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError<E> {
    /// The encoded body did not arrive whole.
    #[error(transparent)]
    Transport(E),
    /// What arrived is not what its `Content-Encoding` says.
    #[error("the compressed body is corrupt: {0}")]
    Corrupt(io::Error),
}

/// `None` if the body is to be left as it is: it has no coding, or one that we cannot undo.
pub(crate) fn codings(headers: &HeaderMap) -> Option<Codings> {
    let mut found = [None; MOST_CODINGS];
    let mut slots = found.iter_mut();
    for name in
        headers.get_all(CONTENT_ENCODING).iter().flat_map(|list| list.as_bytes().split(|b| *b == b','))
    {
        let is = |known: &str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
        let coding = match () {
            () if is("gzip") || is("x-gzip") => Coding::Gzip,
            () if is("deflate") => Coding::Deflate,
            () if is("br") => Coding::Brotli,
            () if is("zstd") => Coding::Zstd,
            () if is("identity") || is("") => continue,
            () => return None,
        };
        *slots.next()? = Some(coding);
    }
    found[0].map(|_| Codings(found))
}

/// `body` decoded, unless it is corrupt or comes to more than `most` bytes.
pub(crate) async fn copy(body: Bytes, codings: Codings, most: usize) -> Option<Bytes> {
    Some(Limited::new(decoder(Full::new(body), codings), most).collect().await.ok()?.to_bytes())
}

type Chunks = Pin<Box<dyn Stream<Item = io::Result<Bytes>> + Send>>;
type Input = StreamReader<Chunks, Bytes>;

/// The decoded body. It ends only once `body` has, so the connection can then be used again.
pub(crate) fn decoder<B>(
    body: B,
    codings: Codings,
) -> impl Body<Data = Bytes, Error = DecodeError<B::Error>> + Send + Unpin
where
    B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    // Decoders pass on only `io::Error`s, so the transport's own error goes around them.
    let failure = Arc::new(Mutex::new(None));
    let set_aside = Arc::clone(&failure);
    let encoded: Chunks = Box::pin(BodyDataStream::new(body).map_err(move |error| {
        *set_aside.lock() = Some(error);
        io::ErrorKind::ConnectionAborted.into()
    }));
    let decoded = codings.0.into_iter().flatten().rev().fold(encoded, undo);
    StreamBody::new(decoded.map_ok(Frame::data).map_err(move |error| {
        failure.lock().take().map_or(DecodeError::Corrupt(error), DecodeError::Transport)
    }))
}

fn undo(encoded: Chunks, coding: Coding) -> Chunks {
    Box::pin(stream::try_unfold(Progress::Start(StreamReader::new(encoded)), move |progress| {
        progress.next(coding)
    }))
}

enum Progress {
    Start(Input),
    /// The buffer is reused, and each frame copied out, so that a small body holds little memory.
    Within(Box<dyn Member>, Vec<u8>),
    /// After a member. A gzip or zstd body may hold another.
    After(Input),
}

impl Progress {
    async fn next(mut self, coding: Coding) -> io::Result<Option<(Bytes, Self)>> {
        loop {
            // Much work can come of little input: let timeouts and other requests run.
            tokio::task::coop::consume_budget().await;
            self = match self {
                Self::Start(mut input) => match input.fill_buf().await?.first().copied() {
                    Some(first) => {
                        Self::Within(open(input, coding, first), Vec::with_capacity(LARGEST_FRAME))
                    }
                    None => return Ok(None),
                },
                Self::Within(mut member, mut buffer) => {
                    buffer.clear();
                    if member.read_buf(&mut buffer).await? > 0 {
                        return Ok(Some((Bytes::copy_from_slice(&buffer), Self::Within(member, buffer))));
                    }
                    Self::After(member.into_input())
                }
                Self::After(mut input) => {
                    let rest = input.fill_buf().await?;
                    // Some servers pad the body, or end it with a stray newline.
                    let padding =
                        rest.iter().take_while(|byte| **byte == 0 || byte.is_ascii_whitespace()).count();
                    if padding > 0 {
                        input.consume(padding);
                        Self::After(input)
                    } else if rest.is_empty() {
                        return Ok(None);
                    } else if matches!(coding, Coding::Gzip | Coding::Zstd) {
                        Self::Start(input)
                    } else {
                        return Err(io::Error::other("there is more data after its end"));
                    }
                }
            };
        }
    }
}

/// A decoder of one compressed stream.
trait Member: AsyncRead + Send + Unpin {
    fn into_input(self: Box<Self>) -> Input;
}

macro_rules! members {
    ($($decoder:ident),+) => {$(
        impl Member for $decoder<Input> {
            fn into_input(self: Box<Self>) -> Input {
                self.into_inner()
            }
        }
    )+};
}

members!(GzipDecoder, ZlibDecoder, DeflateDecoder, BrotliDecoder, ZstdDecoder);

fn open(input: Input, coding: Coding, first_byte: u8) -> Box<dyn Member> {
    match coding {
        Coding::Gzip => Box::new(GzipDecoder::new(input)),
        // RFC 9110, 8.4.1.2: `deflate` is zlib, whose first byte names method 8, but some servers send it bare.
        Coding::Deflate if first_byte & 0x0f == 8 => Box::new(ZlibDecoder::new(input)),
        Coding::Deflate => Box::new(DeflateDecoder::new(input)),
        Coding::Brotli => Box::new(BrotliDecoder::new(input)),
        Coding::Zstd => Box::new(ZstdDecoder::new(input)),
    }
}

#[cfg(test)]
mod tests {
    use async_compression::Level;
    use async_compression::tokio::bufread::{
        BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder,
    };
    use futures_util::StreamExt;
    use http_body_util::BodyExt;

    use super::*;

    /// What the header calls each format, and what `encode` does.
    const FORMATS: [(&str, &str); 5] =
        [("gzip", "gzip"), ("deflate", "zlib"), ("deflate", "bare"), ("br", "br"), ("zstd", "zstd")];

    async fn encode(format: &str, plain: &[u8]) -> Vec<u8> {
        let mut encoder: Box<dyn AsyncRead + Unpin> = match format {
            "gzip" => Box::new(GzipEncoder::new(plain)),
            "zlib" => Box::new(ZlibEncoder::new(plain)),
            "bare" => Box::new(DeflateEncoder::new(plain)),
            "br" => Box::new(BrotliEncoder::with_quality(plain, Level::Precise(2))),
            _ => Box::new(ZstdEncoder::new(plain)),
        };
        let mut encoded = Vec::new();
        encoder.read_to_end(&mut encoded).await.unwrap();
        encoded
    }

    fn named(lines: &[&'static str]) -> Option<Codings> {
        codings(&lines.iter().map(|line| (CONTENT_ENCODING, HeaderValue::from_static(line))).collect())
    }

    /// Feeds `encoded` in pieces of `size`, and then `failure` if there is one.
    async fn decode(
        header: &'static str,
        encoded: &[u8],
        size: usize,
        failure: Option<&'static str>,
    ) -> Result<Vec<u8>, DecodeError<&'static str>> {
        let pieces: Vec<_> =
            encoded.chunks(size).flat_map(|piece| [Bytes::copy_from_slice(piece), Bytes::new()]).collect();
        let frames =
            stream::iter(pieces).map(|piece| Ok(Frame::data(piece))).chain(stream::iter(failure.map(Err)));
        let mut body = decoder(StreamBody::new(frames), named(&[header]).unwrap());
        let mut plain = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap();
            assert!(data.len() <= LARGEST_FRAME);
            plain.extend(data);
        }
        Ok(plain)
    }

    #[test]
    fn a_body_is_decoded_only_if_every_coding_is_known() {
        for lines in [&[][..], &["identity"], &[""], &["gzip", "compress"], &["br,br,br,br,br"]] {
            assert_eq!(named(lines), None, "{lines:?}");
        }
        assert_eq!(named(&[" X-GZIP ,identity", "Br"]), named(&["gzip, br"]));
    }

    #[tokio::test]
    async fn each_format_is_undone_in_small_frames_however_it_arrives() {
        let plain = b"aspirin, caffeine, ".repeat(20_000);
        for (header, format) in FORMATS {
            let encoded = encode(format, &plain).await;
            for size in [1, 7, usize::MAX] {
                assert!(decode(header, &encoded, size, None).await.unwrap() == plain, "{format} by {size}");
            }
            assert_eq!(decode(header, b"", 1, None).await.unwrap(), b"");
        }
    }

    #[tokio::test]
    async fn layers_members_and_padding_are_all_read() {
        let layered = encode("br", &encode("gzip", b"inner").await).await;
        assert_eq!(decode("gzip, br", &layered, 3, None).await.unwrap(), b"inner");
        for format in ["gzip", "zstd"] {
            let members =
                [encode(format, b"one").await, encode(format, b"").await, encode(format, b"two").await];
            let padded = [&members.concat(), &b"\r\n\0"[..]].concat();
            for size in [1, usize::MAX] {
                assert_eq!(decode(format, &padded, size, None).await.unwrap(), b"onetwo");
            }
        }
    }

    #[tokio::test]
    async fn a_broken_transport_is_told_from_corrupt_data_at_every_byte() {
        for (header, format) in FORMATS {
            let encoded = encode(format, b"the quick brown fox, the quick brown dog").await;
            for length in 0..=encoded.len() {
                let broken = decode(header, &encoded[..length], 5, Some("reset")).await;
                assert!(
                    matches!(broken, Err(DecodeError::Transport("reset"))),
                    "{format} {length}: {broken:?}"
                );
            }
            let extended = [&encoded, &b"junk that follows"[..]].concat();
            for corrupt in (1..encoded.len()).map(|length| &encoded[..length]).chain([&*extended]) {
                let result = decode(header, corrupt, 5, None).await;
                assert!(
                    matches!(result, Err(DecodeError::Corrupt(_))),
                    "{format} {}: {result:?}",
                    corrupt.len()
                );
            }
        }
    }
}
