//! Mutual TLS 1.3 between hosts, which know each other by bare public keys (RFC 7250).

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    CertificateError, ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{aws_lc_rs, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use crate::SigningKey;

/// How every Ed25519 SubjectPublicKeyInfo starts (RFC 8410).
const KEY_INFO_HEAD: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// Talks only to the holder of `server_key`.
pub fn pinned_client(own: &SigningKey, server_key: &str) -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Only(server_key.to_owned())))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(shown(own)?)));
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Takes any client that proves a key. What [`key_of_peer`] may have is the caller's to decide.
pub fn pinned_server(own: &SigningKey) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(shown(own)?)));
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// The public key that the other end has proved.
pub fn key_of_peer(connection: &CommonState) -> Option<String> {
    key_in(connection.peer_certificates()?.first()?)
}

fn key_in(key_info: &[u8]) -> Option<String> {
    key_info.strip_prefix(KEY_INFO_HEAD).map(|key| BASE64_STANDARD.encode(key))
}

fn shown(own: &SigningKey) -> Result<Arc<CertifiedKey>, Error> {
    let private = own.pair.to_pkcs8v1().map_err(|error| Error::General(error.to_string()))?;
    let key = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(private.as_ref()))?;
    let public = key.public_key().map(|info| CertificateDer::from(info.to_vec()));
    Ok(Arc::new(CertifiedKey::new(public.into_iter().collect(), key)))
}

#[derive(Debug)]
struct Only(String);

#[derive(Debug)]
struct AnyKey;

/// What the two verifier traits have in common.
macro_rules! proof_of_a_bare_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Only {
    proof_of_a_bare_key!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_it = key_in(key).as_ref() == Some(&self.0);
        is_it.then(ServerCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }
}

impl ClientCertVerifier for AnyKey {
    proof_of_a_bare_key!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}
