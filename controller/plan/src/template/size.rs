//! Keeps a NodeConfig's instances small enough for etcd, which takes 1.5 MiB an object.

use nodeboot_api::{Cause, NodeConfig, Payload, Reason, Vm};

use super::references;

/// Sealing adds a third, and an instance describes two VMs during a roll-out.
const LARGEST_CONTENT: usize = 512 << 10;
/// What the controller keeps in memory for each VM, as it cannot be elided.
const LARGEST_REST: usize = 32 << 10;

/// `elided` is one of its VMs, without the payload and the keys.
pub(crate) fn check(config: &NodeConfig, payload: &Payload, elided: &Vm) -> Result<(), Cause> {
    let settings = config.settings();
    let signing_keys = config.artifacts().flat_map(|file| &file.signature).map(|one| &one.keys);
    let keys = json_size(&Vec::from_iter(signing_keys.chain(&settings.ssh_authorized_keys)));
    let content = references::plaintext(payload)?.len() + keys;
    let probes = Vec::from_iter(settings.services.iter().map(|service| &service.probe));
    let rest = json_size(elided) + json_size(&probes);
    let refusal = |what, size: usize, limit: usize, hint| {
        let (size, limit) = (size.div_ceil(1024), limit >> 10);
        let message =
            format!("{what} take {size} KiB together, over the limit of {limit} KiB{hint}");
        Err(Cause::new(Reason::Invalid, message))
    };
    if content > LARGEST_CONTENT {
        let hint = "\nhint: they count as JSON, with initFile in base64; an externalInitFile does not count";
        refusal("initFile, variables, credentials and keys", content, LARGEST_CONTENT, hint)
    } else if rest > LARGEST_REST {
        refusal("URLs, networks, volumes, mounts and probes", rest, LARGEST_REST, "")
    } else {
        Ok(())
    }
}

fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
