//! Serves a running VM's volumes over NBD, as they are at one moment.
//!
//! While that lasts, QEMU copies each block to a scratch file before the guest overwrites it.

use std::{fs, path::PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use virt::error::ErrorNumber;

use super::{Hypervisor, Power, ffi};
use crate::{Error, Folder, Identity, Volume, error::Explain};

/// It tells our backup job from one that somebody else has begun.
const SOCKET: &str = "nodeboot-backup";
const SCRATCH: &str = "scratch-";

pub struct Export {
    pub socket: PathBuf,
    /// Of the volumes, in order.
    pub names: Vec<String>,
    /// Whether the guest's file systems were frozen at that moment.
    pub was_frozen: bool,
}

/// It is there from before a freeze until after the thaw, so that a kill in between can be mended.
fn freeze_marker(folder: &Folder) -> PathBuf {
    folder.0.join("frozen")
}

#[doc(hidden)]
impl Hypervisor {
    /// [`Self::end_export`] must follow, whatever the result.
    pub fn begin_export(
        &self,
        identity: &Identity,
        folder: &Folder,
        volumes: &[Volume],
    ) -> Result<Export, Error> {
        self.end_export(identity, folder)?;
        let (disks, agent) = (self.hardware(identity)?.disks, self.agent_channel(identity)?);
        // QEMU may create a socket there under AppArmor and SELinux too.
        let socket = agent.source.path.with_file_name(SOCKET);
        let target = |volume: &Volume| {
            let disk =
                disks.iter().find(|disk| disk.layers.iter().any(|layer| layer.path == volume.path));
            Ok(disk
                .ok_or_else(|| Error::Host(format!("the VM has no volume {}", volume.name)))?
                .target
                .clone())
        };
        let names = volumes.iter().map(target).collect::<Result<Vec<_>, Error>>()?;
        let disk = |name: &String| {
            let scratch = folder.0.join(format!("{SCRATCH}{name}.qcow2"));
            json!({"@name": name, "@backup": "yes", "@type": "file", "scratch": {"@file": scratch.to_string_lossy()}})
        };
        let backup = json!({
            "@mode": "pull",
            "server": {"@transport": "unix", "@socket": socket.to_string_lossy()},
            "disks": {"disk": Vec::from_iter(names.iter().map(disk))},
        });
        let xml = quick_xml::se::to_string_with_root("domainbackup", &backup)
            .map_err(|error| Error::Host(error.to_string()))?;

        let has_agent =
            agent.target.state == "connected" && self.power(identity)? == Some(Power::On);
        if has_agent {
            fs::write(freeze_marker(folder), "").explain("cannot note that the guest is frozen")?;
        }
        // A guest that cannot freeze is backed up as a power cut would leave it.
        let was_frozen = has_agent
            && self.ask_agent::<Value>(identity, "guest-fsfreeze-freeze", json!({})).is_ok();
        let begun =
            self.on_domain(identity, "begin the backup", |domain| ffi::begin_backup(domain, &xml));
        self.thaw(identity, folder).and(begun)?;
        Ok(Export { socket, names, was_frozen })
    }

    /// Does nothing where there is nothing to end.
    pub fn end_export(&self, identity: &Identity, folder: &Folder) -> Result<(), Error> {
        let thawed = self.thaw(identity, folder);
        if self.power(identity)?.is_some_and(|power| power != Power::Off) {
            self.on_domain(identity, "end the backup", |domain| match ffi::backup_xml(domain) {
                Ok(xml) if xml.contains(SOCKET) => ffi::abort_job(domain),
                Err(error) if error.code() != ErrorNumber::NoDomainBackup => Err(error),
                _ => Ok(()),
            })?;
        }
        // Libvirt leaves them after a power cut.
        for file in fs::read_dir(&folder.0).into_iter().flatten().flatten() {
            if file.file_name().to_string_lossy().starts_with(SCRATCH) {
                let _ = fs::remove_file(file.path());
            }
        }
        thawed
    }

    fn thaw(&self, identity: &Identity, folder: &Folder) -> Result<(), Error> {
        if !freeze_marker(folder).exists() {
            return Ok(());
        }
        let is_up = self.power(identity)?.is_some_and(|power| power != Power::Off);
        if is_up && self.agent_channel(identity)?.target.state == "connected" {
            match self.ask_agent::<Value>(identity, "guest-fsfreeze-thaw", json!({})) {
                // Then it has not frozen either.
                Err(Error::Host(why))
                    if why.contains("disabled") || why.contains("not been found") => {}
                Err(error) => {
                    return Err(Error::Host(format!(
                        "cannot thaw the guest's file systems: {error}"
                    )));
                }
                Ok(_) => {}
            }
        }
        fs::remove_file(freeze_marker(folder)).explain("cannot note that the guest is thawed")
    }

    fn agent_channel(&self, identity: &Identity) -> Result<Channel, Error> {
        let xml = self.on_domain(identity, "read the domain", |domain| domain.get_xml_desc(0))?;
        let domain = quick_xml::de::from_str::<DomainXml>(&xml).ok();
        let mut channels = domain.into_iter().flat_map(|domain| domain.devices.channel);
        channels
            .find(|channel| channel.target.name == "org.qemu.guest_agent.0")
            .ok_or_else(|| Error::Host("the VM has no channel for a guest agent".into()))
    }
}

#[derive(Deserialize)]
struct DomainXml {
    devices: Devices,
}

#[derive(Deserialize)]
struct Devices {
    channel: Vec<Channel>,
}

#[derive(Deserialize)]
struct Channel {
    source: Source,
    target: Target,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "@path")]
    path: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@state", default)]
    state: String,
}
