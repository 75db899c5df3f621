//! Adds the variables, the keys and a reporting unit to a user's Ignition config.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{GuestFile, Provisioning, data_file::USE_RAW};
use crate::Error;

/// The account that Fedora CoreOS and Flatcar both have.
pub(super) const USER: &str = "core";

pub(super) fn merge(guest: &Provisioning, config: &Value) -> Result<Vec<u8>, Error> {
    check(guest, config)?;
    let mut config = config.clone();
    let units = list(&mut config, &["systemd", "units"])?;
    let names: String =
        units.iter().filter_map(|unit| Some(format!("{}\n", unit["name"].as_str()?))).collect();
    let unit = include_str!("nodeboot-init.service");
    units.push(json!({"name": "nodeboot-init.service", "enabled": true, "contents": unit}));

    let files = list(&mut config, &["storage", "files"])?;
    let host_name = GuestFile {
        path: "/etc/hostname".into(),
        mode: 0o644,
        content: guest.identity.host_name().into(),
    };
    let host_name =
        Some(host_name).filter(|ours| files.iter().all(|file| file["path"] != *ours.path));
    let own = [
        GuestFile::of_ours("init", 0o700, include_str!("units.sh")),
        GuestFile::of_ours("units", 0o600, names),
    ];
    for GuestFile { path, mode, content } in
        guest.common_files().into_iter().chain(own).chain(host_name)
    {
        if files.iter().any(|file| file["path"] == *path) {
            return Err(Error::Init(format!("writes {path}, which is nodeboot's")));
        }
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(content));
        files.push(
            json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": source}}),
        );
    }

    if !guest.ssh_keys.is_empty() {
        let users = list(&mut config, &["passwd", "users"])?;
        let index = users.iter().position(|user| user["name"] == USER).unwrap_or_else(|| {
            users.push(json!({"name": USER}));
            users.len() - 1
        });
        let keys = list(&mut users[index], &["sshAuthorizedKeys"])?;
        for key in guest.ssh_keys.iter().map(|key| json!(key)) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
    }
    Ok(config.to_string().into())
}

fn check(guest: &Provisioning, config: &Value) -> Result<(), Error> {
    let configured = |one: &crate::Interface| {
        one.address.is_some() || !one.nameservers.is_empty() || !one.search_domains.is_empty()
    };
    let why = match config["ignition"]["version"].as_str() {
        None => format!("is JSON without `ignition.version`\nhint: start a cloud-config with `#cloud-config`, or {USE_RAW}"),
        Some(version) if !version.starts_with("3.") => format!("is Ignition {version}, and only 3.x is supported"),
        _ if config["ignition"]["config"]["replace"]["source"].is_string() => {
            "uses ignition.config.replace, which would drop nodeboot's part; use merge".into()
        }
        _ if guest.interfaces.iter().any(configured) => {
            "is Ignition, which has no network settings; put addresses and name servers in its files".into()
        }
        _ => return Ok(()),
    };
    Err(Error::Init(why))
}

/// The list at `path`, made if it is missing.
fn list<'a>(mut value: &'a mut Value, path: &[&str]) -> Result<&'a mut Vec<Value>, Error> {
    let malformed = || Error::Init(format!("has no list at `{}`", path.join(".")));
    for key in path {
        if !value.is_null() && !value.is_object() {
            return Err(malformed());
        }
        value = &mut value[key];
    }
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().ok_or_else(malformed)
}
