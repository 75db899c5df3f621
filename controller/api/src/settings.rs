//! What stands under a NodeConfig's `spec`.

use std::{net::IpAddr, num::NonZeroU16};

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BackupPolicy, BackupRef, Bake, Container, Device, ExposureSpec, JoinCluster, Mac, OnDrain,
    PeerName, Probe, Size, Span, ValueFrom, exposure::without_service_ref, is_default,
    open_enum::open_enum,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.networks) || self.networks.all(n, (!has(n.addresses) || size(n.addresses) >= self.replicas) && (!has(n.macs) || size(n.macs) >= self.replicas))",
    "message": "addresses and macs need one entry for each replica"
}, {
    "rule": "!has(self.onHostLoss) || self.onHostLoss != 'Replace' || (!has(self.volumes) || size(self.volumes) == 0) && (!has(self.networks) || self.networks.all(n, !has(n.addresses) || size(n.addresses) == 0))",
    "message": "onHostLoss: Replace is unfenced, so it cannot go with volumes or static addresses"
}]))]
pub struct Settings {
    /// How many VMs to run.
    #[serde(default)]
    #[schemars(range(max = 10000))]
    pub replicas: Count<1>,
    /// Virtual CPUs for each VM. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1024))]
    pub cpus: Count<1>,
    /// The CPU that guests see, as libvirt names it, so that they can move live between unlike hosts.
    /// Default: their host's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,63}$"))]
    pub cpu_model: Option<String>,
    /// Memory for each VM. Default: 1Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!quantity(self).isLessThan(quantity('32Mi'))", "message": "the least is 32Mi"
    }]))]
    pub memory: Option<Size>,
    /// The root disk, which is thin. Default: the larger of 10Gi and the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    /// uefi-secure boots only what Microsoft's keys, or the host's distribution's, vouch for. Default: bios.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "Firmware::deserialize_known")]
    pub firmware: Firmware,
    /// Gives each VM an emulated TPM 2.0. Like its root disk, it is lost when the VM is replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tpm: bool,
    /// One of the host's PCI devices for each entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<Device>,
    /// The init file, from a ConfigMap or a Secret, in place of `initFile`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_from: Option<ValueFrom>,
    /// Script: the init file always runs under /bin/sh. Raw: it is the user-data, untouched, with no
    /// variables and no report. Default: Auto, which goes by its first line. Bake is set by nodeboot.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "InitFormat::deserialize_known")]
    pub init_format: InitFormat,
    /// Changes the OS image once, in a throwaway VM. Every replica boots the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bake: Option<Bake>,
    /// One interface for each entry. Default: libvirt's network `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub networks: Option<Vec<Network>>,
    /// Disks that outlive the root disk, under /dev/disk/by-id/virtio-NAME in the guest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub volumes: Vec<Volume>,
    /// Where the volumes are backed up to, and how often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPolicy>,
    /// Keys for root and for the image's default user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 16384), pattern(r"^[^\r\n]+\s*$")))]
    pub ssh_authorized_keys: Vec<String>,
    /// How long the guest has to report its init's result. Default: 15m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_timeout: Option<Span>,
    /// How long the guest has to shut down before it is cut off. Default: 2m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_timeout: Option<Span>,
    /// The NodeHosts that may run the VMs.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::manifest::strict_selector"
    )]
    pub host_selector: Option<LabelSelector>,
    /// What the image is built for. Default: that of the other replicas' hosts, or any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// Required: never two replicas on one host. Default: Preferred.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread: Spread,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Update,
    /// Caches the image on every host that matches. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prewarm: bool,
    /// Replace: the instances of a host that stays silent are made anew elsewhere. Default: Wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_host_loss: OnHostLoss,
    /// How VMs leave a Drained host: moved with their disks, or made anew. Default: Move with volumes, else Replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_drain: Option<OnDrain>,
    /// Gives each VM what it needs to become a Node of this cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_cluster: Option<JoinCluster>,
    /// Orphan: deleting the NodeConfig leaves its VMs running. Default: Delete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// Ports of the guest to publish. Each gets an Exposure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub services: Vec<Service>,
    /// Container images to run in each VM, in place of an init file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = crate::node_instance::without_rules)]
    pub containers: Vec<Container>,
    /// The names by which the containers reach other NodeConfigs' replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub peers: Vec<PeerName>,
    /// A namespace's NodeConfigs that give one name here have their VMs on one host.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub placement_group: String,
}

impl Settings {
    pub const DEFAULT_DISK: Size = Size::gib(10);

    pub fn memory(&self) -> Size {
        self.memory.unwrap_or(Size::gib(1))
    }

    /// The entries of `networks` that name a NodeNetwork, by that name.
    pub fn node_networks(&self) -> impl Iterator<Item = (&str, &Network)> {
        self.networks.iter().flatten().filter_map(|one| Some((one.node_network.as_deref()?, one)))
    }

    pub fn on_drain(&self) -> OnDrain {
        self.on_drain.unwrap_or(if self.volumes.is_empty() {
            OnDrain::Replace
        } else {
            OnDrain::Move
        })
    }

    pub fn init_timeout(&self) -> Span {
        self.init_timeout.unwrap_or(Span::seconds(15 * 60))
    }

    pub fn stop_timeout(&self) -> Span {
        self.stop_timeout.unwrap_or(Span::seconds(2 * 60))
    }
}

/// A whole number that is `DEFAULT` when left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Count<const DEFAULT: u32>(#[schemars(with = "i32", range(min = 0))] pub u32);

impl<const DEFAULT: u32> Default for Count<DEFAULT> {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

open_enum! {
    #[derive(Default)]
    pub enum Firmware {
        #[default]
        Bios = "bios",
        Uefi = "uefi",
        UefiSecure = "uefi-secure",
    }
}

impl Firmware {
    pub fn is_uefi(self) -> bool {
        matches!(self, Self::Uefi | Self::UefiSecure)
    }
}

open_enum! {
    #[derive(Default)]
    pub enum InitFormat {
        #[default]
        Auto = "Auto",
        Script = "Script",
        Raw = "Raw",
        Bake = "Bake",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.network), has(self.bridge), has(self.nodeNetwork)].exists_one(given, given)", "message": "give one of network, bridge and nodeNetwork"},
    {"rule": "!has(self.gateway) || has(self.addresses)", "message": "a gateway needs addresses"}
]))]
pub struct Network {
    /// A NodeNetwork of the namespace. Of the other fields, only `addresses` goes with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))]
    pub node_network: Option<String>,
    /// A libvirt network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,64}$"))]
    pub network: Option<String>,
    /// Where the libvirt network is absent, create it with these IPv4 addresses, NAT and DHCP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    pub address_prefix: Option<Ipv4Net>,
    /// A bridge on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,15}$"))]
    pub bridge: Option<String>,
    /// Static addresses with their prefix length, one for each replica. Default: DHCP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("items" = {"type": "string", "format": "cidr"}, "x-kubernetes-list-type" = "set"))]
    pub addresses: Vec<IpNet>,
    /// One for each replica. Default: derived from the instance's identity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub macs: Vec<Mac>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Address>")]
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Address>", length(max = 8))]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(pattern(r"^[a-z0-9.-]{1,253}$")))]
    pub search_domains: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 576, max = 65535))]
    pub mtu: Option<u16>,
}

/// The schema of an IP address.
#[derive(JsonSchema)]
#[schemars(description = "", extend("maxLength" = 45, "x-kubernetes-validations" = [
    {"rule": "isIP(self)", "message": "not an IP address"}
]))]
pub(crate) struct Address(#[expect(dead_code, reason = "only the schema is used")] String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Volume {
    /// At most 20 characters, the length of a virtio serial number.
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?$"))]
    pub name: String,
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!quantity(self).isLessThan(quantity('1Mi'))", "message": "the least is 1Mi"
    }]))]
    pub size: Size,
    /// A folder that the host's daemon names with `--pool`. Default: the data folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub pool: Option<String>,
    /// Delete: the data goes with the NodeConfig or the replica. Default: Retain.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "Reclaim::deserialize_known")]
    pub reclaim: Reclaim,
    /// What to do when the volume is new here, and a host has one of its name from another
    /// standalone host or cluster. Adopt: take that over. Ignore: start empty. Default: Refuse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_foreign_data: OnForeignData,
    /// `latest`, or a backup's id: fills the volume from `backup` when it is first made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<BackupRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnForeignData {
    #[default]
    Refuse,
    Adopt,
    Ignore,
}

open_enum! {
    #[derive(Default)]
    pub enum Reclaim {
        #[default]
        Retain = "Retain",
        Delete = "Delete",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Spread {
    #[default]
    Preferred,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Update {
    /// OnDelete: a VM changes only when its instance is deleted. Default: Rolling.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    /// How many instances may be down at once. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_unavailable: Count<1>,
    /// How long an instance must serve before the next one goes. Default: 0s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready: Span,
    /// Only ordinals from here up are updated. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Count<0>,
    /// What a changed Secret or ConfigMap value does to running VMs. Default: Ignore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_secret_change: OnSecretChange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Rolling,
    OnDelete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnSecretChange {
    #[default]
    Ignore,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// As libvirt, and so a NodeHost's status, names it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnHostLoss {
    #[default]
    Wait,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))]
    pub name: String,
    /// The port in the guest.
    #[schemars(with = "i32", range(min = 1, max = 65535))]
    pub port: NonZeroU16,
    /// Default: http.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "Protocol::deserialize_known")]
    pub protocol: Protocol,
    /// How its host checks that it is alive. Default: a TCP connection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: Probe,
    /// The Exposure's spec, without `serviceRef`. Default: local mode.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(transform = without_service_ref)]
    pub expose: ExposureSpec,
}

open_enum! {
    #[derive(Default)]
    pub enum Protocol {
        #[default]
        Http = "http",
        Tcp = "tcp",
    }
}

impl Protocol {
    pub(crate) fn deserialize_known_option<'de, D: serde::Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Self>, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Known(#[serde(deserialize_with = "Protocol::deserialize_known")] Protocol);
        Ok(Option::deserialize(input)?.map(|Known(protocol)| protocol))
    }
}
