//! Gets a NodeConfig's image and init file into the cache, with the rights of whoever declared it.

use nodeboot_api::{ArtifactStatus, Cause, Credentials, Payload, Pinned, Reason, Sealed, Sources};
use nodeboot_images::{Content, PeerSource, Pulled, Request, pull_baked, try_pull};

use super::Progress;
use crate::{context::HostContext, sharing::PeerClient, status_store::Authority};

pub struct Files {
    pub image: Pulled,
    pub init_file: Option<Pulled>,
    pub containers: Vec<Pulled>,
}

impl AsRef<Self> for Files {
    fn as_ref(&self) -> &Self {
        self
    }
}

pub fn status_of(pulled: &Pulled) -> ArtifactStatus {
    ArtifactStatus {
        digest: Some(pulled.entry.digest.clone()),
        verified: pulled.verified,
        progress: None,
    }
}

pub fn open_payload(
    host: &HostContext,
    namespace: &str,
    sealed: &Sealed,
) -> Result<Payload, Cause> {
    let unusable = |why: String| {
        Cause::new(Reason::HostError, format!("its init and variables cannot be opened: {why}"))
    };
    let plain =
        host.identity.key.open(&sealed.ciphertext).map_err(|error| unusable(error.to_string()))?;
    // The parser's own message could quote a value.
    let payload: Payload =
        serde_json::from_slice(&plain).map_err(|_| unusable("they are malformed".into()))?;
    if payload.namespace != namespace {
        return Err(unusable("they were sealed for another namespace".into()));
    }
    Ok(payload)
}

pub struct Fetcher<'a> {
    pub host: &'a HostContext,
    pub authority: Authority,
    /// For its namespace and credentials.
    pub payload: &'a Payload,
    pub sources: Option<&'a Sources>,
    pub progress: Progress<'a>,
}

impl Fetcher<'_> {
    pub fn init_file(&self, file: Option<&Pinned>) -> Result<Option<Pulled>, Cause> {
        file.map(|file| self.pull(Content::File, file, &self.payload.init_file_credentials))
            .transpose()
    }

    pub fn image(&self, file: &Pinned) -> Result<Pulled, Cause> {
        self.pull(Content::Image, file, &self.payload.image_credentials)
    }

    pub fn containers<'p>(
        &self,
        images: impl IntoIterator<Item = &'p Pinned>,
    ) -> Result<Vec<Pulled>, Cause> {
        let none = Credentials::default();
        let logins = self
            .payload
            .containers
            .iter()
            .map(|one| &one.credentials)
            .chain(std::iter::repeat(&none));
        images
            .into_iter()
            .zip(logins)
            .map(|(image, login)| self.pull(Content::Container, image, login))
            .collect()
    }

    fn pull(
        &self,
        content: Content,
        file: &Pinned,
        credentials: &Credentials,
    ) -> Result<Pulled, Cause> {
        let (host, namespace) = (self.host, &self.payload.namespace);
        let client = self.sources.map(|sources| PeerClient {
            key: &host.identity.signing_key,
            namespace,
            sources,
        });
        // Announce only a download from the origin, so that two hosts never wait for each other.
        let first = file
            .known_digest()
            .filter(|_| client.is_none() && self.authority == Authority::Cluster);
        let under_way = first.map(|digest| host.images.peer_server.announce(digest, namespace));
        let progress = |now| {
            under_way.iter().for_each(|under_way| under_way.set(now));
            (self.progress.transfer)(content, now)
        };
        let peers = client.as_ref().map(|client| client as &dyn PeerSource);
        let (cache, options) = (&host.images.cache, &host.settings.options.fetch);
        let requester = host.requester(self.authority, namespace);
        let pulled = match file.baked_digest() {
            Some(digest) => pull_baked(cache, options, digest, requester, &progress, peers),
            None => {
                let request = Request::new(content, &file.from, requester)?;
                let request = Request {
                    resolved: file.digest.clone(),
                    credentials: credentials.clone(),
                    ..request
                };
                try_pull(cache, options, &request, &progress, peers).map_err(|error| {
                    self.progress.retry_after.set(error.retry_after);
                    error.cause
                })
            }
        };
        if pulled
            .as_ref()
            .map_or_else(|cause| cause.reason == Reason::DiskFull, |one| one.downloaded)
        {
            host.images.cache_grew.notify_one();
        }
        pulled
    }
}
