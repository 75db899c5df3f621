//! What systemd says of a unit.

use std::{path::Path, process::Command};

pub const SERVICE: &str = "nodeboot.service";
/// The service's `StateDirectory`.
const SERVICE_DATA_DIR: &str = "/var/lib/nodeboot";

/// On a host without systemd, every unit is the default: not installed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unit {
    pub is_installed: bool,
    pub is_enabled: bool,
    pub is_active: bool,
    /// Its start is under way, or is queued behind other units.
    pub is_starting: bool,
}

impl Unit {
    pub fn named(name: &str) -> Self {
        let shown = Command::new("systemctl")
            .args(["show", "--property=LoadState,UnitFileState,ActiveState,Job", name])
            .output();
        shown.map(|shown| Self::parse(&String::from_utf8_lossy(&shown.stdout))).unwrap_or_default()
    }

    fn parse(properties: &str) -> Self {
        let get = |name| {
            let mut pairs = properties.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
        };
        let state = get("ActiveState");
        Self {
            is_installed: get("LoadState") == "loaded",
            is_enabled: get("UnitFileState") == "enabled",
            is_active: state == "active",
            // One that is deactivating with a job is being restarted, or will soon have no job.
            is_starting: state == "activating" || state != "active" && !get("Job").is_empty(),
        }
    }
}

/// Whether systemd is about to run a daemon for this folder.
pub fn service_is_starting(data_dir: &Path) -> bool {
    data_dir == Path::new(SERVICE_DATA_DIR) && Unit::named(SERVICE).is_starting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_starting_from_when_its_job_is_queued_until_it_is_active() {
        let is_starting =
            |state, job| Unit::parse(&format!("Job={job}\nActiveState={state}\n")).is_starting;
        assert!(is_starting("inactive", "71") && is_starting("activating", ""));
        assert!(!is_starting("inactive", "") && !is_starting("failed", ""));
        assert!(!is_starting("active", "71"));
        assert_eq!(Unit::parse(""), Unit::default());
    }
}
