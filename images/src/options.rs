//! The settings that hold for every fetch.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use nodeboot_api::{Cause, Size, Source, Span};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{failure::failed, origin::Reach};

#[derive(Clone, Debug, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Fetching")]
pub struct FetchOptions {
    /// Trust the CAs in this PEM file, besides the system's
    #[arg(global = true, long, env = "NODEBOOT_CA_FILE", value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Fetch URLs that start with FROM from TO, which may be a folder
    #[arg(
        global = true,
        long = "mirror",
        env = "NODEBOOT_MIRROR",
        value_name = "FROM=TO",
        value_delimiter = ',',
        hide_env_values = true
    )]
    #[serde(skip)]
    mirrors: Vec<Mirror>,
    /// Where s3:// URLs lead, in place of AWS
    #[arg(global = true, long, env = "NODEBOOT_S3_ENDPOINT", value_name = "URL")]
    pub(crate) s3_endpoint: Option<Url>,
    /// Where gs:// URLs lead, in place of Google
    #[arg(global = true, long, env = "NODEBOOT_GS_ENDPOINT", value_name = "URL")]
    pub(crate) gs_endpoint: Option<Url>,
    /// Speak plain HTTP to this registry
    #[arg(
        global = true,
        long = "insecure-registry",
        env = "NODEBOOT_INSECURE_REGISTRY",
        value_name = "HOST[:PORT]",
        value_delimiter = ','
    )]
    pub(crate) insecure_registries: Vec<String>,
    /// Let a cluster's URLs reach these loopback or link-local addresses
    #[arg(
        global = true,
        long = "allow-address",
        env = "NODEBOOT_ALLOW_ADDRESS",
        value_name = "CIDR",
        value_delimiter = ','
    )]
    pub(crate) allowed_addresses: Vec<ipnet::IpNet>,
    /// The largest image to download
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_DOWNLOAD_SIZE",
        value_name = "SIZE",
        default_value = "256Gi"
    )]
    pub(crate) max_download_size: Size,
    /// The most that an image may unpack to
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_UNPACKED_SIZE",
        value_name = "SIZE",
        default_value = "1Ti"
    )]
    pub(crate) max_unpacked_size: Size,
    /// The most memory that an xz or zstd stream may need
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_UNPACK_MEMORY",
        value_name = "SIZE",
        default_value = "256Mi"
    )]
    pub(crate) max_unpack_memory: Size,
    /// The largest init file to download
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_INIT_FILE_SIZE",
        value_name = "SIZE",
        default_value = "16Mi"
    )]
    pub(crate) max_init_file_size: Size,
    /// The largest checksum file, signature or registry manifest
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_CHECKSUM_FILE_SIZE",
        value_name = "SIZE",
        default_value = "16Mi"
    )]
    pub(crate) max_checksum_file_size: Size,
    /// How many redirects to follow
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_MAX_REDIRECTS",
        value_name = "COUNT",
        default_value = "20"
    )]
    pub(crate) max_redirects: u32,
    /// How long an origin may send nothing
    #[arg(
        global = true,
        long,
        env = "NODEBOOT_STALL_TIMEOUT",
        value_name = "TIME",
        default_value = "1m"
    )]
    pub(crate) stall_timeout: Span,
}

impl FetchOptions {
    pub fn ca_file(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// Whether a cluster's URLs may lead to this address.
    pub fn may_reach(&self, address: IpAddr) -> bool {
        Reach(self.allowed_addresses.clone()).admits(address)
    }

    pub(crate) fn download_limit(&self) -> Limit {
        Limit(self.max_download_size, "--max-download-size")
    }

    /// Whether the operator named this place, as a mirror or an endpoint.
    pub(crate) fn names(&self, url: &Url) -> bool {
        let is_under = |root: &Url| {
            let rest = url.path().strip_prefix(root.path().trim_end_matches('/'));
            url.origin() == root.origin()
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let is_mirror = |mirror: &Mirror| match &mirror.to {
            Source::Http(root) => is_under(root),
            Source::Registry(reference) => {
                reference.split('/').next()
                    == Some(&url[url::Position::BeforeHost..url::Position::AfterPort])
            }
            _ => false,
        };
        self.s3_endpoint.iter().chain(&self.gs_endpoint).any(is_under)
            || self.mirrors.iter().any(is_mirror)
    }

    /// Where the mirror with the longest match has `source`, if one has.
    pub(crate) fn mirrored(&self, source: &Source) -> Result<Option<Source>, Cause> {
        let url = match source {
            Source::Http(url) => {
                format!("{source}{}", &url[url::Position::AfterPath..url::Position::AfterQuery])
            }
            other => other.to_string(),
        };
        let matches = self.mirrors.iter().filter_map(|mirror| Some((mirror, mirror.rest(&url)?)));
        let Some((mirror, rest)) = matches.min_by_key(|(_, rest)| rest.len()) else {
            return Ok(None);
        };
        let path = rest.split('?').next().unwrap_or_default();
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        if decoded.split(['/', '\\']).any(|segment| segment == "..") {
            return Err(failed("its path leads out of its mirror"));
        }
        let text = match &mirror.to {
            Source::File(folder) => format!("{}{decoded}", folder.display()),
            to => format!("{}{rest}", to.to_unredacted().trim_end_matches('/')),
        };
        text.parse().map(Some).map_err(|error| failed(format!("at its mirror, {error}")))
    }
}

/// A limit, and the flag that sets it.
#[derive(Clone, Copy)]
pub(crate) struct Limit(pub Size, pub &'static str);

impl Limit {
    pub fn admit(self, bytes: u64) -> Result<(), Cause> {
        let Self(limit, flag) = self;
        if bytes <= limit.0 {
            return Ok(());
        }
        Err(crate::failure::refused(format!("it is over the limit of {limit}\nhint: raise {flag}")))
    }
}

#[derive(Clone, Debug)]
struct Mirror {
    from: String,
    to: Source,
}

impl Mirror {
    /// What follows FROM, which matches whole path segments only.
    fn rest<'a>(&self, url: &'a str) -> Option<&'a str> {
        let tagged = |rest: &str| {
            url.starts_with("oci://")
                && self.from.matches('/').count() > 2
                && rest.starts_with([':', '@'])
        };
        url.strip_prefix(&self.from)
            .filter(|rest| rest.is_empty() || rest.starts_with('/') || tagged(rest))
    }
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text.split_once('=').ok_or("write FROM=TO")?;
        let from = from.trim_end_matches('/').replacen("docker://", "oci://", 1);
        if from.is_empty() {
            return Err("FROM is empty".into());
        }
        // A bucket's root names no object, so it parses only with the slash that follows it.
        let to = to.parse().or_else(|_| format!("{}//", to.trim_end_matches('/')).parse());
        Ok(Self { from, to: to.map_err(|error: nodeboot_api::SourceError| error.to_string())? })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn mirrored(mirror: &str, url: &str) -> Result<Option<String>, Cause> {
        let command = FetchOptions::augment_args(clap::Command::new("test"));
        let matches = command.get_matches_from(["test", "--mirror", mirror]);
        let options = FetchOptions::from_arg_matches(&matches).unwrap();
        Ok(options.mirrored(&url.parse().unwrap())?.map(|source| source.to_unredacted()))
    }

    #[test]
    fn every_kind_of_source_can_be_mirrored() {
        for (mirror, url, expected) in [
            (
                "https://a.example/=http://m.example/x",
                "https://a.example/b/c",
                "http://m.example/x/b/c",
            ),
            ("https://a.example=/usb", "https://a.example/b%20c?d", "/usb/b c"),
            ("https://a.example=/usb", "https://me:key@a.example/b", "/usb/b"),
            ("gs://one=s3://two", "gs://one/disk", "s3://two/disk"),
            (
                "docker://r.example/os=oci://m.example/os",
                "oci://r.example/os:1",
                "oci://m.example/os:1",
            ),
        ] {
            assert_eq!(mirrored(mirror, url).unwrap().as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_mirror_matches_whole_segments_and_cannot_be_left() {
        assert_eq!(mirrored("https://a.example=/usb", "https://a.example.org/b"), Ok(None));
        for url in ["s3://a/../etc/shadow", "s3://a/%2e%2e%2fetc/shadow"] {
            assert!(mirrored("s3://a=/usb", url).is_err());
        }
    }
}
