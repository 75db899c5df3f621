//! What every worker on a host works with.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use nodeboot_api::{Cause, Reason};
use nodeboot_images::Cache;
use nodeboot_machine::Hypervisor;
use nodeboot_trust::{HostKey, SigningKey};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{
    Authority, CapacityPolicy, address, events::Reports, store::StatusStore, volumes::Volumes,
};
use crate::{durable, instance::InstanceDir, options::HostOptions, sharing::PeerServer};

pub struct HostContext {
    pub data_dir: PathBuf,
    pub name: String,
    /// The id of this host's own objects.
    pub site: String,
    pub key: HostKey,
    pub public_key: String,
    pub signing_key: SigningKey,
    pub address: IpAddr,
    pub options: HostOptions,
    pub file_roots: Vec<PathBuf>,
    pub capacity: CapacityPolicy,
    /// The cluster wants its VMs here stopped.
    pub maintenance: AtomicBool,
    pub peer_server: PeerServer,
    pub hypervisor: Hypervisor,
    pub cache: Cache,
    pub cache_grew: Notify,
    pub volumes: Volumes,
    pub reports: Reports,
    pub store: StatusStore,
}

#[derive(Serialize, Deserialize)]
struct Own {
    site: String,
    key: String,
}

impl HostContext {
    /// `toward` is a peer that the advertised address should be in reach of.
    pub fn open(
        data_dir: &Path,
        name: String,
        options: HostOptions,
        file_roots: Vec<PathBuf>,
        capacity: CapacityPolicy,
        toward: Option<IpAddr>,
    ) -> anyhow::Result<Self> {
        let hypervisor = options.hypervisor();
        hypervisor
            .platform()
            .map_err(|error| anyhow::anyhow!("{error}\nhint: run `nodeboot doctor`"))?;
        durable::create_dir_all(&InstanceDir::all_in(data_dir))?;
        let path = data_dir.join("host.json");
        let own = match durable::read(&path)? {
            Some(own) => own,
            None => {
                let own = Own {
                    site: uuid::Uuid::new_v4().to_string(),
                    key: HostKey::generate().expose(),
                };
                durable::write(&path, &own)?;
                own
            }
        };
        let key: HostKey =
            own.key.parse().with_context(|| format!("cannot read {}", path.display()))?;
        let specific = options.listen_address.filter(|address| !address.is_unspecified());
        let context = Self {
            data_dir: data_dir.to_owned(),
            name,
            site: own.site,
            public_key: key.public_key(),
            signing_key: key.signing_key()?,
            capacity,
            maintenance: AtomicBool::default(),
            peer_server: PeerServer::default(),
            key,
            address: options.advertise_address.or(specific).unwrap_or_else(|| address::own(toward)),
            file_roots,
            hypervisor,
            cache: Cache::at(data_dir),
            cache_grew: Notify::new(),
            volumes: Volumes::new(data_dir, &options.pools)?,
            reports: Reports::new().context("cannot watch files")?,
            store: StatusStore::default(),
            options,
        };
        context.ssh_keys().map_err(|cause| anyhow::anyhow!(cause.message))?;
        Ok(context)
    }

    pub fn authority(&self, site: &str) -> Authority {
        if site == self.site { Authority::Standalone } else { Authority::Cluster }
    }

    /// The host's own VMs are spared: one of them may be the API server that ends it.
    pub fn is_in_maintenance(&self, site: &str) -> bool {
        self.authority(site) == Authority::Cluster && self.maintenance.load(Ordering::Relaxed)
    }

    /// The address to listen on, for Exposures and for other hosts.
    pub fn listen_address(&self) -> IpAddr {
        let all = if self.address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        self.options.listen_address.unwrap_or(all)
    }

    /// Read for each new VM, so that a changed file needs no restart.
    pub fn ssh_keys(&self) -> Result<Vec<String>, Cause> {
        let Some(path) = &self.options.ssh_authorized_keys else { return Ok(Vec::new()) };
        let unusable = |why: &dyn std::fmt::Display| {
            Cause::new(
                Reason::HostError,
                format!("cannot use the SSH keys in {}: {why}", path.display()),
            )
        };
        let text = fs::read_to_string(path).map_err(|error| unusable(&error))?;
        if text.contains("PRIVATE KEY-----") {
            return Err(unusable(&"it holds a private key; give the .pub file"));
        }
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Ok(lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect())
    }
}
