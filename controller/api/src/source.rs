//! Where a file comes from.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use url::Url;

/// A parsed `url` field. It prints without its password and query, which may be credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Http(Url),
    File(PathBuf),
    S3 {
        bucket: String,
        object: String,
    },
    Gcs {
        bucket: String,
        object: String,
    },
    /// An image reference, as Docker writes them.
    Registry(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SourceError {
    #[error("the URL is empty")]
    Empty,
    #[error("the URL is malformed: {0}")]
    Malformed(#[from] url::ParseError),
    #[error("a file URL starts with file:/// and names no host")]
    FileOnAnotherHost,
    #[error("a bucket URL reads {0}://BUCKET/OBJECT")]
    NoObject(&'static str),
    #[error("the scheme `{0}` is not supported; use https, http, file, gs, s3, oci or docker")]
    Scheme(String),
    #[error("a registry's login goes in the credentials, not in the URL")]
    Login,
}

impl Source {
    /// The URL in full, credentials included. Parsing it gives this source again.
    pub fn to_unredacted(&self) -> String {
        match self {
            Self::Http(url) => url.to_string(),
            other => other.to_string(),
        }
    }

    /// The last segment, which is how a checksum file names it.
    pub fn file_name(&self) -> String {
        let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        match self {
            Self::Http(url) => percent_decode_str(&last(url.path())).decode_utf8_lossy().into(),
            Self::File(path) => last(&path.to_string_lossy()),
            Self::S3 { object, .. } | Self::Gcs { object, .. } => last(object),
            Self::Registry(reference) => last(reference),
        }
    }

    /// Whether the name alone fixes the bytes.
    pub fn is_immutable(&self) -> bool {
        matches!(self, Self::Registry(reference) if reference.contains('@'))
    }

    /// Starts a relative path at `folder`.
    pub fn anchored(self, folder: &Path) -> Self {
        match self {
            Self::File(path) => Self::File(folder.join(path).components().collect()),
            other => other,
        }
    }
}

impl FromStr for Source {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, SourceError> {
        let text = text.trim();
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (scheme, rest),
            _ if text.starts_with("file:/") => ("file", text),
            _ if text.is_empty() => return Err(SourceError::Empty),
            _ => return Ok(Self::File(text.into())),
        };
        let in_bucket = |scheme| match rest.split_once('/') {
            Some((bucket, object)) if is_bucket_name(bucket) && !object.is_empty() => {
                Ok((bucket.to_owned(), object.to_owned()))
            }
            _ => Err(SourceError::NoObject(scheme)),
        };
        match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" => Ok(Self::Http(text.parse()?)),
            "file" => Url::parse(text)?
                .to_file_path()
                .map(Self::File)
                .map_err(|()| SourceError::FileOnAnotherHost),
            "s3" => in_bucket("s3").map(|(bucket, object)| Self::S3 { bucket, object }),
            "gs" => in_bucket("gs").map(|(bucket, object)| Self::Gcs { bucket, object }),
            "oci" | "docker" if rest.is_empty() => Err(SourceError::Empty),
            "oci" | "docker"
                if rest.split_once('/').is_some_and(|(host, _)| host.contains('@')) =>
            {
                Err(SourceError::Login)
            }
            "oci" | "docker" => Ok(Self::Registry(rest.to_owned())),
            _ => Err(SourceError::Scheme(scheme.to_owned())),
        }
    }
}

fn is_bucket_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::File(path) => path.display().fmt(f),
            Self::S3 { bucket, object } => write!(f, "s3://{bucket}/{object}"),
            Self::Gcs { bucket, object } => write!(f, "gs://{bucket}/{object}"),
            Self::Registry(reference) => write!(f, "oci://{reference}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Source {
        text.parse().unwrap()
    }

    #[test]
    fn a_url_with_no_scheme_is_a_file() {
        assert_eq!(parse("foo/bar"), Source::File("foo/bar".into()));
        assert_eq!(parse("file:///foo/a%20b"), Source::File("/foo/a b".into()));
        assert_eq!(parse("file:/foo"), Source::File("/foo".into()));
        assert_eq!(parse("./a").anchored(Path::new("/m")).to_string(), "/m/a");
        assert_eq!(parse("/a").anchored(Path::new("/m")).to_string(), "/a");
    }

    #[test]
    fn credentials_are_not_printed() {
        let source = parse("https://me:secret@example.com:8443/a%2Bb.img?signature=secret");
        assert_eq!(source.to_string(), "https://example.com:8443/a%2Bb.img");
        assert_eq!(source.file_name(), "a+b.img");
        assert_eq!(parse(&source.to_unredacted()), source);
    }

    #[test]
    fn what_cannot_be_fetched_is_refused() {
        assert_eq!("ftp://a/b".parse::<Source>(), Err(SourceError::Scheme("ftp".into())));
        assert_eq!("gs://bucket".parse::<Source>(), Err(SourceError::NoObject("gs")));
        assert_eq!("file://host/a".parse::<Source>(), Err(SourceError::FileOnAnotherHost));
        assert_eq!("oci://me:key@a/b".parse::<Source>(), Err(SourceError::Login));
        assert_eq!(" ".parse::<Source>(), Err(SourceError::Empty));
    }
}
