//! Opens a connection to an origin: TCP, any proxy, then TLS.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use paceline_core::duration;
use tower_service::Service;

use super::proxy::{Proxies, Proxy};
use super::stream::Stream;
use super::tls::{Peer, Tls};
use crate::settings::{Settings, SettingsError};

/// RFC 8305's delay before the next address is tried beside the first.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

/// Short enough to keep a NAT's entry alive through a long hold.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Opens connections as the settings say. Certificates are loaded for the first one that needs them.
#[derive(Clone)]
pub(crate) struct Connector {
    tcp: HttpConnector,
    tls: Arc<Tls>,
    proxies: Proxies,
    timeout: Option<Duration>,
}

/// A connection on which a request can be written at once.
pub(crate) struct Connected {
    pub(crate) stream: Stream,
    /// Whether the TLS handshake chose HTTP/2.
    pub(crate) http2: bool,
    /// Set for plain HTTP through a proxy, where a request names its whole URL.
    pub(crate) forward_proxy: Option<ForwardProxy>,
}

#[derive(Clone, Debug)]
pub(crate) struct ForwardProxy {
    /// The `Proxy-Authorization` of each request.
    pub(crate) authorization: Option<HeaderValue>,
}

impl Connector {
    pub(crate) fn new(settings: &Settings) -> Result<Self, SettingsError> {
        settings.check()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connection_attempt_delay(Some(NEXT_ADDRESS_AFTER));
        Ok(Self {
            tcp,
            tls: Tls::shared(settings),
            proxies: Proxies::new(settings)?,
            timeout: settings.connect_timeout,
        })
    }

    pub(crate) async fn connect(&self, origin: &Uri) -> Result<Connected, ConnectError> {
        // Boxed, so that the handshakes' state does not swell the future of every request.
        let opening = Box::pin(self.open(origin));
        let Some(limit) = self.timeout else { return opening.await };
        tokio::time::timeout(limit, opening).await.unwrap_or_else(|_| {
            let message = format!("no connection after {} (connect_timeout)", duration::display(limit));
            Err(ConnectError { kind: Kind::Timeout, message })
        })
    }

    async fn open(&self, origin: &Uri) -> Result<Connected, ConnectError> {
        let secure = origin.scheme() == Some(&Scheme::HTTPS);
        let (stream, forward_proxy) = match self.proxies.for_origin(origin) {
            None => (self.dial(origin).await?, None),
            Some(proxy) => self.through(&proxy, origin, secure).await.map_err(|error| ConnectError {
                message: format!("through the proxy {proxy}: {}", error.message),
                ..error
            })?,
        };
        if !secure {
            return Ok(Connected { stream, http2: false, forward_proxy });
        }
        let stream = self.tls.handshake(stream, origin, Peer::Origin).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Connected { stream: Stream::tls(stream), http2, forward_proxy })
    }

    async fn through(
        &self,
        proxy: &Proxy,
        origin: &Uri,
        secure: bool,
    ) -> Result<(Stream, Option<ForwardProxy>), ConnectError> {
        let address = proxy.address();
        let mut stream = self.dial(&address).await?;
        if address.scheme() == Some(&Scheme::HTTPS) {
            stream = Stream::tls(self.tls.handshake(stream, &address, Peer::Proxy).await?);
        }
        if proxy.is_socks() {
            Ok((proxy.socks(stream, origin).await?, None))
        } else if secure {
            Ok((proxy.tunnel(stream, origin).await?, None))
        } else {
            Ok((stream, Some(ForwardProxy { authorization: proxy.authorization() })))
        }
    }

    async fn dial(&self, address: &Uri) -> Result<Stream, ConnectError> {
        match self.tcp.clone().call(address.clone()).await {
            Ok(stream) => Ok(Stream::Tcp(stream.into_inner())),
            Err(error) => Err(ConnectError::passing(describe(&error))),
        }
    }
}

/// A URI's host, without the brackets of an IPv6 address.
pub(super) fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// An error and its causes, on one line.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Why there is no connection. No request was written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ConnectError {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Timeout,
    Passing,
    Permanent,
}

impl ConnectError {
    pub(super) fn passing(message: impl Into<String>) -> Self {
        Self { kind: Kind::Passing, message: message.into() }
    }

    pub(super) fn permanent(message: impl Into<String>) -> Self {
        Self { kind: Kind::Permanent, message: message.into() }
    }

    pub(crate) fn is_timeout(&self) -> bool {
        self.kind == Kind::Timeout
    }

    /// Whether trying again cannot help, as with a bad certificate or a proxy's refusal.
    pub(crate) fn is_permanent(&self) -> bool {
        self.kind == Kind::Permanent
    }
}

#[cfg(test)]
mod tests {
    use paceline_mock::Server;
    use rustls::HandshakeKind;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn connectors_with_the_same_settings_resume_each_others_sessions() {
        let server = Server::builder().tls().start();
        let settings = Settings { ca_bundle: Some(server.ca_file()), ..Settings::default() };
        let mut kinds = Vec::new();
        for connector in &[Connector::new(&settings).unwrap(), Connector::new(&settings).unwrap()] {
            let mut stream = connector.connect(&server.url("/").parse().unwrap()).await.unwrap().stream;
            // Tickets come ahead of the first reply.
            stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
            stream.read_u8().await.unwrap();
            let Stream::Tls(stream, _) = stream else { panic!("no TLS") };
            kinds.extend(stream.get_ref().1.handshake_kind());
        }
        assert_eq!(kinds, [HandshakeKind::Full, HandshakeKind::Resumed]);
    }
}
