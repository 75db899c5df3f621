//! Finds an instance's repository, with the rights of whoever declared it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use nodeboot_api::{self as api, BackupPayload, BackupTarget, Cause, Reason};
use nodeboot_backup::{Bucket, Folder, Progress, Repository, Store, missing};
use nodeboot_images::{FetchOptions, S3Client};
use nodeboot_machine::Identity;
use serde::{Deserialize, Serialize};

use crate::{context::HostContext, status_store::Authority};

#[derive(Serialize, Deserialize)]
pub struct RepositoryAccess {
    place: Place,
    secret: BackupPayload,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Folder { parent: PathBuf, path: PathBuf },
    S3 { bucket: String, prefix: String, options: Box<FetchOptions>, is_a_tenants: bool },
}

impl RepositoryAccess {
    pub fn of(
        host: &HostContext,
        identity: &Identity,
        target: &BackupTarget,
    ) -> Result<Self, Cause> {
        // The parser's own message could quote a value.
        let plain = host.identity.key.open(&target.sealed.ciphertext).ok();
        let secret = plain.and_then(|plain| serde_json::from_slice::<BackupPayload>(&plain).ok());
        let secret =
            secret.filter(|secret| secret.namespace == identity.namespace).ok_or_else(|| {
                Cause::new(
                    Reason::HostError,
                    "its repository's password was not sealed for it and this host",
                )
            })?;
        let is_a_tenants = host.authority(&identity.site) == Authority::Cluster;
        let place =
            match target.repository.parse().map_err(|why| Cause::new(Reason::Invalid, why))? {
                api::Repository::S3 { bucket, prefix } => Place::S3 {
                    bucket,
                    prefix,
                    options: host.settings.options.fetch.clone().into(),
                    is_a_tenants,
                },
                api::Repository::Folder(path) if path.is_absolute() && !is_a_tenants => {
                    Place::Folder { parent: path.parent().unwrap_or(&path).into(), path }
                }
                api::Repository::Folder(path) => {
                    in_the_root(host.settings.backup_root.as_deref(), &identity.namespace, &path)?
                }
                _ => {
                    return Err(Cause::new(
                        Reason::Unsupported,
                        "this host does not know such a repository",
                    ));
                }
            };
        Ok(Self { place, secret })
    }

    fn store(&self) -> Result<Arc<dyn Store>, Cause> {
        Ok(match &self.place {
            Place::Folder { parent, path } => {
                Arc::new(Folder { parent: parent.clone(), path: path.clone() })
            }
            Place::S3 { bucket, prefix, options, is_a_tenants } => {
                let client = S3Client::new(
                    *options.clone(),
                    bucket,
                    self.secret.credentials.clone(),
                    *is_a_tenants,
                );
                let client = client.map_err(|cause| {
                    Cause::new(
                        Reason::RepositoryUnavailable,
                        format!("cannot use the repository: {}", cause.message),
                    )
                })?;
                Arc::new(Bucket { client, prefix: prefix.clone() })
            }
        })
    }

    pub fn open(&self, progress: &Arc<Progress>) -> Result<Repository, Cause> {
        let opened = Repository::open(
            self.store()?,
            self.secret.password().unwrap_or_default(),
            progress.clone(),
        )?;
        opened.ok_or_else(|| missing("there is no repository where spec.backup says"))
    }

    pub fn open_or_create(&self, progress: &Arc<Progress>) -> Result<Repository, Cause> {
        Repository::open_or_create(
            self.store()?,
            self.secret.password().unwrap_or_default(),
            progress.clone(),
        )
    }
}

/// `path` has no `..`.
fn in_the_root(root: Option<&Path>, namespace: &str, path: &Path) -> Result<Place, Cause> {
    let refusal = |message: String| Cause::new(Reason::RepositoryUnavailable, message);
    let root = root.ok_or_else(|| {
        refusal("this host has no folder for such repositories\nhint: start its daemon with --backup-root DIR, or use s3://".into())
    })?;
    let own = root.join(namespace);
    match own.join(path) {
        path if path.starts_with(&own) => Ok(Place::Folder { parent: root.into(), path }),
        path => Err(refusal(format!(
            "{} is not in {}\nhint: give a relative path, which starts there",
            path.display(),
            own.display()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_only_its_own_folder() {
        let found = |path: &str| match in_the_root(Some("/b".as_ref()), "team", path.as_ref()) {
            Ok(Place::Folder { path, .. }) => Some(path),
            _ => None,
        };
        for path in ["site", "/b/team/site"] {
            assert_eq!(found(path), Some("/b/team/site".into()));
        }
        for path in ["/b/other/site", "/b/team2", "/b", "/etc"] {
            assert_eq!(found(path), None, "{path}");
        }
    }
}
