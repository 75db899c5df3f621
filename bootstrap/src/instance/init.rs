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
        InitFormat::Bake => Init::bake(bytes),
        InitFormat::Other(name) => {
            let message = format!("this host does not know initFormat {name:?}\nhint: upgrade it");
            return Err(Cause::new(Reason::InitInvalid, message));
        }
    };
    init.map_err(cause_of)
}

/// Cuts the message off where it could begin to quote the init.
pub fn without_quotes(Cause { reason, message }: Cause) -> Cause {
    let start = message.split([':', '`', '\n']).next().unwrap_or_default().trim_end();
    Cause::new(
        reason,
        format!(
            "{start}\nhint: it is a Secret's; as an initFile, `nodeboot check` says more of it"
        ),
    )
}

/// Whether the guest will report how this init went.
pub fn reports(init: &Init) -> bool {
    init.is_reported()
}

/// Refuses an `initFile` that a host would refuse, by making a seed of it as the host does.
pub fn check_inline(config: &NodeConfig) -> Result<(), Cause> {
    if let Some(bake) = config.bake_config(String::new()) {
        check_inline(&bake).map_err(|cause| cause.about("spec.bake.script"))?;
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refusal_of_a_secret_init_quotes_none_of_it() {
        for init in ["#cloud-config\na: *hunter2\n", "hunter2: 1\nother: 2\n", "{\"hunter2\": "] {
            let refusal = parse(init.as_bytes(), InitFormat::Auto).err().map(without_quotes);
            assert!(refusal.is_some_and(|cause| !cause.message.contains("hunter2")), "{init}");
        }
    }
}
