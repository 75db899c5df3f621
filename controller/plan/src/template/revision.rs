//! Revisions: digests of the inputs that a VM cannot change without being replaced.
//!
//! A running VM is replaced when its revision differs, so a release must never compute another one
//! for the same inputs. A field added later joins the digest only where a user sets it.

use nodeboot_api::{
    Artifact, Container, EnvVar, Firmware, InitFormat, Interface, Kind, Network, NodeConfig,
    Settings, ValueFrom, decode_init_file, digest_of,
};

const VERSION: &str = "v1";
/// 80 bits: nobody meets a collision among one NodeConfig's revisions.
const LENGTH: usize = 20;

/// The inputs that all replicas share, each named as users know it.
pub(crate) fn shared_inputs(config: &NodeConfig) -> [(&'static str, String); 7] {
    let fields = &config.spec;
    let init = match (&fields.init_file, &fields.external_init_file) {
        (Some(inline), _) => digest_of([b"inline".as_slice(), &decode_init_file(inline)]),
        (None, Some(external)) => artifact(external),
        (None, None) => {
            fields.settings.init_from.iter().filter_map(|from| reference("", from)).collect()
        }
    };
    let Settings { containers, firmware, init_format, tpm, bake, .. } = &fields.settings;
    let init = extended(init, (*init_format != InitFormat::Auto).then(|| init_format.as_str()));
    let firmware = if *firmware == Firmware::Bios { "" } else { firmware.as_str() };
    [
        ("image", fields.os_image.as_ref().map(artifact).unwrap_or_default()),
        ("init file", init),
        ("variables", variables(&fields.env_vars)),
        ("firmware", firmware.to_owned()),
        ("containers", containers.iter().map(container).collect()),
        ("tpm", if *tpm { "tpm" } else { "" }.to_owned()),
        ("bake", bake.iter().map(|bake| digest_of(["bake", &bake.program()])).collect()),
    ]
}

/// Only these decide a baked image, so that a new init or variable bakes nothing.
pub(crate) fn of_bake(config: &NodeConfig) -> Option<String> {
    let (image, bake) = config.spec.os_image.as_ref().zip(config.settings().bake.as_ref())?;
    Some(versioned(digest_of([artifact(image), bake.program()])))
}

/// The revision, leaving out each instance's own networks.
pub(crate) fn of_template(config: &NodeConfig) -> String {
    let [image, init, variables, firmware, later @ ..] = shared_inputs(config).map(|(_, one)| one);
    let later = later.into_iter().filter(|digest| !digest.is_empty());
    versioned(digest_of([image, init, variables, firmware].into_iter().chain(later)))
}

pub(crate) fn of_instance(template: &str, interfaces: &[Interface]) -> String {
    if interfaces == [default_interface()] {
        return template.to_owned();
    }
    let parts = interfaces.iter().map(|interface| {
        let Interface {
            link,
            bridged,
            address,
            mac,
            gateway,
            nameservers,
            search_domains,
            mtu,
            node_network,
            prefix: _,
            lease: _,
        } = interface;
        let kind = match (node_network, bridged) {
            (true, _) => "nodeNetwork",
            (_, true) => "bridge",
            (_, false) => "network",
        };
        let (address, mac, gateway, mtu) = (list(address), list(mac), list(gateway), list(mtu));
        digest_of([
            kind,
            link,
            &address,
            &mac,
            &gateway,
            &list(nameservers),
            &list(search_domains),
            &mtu,
        ])
    });
    versioned(digest_of(std::iter::once(template.to_owned()).chain(parts)))
}

/// One replica's share of `spec.networks`.
pub(crate) fn interfaces(settings: &Settings, ordinal: u32) -> Vec<Interface> {
    let own = |network: &Network| Interface {
        link: [&network.bridge, &network.network, &network.node_network]
            .into_iter()
            .find_map(Clone::clone)
            .unwrap_or_default(),
        node_network: network.node_network.is_some(),
        lease: None,
        bridged: network.bridge.is_some(),
        prefix: network.address_prefix,
        address: network.addresses.get(ordinal as usize).copied(),
        mac: network.macs.get(ordinal as usize).copied(),
        gateway: network.gateway,
        nameservers: network.nameservers.clone(),
        search_domains: network.search_domains.clone(),
        mtu: network.mtu,
    };
    match &settings.networks {
        Some(networks) => networks.iter().map(own).collect(),
        None => vec![default_interface()],
    }
}

fn default_interface() -> Interface {
    Interface { link: "default".into(), ..Interface::default() }
}

fn versioned(digest: String) -> String {
    format!("{VERSION}-{}", &digest[..LENGTH])
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// Joins later fields to a digest. Where a user sets none, the digest stays as it was.
fn extended<'a>(digest: String, later: impl IntoIterator<Item = &'a str>) -> String {
    later.into_iter().fold(digest, |digest, part| digest_of([digest.as_str(), part]))
}

/// A digest names the bytes, so moving them to another URL changes nothing.
fn artifact(artifact: &Artifact) -> String {
    let file = match artifact.given_digest() {
        Some(digest) => digest.to_string(),
        None => {
            digest_of([artifact.url.trim(), artifact.hash.as_deref().unwrap_or_default().trim()])
        }
    };
    extended(file, artifact.member.as_deref())
}

fn container(container: &Container) -> String {
    let Container { name, command, env, volume_mounts, .. } = container;
    let digest =
        digest_of([name, &artifact(&container.artifact()), &digest_of(command), &variables(env)]);
    let mounts = volume_mounts.iter().flat_map(|mount| {
        [mount.name.as_str(), &mount.mount_path, if mount.read_only { "ro" } else { "rw" }]
    });
    extended(digest, mounts)
}

fn variables(declared: &[EnvVar]) -> String {
    let mut digests: Vec<String> = declared.iter().map(variable).collect();
    digests.sort();
    digest_of(digests)
}

fn variable(EnvVar { name, value, value_from }: &EnvVar) -> String {
    let given = || digest_of([name.as_str(), "value", value.as_deref().unwrap_or_default()]);
    value_from.as_ref().and_then(|from| reference(name.as_str(), from)).unwrap_or_else(given)
}

fn reference(name: &str, from: &ValueFrom) -> Option<String> {
    let (kind, to) = from.reference()?;
    Some(digest_of([
        name,
        if kind == Kind::Secret { "secret" } else { "configMap" },
        &to.name,
        &to.key,
    ]))
}
