//! A frontend's TLS. Frontends that share a handshake may trust different CAs, so the handshake proves
//! only that the caller holds its certificate's key, and each frontend then judges the chain.

use std::sync::Arc;

use nodeboot_proxy::{certificates, provider, server_config};
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::{
        NoClientAuth, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use crate::{Fault, Frontend, Protocol};

pub struct Credentials {
    pub silent: Arc<ServerConfig>,
    /// Asks for a client certificate, which makes browsers prompt.
    pub asking: Arc<ServerConfig>,
    pub clients: Option<Arc<dyn ClientCertVerifier>>,
}

impl Credentials {
    pub fn of(frontend: &Frontend) -> Result<Option<Self>, Fault> {
        let Some(tls) = frontend.tls() else { return Ok(None) };
        let config = |clients| {
            server_config(&tls.certificate, clients, frontend.protocol == Protocol::Http)
                .map_err(|cause| Fault::BadCertificate(cause.to_string()))
        };
        let clients = tls.client_cas.as_deref().map(verifier).transpose();
        let clients = clients.map_err(|cause| Fault::BadClientCas(cause.to_string()))?;
        Ok(Some(Self {
            silent: config(Arc::new(NoClientAuth))?,
            asking: config(Arc::new(KeyHolder(provider().signature_verification_algorithms)))?,
            clients: clients.filter(|_| frontend.guard.is_some()),
        }))
    }

    pub fn certifies(&self, chain: &[CertificateDer]) -> bool {
        self.clients.as_ref().zip(chain.split_first()).is_some_and(|(clients, (leaf, rest))| {
            clients.verify_client_cert(leaf, rest, UnixTime::now()).is_ok()
        })
    }
}

fn verifier(pem: &str) -> Result<Arc<dyn ClientCertVerifier>, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?)
}

#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
