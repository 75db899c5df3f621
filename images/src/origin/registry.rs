//! Reads an image's manifest from a registry, and says where its parts are.

use std::{collections::BTreeMap, rc::Rc};

use nodeboot_api::{Algorithm, Cause, Credentials, Digest, Reason};
use oci_spec::distribution::Reference;
use reqwest::header::ACCEPT;
use serde::Deserialize;
use url::{Host, Url};

use super::{
    http::{self, Get, Http},
    login::RegistryLogin,
};
use crate::{
    FetchOptions,
    failure::{failed, refused},
    stream::Hasher,
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// Any other configuration is an artifact's, whose layers are files of their own.
const IMAGE_CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

pub(super) struct Layer {
    pub get: Get,
    pub digest: Digest,
    pub size: u64,
}

/// An image for this machine's architecture.
pub(super) struct Image<'a> {
    repository: Repository<'a>,
    manifest: Manifest,
    /// Of what its name leads to, which may be an index of several.
    pub digest: Digest,
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
    config: Option<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    #[serde(default, rename = "mediaType")]
    media_type: String,
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    #[serde(default)]
    os: String,
}

struct Repository<'a> {
    http: &'a Http<'a>,
    url: Url,
    login: Rc<RegistryLogin>,
}

/// With `held_to`, the reference's own tag is passed over.
pub(super) fn image<'a>(
    http: &'a Http<'a>,
    options: &'a FetchOptions,
    reference: &str,
    held_to: Option<&Digest>,
    credentials: &Credentials,
) -> Result<Image<'a>, Cause> {
    let reference: Reference = reference.parse().map_err(failed)?;
    let host = reference.resolve_registry();
    let insecure = options.insecure_registries.iter().any(|named| named == host);
    let scheme = if insecure { "http" } else { "https" };
    let url =
        format!("{scheme}://{host}/v2/{}/", reference.repository()).parse().map_err(failed)?;
    let login = http::basic(credentials).or_else(|| docker_login(credentials, &reference));
    let login = Rc::new(RegistryLogin::new(login, credentials.get(&["token"])));
    let mut repository = Repository { http, url, login };

    let held_to = held_to.map(ToString::to_string);
    let name = held_to.as_deref().or(reference.digest()).or(reference.tag()).unwrap_or("latest");
    let (mut manifest, digest) = match repository.manifest(name) {
        // As with Docker, a registry on this machine needs no TLS.
        Err(cause)
            if cause.reason == Reason::OriginUnreachable
                && is_loopback(&repository.url)
                && !cause.message.contains("answered") =>
        {
            let _ = repository.url.set_scheme("http");
            repository.manifest(name).map_err(|plain| {
                if plain.message.contains("answered 400") { cause } else { plain }
            })?
        }
        other => other?,
    };
    if !manifest.manifests.is_empty() {
        (manifest, _) = repository.manifest(&for_this_machine(&manifest.manifests)?.to_string())?;
    }
    Ok(Image { repository, manifest, digest })
}

impl Image<'_> {
    pub fn layers(&self) -> Result<Vec<Layer>, Cause> {
        let locate = |Descriptor { digest, size, .. }: &Descriptor| {
            Ok(Layer {
                get: self.repository.get(&format!("blobs/{digest}"))?,
                digest: digest.clone(),
                size: *size,
            })
        };
        self.manifest.layers.iter().map(locate).collect()
    }

    /// Whether its layers are changes to one file system.
    pub fn has_changesets(&self) -> bool {
        let config = self.manifest.config.as_ref();
        config.is_some_and(|config| IMAGE_CONFIG_TYPES.contains(&config.media_type.as_str()))
    }

    /// Its configuration, once that has shown it to be a container that could run here.
    pub fn config(&self) -> Result<Vec<u8>, Cause> {
        let digest = &self
            .manifest
            .config
            .as_ref()
            .ok_or_else(|| failed("it is no container image"))?
            .digest;
        let bytes =
            self.repository.http.read_small(&self.repository.get(&format!("blobs/{digest}"))?)?;
        digest_of(&bytes, Some(digest.clone()))
            .map_err(|cause| cause.about("its configuration"))?;
        match serde_json::from_slice::<Platform>(&bytes) {
            Ok(platform) if platform.is_ours() => Ok(bytes),
            Ok(Platform { architecture, os }) => Err(refused(format!(
                "it is for {os}/{architecture}, and this host runs linux/{}",
                ours()
            ))),
            Err(_) => Err(refused("it is no container image")),
        }
    }
}

fn digest_of(bytes: &[u8], expected: Option<Digest>) -> Result<Digest, Cause> {
    let mut hasher = Hasher::new(expected.as_ref().map_or(Algorithm::Sha256, Digest::algorithm));
    hasher.update(bytes);
    match (hasher.finish(), expected) {
        (actual, Some(expected)) if actual != expected => {
            Err(Cause::new(Reason::HashMismatch, format!("expected {expected}, got {actual}")))
        }
        (actual, _) => Ok(actual),
    }
}

impl Repository<'_> {
    fn get(&self, path: &str) -> Result<Get, Cause> {
        let url = self.url.join(path).map_err(failed)?;
        Ok(Get { registry: Some(self.login.clone()), ..Get::new(url) })
    }

    /// Reads a manifest by tag, or by a digest which it must then have.
    fn manifest(&self, name: &str) -> Result<(Manifest, Digest), Cause> {
        let get = self.get(&format!("manifests/{name}"))?.with(ACCEPT, MANIFEST_TYPES);
        let bytes = self.http.read_small(&get)?;
        let expected = name.contains(':').then(|| name.parse()).transpose().map_err(failed)?;
        let read = digest_of(&bytes, expected)
            .and_then(|digest| Ok((serde_json::from_slice(&bytes).map_err(failed)?, digest)));
        read.map_err(|cause| cause.about("its manifest"))
    }
}

fn ours() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.architecture == ours() && ["linux", ""].contains(&self.os.as_str())
    }
}

fn for_this_machine(manifests: &[Descriptor]) -> Result<&Digest, Cause> {
    let found = manifests.iter().find(|one| one.platform.as_ref().is_none_or(Platform::is_ours));
    found
        .map(|manifest| &manifest.digest)
        .ok_or_else(|| failed(format!("it has no image for {}", ours())))
}

/// The entry for this registry in a `kubernetes.io/dockerconfigjson` Secret.
fn docker_login(credentials: &Credentials, reference: &Reference) -> Option<String> {
    #[derive(Deserialize)]
    struct Config {
        auths: BTreeMap<String, Credentials>,
    }
    let config: Config = serde_json::from_str(credentials.get(&[".dockerconfigjson"])?).ok()?;
    let (_, entry) = config.auths.iter().find(|(key, _)| {
        let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next());
        [Some(reference.registry()), Some(reference.resolve_registry())].contains(&host)
    })?;
    http::basic(entry).or_else(|| Some(format!("Basic {}", entry.get(&["auth"])?)))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}
