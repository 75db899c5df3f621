//! Checks of the host's other services: libvirt's daemons, firewalld, and what runs at shutdown.

use std::process::Command;

use super::Finding::{self, Fine, Poor};
use crate::cli::systemd::Unit;

/// The ports that Exposures lease, and the default `--peer-port`.
const PORTS: [&str; 2] = ["20000-29999/tcp", "19443/tcp"];

/// A host runs `libvirtd`, or a daemon for each driver. Starting one kind stops the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LibvirtDaemons {
    Monolithic,
    Modular,
}

impl LibvirtDaemons {
    pub fn of_this_host() -> Self {
        Self::choose(Unit::named("libvirtd.socket"), Unit::named("virtqemud.socket"))
    }

    fn choose(libvirtd: Unit, virtqemud: Unit) -> Self {
        let rank = |unit: Unit| (unit.is_active, unit.is_enabled, unit.is_installed);
        if rank(virtqemud) > rank(libvirtd) { Self::Modular } else { Self::Monolithic }
    }

    pub fn start_command(self) -> &'static str {
        match self {
            Self::Monolithic => "systemctl start libvirtd",
            Self::Modular => "systemctl enable --now virtqemud.socket virtnetworkd.socket",
        }
    }
}

pub fn shutdown() -> Finding {
    const UNIT: &str = "nodeboot-guests.service";
    let remedy = match Unit::named(UNIT) {
        Unit { is_active: true, .. } => return Fine("VMs shut down cleanly with the host".into()),
        Unit { is_installed: true, .. } => format!("run `systemctl start {UNIT}`"),
        _ => format!("install nodeboot's package, which has {UNIT}"),
    };
    Poor("when the host shuts down, VMs may be cut off or suspended".into(), remedy)
}

/// Absent unless firewalld runs.
pub fn firewall() -> Option<Finding> {
    if !Unit::named("firewalld.service").is_active {
        return None;
    }
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    // An interface with no zone of its own is in the default one, which needs no flag.
    let zone = default_interface(&routes)
        .and_then(|interface| firewall_cmd(&[&format!("--get-zone-of-interface={interface}")]))
        .map(|zone| format!("--zone={zone}"));
    let is_open = |port: &str| {
        let query = format!("--query-port={port}");
        firewall_cmd(&zone.iter().chain([&query]).map(String::as_str).collect::<Vec<_>>()).is_some()
    };
    let closed: Vec<_> = PORTS.into_iter().filter(|port| !is_open(port)).collect();
    if closed.is_empty() {
        return Some(Fine(format!("firewalld lets in {}", PORTS.join(" and "))));
    }
    let additions = closed.iter().map(|port| format!("--add-port={port}"));
    let flags = zone.into_iter().chain(additions).collect::<Vec<_>>().join(" ");
    Some(Poor(
        // Only root may ask, on some distributions.
        format!("firewalld may block {}, for Exposures and other hosts", closed.join(" and ")),
        format!(
            "run `firewall-cmd {flags} && firewall-cmd --permanent {flags}`, and likewise for a port that an Exposure names"
        ),
    ))
}

/// Its output, if it succeeds.
fn firewall_cmd(arguments: &[&str]) -> Option<String> {
    let output = Command::new("firewall-cmd").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The interface of the default route, from the text of /proc/net/route.
fn default_interface(routes: &str) -> Option<&str> {
    routes.lines().find_map(|route| match route.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", ..] => Some(interface),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::{LibvirtDaemons::*, *};

    #[test]
    fn the_libvirt_daemons_to_start_are_those_that_the_host_is_set_up_for() {
        let absent = Unit::default();
        let installed = Unit { is_installed: true, ..absent };
        let enabled = Unit { is_enabled: true, ..installed };
        let active = Unit { is_active: true, ..installed };
        for (libvirtd, virtqemud, expected) in [
            (absent, absent, Monolithic),
            (installed, installed, Monolithic),
            (enabled, installed, Monolithic),
            (active, enabled, Monolithic),
            (absent, installed, Modular),
            (installed, enabled, Modular),
            (enabled, active, Modular),
        ] {
            assert_eq!(LibvirtDaemons::choose(libvirtd, virtqemud), expected);
        }
    }
}
