//! The hosts that pass callers to each other's replicas, behind a floating address or a relay.

use std::{collections::BTreeMap, net::SocketAddr};

use nodeboot_api::{ExposureSpec, Feature, Mode, RoutePeer};

use super::Replica;

pub(super) struct Peers<'a>(BTreeMap<&'a str, RoutePeer>);

impl<'a> Peers<'a> {
    /// Which replicas serve is left to the hosts, which must know it with no API server too.
    pub fn of(spec: &ExposureSpec, replicas: &[Replica<'a>]) -> Self {
        let spreads = spec.floating_address.is_some() || spec.mode == Mode::Ingress;
        let mut peers = BTreeMap::new();
        for Replica { instance, host, withheld } in replicas.iter().filter(|_| spreads) {
            let peer = || {
                let status = host.status.as_ref().filter(|_| host.has(Feature::RoutePeers))?;
                let port = status.peer.as_ref().filter(|_| withheld.is_none())?;
                let address = SocketAddr::new(status.address?, port.port?);
                Some(RoutePeer { address, key: port.key.clone(), replicas: 0 })
            };
            if let Some(peer) = peer() {
                peers.entry(instance.spec.host.as_str()).or_insert(peer).replicas += 1;
            }
        }
        Self(peers)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    /// Empty for a host that is not one of them.
    pub fn for_host(&self, host: &str) -> Vec<RoutePeer> {
        let others = self.0.iter().filter(|(name, _)| **name != host && self.0.contains_key(host));
        others.map(|(_, peer)| peer.clone()).collect()
    }
}
