//! A VM's interfaces on NodeNetworks.

use ipnet::Ipv4Net;
use nodeboot_api::{
    Cause, ConditionType, Interface, Key, Kind, LeasedAddress, NodeConfig, OnHostLoss, Reason,
};

use crate::{Snapshot, builder::PlanBuilder};

/// Why a NodeConfig's NodeNetworks are of no use to it, if they are not.
pub(crate) fn refusal(snapshot: &Snapshot, config: &NodeConfig) -> Option<Cause> {
    let (own, settings) = (Key::of(config), config.settings());
    settings.node_networks().find_map(|(name, _)| {
        let key = own.sibling(name);
        let Some(network) = snapshot.objects.networks.get(&key) else {
            return Some(match snapshot.objects.unreadable.contains(&(Kind::NodeNetwork, key)) {
                true => {
                    Cause::new(Reason::Unreadable, format!("NodeNetwork {name} cannot be read"))
                }
                false => Cause::new(
                    Reason::ReferenceMissing,
                    format!(
                        "there is no NodeNetwork {name}\nhint: create it in the same namespace"
                    ),
                ),
            });
        };
        // Nobody calls a bake VM, so the next may have another address.
        let is_unfenced = settings.on_host_loss == OnHostLoss::Replace && !config.is_a_bake();
        if network.spec.bridge.is_some() && is_unfenced {
            let message =
                "onHostLoss: Replace is unfenced, so it cannot go with a bridge's addresses";
            return Some(Cause::new(Reason::Invalid, message));
        }
        let status = network.status.as_ref().filter(|status| {
            status.segment.is_none() && status.observed_generation == network.metadata.generation
        });
        Some(status?.conditions.cause(ConditionType::Ready)?.about(format!("NodeNetwork {name}")))
    })
}

/// Fills in each one's lease. The reason is `Pending` while one has yet to be recorded.
pub(crate) fn with_leases(
    builder: &PlanBuilder,
    instance: &Key,
    mut interfaces: Vec<Interface>,
) -> Result<Vec<Interface>, Cause> {
    for interface in interfaces.iter_mut().filter(|one| one.node_network) {
        let key = instance.sibling(&interface.link);
        let about = |cause: &Cause| cause.about(format!("NodeNetwork {}", key.name));
        let granted = builder.addresses.get(&key).and_then(|all| all.get(&instance.name));
        let segment = builder.snapshot.objects.networks.get(&key).and_then(|one| one.segment());
        let Some((granted, segment)) = granted.zip(segment) else {
            return Err(about(&Cause::new(Reason::Pending, "waiting for an address")));
        };
        let address = *granted.as_ref().map_err(about)?;
        let address = Ipv4Net::new_assert(address, segment.prefix.prefix_len());
        let (bridge, vlan) = (segment.bridge.clone(), segment.vlan);
        // On an overlay, DHCP tells the guest all of this.
        interface.address = bridge.is_some().then_some(address.into());
        if bridge.is_some() {
            (interface.gateway, interface.mtu) = (segment.gateway.map(Into::into), segment.mtu);
            interface.nameservers.clone_from(&segment.nameservers);
        }
        interface.lease = Some(LeasedAddress { network: key.name, address, bridge, vlan });
    }
    Ok(interfaces)
}
