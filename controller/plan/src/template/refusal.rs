//! Refuses a NodeConfig that is invalid, or asks for more than its namespace may have.

use nodeboot_api::{Cause, ExposureSpec, Key, NodeConfig, OnForeignData, PRIVILEGED_LABEL, Reason};

use crate::{Snapshot, nodes::join};

/// Why nothing of a NodeConfig can be acted on, if that is so.
pub(crate) fn refusal(snapshot: &Snapshot, config: &NodeConfig) -> Option<Cause> {
    let problems: Vec<String> = config.problems().iter().map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Some(Cause::new(Reason::Invalid, problems.join("; ")));
    }
    if let Some(why) =
        join::why_cannot_join(snapshot).filter(|_| config.settings().join_cluster.is_some())
    {
        return Some(Cause::new(Reason::Invalid, why));
    }
    let namespace = Key::of(config).namespace;
    let wanted = privileged_feature(config).filter(|_| !snapshot.is_privileged(&namespace))?;
    let message =
        format!("{wanted} needs the label {PRIVILEGED_LABEL}=true on namespace {namespace}");
    Some(Cause::new(Reason::NotPrivileged, message))
}

/// The first setting of this NodeConfig that needs a privileged namespace.
fn privileged_feature(config: &NodeConfig) -> Option<&'static str> {
    let settings = config.settings();
    let networks = || settings.networks.iter().flatten();
    let exposes =
        |test: fn(&ExposureSpec) -> bool| settings.services.iter().any(|s| test(&s.expose));
    let wants = [
        ("joinCluster", settings.join_cluster.is_some()),
        (
            "adopting a volume",
            settings.volumes.iter().any(|one| one.on_foreign_data == OnForeignData::Adopt),
        ),
        ("a bridge", networks().any(|network| network.bridge.is_some())),
        ("creating a network", networks().any(|network| network.address_prefix.is_some())),
        (
            "a fixed address or MAC",
            networks().any(|n| !n.addresses.is_empty() || !n.macs.is_empty()),
        ),
        ("a floating address", exposes(|expose| expose.floating_address.is_some())),
        ("a fixed port", exposes(|expose| expose.port.is_some())),
        (
            "a host name",
            exposes(|expose| !expose.hostname.is_empty() || !expose.tls.hostnames.is_empty()),
        ),
        (
            "a relay address",
            exposes(|expose| !expose.ingress_address.is_empty() || !expose.ingress_dial.is_empty()),
        ),
    ];
    wants.into_iter().find_map(|(what, wanted)| wanted.then_some(what))
}
