//! The kernel's links and VXLAN forwarding entries, through iproute2.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    ops::Range,
};

use anyhow::{anyhow, ensure};
use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;

use crate::{command::run, is_our_device};

pub const VXLAN_PORT: u16 = 4789;
/// Privileged ones, which tell a host's VXLAN from that of its guests and users.
pub const SOURCE_PORTS: Range<u16> = 512..1024;
/// Of Ethernet, IPv4, UDP and VXLAN.
pub const VXLAN_OVERHEAD: u32 = 50;
/// Its entries get every frame that has none of its own.
pub const FLOOD: &str = "00:00:00:00:00:00";

#[derive(Deserialize)]
pub struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    pub mtu: u32,
    flags: Vec<String>,
    master: Option<String>,
    group: String,
    #[serde(default)]
    linkinfo: Value,
    #[serde(default)]
    addr_info: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
}

impl Link {
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Net> {
        self.addr_info.iter().filter_map(|one| match one.local? {
            IpAddr::V4(address) => Ipv4Net::new(address, one.prefixlen?).ok(),
            IpAddr::V6(_) => None,
        })
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|one| one == flag)
    }

    pub fn is_bridge(&self) -> bool {
        self.linkinfo["info_kind"] == "bridge"
    }
}

/// All links at one moment. Those that we create are in a group of ours, and no other is deleted.
pub struct Links {
    pub all: Vec<Link>,
    group: String,
}

fn ip(arguments: &[&str]) -> anyhow::Result<()> {
    run("ip", arguments, "").map(drop)
}

impl Links {
    pub fn read(group: u32) -> anyhow::Result<Self> {
        let json = run("ip", &["-json", "-details", "address", "show"], "")?;
        Ok(Self { all: serde_json::from_str(&json)?, group: group.to_string() })
    }

    pub fn get(&self, name: &str) -> Option<&Link> {
        self.all.iter().find(|link| link.name == name)
    }

    pub fn with_address(&self, address: IpAddr) -> Option<&Link> {
        self.all.iter().find(|link| link.addr_info.iter().any(|one| one.local == Some(address)))
    }

    pub fn provide_vxlan(&mut self, name: &str, vni: u32, local: Ipv4Addr) -> anyhow::Result<()> {
        let (id, local) = (vni.to_string(), local.to_string());
        let (port, low, high) = (VXLAN_PORT, SOURCE_PORTS.start, SOURCE_PORTS.end - 1);
        let is_right = |link: &Link| {
            let data = &link.linkinfo["info_data"];
            data["id"] == vni && data["local"] == local
        };
        let rest = format!("id {id} local {local} dstport {port} srcport {low} {high} nolearning");
        self.provide(name, is_right, &[], "vxlan", &rest)
    }

    pub fn provide_vlan(&mut self, name: &str, on: &str, id: u16) -> anyhow::Result<()> {
        self.provide(name, |_| true, &["link", on], "vlan", &format!("id {id}"))
    }

    pub fn provide_bridge(&mut self, name: &str) -> anyhow::Result<()> {
        self.provide(name, |_| true, &[], "bridge", "")
    }

    fn provide(
        &mut self,
        name: &str,
        is_right: impl Fn(&Link) -> bool,
        parent: &[&str],
        kind: &str,
        settings: &str,
    ) -> anyhow::Result<()> {
        if let Some(link) = self.get(name) {
            ensure!(link.group == self.group, "the link {name} is somebody else's");
            if is_right(link) {
                return Ok(());
            }
            ip(&["link", "delete", "dev", name])?;
        }
        let mut add =
            [&["link", "add"], parent, &["name", name, "group", &self.group, "type", kind]]
                .concat();
        add.extend(settings.split_whitespace());
        ip(&add).map_err(|error| {
            let (said, module) = (error.to_string(), if kind == "vlan" { "8021q" } else { kind });
            match said.contains("Unknown device type") || said.contains("not supported") {
                true => anyhow!(
                    "the host's kernel has no {kind} links\nhint: install its module {module}"
                ),
                false => error,
            }
        })?;
        self.refresh()
    }

    pub fn refresh(&mut self) -> anyhow::Result<()> {
        *self = Self::read(self.group.parse()?)?;
        Ok(())
    }

    /// Brings one of ours up, on a bridge if one is given. A tap is missing while its VM is off.
    pub fn set_up(&self, name: &str, master: Option<&str>, mtu: Option<u32>) -> anyhow::Result<()> {
        let is_wrong = |link: &&Link| {
            !link.has_flag("UP")
                || link.master.as_deref() != master
                || mtu.is_some_and(|mtu| mtu != link.mtu)
        };
        let Some(link) = self.get(name).filter(is_wrong) else { return Ok(()) };
        let mtu = mtu.unwrap_or(link.mtu).to_string();
        let master = master.map_or(vec!["nomaster"], |bridge| vec!["master", bridge]);
        ip(&[&["link", "set", "dev", name, "mtu", &mtu, "up"], &master[..]].concat())
    }

    pub fn remove_others(&self, keep: &[String]) -> anyhow::Result<()> {
        let ours =
            self.all.iter().filter(|link| link.group == self.group && is_our_device(&link.name));
        let mut unused = ours.filter(|link| !keep.contains(&link.name));
        unused.try_for_each(|link| ip(&["link", "delete", "dev", &link.name]))
    }
}

/// Makes these a VXLAN link's entries: a MAC, and a host that its frames go to.
pub fn set_forwarding(link: &str, wanted: &BTreeSet<(String, Ipv4Addr)>) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Entry {
        mac: String,
        dst: Option<Ipv4Addr>,
    }
    let entries: Vec<Entry> =
        serde_json::from_str(&run("bridge", &["-json", "fdb", "show", "dev", link], "")?)?;
    let present =
        BTreeSet::from_iter(entries.into_iter().filter_map(|one| Some((one.mac, one.dst?))));
    let line = |verb, (mac, host): &(String, Ipv4Addr)| {
        format!("fdb {verb} {mac} dev {link} dst {host} self\n")
    };
    let removals = present.difference(wanted).map(|entry| line("del", entry));
    let batch: String =
        removals.chain(wanted.difference(&present).map(|one| line("append", one))).collect();
    if batch.is_empty() { Ok(()) } else { run("bridge", &["-batch", "-"], &batch).map(drop) }
}
