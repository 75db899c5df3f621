//! The files of a NoCloud seed.
//!
//! A script travels inside an installer, which is the user-data. cloud-init's own forms are the
//! user-data themselves, untouched, and the installer goes in the vendor-data. Raw user-data gets no
//! installer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{GuestFile, Init, Provisioning, STATE, init::Form, network, quote};
use crate::Error;

pub(super) fn files(
    guest: &Provisioning,
    has_containers: bool,
) -> Result<Vec<(&'static str, Vec<u8>)>, Error> {
    let mut meta_data = json!({
        "instance-id": guest.instance_id,
        "local-hostname": guest.identity.host_name(),
    });
    let mut vendor_parts = Vec::new();
    if !guest.ssh_keys.is_empty() {
        meta_data["public-keys"] = json!(guest.ssh_keys);
        vendor_parts.push(json!({"type": "text/cloud-config", "content": "disable_root: false\n"}));
    }
    let user_data = match guest.init {
        _ if has_containers => {
            let start = format!("run && exec /bin/sh {STATE}/init start");
            installer(guest, super::containers::files(), &start).into()
        }
        Some(Init(Form::CloudInit(user_data))) => {
            let wrapper = GuestFile::of_ours("wrapper", 0o700, include_str!("wrapper.sh"));
            let hook = installer(guest, Some(wrapper), "begin");
            vendor_parts.push(json!({"type": "text/cloud-boothook", "content": hook}));
            user_data.clone()
        }
        Some(Init(Form::Raw(user_data))) => user_data.clone(),
        Some(Init(Form::Script(script))) => {
            installer(guest, Some(GuestFile::of_ours("init", 0o700, &script[..])), "run").into()
        }
        Some(Init(Form::Bake(script))) => {
            let generalize = GuestFile::of_ours("generalize", 0o700, include_str!("generalize.sh"));
            installer(guest, [GuestFile::of_ours("init", 0o700, &script[..]), generalize], "bake")
                .into()
        }
        _ => installer(guest, None, "boot").into(),
    };
    let yaml =
        |value: &Value| serde_saphyr::to_string(value).map_err(|e| Error::Host(e.to_string()));
    let mut files = vec![
        ("meta-data", yaml(&meta_data)?.into()),
        ("user-data", user_data),
        // As JSON, which quotes a MAC of digits alone. YAML 1.1 would read that as a number.
        ("network-config", network::config(guest.interfaces).to_string().into()),
    ];
    if !vendor_parts.is_empty() {
        let archive = format!("#cloud-config-archive\n{}\n", Value::from(vendor_parts));
        files.push(("vendor-data", archive.into()));
    }
    Ok(files)
}

fn installer(
    guest: &Provisioning,
    own: impl IntoIterator<Item = GuestFile>,
    command: &str,
) -> String {
    let id = GuestFile::of_ours("id", 0o600, guest.instance_id.as_str());
    let mut script =
        format!("{}if is_new {}; then\n", include_str!("installer.sh"), quote(&guest.instance_id));
    for GuestFile { path, mode, content } in
        guest.common_files().into_iter().chain(own).chain(boot_hooks()).chain([id])
    {
        // No line of base64 holds an underscore.
        let encoded = BASE64_STANDARD.encode(content);
        script +=
            &format!("put {} {mode:o} <<'END_OF_FILE'\n{encoded}\nEND_OF_FILE\n", quote(&path));
    }
    script + &format!("fi\n/bin/sh {STATE}/runner {command}\n")
}

/// What has the runner repeat the result on each boot.
fn boot_hooks() -> [GuestFile; 3] {
    let wanted = "[Unit]\nWants=nodeboot-report.service\n";
    [
        ("/var/lib/cloud/scripts/per-boot/nodeboot", 0o700, include_str!("per-boot.sh")),
        (
            "/etc/systemd/system/nodeboot-report.service",
            0o644,
            include_str!("nodeboot-report.service"),
        ),
        ("/etc/systemd/system/multi-user.target.d/nodeboot.conf", 0o644, wanted),
    ]
    .map(|(path, mode, content)| GuestFile {
        path: path.into(),
        mode,
        content: content.into(),
    })
}
