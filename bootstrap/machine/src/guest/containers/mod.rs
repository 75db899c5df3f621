//! What a guest is given to run containers with.
//!
//! The seed disk holds the host's crun and a `config.json` for each container, beside cloud-init's
//! files. The init is supervisor.sh, which mounts the disks and calls crun.

mod oci_config;

use std::{collections::BTreeMap, net::IpAddr};

use sha2::{Digest, Sha256};

use self::oci_config::Pod;
use super::{GuestFile, Provisioning, STATE, Seed};
use crate::{
    ContainerRuntime, Error,
    host_program::{HostProgram, locate},
    seed::Content,
};

/// As in supervisor.sh. It holds 64 names of 8 addresses each twice over.
const PEERS_DISK: usize = 256 << 10;
const SIGTERM: u8 = 15;

#[derive(Clone)]
pub struct Container<'a> {
    /// One word.
    pub name: &'a str,
    pub command: &'a [String],
    pub image_variables: Vec<(&'a str, &'a str)>,
    /// They win over the image's, and may be secret.
    pub variables: Vec<(&'a str, &'a str)>,
    pub working_folder: &'a str,
    pub user: u32,
    pub group: u32,
}

#[derive(Clone, Debug, Default)]
pub struct ContainerOptions<'a> {
    /// Default: SIGTERM.
    pub stop_signal: Option<u8>,
    /// Supplementary.
    pub groups: Vec<u32>,
    pub mounts: Vec<VolumeMount<'a>>,
}

#[derive(Clone, Debug)]
pub struct VolumeMount<'a> {
    /// The name of one of the machine's volumes, which must hold ext4.
    pub volume: &'a str,
    /// In the container.
    pub path: &'a str,
    pub read_only: bool,
}

/// The host's programs that a guest with containers gets, by name.
#[derive(Clone, Debug)]
pub struct GuestTools(Vec<(&'static str, HostProgram)>);

impl GuestTools {
    /// The error says what to install.
    pub fn find(for_volumes: bool) -> Result<Self, Error> {
        let mut tools = vec![("crun", ContainerRuntime::find()?.0)];
        if for_volumes {
            // The host runs this one itself, and its lack must show before a VM is replaced.
            locate("mke2fs", "e2fsprogs")?;
            tools.push(("resize2fs", HostProgram::at(locate("resize2fs", "e2fsprogs")?)?));
        }
        Ok(Self(tools))
    }

    /// Under the names by which supervisor.sh runs them.
    fn files(&self) -> impl Iterator<Item = (String, Content)> {
        let mut files = BTreeMap::new();
        for (name, program) in &self.0 {
            files.insert((*name).to_owned(), program.path.clone());
            files.extend(program.loader.clone().map(|loader| (format!("{name}.ld"), loader)));
            files.extend(program.libraries.iter().cloned());
        }
        files.into_iter().map(|(name, path)| (name, Content::CopyOf(path)))
    }
}

impl Provisioning<'_> {
    /// With containers, they are run in place of the init, each with the default options.
    pub fn seed_with(&self, containers: &[Container]) -> Result<Seed, Error> {
        if containers.is_empty() {
            return self.cloud_init_seed(false);
        }
        let containers: Vec<_> =
            containers.iter().map(|one| (one.clone(), ContainerOptions::default())).collect();
        self.seed_with_containers(&GuestTools::find(false)?, &containers)
    }

    /// They are run in place of the init.
    pub fn seed_with_containers(
        &self,
        tools: &GuestTools,
        containers: &[(Container, ContainerOptions)],
    ) -> Result<Seed, Error> {
        let host_name = self.identity.host_name();
        let pod = Pod { host_name: &host_name, variables: &self.variables };
        let configs = containers.iter().enumerate().map(|(index, (container, options))| {
            (format!("config-{index}.json"), pod.config(index, container, options).to_string())
        });
        let tables = [
            ("hostname".into(), format!("{host_name}\n")),
            ("containers".into(), container_table(containers)),
            ("volumes".into(), volume_table(containers)),
        ];
        let texts = configs.chain(tables).map(|(name, text)| (name, Content::Bytes(text.into())));
        let container_files = texts.chain(tools.files()).collect();
        Ok(Seed { container_files, ..self.cloud_init_seed(true)? })
    }
}

/// Lines of `INDEX STOP-SIGNAL NAME`.
fn container_table(containers: &[(Container, ContainerOptions)]) -> String {
    let lines = containers.iter().enumerate().map(|(index, (container, options))| {
        format!("{index} {} {}\n", options.stop_signal.unwrap_or(SIGTERM), container.name)
    });
    lines.collect()
}

/// Lines of `NAME USER:GROUP`. A new volume belongs to the first container that may write to it.
fn volume_table(containers: &[(Container, ContainerOptions)]) -> String {
    let mut mounts: Vec<_> = containers
        .iter()
        .flat_map(|(container, options)| options.mounts.iter().map(move |one| (one, container)))
        .collect();
    mounts.sort_by_key(|(mount, _)| (mount.volume, mount.read_only));
    mounts.dedup_by_key(|(mount, _)| mount.volume);
    let lines = mounts.iter().map(|(mount, container)| {
        format!("{} {}:{}\n", mount.volume, container.user, container.group)
    });
    lines.collect()
}

/// What cloud-init installs in the guest.
pub(super) fn files() -> [GuestFile; 2] {
    let per_boot = GuestFile {
        path: "/var/lib/cloud/scripts/per-boot/nodeboot-containers".into(),
        mode: 0o700,
        content: format!("#!/bin/sh\nexec /bin/sh {STATE}/init boot\n").into(),
    };
    [GuestFile::of_ours("init", 0o700, include_str!("supervisor.sh")), per_boot]
}

/// Lines for /etc/hosts, between two that tell this version from any other.
pub(crate) fn peers_disk<'a>(peers: impl IntoIterator<Item = (&'a str, IpAddr)>) -> Vec<u8> {
    let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic());
    // musl minds the case of a name, and browsers lower it.
    let line = |(name, address): (&str, IpAddr)| match name.to_ascii_lowercase() {
        lower if lower == name => format!("{address} {name}\n"),
        lower => format!("{address} {name} {lower}\n"),
    };
    let lines: String = peers.into_iter().filter(|(name, _)| is_word(name)).map(line).collect();
    let version = hex::encode(&Sha256::digest(&lines)[..8]);
    let mut disk = format!("# {version}\n{lines}# {version}\n").into_bytes();
    disk.resize(PEERS_DISK, 0);
    disk
}
