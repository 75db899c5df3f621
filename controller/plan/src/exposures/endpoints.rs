//! The Service and EndpointSlices through which pods reach a local Exposure by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use kube::{Resource, ResourceExt};
use nodeboot_api::{Exposure, Key, Kind, Protocol, digest_of, shortened};
use serde_json::{Value, json};

use super::{ResolvedExposure, status::reports, unreadable};
use crate::{
    ClusterAction, EndpointsKind, Snapshot,
    builder::{PlanBuilder, selection::Subject},
};

/// The API server's limit for one slice.
const MOST_ENDPOINTS: usize = 1000;

/// A Service's name starts with a letter and has no dot.
fn service_name(name: &str) -> String {
    if name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.contains('.') {
        return shortened(name, 63);
    }
    format!("x-{}-{}", shortened(&name.replace('.', "-"), 52), &digest_of([name])[..8])
}

/// What pods may call its Service.
pub(super) fn host_names(snapshot: &Snapshot, exposure: &Exposure, config: &Key) -> Vec<String> {
    let (name, namespace) = (service_name(&exposure.name_any()), &config.namespace);
    let longer =
        ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{name}.{namespace}{suffix}"));
    [name].into_iter().chain(longer).filter(|_| snapshot.settings.cluster.is_some()).collect()
}

#[derive(Default)]
pub(super) struct ServiceEndpoints {
    wanted: BTreeMap<(EndpointsKind, Key), Value>,
    /// They stay as they are, since their NodeConfig cannot be read to learn their port.
    kept_services: BTreeSet<Key>,
}

impl ServiceEndpoints {
    /// Gives where pods reach the Exposure. Somebody else's Service is never taken over.
    pub fn add(&mut self, snapshot: &Snapshot, resolved: &ResolvedExposure) -> Option<String> {
        let ResolvedExposure { exposure, wanted, .. } = resolved;
        let key = wanted.config.sibling(service_name(&exposure.name_any()));
        if wanted.target_port == 0 && unreadable::is_config(snapshot, &wanted.config) {
            self.kept_services.insert(key);
            return Some(exposure.status.as_ref()?.service.clone());
        }
        let is_foreign = snapshot
            .kubernetes
            .endpoints
            .get(&EndpointsKind::Service)
            .and_then(|all| all.get(&key))
            == Some(&None);
        let is_possible = snapshot.settings.cluster.is_some()
            && wanted.target_port > 0
            && !snapshot.kubernetes.terminating.contains(&key.namespace);
        let host_port = resolved.port.filter(|_| is_possible && !is_foreign)?;
        let is_https = wanted.route_config.tls && wanted.route_config.protocol == Protocol::Http;
        let port = if is_https { 443 } else { wanted.target_port };
        let metadata = |name: &str| json!({"name": name, "ownerReferences": [exposure.controller_owner_ref(&())]});
        let spec = json!({"ipFamilyPolicy": "PreferDualStack", "ports": [{"name": "door", "port": port, "targetPort": host_port}]});
        self.wanted.insert(
            (EndpointsKind::Service, key.clone()),
            json!({"metadata": metadata(&key.name), "spec": spec}),
        );

        let open = reports(snapshot, resolved)
            .filter(|(_, _, report)| report.listening && report.fault.is_none());
        let addresses: Vec<IpAddr> =
            open.map(|(_, address, _)| address).filter(is_for_pods).collect();
        for (family, is_ipv4) in [("IPv4", true), ("IPv6", false)] {
            let own = addresses
                .iter()
                .filter(|address| address.is_ipv4() == is_ipv4)
                .take(MOST_ENDPOINTS);
            let endpoints: Vec<_> =
                own.map(|one| json!({"addresses": [one], "conditions": {"ready": true}})).collect();
            if endpoints.is_empty() {
                continue;
            }
            let name = slice_name(&key.name, family);
            let ports = json!([{"name": "door", "port": host_port}]);
            let mut slice = json!({"metadata": metadata(&name), "addressType": family, "endpoints": endpoints, "ports": ports});
            let (label, manager) = EndpointsKind::MANAGED_BY;
            slice["metadata"]["labels"] =
                json!({"kubernetes.io/service-name": key.name, label: manager});
            self.wanted.insert((EndpointsKind::EndpointSlice, key.sibling(name)), slice);
        }
        Some(format!("{}.{}.svc:{port}", key.name, key.namespace))
    }

    pub fn finish(self, builder: &mut PlanBuilder) {
        let known = &builder.snapshot.kubernetes.endpoints;
        let ours = known.iter().flat_map(|(kind, all)| {
            let selected =
                builder.selection.filter(all, |key| Subject::Endpoints(*kind, key)).into_iter();
            selected.filter(|(_, content)| content.is_some()).map(|(key, _)| (*kind, key.clone()))
        });
        let unreadable =
            builder.snapshot.objects.unreadable.iter().filter(|(kind, _)| *kind == Kind::Exposure);
        let retained: BTreeSet<_> = unreadable.map(|(_, key)| service_name(&key.name)).collect();
        let is_retained = |(kind, key): &(EndpointsKind, Key)| match kind {
            EndpointsKind::Service => {
                retained.contains(&key.name) || self.kept_services.contains(key)
            }
            EndpointsKind::EndpointSlice => key
                .name
                .rsplit_once('-')
                .is_some_and(|(service, _family)| retained.contains(service)),
        };
        let unwanted: Vec<_> =
            ours.filter(|one| !self.wanted.contains_key(one) && !is_retained(one)).collect();
        for (kind, key) in unwanted {
            builder.set_focus(Some(Subject::Endpoints(kind, key.clone())));
            builder.add_action(ClusterAction::Withdraw { kind, key });
        }
        for ((kind, key), mut object) in self.wanted {
            let content = digest_of([object.to_string()])[..20].to_owned();
            if known.get(&kind).and_then(|all| all.get(&key)?.as_ref()) != Some(&content) {
                object["metadata"]["annotations"] = json!({EndpointsKind::CONTENT: content});
                builder.set_focus(Some(Subject::Endpoints(kind, key.clone())));
                builder.add_action(ClusterAction::Publish { kind, key, object });
            }
        }
    }
}

/// The Service and the EndpointSlices that an Exposure may have.
pub(crate) fn subjects(exposure: &Exposure, config: &Key) -> [Subject; 3] {
    let name = service_name(&exposure.name_any());
    let slice = |family| {
        Subject::Endpoints(EndpointsKind::EndpointSlice, config.sibling(slice_name(&name, family)))
    };
    [
        slice("IPv4"),
        slice("IPv6"),
        Subject::Endpoints(EndpointsKind::Service, config.sibling(&name)),
    ]
}

fn slice_name(service: &str, family: &str) -> String {
    format!("{service}-{}", family.to_lowercase())
}

/// The API server refuses a whole slice for one of the others.
fn is_for_pods(address: &IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}
