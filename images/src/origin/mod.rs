//! Turns any source into a file or an HTTP request, and reads from it.

mod buckets;
mod file;
mod http;
mod login;
mod reach;
mod refusal;
mod registry;
mod resuming;
mod s3_client;

use std::{io::Read, path::PathBuf, time::Duration};

use nodeboot_api::{Cause, Credentials, Digest, Source};
pub(crate) use reach::Reach;
pub(crate) use resuming::Resuming;
pub use s3_client::S3Client;
use serde::{Deserialize, Serialize};

use crate::{
    FetchOptions, Request, Requester,
    failure::{failed, root_of, unreachable},
    options::Limit,
};

pub(crate) struct Origins<'a> {
    options: &'a FetchOptions,
    request: &'a Request,
    http: http::Http<'a>,
}

/// Where a source's bytes are.
#[derive(Clone)]
pub(crate) struct Origin {
    place: Place,
    /// What a registry says that they hash to.
    pub digest: Option<Digest>,
    /// Whether anybody who may name the source could have read them.
    pub public: bool,
}

impl Origin {
    /// Where it really is, whatever name, mirror or endpoint led there.
    pub fn location(&self) -> String {
        match &self.place {
            Place::File(path) => path.display().to_string(),
            Place::Http(get) => Source::Http(get.url.clone()).to_string(),
        }
    }
}

pub(crate) struct ContainerImage {
    pub digest: Digest,
    pub config: Vec<u8>,
    /// Lowest first, each with its length.
    pub layers: Vec<(Origin, u64)>,
    pub public: bool,
}

/// Of a registry's image that has more than one.
pub(crate) struct Layers {
    /// Lowest first.
    pub all: Vec<Origin>,
    pub size: u64,
    /// False for an artifact, whose layers are files of their own.
    pub are_changesets: bool,
    /// The digest of the manifest, or of the index over it.
    pub manifest: Digest,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Http(http::Get),
}

/// Tells one version of a file from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Validator {
    Tag(String),
    Date(String),
}

#[derive(Clone, Copy)]
pub(crate) enum ReadMode<'a> {
    Whole,
    /// From an offset if it is still this version, or else all of it.
    Rest(u64, &'a Validator),
    /// All of it, unless it is still this version.
    Newer(&'a Validator),
}

pub(crate) enum Answer {
    Unchanged,
    Body(Body),
}

pub(crate) struct Body {
    pub reader: Box<dyn Read>,
    pub offset: u64,
    /// The length of the whole file.
    pub total: Option<u64>,
    /// The room that the rest will take, which for a sparse file is less than its length.
    pub room: u64,
    pub validator: Option<Validator>,
}

impl<'a> Origins<'a> {
    pub fn new(options: &'a FetchOptions, request: &'a Request) -> Self {
        Self { options, request, http: http::Http::new(options, request) }
    }

    /// In a registry, the origin is the largest layer.
    pub fn locate_layers(&self, source: &Source) -> Result<(Origin, Option<Layers>), Cause> {
        let none = Credentials::default();
        let (mirrored, requester) = (self.options.mirrored(source)?, &self.request.requester);
        // Credentials are for the server that the user named, and never go to another.
        let is_theirs = mirrored.is_none() && same_server(source, &self.request.source);
        let credentials = if is_theirs { &self.request.credentials } else { &none };
        let mut public = *credentials == none;
        let place = match mirrored.as_ref().unwrap_or(source) {
            Source::File(path) if mirrored.is_some() => Place::File(path.clone()),
            Source::File(path) => {
                public = *requester != Requester::Operator;
                Place::File(file::admit(path, requester)?)
            }
            Source::Http(url) => {
                public &=
                    url.username().is_empty() && url.password().is_none() && url.query().is_none();
                Place::Http(http::Get::new(url.clone()).with_login(credentials))
            }
            Source::S3 { bucket, object } => {
                Place::Http(buckets::s3(self.options, bucket, object, credentials)?)
            }
            Source::Gcs { bucket, object } => {
                Place::Http(buckets::gcs(&self.http, self.options, bucket, object, credentials)?)
            }
            Source::Registry(reference) => {
                let image =
                    registry::image(&self.http, self.options, reference, None, credentials)?;
                let layers = image.layers()?;
                let origin = |layer: &registry::Layer| Origin {
                    place: Place::Http(layer.get.clone()),
                    digest: Some(layer.digest.clone()),
                    public,
                };
                let largest = layers.iter().max_by_key(|layer| layer.size).map(origin);
                let several = (layers.len() > 1).then(|| Layers {
                    all: layers.iter().map(origin).collect(),
                    size: layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size)),
                    are_changesets: image.has_changesets(),
                    manifest: image.digest,
                });
                return Ok((largest.ok_or_else(|| failed("its manifest has no layer"))?, several));
            }
        };
        Ok((Origin { place, digest: None, public }, None))
    }

    /// How long a server has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.http.retry_after.get()
    }

    /// The request's source, as a container image.
    pub fn container(&self, held_to: Option<&Digest>) -> Result<ContainerImage, Cause> {
        let no_registry =
            || failed("a container image, and any mirror of it, must be in a registry");
        let Source::Registry(name) = &self.request.source else { return Err(no_registry()) };
        // So that one mirror holds for `nginx` and `docker.io/library/nginx`.
        let whole = Source::Registry(
            name.parse::<oci_spec::distribution::Reference>().map_err(failed)?.whole(),
        );
        let (mirrored, none) = (self.options.mirrored(&whole)?, Credentials::default());
        let credentials = if mirrored.is_none() { &self.request.credentials } else { &none };
        let Source::Registry(reference) = mirrored.unwrap_or(whole) else {
            return Err(no_registry());
        };
        let (image, public) = (
            registry::image(&self.http, self.options, &reference, held_to, credentials)?,
            *credentials == none,
        );
        let origin = |layer: registry::Layer| {
            (
                Origin { place: Place::Http(layer.get), digest: Some(layer.digest), public },
                layer.size,
            )
        };
        Ok(ContainerImage {
            config: image.config()?,
            layers: image.layers()?.into_iter().map(origin).collect(),
            digest: image.digest,
            public,
        })
    }

    pub fn open(&self, origin: &Origin, ask: ReadMode) -> Result<Answer, Cause> {
        match &origin.place {
            Place::File(path) => file::open(path, ask),
            Place::Http(get) => self.http.open(get, ask),
        }
    }

    /// Reads a checksum file or a signature.
    pub fn read_small(&self, source: &Source) -> Result<Vec<u8>, Cause> {
        match self.open(&self.locate_layers(source)?.0, ReadMode::Whole)? {
            Answer::Body(body) => read_small(body.reader, self.options),
            Answer::Unchanged => Ok(Vec::new()),
        }
    }
}

fn read_small(reader: impl Read, options: &FetchOptions) -> Result<Vec<u8>, Cause> {
    let limit = Limit(options.max_checksum_file_size, "--max-checksum-file-size");
    let mut bytes = Vec::new();
    let read = reader.take(limit.0.0.saturating_add(1)).read_to_end(&mut bytes);
    limit.admit(read.map_err(|error| unreachable(root_of(&error)))? as u64)?;
    Ok(bytes)
}

fn same_server(one: &Source, other: &Source) -> bool {
    match (one, other) {
        (Source::Http(one), Source::Http(other)) => one.origin() == other.origin(),
        (Source::Registry(one), Source::Registry(other)) => {
            one.split('/').next() == other.split('/').next()
        }
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}
