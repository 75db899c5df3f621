//! How a host is set up. `up` takes these too, for the daemon that it may start.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::Context;
use nodeboot_api::{Device, Size, Span};
use nodeboot_exposure::Dialer;
use nodeboot_images::FetchOptions;
use nodeboot_machine::{Hypervisor, PciAddress, VirtType};
use nodeboot_terminal::Planning;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Host")]
pub struct HostOptions {
    /// The libvirt URI
    #[arg(long, env = "NODEBOOT_CONNECT", value_name = "URI", default_value = "qemu:///system")]
    pub connect: String,
    /// auto takes KVM where it works, and otherwise emulates
    #[arg(long, env = "NODEBOOT_VIRT_TYPE", default_value = "auto")]
    virt_type: VirtChoice,
    /// How many threads serve Exposures [default: one for each core, up to 4]
    #[arg(long, env = "NODEBOOT_PROXY_THREADS", value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    proxy_threads: Option<u8>,
    /// The address that Exposures show [default: that of the default route]
    #[arg(long, env = "NODEBOOT_ADVERTISE_ADDRESS", value_name = "IP")]
    pub advertise_address: Option<IpAddr>,
    /// The address that Exposures listen on [default: all]
    #[arg(long, env = "NODEBOOT_LISTEN_ADDRESS", value_name = "IP")]
    pub listen_address: Option<IpAddr>,
    /// Give the keys in this file to every new VM
    #[arg(long, env = "NODEBOOT_SSH_AUTHORIZED_KEYS", value_name = "FILE")]
    pub ssh_authorized_keys: Option<PathBuf>,
    /// A folder for volumes that name it
    #[arg(long = "pool", env = "NODEBOOT_POOL", value_name = "NAME=DIR", value_delimiter = ',', value_parser = pair)]
    pub pools: Vec<(String, String)>,
    /// A PCI function that VMs may ask for by name. Give all of an IOMMU group the same name
    #[arg(long = "device", env = "NODEBOOT_DEVICE", value_name = "NAME=ADDRESS", value_delimiter = ',', value_parser = device)]
    pub devices: Vec<(String, PciAddress)>,
    /// Collect unused images when the cache is larger [default: than the free space]
    #[arg(long, env = "NODEBOOT_CACHE_HIGH_WATER", value_name = "SIZE")]
    pub cache_high_water: Option<Size>,
    #[command(flatten)]
    pub planning: Planning,
    /// Where a caller's did:plc is looked up
    #[arg(long, env = "NODEBOOT_PLC_DIRECTORY", value_name = "URL", default_value_t = nodeboot_exposure::Settings::default().plc_directory)]
    pub plc_directory: String,
    #[command(flatten)]
    pub fetch: FetchOptions,
}

#[derive(Clone, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Moves")]
pub struct MoveSettings {
    /// Whether VMs may come and go while they run. The two hosts' libvirts trust each other meanwhile
    #[arg(long, env = "NODEBOOT_LIVE_MOVES", value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    pub live_moves: bool,
    /// How many VMs to send at once
    #[arg(long, env = "NODEBOOT_CONCURRENT_MOVES", value_name = "COUNT", default_value = "2", value_parser = clap::value_parser!(u8).range(1..))]
    pub concurrent_moves: u8,
    /// How long a running VM's memory may take to send, after its disks
    #[arg(
        long,
        env = "NODEBOOT_LIVE_MOVE_TIMEOUT",
        value_name = "DURATION",
        default_value = "10m"
    )]
    pub live_move_timeout: Span,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum VirtChoice {
    Auto,
    Kvm,
    Qemu,
}

impl HostOptions {
    pub fn proxy_threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // The rest of a large host's cores are its VMs'.
        self.proxy_threads.map_or(cores.min(4), usize::from)
    }

    pub fn hypervisor(&self) -> Hypervisor {
        let virt_type = match self.virt_type {
            VirtChoice::Auto => None,
            VirtChoice::Kvm => Some(VirtType::Kvm),
            VirtChoice::Qemu => Some(VirtType::Qemu),
        };
        Hypervisor::new(&self.connect, virt_type)
    }

    /// Equal for equal options, and shows none of them: a mirror's URL may hold a password.
    pub fn fingerprint(&self) -> String {
        nodeboot_api::digest_of([format!("{self:?}")])
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn device(text: &str) -> Result<(String, PciAddress), String> {
    let (name, address) =
        text.split_once('=').ok_or("write NAME=ADDRESS, as in gpu=0000:3b:00.0")?;
    Device::refusal(name).map_or_else(|| Ok((name.into(), address.parse()?)), Err)
}

/// One that trusts the system's CAs, and those of `--ca-file`.
pub fn dialer(ca_file: Option<&Path>) -> anyhow::Result<Dialer> {
    let Some(path) = ca_file else { return Ok(Dialer::default()) };
    let trusting = || anyhow::Ok(Dialer::trusting(&std::fs::read_to_string(path)?)?);
    trusting().with_context(|| format!("cannot use {}", path.display()))
}
