//! What every worker on a host works with.

mod address;
mod capacity;
mod devices;
mod identity;
mod instance_dir;
mod status;
mod usage;
mod volumes;

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::Mutex,
};

use nodeboot_api::{Cause, Reason};
use nodeboot_images::{Cache, Requester};
use nodeboot_machine::Hypervisor;
use tokio::sync::Notify;

use self::{identity::HostIdentity, volumes::Volumes};
use crate::{
    durable,
    options::{HostOptions, MoveSettings},
    sharing::PeerServer,
    status_store::{Authority, StatusStore},
};

pub use capacity::CapacityPolicy;
pub use devices::device_groups;
pub use instance_dir::InstanceDir;
pub use volumes::ensure_detached;

pub struct HostContext {
    pub data_dir: PathBuf,
    pub identity: HostIdentity,
    pub settings: HostSettings,
    pub hypervisor: Hypervisor,
    pub images: Images,
    pub volumes: Volumes,
    pub store: StatusStore,
    usage: usage::UsageCache,
    device_lock: Mutex<()>,
}

pub struct HostSettings {
    pub options: HostOptions,
    /// Where a cluster's NodeConfigs may name files.
    pub file_roots: Vec<PathBuf>,
    /// Under which each of a cluster's namespaces may have repositories.
    pub backup_root: Option<PathBuf>,
    pub capacity: CapacityPolicy,
    pub moves: MoveSettings,
}

pub struct Images {
    pub cache: Cache,
    pub cache_grew: Notify,
    pub peer_server: PeerServer,
}

impl HostContext {
    /// `toward` is a peer that the advertised address should be in reach of.
    pub fn open(
        data_dir: &Path,
        name: String,
        settings: HostSettings,
        toward: Option<IpAddr>,
    ) -> anyhow::Result<Self> {
        let options = &settings.options;
        let hypervisor = options.hypervisor();
        hypervisor
            .platform()
            .map_err(|error| anyhow::anyhow!("{error}\nhint: run `nodeboot doctor`"))?;
        durable::create_dir_all(&InstanceDir::all_in(data_dir))?;
        let specific = options.listen_address.filter(|address| !address.is_unspecified());
        let address =
            options.advertise_address.or(specific).unwrap_or_else(|| address::own(toward));
        let context = Self {
            data_dir: data_dir.to_owned(),
            identity: HostIdentity::open(data_dir, name, address)?,
            hypervisor,
            images: Images {
                cache: Cache::at(data_dir),
                cache_grew: Notify::new(),
                peer_server: PeerServer::default(),
            },
            volumes: Volumes::new(data_dir, &options.pools)?,
            store: StatusStore::default(),
            usage: <_>::default(),
            device_lock: <_>::default(),
            settings,
        };
        context.ssh_keys().map_err(|cause| anyhow::anyhow!(cause.message))?;
        Ok(context)
    }

    pub fn authority(&self, site: &str) -> Authority {
        if site == self.identity.site { Authority::Standalone } else { Authority::Cluster }
    }

    /// With whose rights a namespace's files are fetched and cached.
    pub fn requester(&self, authority: Authority, namespace: &str) -> Requester {
        match authority {
            Authority::Standalone => Requester::Operator,
            Authority::Cluster => Requester::Tenant {
                namespace: namespace.into(),
                file_roots: self.settings.file_roots.clone(),
            },
        }
    }

    /// The address to listen on, for Exposures and for other hosts.
    pub fn listen_address(&self) -> IpAddr {
        let all = if self.identity.address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        self.settings.options.listen_address.unwrap_or(all)
    }

    /// Read for each new VM, so that a changed file needs no restart.
    pub fn ssh_keys(&self) -> Result<Vec<String>, Cause> {
        let Some(path) = &self.settings.options.ssh_authorized_keys else { return Ok(Vec::new()) };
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
