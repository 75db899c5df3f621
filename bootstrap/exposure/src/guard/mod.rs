//! Lets in the callers whose service token is good.

mod directory;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use http::{HeaderName, HeaderValue, Response, StatusCode, header::WWW_AUTHENTICATE};
use nodeboot_proxy::{Body, lock, refusal};
use nodeboot_trust::{Claims, Did, Token, TokenError};

use crate::Guard;

pub use directory::Directory;

/// Tells the guest who is calling.
pub const CALLER_DID: HeaderName = HeaderName::from_static("x-nodeboot-did");
/// Tokens whose signature need not be checked again: about a megabyte of real ones.
const TOKEN_CACHE_SIZE: usize = 1024;
/// Short, so that a rotated key is not outlived by much.
const TOKEN_CACHE_TTL: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("this service needs a service token or a client certificate")]
    Anonymous,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("the token is for the method {0}")]
    Method(String),
    #[error("the key of {0} could not be looked up")]
    Lookup(Did),
    #[error("{0} is not allowed")]
    Unlisted(Did),
}

impl Denial {
    pub fn to_response(&self) -> Response<Body> {
        if let Self::Unlisted(_) = self {
            return refusal(StatusCode::FORBIDDEN, self);
        }
        let mut response = refusal(StatusCode::UNAUTHORIZED, self);
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        response
    }
}

struct VerifiedToken {
    claims: Claims,
    did: HeaderValue,
    checked: Instant,
}

pub struct Authenticator {
    guard: Guard,
    directory: Arc<Directory>,
    verified: Mutex<HashMap<Box<str>, Arc<VerifiedToken>>>,
}

impl Authenticator {
    pub fn new(guard: Guard, directory: Arc<Directory>) -> Self {
        Self { guard, directory, verified: Mutex::default() }
    }

    /// The caller's DID.
    pub async fn admit(&self, token: Option<&str>, path: &str) -> Result<HeaderValue, Denial> {
        let token = token.ok_or(Denial::Anonymous)?;
        let known = lock(&self.verified).get(token).cloned();
        let pass = match known.filter(|pass| pass.checked.elapsed() < TOKEN_CACHE_TTL) {
            Some(pass) => pass,
            None => Box::pin(self.verify(token)).await?,
        };
        pass.claims.check(&self.guard.audience, SystemTime::now())?;
        if let Some(method) = &pass.claims.method {
            let reading = crate::path::loosest_reading(path);
            let calls_other = |path: String| {
                path.split_once("/xrpc/").is_some_and(|(_, called)| called != method)
            };
            if reading.is_none_or(calls_other) {
                return Err(Denial::Method(method.clone()));
            }
        }
        Ok(pass.did.clone())
    }

    async fn verify(&self, text: &str) -> Result<Arc<VerifiedToken>, Denial> {
        let token = Token::parse(text, &self.guard.audience, SystemTime::now())?;
        let (issuer, allowed) = (token.claimed_issuer(), &self.guard.allowed);
        let unlisted = || Denial::Unlisted(issuer.clone());
        let claims = match issuer.key() {
            Some(key) => token.verify(&key)?,
            // Not for `*`: a stranger must not choose where this host sends requests.
            None if allowed.names(issuer) => self.directory.verify(&token).await?,
            None => return Err(unlisted()),
        };
        let did = HeaderValue::from_str(issuer.as_str()).ok().filter(|_| allowed.admits(issuer));
        let did = did.ok_or_else(unlisted)?;
        let pass = Arc::new(VerifiedToken { claims: claims.clone(), did, checked: Instant::now() });
        let mut verified = lock(&self.verified);
        if verified.len() >= TOKEN_CACHE_SIZE {
            verified.clear();
        }
        verified.insert(text.into(), pass.clone());
        Ok(pass)
    }
}
