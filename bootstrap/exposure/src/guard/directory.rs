//! The keys of did:web and did:plc callers, looked up and kept for a while.

use std::{
    collections::HashMap,
    error::Error,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::Request;
use nodeboot_proxy::{Body, Target, lock};
use nodeboot_trust::{Claims, Did, PublicKey, Token, document_key};
use tokio::time::timeout;

use super::Denial;
use crate::Settings;

/// How long a withdrawn key may still be believed.
const KEY_TTL: Duration = Duration::from_secs(5 * 60);
/// The least time between two look-ups of one DID, whatever callers send.
const LEAST_BETWEEN_LOOKUPS: Duration = Duration::from_secs(10);
/// The caller is waiting.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Entry {
    key: Option<(PublicKey, Instant)>,
    tried: Option<Instant>,
    /// Callers of one DID wait for one look-up.
    looking: Arc<tokio::sync::Mutex<()>>,
}

pub struct Directory {
    settings: Arc<Settings>,
    entries: Mutex<HashMap<Did, Entry>>,
}

impl Directory {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, entries: Mutex::default() }
    }

    pub fn retain(&self, is_listed: impl Fn(&Did) -> bool) {
        lock(&self.entries).retain(|did, _| is_listed(did));
    }

    fn entry<T>(&self, did: &Did, visit: impl FnOnce(&mut Entry) -> T) -> T {
        visit(lock(&self.entries).entry(did.clone()).or_default())
    }

    /// A signature that fails may mean a new key, so that too causes a look-up.
    pub async fn verify<'a>(&self, token: &'a Token<'_>) -> Result<&'a Claims, Denial> {
        let did = token.claimed_issuer();
        let with_known_key = || {
            let known = self.entry(did, |entry| entry.key.clone());
            let fresh = known.filter(|(_, found)| found.elapsed() < KEY_TTL);
            Ok(token.verify(&fresh.ok_or_else(|| Denial::Lookup(did.clone()))?.0)?)
        };
        if let Ok(claims) = with_known_key() {
            return Ok(claims);
        }
        let _turn = self.entry(did, |entry| entry.looking.clone()).lock_owned().await;
        if self.entry(did, |entry| {
            entry.tried.is_none_or(|tried| tried.elapsed() >= LEAST_BETWEEN_LOOKUPS)
        }) {
            self.entry(did, |entry| entry.tried = Some(Instant::now()));
            match self.look_up(did).await {
                Ok(key) => self.entry(did, |entry| entry.key = Some((key, Instant::now()))),
                Err(cause) => tracing::warn!("cannot look up {did}: {cause}"),
            }
        }
        with_known_key()
    }

    async fn look_up(&self, did: &Did) -> Result<PublicKey, Box<dyn Error + Send + Sync>> {
        let url = did.document_url(&self.settings.plc_directory).ok_or("it has no document")?;
        let (target, path) = Target::of_url(&url)?;
        let Settings { dialer, did_web_reach, .. } = &*self.settings;
        let dialer = if did.is_web() { &dialer.only_to(did_web_reach.clone()) } else { dialer };
        let fetch = dialer.fetch(&target, Request::get(path), Body::default());
        Ok(document_key(did, &timeout(LOOKUP_TIMEOUT, fetch).await??)?)
    }
}
