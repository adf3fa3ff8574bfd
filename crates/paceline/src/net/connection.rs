//! Writing one request to a connection of either version.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, InvalidUri};
use http::{Request, Response, StatusCode, Uri};

use super::http1::Http1;
use super::http2::StreamClaim;
use super::{Incoming, Pool};
use crate::address::Address;
use crate::{SendError, Upload};

/// A connection that could write a request this instant.
pub(crate) enum Connection {
    Http1(Box<Http1>),
    Http2(StreamClaim),
}

impl Connection {
    /// Addresses `request` to `url` in the form that this connection needs. hyper writes the URI as given.
    pub(crate) fn address(
        &self,
        pool: &Pool,
        url: &Address,
        request: &mut Request<Upload>,
    ) -> Result<(), InvalidUri> {
        let mut written = url.without_fragment();
        if let Self::Http1(connection) = self {
            let headers = request.headers_mut();
            // `entry` would grow a full map even if the header is there.
            if !headers.contains_key(HOST) {
                headers.insert(HOST, pool.host.clone());
            }
            match &connection.proxy {
                Some(proxy) => {
                    headers.extend(proxy.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)))
                }
                None => written = url.target(),
            }
        } else if let Some(host) = request.headers_mut().remove(HOST).filter(|host| *host != pool.host) {
            // RFC 9113 8.3.1: the caller's own `Host` is the authority, and must not stand beside another.
            let (host, target) = (Authority::try_from(host.as_bytes())?, url.target());
            *request.uri_mut() = format!("{}://{host}{target}", url.scheme()).parse()?;
            return Ok(());
        }
        *request.uri_mut() = Uri::from_maybe_shared(Bytes::copy_from_slice(written.as_bytes()))?;
        Ok(())
    }

    /// Writes `request` when first polled, and returns the head of its response.
    pub(crate) async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<hyper::body::Incoming>, SendError> {
        let response = match self {
            Self::Http1(connection) => connection.send(request).await?,
            Self::Http2(claim) => claim.send(request).await?,
        };
        // After a 421 the request must go on another connection (RFC 9110 15.5.20).
        if response.status() == StatusCode::MISDIRECTED_REQUEST {
            self.spoil();
        }
        Ok(response)
    }

    /// Keeps later requests off this connection.
    pub(crate) fn spoil(&mut self) {
        match self {
            Self::Http1(connection) => connection.is_spoilt = true,
            Self::Http2(claim) => claim.spoil(),
        }
    }

    /// Joins the body of this connection's response to it, so that it returns to `pool` at the body's end.
    pub(crate) fn carry(self, body: hyper::body::Incoming, pool: &Arc<Pool>) -> Incoming {
        let mut incoming = match self {
            Self::Http1(connection) => Incoming::Http1 { body, connection, pool: pool.clone() },
            Self::Http2(claim) => Incoming::Http2 { body, _claim: claim },
        };
        incoming.tidy();
        incoming
    }
}
