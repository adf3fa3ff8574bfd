//! TLS: whom to trust, what to present, and what a failed handshake means.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use http::Uri;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, crypto};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::connect::{ConnectError, bare_host};
use super::stream::Stream;
use super::verify::Verifier;
use crate::per_process::PerProcess;
use crate::settings::Settings;

/// Held weakly, so that a client built after the last one has gone reads renewed certificates.
static IN_USE: PerProcess<Mutex<Vec<Weak<Tls>>>> = PerProcess::new();

/// One way of speaking TLS. Its connectors share its certificates and its sessions to resume.
pub(super) struct Tls {
    recipe: Recipe,
    configs: OnceCell<Configs>,
}

#[derive(Clone, PartialEq)]
struct Recipe {
    /// Each file or folder, and the setting that named it. With none, the system's are trusted.
    authorities: Vec<(&'static str, PathBuf)>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    verify: bool,
    http2: bool,
}

struct Configs {
    origin: TlsConnector,
    proxy: TlsConnector,
}

#[derive(Clone, Copy)]
pub(super) enum Peer {
    Origin,
    Proxy,
}

impl Tls {
    pub(super) fn shared(settings: &Settings) -> Arc<Self> {
        let recipe = Recipe {
            authorities: match &settings.ca_bundle {
                Some(path) => vec![("ca_bundle", path.clone())],
                None => settings.network.authorities.clone(),
            },
            client_cert: settings.client_cert.clone(),
            client_key: settings.client_key.clone(),
            verify: settings.verify,
            http2: settings.http2,
        };
        let mut in_use = IN_USE.get_or_init(Mutex::default).lock();
        in_use.retain(|tls| tls.strong_count() > 0);
        let same = in_use.iter().filter_map(Weak::upgrade).find(|tls| tls.recipe == recipe);
        same.unwrap_or_else(|| {
            let fresh = Arc::new(Self { recipe, configs: OnceCell::new() });
            in_use.push(Arc::downgrade(&fresh));
            fresh
        })
    }

    pub(super) async fn handshake(
        &self,
        stream: Stream,
        address: &Uri,
        peer: Peer,
    ) -> Result<TlsStream<Stream>, ConnectError> {
        let load = || async {
            let recipe = self.recipe.clone();
            let loaded = tokio::task::spawn_blocking(move || recipe.load()).await;
            loaded.map_err(|error| ConnectError::passing(error.to_string()))?.map_err(ConnectError::permanent)
        };
        let configs = self.configs.get_or_try_init(load).await?;
        let name = ServerName::try_from(bare_host(address).to_owned())
            .map_err(|_| ConnectError::permanent("no certificate can have this host's name"))?;
        let connector = match peer {
            Peer::Origin => &configs.origin,
            Peer::Proxy => &configs.proxy,
        };
        connector.connect(name, stream).await.map_err(|error| {
            refusal(&error).unwrap_or_else(|| match tls_cause(&error) {
                Some(rustls::Error::InvalidMessage(_)) => ConnectError::permanent(
                    "the server did not answer in TLS; if it speaks plain HTTP, use http://",
                ),
                _ => ConnectError::passing(format!("the TLS handshake failed: {error}")),
            })
        })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc")]
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    crypto::ring::default_provider().into()
}

impl Recipe {
    fn load(&self) -> Result<Configs, String> {
        let provider = provider();
        let verifier = Verifier::new(self.verify.then(|| self.trusted()).transpose()?, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        // A proxy is asked in HTTP/1.1, and is not shown the certificate meant for the origin.
        let proxy = builder.clone().with_no_client_auth();
        let mut origin = match &self.client_cert {
            Some(certificate) => {
                let (chain, key) = identity(certificate, self.client_key.as_ref().unwrap_or(certificate))?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|error| format!("client_cert and its key cannot be used together: {error}"))?
            }
            None => builder.with_no_client_auth(),
        };
        origin.alpn_protocols =
            self.http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        Ok(Configs { origin: Arc::new(origin).into(), proxy: Arc::new(proxy).into() })
    }

    /// Every place named is trusted, since tools set these variables without knowing of each other.
    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut roots = Vec::new();
        if self.authorities.is_empty() {
            roots = rustls_native_certs::load_native_certs().certs;
        }
        let mut problems = Vec::new();
        for (index, (setting, path)) in self.authorities.iter().enumerate() {
            if self.authorities[..index].iter().any(|(_, earlier)| earlier == path) {
                continue;
            }
            let (file, folder) = if path.is_dir() { (None, Some(&**path)) } else { (Some(&**path), None) };
            let found = rustls_native_certs::load_certs_from_paths(file, folder);
            if found.certs.is_empty() {
                problems.push(match found.errors.first() {
                    Some(error) => format!("{setting}: {error}"),
                    None => format!("{setting}: {} holds no PEM certificate", path.display()),
                });
            }
            roots.extend(found.certs);
        }
        match (roots.is_empty(), problems.is_empty()) {
            (true, true) => {
                return Err("this system has no CA certificates: install some, or set ca_bundle".into());
            }
            (true, false) => return Err(problems.join("; ")),
            (false, false) => tracing::warn!("{}", problems.join("; ")),
            (false, true) => {}
        }
        Ok(roots)
    }
}

fn identity(
    certificate: &Path,
    key: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
    let read =
        |path: &Path| std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    // The PEM reader's errors can quote the file, which holds a key.
    let chain = CertificateDer::pem_slice_iter(&read(certificate)?)
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    if chain.is_empty() {
        return Err(format!("client_cert: {} holds no PEM certificate", certificate.display()));
    }
    let key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| format!("client_key: {} holds no unencrypted PEM private key", key.display()))?;
    Ok((chain, key))
}

fn tls_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // An `io::Error`'s `source` skips the error that it wraps.
    let cause = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    std::iter::successors(Some(error), cause).find_map(|error| error.downcast_ref())
}

/// The permanent failure, if `error` comes of one side refusing the other's certificate or ciphers.
///
/// Under TLS 1.3 a server refuses a client's certificate after the handshake, so the first read fails.
pub(crate) fn refusal(error: &(dyn Error + 'static)) -> Option<ConnectError> {
    use AlertDescription as Alert;
    let cause = tls_cause(error)?;
    let advice = match cause {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the server's certificate is not from a trusted authority; to trust a private CA, name its PEM file \
             in ca_bundle or SSL_CERT_FILE"
        }
        rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented => {
            "the server's certificate cannot be accepted"
        }
        rustls::Error::AlertReceived(Alert::CertificateRequired) => {
            "the server requires a client certificate; set client_cert"
        }
        rustls::Error::AlertReceived(
            Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError
            | Alert::AccessDenied,
        ) => "the server refused the client certificate; check client_cert",
        rustls::Error::PeerIncompatible(_)
        | rustls::Error::AlertReceived(
            Alert::HandshakeFailure
            | Alert::ProtocolVersion
            | Alert::InsufficientSecurity
            | Alert::UnrecognisedName,
        ) => "the server and this client could not agree on TLS 1.2 or 1.3",
        _ => return None,
    };
    Some(ConnectError::permanent(format!("{advice} ({cause})")))
}
