//! An Application's services as NodeConfigs, as far as the Application alone decides them.

use kube::core::ObjectMeta;

use crate::{
    Application, ApplicationService, Cause, CodePackage, Container, Key, Network, NodeConfig,
    NodeConfigFields, PeerName, Problem, Protocol, Reason, Service, Settings, Span, Update,
    names::is_plain_name, shortened, validate::Problems,
};

/// A container that crashes sooner halts a roll-out before a second replica is touched.
const MIN_READY: Span = Span::seconds(10);

/// Published manifests use capitals in names, which Kubernetes does not allow.
fn as_label(name: &str) -> String {
    let lower = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    shortened(lower.trim_matches('-'), 63)
}

impl Application {
    pub fn config_key(&self, service: &ApplicationService) -> Key {
        let own = Key::of(self);
        own.sibling(shortened(&format!("{}-{}", own.name, as_label(&service.name)), 253))
    }

    /// What keeps all of it from being run. A fault in one service is left to `node_config`.
    pub fn problems(&self) -> Vec<Problem> {
        let (mut problems, services) = (Problems::default(), &self.spec.services);
        problems.at_most(services.len(), 64, "spec.services");
        problems.distinct(services.iter().map(|service| as_label(&service.name)), "spec.services");
        for ApplicationService { name, .. } in services {
            let message = format_args!(
                "`{name}` is not a service name; use up to 63 letters, digits, -, _ and ."
            );
            problems.require(is_plain_name(name), "spec.services", message);
        }
        problems.0
    }

    /// Every network is taken for libvirt's, and the image is the Application's own, if it has one.
    pub fn node_config(&self, service: &ApplicationService) -> Result<NodeConfig, Cause> {
        if !service.os_type.is_empty() && !service.os_type.eq_ignore_ascii_case("linux") {
            let message =
                format!("osType is {}, and only Linux containers can be run", service.os_type);
            return Err(Cause::new(Reason::Unsupported, message));
        }
        let networks = service.networks.iter().map(|network| {
            let (name, prefix) = network.read().map_err(|why| Cause::new(Reason::Invalid, why))?;
            Ok(Network {
                network: Some(name.into()),
                address_prefix: prefix.map(|one| one.trunc()),
                ..<_>::default()
            })
        });
        let networks = networks.collect::<Result<Vec<_>, Cause>>()?;
        let has_containers = !service.code_packages.is_empty();
        let settings = Settings {
            replicas: service.replica_count,
            cpus: service.cpus,
            memory: service.memory,
            networks: (!networks.is_empty()).then_some(networks),
            volumes: service.volumes.clone(),
            backup: service.backup.clone(),
            update: Update { min_ready: MIN_READY, ..Update::default() },
            services: services(&service.code_packages),
            containers: service.code_packages.iter().map(container).collect(),
            peers: self.peers().filter(|_| has_containers).collect(),
            ..Settings::default()
        };
        let Key { namespace, name } = self.config_key(service);
        Ok(NodeConfig {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: Some(namespace),
                ..ObjectMeta::default()
            },
            spec: NodeConfigFields {
                os_image: self.spec.os_image.clone(),
                settings,
                ..<_>::default()
            },
            status: None,
        })
    }

    fn peers(&self) -> impl Iterator<Item = PeerName> {
        let peer = |one: &ApplicationService| PeerName {
            name: one.name.clone(),
            node_config: self.config_key(one).name,
        };
        self.spec.services.iter().map(peer)
    }
}

fn container(package: &CodePackage) -> Container {
    let CodePackage { name, image, secret_ref, command, env, volume_mounts, .. } = package.clone();
    Container { name, image, secret_ref, command, env, volume_mounts }
}

/// An endpoint whose name an earlier code package has taken gets its own package's in front.
fn services(packages: &[CodePackage]) -> Vec<Service> {
    let mut taken = std::collections::BTreeSet::new();
    let all = packages
        .iter()
        .flat_map(|one| one.end_points.iter().chain(&one.endpoints).map(move |end| (one, end)));
    all.map(|(package, endpoint)| Service {
        name: match as_label(&endpoint.name) {
            name if taken.insert(name.clone()) => name,
            name => as_label(&format!("{}-{name}", package.name)),
        },
        port: endpoint.port,
        protocol: endpoint.protocol.unwrap_or(Protocol::Tcp),
        probe: endpoint.probe.clone(),
        expose: endpoint.expose.clone(),
    })
    .collect()
}
