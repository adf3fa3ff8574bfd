//! A throwaway certificate authority, and a TLS acceptor whose certificate it signed.

use std::error::Error;
use std::fs;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

pub(super) const CA_FILE: &str = "ca.pem";
pub(super) const CLIENT_CERT_FILE: &str = "client-cert.pem";
pub(super) const CLIENT_KEY_FILE: &str = "client-key.pem";
pub(super) const CLIENT_IDENTITY_FILE: &str = "client.pem";
pub(crate) const SERVER_IDENTITY_FILE: &str = "server.pem";

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tls {
    pub(super) http2: bool,
    pub(super) client_certificate: bool,
}

impl Tls {
    /// Returns the acceptor, and a folder with the files that a client needs.
    pub(super) fn set_up(self) -> Result<(TlsAcceptor, TempDir), Failure> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Paceline mock authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let authority_key = KeyPair::generate()?;
        let authority = params.self_signed(&authority_key)?;
        let issuer = Issuer::new(params, authority_key);
        let (host, host_key) = issue(&issuer, ExtendedKeyUsagePurpose::ServerAuth)?;
        let (client, client_key) = issue(&issuer, ExtendedKeyUsagePurpose::ClientAuth)?;

        let folder = tempfile::tempdir()?;
        for (name, pem) in [
            (CA_FILE, authority.pem()),
            (SERVER_IDENTITY_FILE, host.pem() + &host_key.serialize_pem()),
            (CLIENT_CERT_FILE, client.pem()),
            (CLIENT_KEY_FILE, client_key.serialize_pem()),
            (CLIENT_IDENTITY_FILE, client.pem() + &client_key.serialize_pem()),
        ] {
            fs::write(folder.path().join(name), pem)?;
        }

        #[allow(deprecated, reason = "a loopback test needs no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = if self.client_certificate {
            let mut roots = RootCertStore::empty();
            roots.add(authority.der().clone())?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![host.der().clone()],
                PrivatePkcs8KeyDer::from(host_key.serialize_der()).into(),
            )?;
        config.alpn_protocols.extend(self.http2.then(|| b"h2".to_vec()));
        config.alpn_protocols.push(b"http/1.1".to_vec());
        Ok((Arc::new(config).into(), folder))
    }
}

fn issue(
    issuer: &Issuer<'_, KeyPair>,
    purpose: ExtendedKeyUsagePurpose,
) -> Result<(Certificate, KeyPair), Failure> {
    let mut params = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    params.distinguished_name.push(DnType::CommonName, "localhost");
    params.use_authority_key_identifier_extension = true;
    params.extended_key_usages.push(purpose);
    let key = KeyPair::generate()?;
    Ok((params.signed_by(&key, issuer)?, key))
}
