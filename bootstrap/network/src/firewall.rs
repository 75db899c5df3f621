//! Our two nftables tables: what guests may send, and what may reach an overlay.

use std::fmt::Display;

use nodeboot_api::Mac;

use crate::{
    Layout,
    command::run,
    device_names::{overlay_names, vlan_names},
    links::{SOURCE_PORTS, VXLAN_PORT},
};

/// A script that replaces both tables in one transaction. It holds no text of a user's.
pub fn render(table: &str, layout: &Layout) -> String {
    // Deleting a table that is missing would fail.
    let removal = ["bridge", "ip"]
        .map(|family| format!("table {family} {table}\ndelete table {family} {table}\n"));
    match layout.networks.is_empty() {
        true => removal.concat(),
        false => removal.concat() + &bridge_table(table, layout) + &ip_table(table, layout),
    }
}

pub fn apply(script: &str) -> anyhow::Result<()> {
    run("nft", &["-f", "-"], script).map(drop)
}

/// Both tables as the kernel has them. Absent if either is missing.
pub fn list(table: &str) -> Option<String> {
    run("nft", &[&format!("list table bridge {table}; list table ip {table}")], "").ok()
}

fn set(name: &str, kind: &str, elements: &[impl Display]) -> String {
    let list = Vec::from_iter(elements.iter().map(ToString::to_string)).join(", ");
    let elements = if list.is_empty() { list } else { format!("elements = {{ {list} }};") };
    format!("set {name} {{ type {kind}; {elements} }}")
}

fn bridge_table(table: &str, layout: &Layout) -> String {
    let (mut guests, mut sources, mut remote) = (Vec::new(), Vec::new(), Vec::new());
    for (id, network) in &layout.networks {
        let segment = &network.view.segment;
        for (tap, addresses) in &network.taps {
            if !segment.allow_spoofing || addresses.is_empty() {
                guests.push(tap.clone());
            }
            for (mac, address) in addresses.iter().map(|one| (Mac::of_address(*one), one)) {
                // A guest has no address yet when it asks DHCP, or probes by ARP.
                sources.extend([
                    format!("{tap} . {mac} . {address}"),
                    format!("{tap} . {mac} . 0.0.0.0"),
                ]);
            }
        }
        match (&segment.bridge, segment.vlan) {
            (None, _) => remote.push(overlay_names(id).1),
            (Some(bridge), Some(id)) => {
                remote.extend(network.taps.keys().cloned().chain([vlan_names(bridge, id).1]));
            }
            (Some(_), None) => {}
        }
    }
    let (guests, remote) =
        (set("guests", "ifname", &guests), set("not_for_host", "ifname", &remote));
    let sources = set("sources", "ifname . ether_addr . ipv4_addr", &sources);
    format!(
        "table bridge {table} {{
    {guests}
    {sources}
    {remote}
    chain from_guest {{
        ether type ip ip saddr 0.0.0.0 udp dport 67 iifname . ether saddr . ip saddr @sources accept
        ether type ip udp sport 67 drop
        ether type ip ip saddr != 0.0.0.0 iifname . ether saddr . ip saddr @sources accept
        ether type arp iifname . ether saddr . arp saddr ip @sources iifname . arp saddr ether . arp saddr ip @sources accept
        drop
    }}
    chain prerouting {{
        type filter hook prerouting priority filter
        iifname @guests jump from_guest
    }}
    # Every host has the gateway's address, and answers only its own guests.
    chain input {{
        type filter hook input priority filter
        iifname @not_for_host drop
    }}
    chain output {{
        type filter hook output priority filter
        oifname @not_for_host drop
    }}
}}
"
    )
}

fn ip_table(table: &str, layout: &Layout) -> String {
    let [mut input, mut forward, mut nat, mut chains] = <[String; 4]>::default();
    let overlays = layout.networks.iter().filter(|(_, one)| one.view.segment.bridge.is_none());
    for (id, network) in overlays {
        let (bridge, segment) = (overlay_names(id).0, &network.view.segment);
        let prefix = segment.prefix;
        input += &format!(
            "iifname {bridge} ip saddr != {{ {prefix}, 0.0.0.0 }} drop
            iifname != {{ {bridge}, lo }} ip daddr {prefix} drop\n"
        );
        // With br_netfilter, frames within the bridge come by here too.
        forward += &format!(
            "iifname {bridge} oifname != {bridge} ip saddr != {prefix} drop
            iifname != {bridge} oifname {bridge} ct state != {{ established, related }} drop\n"
        );
        // Libvirt has such rules too, and does not put them back after a flush.
        let leaves = format!("ip saddr {prefix} ip daddr != {prefix} oifname != {bridge}");
        let unprivileged = SOURCE_PORTS.end;
        nat += &format!(
            "{leaves} meta l4proto {{ tcp, udp }} masquerade to :{unprivileged}-65535
            {leaves} masquerade\n"
        );
        let Some(vni) = segment.vni else { continue };
        let vxlan = format!("udp dport {VXLAN_PORT} @th,96,24 {vni}");
        input += &format!("{vxlan} goto from_{bridge}\n");
        forward += &format!("{vxlan} drop\n");
        // NAT gives a guest a host's address, but never a port this low.
        chains += &format!(
            "{}
            chain from_{bridge} {{
                ip saddr @{bridge} udp sport < {unprivileged} fib saddr . iif oif exists accept
                drop
            }}\n",
            set(&bridge, "ipv4_addr", &Vec::from_iter(network.peers())),
        );
    }
    format!(
        "table ip {table} {{
    {chains}
    chain input {{
        type filter hook input priority filter
        {input}
    }}
    chain forward {{
        type filter hook forward priority filter
        {forward}
    }}
    chain postrouting {{
        type nat hook postrouting priority srcnat
        {nat}
    }}
}}
"
    )
}
