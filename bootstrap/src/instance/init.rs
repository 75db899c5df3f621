//! An instance's init file, read as its `initFormat` says, and the cause of its failure.

use nodeboot_api::{Cause, InitFormat, NodeConfig, Reason, Vm, decode_init_file};
use nodeboot_machine::{Identity, Init, Provisioning};

use super::machine::interfaces;
use crate::cause::cause_of;

pub fn parse(bytes: &[u8], format: InitFormat) -> Result<Init, Cause> {
    let init = match format {
        InitFormat::Auto => Init::parse(bytes),
        InitFormat::Script => Init::script(bytes),
        InitFormat::Raw => Init::raw(bytes),
        InitFormat::Other(name) => {
            let message = format!("this host does not know initFormat {name:?}\nhint: upgrade it");
            return Err(Cause::new(Reason::InitInvalid, message));
        }
    };
    init.map_err(cause_of)
}

/// Whether the guest will report how this init went.
pub fn reports(init: &Init) -> bool {
    init.is_reported()
}

/// Refuses an `initFile` that a host would refuse, by making a seed of it as the host does.
pub fn check_inline(config: &NodeConfig) -> Result<(), Cause> {
    let (Some(inline), settings) = (&config.spec.init_file, config.settings()) else {
        return Ok(());
    };
    let init = parse(&decode_init_file(inline), settings.init_format)?;
    // Of all that differs between VMs, only these settings can be at odds with an init.
    let networks = settings.networks.iter().flatten().map(|network| nodeboot_api::Interface {
        address: network.addresses.first().copied(),
        nameservers: network.nameservers.clone(),
        search_domains: network.search_domains.clone(),
        ..<_>::default()
    });
    let vm = Vm { interfaces: networks.collect(), ..Vm::default() };
    let identity = Identity { site: String::new(), namespace: String::new(), name: String::new() };
    let provisioning = Provisioning {
        identity: &identity,
        instance_id: String::new(),
        init: Some(&init),
        variables: Vec::new(),
        interfaces: &interfaces(&identity, &vm),
        ssh_keys: settings.ssh_authorized_keys.iter().map(String::as_str).collect(),
    };
    provisioning.seed().map(drop).map_err(cause_of)
}
