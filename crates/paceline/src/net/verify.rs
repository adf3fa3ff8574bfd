//! Judges a server's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// rustls's own check, but a server may also present the very certificate that is trusted, as OpenSSL allows.
/// Whatever is trusted, the server must hold its certificate's key.
#[derive(Debug)]
pub(super) struct Verifier {
    trust: Option<(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// With `None`, which is `verify = false`, any certificate will do.
    pub(super) fn new(
        trusted: Option<Vec<CertificateDer<'static>>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let with_chains = |trusted: Vec<CertificateDer<'static>>| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().map(|certificate| certificate.as_ref().into()));
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            chains.map(|chains| (chains, trusted)).map_err(|_| "none of the CA certificates can be read")
        };
        Ok(Self {
            trust: trusted.map(with_chains).transpose()?,
            algorithms: provider.signature_verification_algorithms,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((chains, trusted)) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let fault = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(fault)) => fault,
            other => return other,
        };
        // `openssl req -x509` marks what it makes as a CA. webpki objects to that only once the dates are right.
        let is_marked_ca = matches!(&fault, CertificateError::Other(other)
            if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)));
        if is_marked_ca && trusted.iter().any(|known| known.as_ref() == certificate.as_ref()) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        // A trusted authority that merely has the issuer's name is no better known than none.
        let is_namesake = matches!(
            fault,
            CertificateError::BadSignature
                | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
        );
        Err(if is_marked_ca || is_namesake { CertificateError::UnknownIssuer } else { fault }.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(years: std::ops::Range<i32>) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) =
            (date_time_ymd(years.start, 1, 1), date_time_ymd(years.end, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn a_self_signed_certificate_must_be_the_trusted_one_in_date_and_for_the_host() {
        let [good, expired, early, stranger] =
            [2000..3000, 2000..2001, 2999..3000, 2000..3000].map(self_signed);
        let trusted = vec![good.clone(), expired.clone(), early.clone()];
        let verifier = Verifier::new(Some(trusted), &crate::net::tls::provider()).unwrap();
        for (certificate, host, outcome) in [
            (&good, "localhost", "Ok("),
            (&good, "other.test", "NotValidForName"),
            (&expired, "localhost", "Expired"),
            (&early, "localhost", "NotValidYet"),
            (&stranger, "localhost", "UnknownIssuer"),
        ] {
            let name = ServerName::try_from(host).unwrap();
            let judged =
                format!("{:?}", verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now()));
            assert!(judged.contains(outcome), "{judged}");
        }
    }
}
