//! Service JWTs, as the AT Protocol uses them between services.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{Did, DidKey, KeyError, PublicKey};

/// About ten times a real one.
const LONGEST: usize = 4096;
/// OAuth and session tokens, which the same keys sign for other purposes.
const OTHER_TYPES: [&str; 3] = ["at+jwt", "refresh+jwt", "dpop+jwt"];

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TokenError {
    #[error("the token is longer than {LONGEST} bytes")]
    TooLong,
    #[error("the token is not three parts with dots between")]
    Shape,
    #[error("the token's {0} is malformed: {1}")]
    Malformed(&'static str, String),
    #[error("the token is not a service token")]
    Type,
    #[error("the token's audience is not {0}")]
    Audience(String),
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    Early,
    #[error("the issuer's key signs with {0}, and the token names another algorithm")]
    Algorithm(&'static str),
    #[error("the token's signature is not its issuer's")]
    Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// May name one of the DID's services after a `#`, which is dropped.
    #[serde(rename = "iss", deserialize_with = "without_fragment")]
    pub issuer: Did,
    #[serde(rename = "aud")]
    pub audience: String,
    /// In seconds since 1970.
    #[serde(rename = "exp")]
    pub expires: u64,
    #[serde(rename = "nbf", skip_serializing_if = "Option::is_none")]
    not_before: Option<u64>,
    /// The one XRPC method that the token is good for.
    #[serde(rename = "lxm", skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
}

fn without_fragment<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Did, D::Error> {
    let text = String::deserialize(from)?;
    text.split('#').next().unwrap_or_default().parse().map_err(serde::de::Error::custom)
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Claims {
    pub fn new(issuer: Did, audience: &str, now: SystemTime, lifetime: Duration) -> Self {
        let expires = seconds(now).saturating_add(lifetime.as_secs());
        Self { issuer, audience: audience.to_owned(), expires, not_before: None, method: None }
    }

    pub fn for_method(self, method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..self }
    }

    /// The token's text. For a did:web or did:plc issuer, `key` is the one in its document.
    pub fn sign(&self, key: &DidKey) -> Result<String, KeyError> {
        let header = json!({"typ": "JWT", "alg": key.public().curve().algorithm()});
        let [header, claims] = [header, json!(self)].map(|part| part.to_string());
        let signed =
            format!("{}.{}", URL_SAFE_NO_PAD.encode(header), URL_SAFE_NO_PAD.encode(claims));
        let signature = URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes())?);
        Ok(format!("{signed}.{signature}"))
    }

    pub fn check(&self, audience: &str, now: SystemTime) -> Result<(), TokenError> {
        if self.audience != audience {
            return Err(TokenError::Audience(audience.to_owned()));
        }
        match seconds(now) {
            now if now >= self.expires => Err(TokenError::Expired),
            now if self.not_before.is_some_and(|start| now < start) => Err(TokenError::Early),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Deserialize)]
struct Header {
    alg: String,
    typ: Option<String>,
    crit: Option<serde::de::IgnoredAny>,
}

/// Well formed, for this audience and in date. Who signed it is still open.
#[derive(Debug)]
pub struct Token<'a> {
    algorithm: String,
    claims: Claims,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str, audience: &str, now: SystemTime) -> Result<Self, TokenError> {
        if text.len() > LONGEST {
            return Err(TokenError::TooLong);
        }
        let (signed, signature) = text.rsplit_once('.').ok_or(TokenError::Shape)?;
        let (header, claims) = signed.split_once('.').ok_or(TokenError::Shape)?;
        let Header { alg, typ, crit } = decode_json("header", header)?;
        if crit.is_some() || typ.is_some_and(|typ| OTHER_TYPES.contains(&typ.as_str())) {
            return Err(TokenError::Type);
        }
        let claims: Claims = decode_json("payload", claims)?;
        claims.check(audience, now)?;
        Ok(Self { algorithm: alg, claims, signed, signature: decode("signature", signature)? })
    }

    /// Whose key to verify it with.
    pub fn claimed_issuer(&self) -> &Did {
        &self.claims.issuer
    }

    /// The key decides the algorithm; the header may only agree.
    pub fn verify(&self, key: &PublicKey) -> Result<&Claims, TokenError> {
        let algorithm = key.curve().algorithm();
        if self.algorithm != algorithm {
            return Err(TokenError::Algorithm(algorithm));
        }
        let is_signed = key.signed(self.signed.as_bytes(), &self.signature);
        is_signed.then_some(&self.claims).ok_or(TokenError::Signature)
    }
}

fn decode(part: &'static str, text: &str) -> Result<Vec<u8>, TokenError> {
    URL_SAFE_NO_PAD.decode(text).map_err(|cause| TokenError::Malformed(part, cause.to_string()))
}

fn decode_json<T: DeserializeOwned>(part: &'static str, text: &str) -> Result<T, TokenError> {
    serde_json::from_slice(&decode(part, text)?)
        .map_err(|cause| TokenError::Malformed(part, cause.to_string()))
}
