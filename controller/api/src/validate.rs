//! The rules that types cannot express. The CRDs repeat them in CEL.

use std::{collections::BTreeSet, fmt::Display};

use kube::core::Selector;

use crate::{
    Artifact, Device, EnvVar, ExposureSpec, InitFormat, JoinCluster, Key, NodeConfig, Object,
    OnForeignData, OnHostLoss, Repository, Settings, Size, Source, Variable, Volume, VolumeMount,
    abbreviate, is_default, limits,
    names::{is_dns_label, is_dns_subdomain, is_label, is_plain_name},
    network_rules::check_network,
};

/// An instance carries its init twice during a roll-out, and etcd takes 1.5 MiB an object.
const LARGEST_INLINE_INIT: usize = 256 << 10;

/// One thing that is wrong with an object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    pub field: String,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Problems(pub Vec<Problem>);

impl Problems {
    /// Both may quote what the user wrote, which can be of any size.
    const LONGEST_TEXT: usize = 400;
    /// Whoever has mended these is told of the rest.
    const MOST: usize = 20;

    pub fn add(&mut self, field: impl Display, message: impl Display) {
        if self.0.len() < Self::MOST {
            let short = |text: &dyn Display| abbreviate(&text.to_string(), Self::LONGEST_TEXT);
            self.0.push(Problem { field: short(&field), message: short(&message) });
        }
    }

    pub fn require(&mut self, holds: bool, field: impl Display, message: impl Display) {
        if !holds {
            self.add(field, message);
        }
    }

    pub fn at_most(&mut self, count: usize, limit: usize, field: &str) {
        self.require(count <= limit, field, format_args!("{count} is over the limit of {limit}"));
    }

    pub fn distinct<T: Ord + Display>(&mut self, items: impl IntoIterator<Item = T>, field: &str) {
        let mut seen = BTreeSet::new();
        for item in items {
            if let Some(twice) = seen.replace(item) {
                self.add(field, format_args!("`{twice}` is given twice"));
            }
        }
    }
}

impl Object {
    /// Everything that is wrong with an object that a user wrote.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Problems::default();
        let Key { namespace, name } = self.key();
        problems.require(
            is_dns_subdomain(&name),
            "metadata.name",
            format_args!(
                "`{name}` is not a name; use up to 253 lower-case letters, digits, - and ."
            ),
        );
        problems.require(
            namespace.is_empty() || is_dns_label(&namespace),
            "metadata.namespace",
            format_args!(
                "`{namespace}` is not a namespace; use up to 63 lower-case letters, digits and -"
            ),
        );
        match self {
            Self::NodeConfig(config) => {
                problems.0.extend(config.problems());
                // A fault here is the Exposure's alone, and holds no VM up in a cluster.
                for service in &config.settings().services {
                    problems.0.extend(
                        service.expose.problems(&format!("spec.services[{}].expose", service.name)),
                    );
                }
            }
            Self::Application(application) => {
                problems.0.extend(application.problems());
                for service in &application.spec.services {
                    let Ok(mut config) = application.node_config(service) else { continue };
                    // Where it gives no image, the controller or the daemon does.
                    config
                        .spec
                        .os_image
                        .get_or_insert(Artifact { url: "/".into(), ..<_>::default() });
                    for problem in Self::from(config).problems() {
                        problems.add(format_args!("service {}", service.name), problem);
                    }
                }
            }
            Self::NodeOperation(operation) => {
                let spec = &operation.spec;
                problems.require(
                    is_dns_subdomain(&spec.instance),
                    "spec.instance",
                    "give the name of a NodeInstance in this namespace, such as web-0",
                );
                problems.require(
                    spec.action().is_some(),
                    "spec",
                    "give one of restart, stop, start, backup, restore and move, as in `restart: {}`",
                );
            }
            Self::NodeNetwork(network) => problems.0.extend(network.problems()),
            Self::Exposure(exposure) => {
                let hint = "write NAMESPACE/NODECONFIG/SERVICE or NODECONFIG/SERVICE";
                problems.require(exposure.spec.service().is_some(), "spec.serviceRef", hint);
                problems.0.extend(exposure.spec.problems("spec"));
            }
            _ => {}
        }
        problems.0
    }
}

impl NodeConfig {
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Problems::default();
        let fields = &self.spec;
        match &fields.os_image {
            Some(image) => check_artifact(image, "osImage", &mut problems),
            None => problems.add("osImage", "it is required"),
        }
        if let Some(external) = &fields.external_init_file {
            check_artifact(external, "externalInitFile", &mut problems);
            let alone = fields.init_file.is_none();
            let is_whole = external.member.is_none();
            problems.require(is_whole, "externalInitFile.member", "only an image has members");
            problems.require(alone, "initFile", "give initFile or externalInitFile, not both");
        }
        problems.require(
            fields.init_file.as_ref().is_none_or(|init| init.len() <= LARGEST_INLINE_INIT),
            "initFile",
            "it is over the limit of 256 KiB; use externalInitFile",
        );
        if let Some(from) = &fields.settings.init_from {
            let alone = fields.init_file.is_none() && fields.external_init_file.is_none();
            let names_one = from.secret_key_ref.is_some() != from.config_map_key_ref.is_some();
            problems.require(
                alone,
                "spec.initFrom",
                "give it in place of initFile or externalInitFile",
            );
            problems.require(
                names_one,
                "spec.initFrom",
                "give one of secretKeyRef and configMapKeyRef",
            );
        }
        check_variables(&fields.env_vars, "envVars", &mut problems);
        for EnvVar { name, .. } in &fields.env_vars {
            if let Some(why) = name.shell_refusal() {
                problems.add("envVars", format_args!("`{name}` cannot be set: {why}"));
            }
        }
        check_init_format(self, &mut problems);
        check_containers(self, &mut problems);
        crate::bake::check(self, &mut problems);
        for (kind, Key { name, .. }) in self.references() {
            let message = format_args!("`{name}` is not the name of a {kind} in this namespace");
            problems.require(is_dns_subdomain(&name), "name", message);
        }
        limits::check(self, &mut problems);
        check_settings(&fields.settings, &Key::of(self), &mut problems);
        problems.0
    }
}

impl Variable {
    /// Linux starts no program that has a variable of 128 KiB.
    const LARGEST_VALUE: usize = 127 << 10;

    /// Why a value cannot be a variable's, if it cannot.
    pub fn refusal(value: &str) -> Option<&'static str> {
        if value.contains('\0') {
            Some("holds a NUL byte")
        } else {
            (value.len() > Self::LARGEST_VALUE).then_some("is over the limit of 127 KiB")
        }
    }
}

fn check_artifact(artifact: &Artifact, field: &str, problems: &mut Problems) {
    if let Err(error) = artifact.source() {
        problems.add(format_args!("{field}.url"), error);
    }
    if let Err(error) = artifact.checksum() {
        problems.add(format_args!("{field}.hash"), error);
    }
    let signature = artifact.signature.as_ref().and_then(|signature| signature.url.as_ref());
    if let Some(Err(error)) = signature.map(|url| url.parse::<Source>()) {
        problems.add(format_args!("{field}.signature.url"), error);
    }
}

fn check_variables(variables: &[EnvVar], field: &str, problems: &mut Problems) {
    problems.at_most(variables.len(), 1024, field);
    problems.distinct(variables.iter().map(|variable| &variable.name), field);
    for EnvVar { name, value, value_from } in variables {
        if let Some(why) = name.reservation() {
            problems.add(field, format_args!("`{name}` cannot be set: {why}"));
        }
        if let Some(why) = value.as_deref().and_then(Variable::refusal) {
            problems.add(field, format_args!("the value of `{name}` {why}"));
        }
        if let Some(from) = value_from {
            problems.require(
                value.is_none()
                    && from.secret_key_ref.is_some() != from.config_map_key_ref.is_some(),
                field,
                format_args!("`{name}` takes one of value, secretKeyRef and configMapKeyRef"),
            );
        }
    }
}

fn check_init_format(config: &NodeConfig, problems: &mut Problems) {
    let (fields, settings) = (&config.spec, config.settings());
    if settings.init_format == InitFormat::Auto {
        return;
    }
    problems.require(config.has_init(), "spec.initFormat", "there is no init file");
    let added_to_the_init = [
        ("envVars", !fields.env_vars.is_empty()),
        ("spec.joinCluster", settings.join_cluster.is_some()),
    ];
    for (field, is_set) in added_to_the_init {
        let is_lost = is_set && settings.init_format == InitFormat::Raw;
        problems.require(!is_lost, field, "with initFormat: Raw the guest gets no variables");
    }
}

fn check_mounts(mounts: &[VolumeMount], volumes: &[Volume], field: &str, problems: &mut Problems) {
    problems.at_most(mounts.len(), 16, field);
    problems.distinct(mounts.iter().map(|mount| mount.mount_path.trim_end_matches('/')), field);
    for VolumeMount { name, mount_path: path, .. } in mounts {
        let is_declared = volumes.iter().any(|volume| volume.name == *name);
        problems.require(is_declared, field, format_args!("there is no volume `{name}`"));
        let is_plain = path.starts_with('/')
            && path.len() <= 1024
            && !path.trim_matches('/').is_empty()
            && !path.contains(char::is_control)
            && path.split('/').all(|part| part != ".." && part != ".");
        let message = format_args!("`{path}` is not an absolute path below /, without . and ..");
        problems.require(is_plain, field, message);
    }
}

fn check_containers(config: &NodeConfig, problems: &mut Problems) {
    let Settings { containers, peers, volumes, .. } = config.settings();
    problems.require(
        containers.is_empty() || !config.has_init(),
        "spec.containers",
        "give containers or an init file, not both",
    );
    problems.require(
        peers.is_empty() || !containers.is_empty(),
        "spec.peers",
        "they are for containers",
    );
    problems.at_most(containers.len(), 16, "spec.containers");
    problems.at_most(peers.len(), 64, "spec.peers");
    problems.distinct(containers.iter().map(|container| &container.name), "spec.containers");
    let names = containers.iter().map(|one| (&one.name, "spec.containers"));
    for (name, field) in names.chain(peers.iter().map(|one| (&one.name, "spec.peers"))) {
        let message =
            format_args!("`{name}` is not a name; use up to 63 letters, digits, -, _ and .");
        problems.require(is_plain_name(name), field, message);
    }
    for container in containers {
        let field = format!("spec.containers[{}]", container.name);
        check_artifact(&container.artifact(), &format!("{field}.image"), problems);
        let is_bare = !container.image.contains("://");
        problems.require(
            is_bare,
            format_args!("{field}.image"),
            "name it as Docker does, with no scheme",
        );
        check_variables(&container.env, &format!("{field}.env"), problems);
        check_mounts(&container.volume_mounts, volumes, &format!("{field}.volumeMounts"), problems);
        if let Some(why) = container.command.iter().find_map(|word| Variable::refusal(word)) {
            problems.add(format_args!("{field}.command"), format_args!("a word of it {why}"));
        }
    }
}

fn check_settings(settings: &Settings, config: &Key, problems: &mut Problems) {
    problems.at_most(settings.replicas.0 as usize, 10_000, "spec.replicas");
    problems.require((1..=1024).contains(&settings.cpus.0), "spec.cpus", "give 1 to 1024");
    problems.require(
        settings.memory() >= Size::mib(32),
        "spec.memory",
        "the least is 32Mi; a number with no unit counts bytes",
    );
    let is_a_model = settings.cpu_model.as_deref().is_none_or(is_plain_name);
    problems.require(
        is_a_model,
        "spec.cpuModel",
        "give one that `virsh cpu-models` lists, such as EPYC-Rome",
    );
    problems.at_most(settings.devices.len(), 16, "spec.devices");
    for why in settings.devices.iter().filter_map(|device| Device::refusal(&device.name)) {
        problems.add("spec.devices", why);
    }
    let one_at_least = settings.update.max_unavailable.0 > 0;
    problems.require(one_at_least, "spec.update.maxUnavailable", "the least is 1");
    if let Some(Err(error)) = settings.host_selector.clone().map(Selector::try_from) {
        problems.add("spec.hostSelector", error);
    }
    for key in &settings.ssh_authorized_keys {
        let one_line = key.trim().lines().count() == 1;
        problems.require(one_line, "spec.sshAuthorizedKeys", "each key is one line");
    }

    let networks = settings.networks.as_deref().unwrap_or_default();
    problems.at_most(networks.len(), 8, "spec.networks");
    problems.distinct(networks.iter().flat_map(|network| &network.macs), "spec.networks");
    problems.distinct(settings.node_networks().map(|(name, _)| name), "spec.networks");
    for (index, network) in networks.iter().enumerate() {
        check_network(network, &format!("spec.networks[{index}]"), settings.replicas.0, problems);
    }

    let is_unique =
        !settings.volumes.is_empty() || networks.iter().any(|one| !one.addresses.is_empty());
    problems.require(
        settings.on_host_loss == OnHostLoss::Wait || !is_unique,
        "spec.onHostLoss",
        "Replace is unfenced, so it cannot go with volumes or static addresses",
    );
    settings.join_cluster.iter().for_each(|join| check_join(join, problems));

    problems.at_most(settings.volumes.len(), 16, "spec.volumes");
    problems.distinct(settings.volumes.iter().map(|volume| &volume.name), "spec.volumes");
    for volume in &settings.volumes {
        let name = &volume.name;
        problems.require(
            is_dns_label(name) && name.len() <= 20,
            "spec.volumes",
            format_args!(
                "`{name}` is not a volume name; use up to 20 lower-case letters, digits and -"
            ),
        );
        problems.require(
            volume.size >= Size::mib(1),
            "spec.volumes",
            format_args!("`{name}` is under 1Mi; a number with no unit counts bytes"),
        );
    }

    check_backup(settings, problems);

    problems.at_most(settings.services.len(), 64, "spec.services");
    problems.distinct(settings.services.iter().map(|service| &service.name), "spec.services");
    for service in &settings.services {
        let name = &service.name;
        problems.require(
            is_dns_label(name),
            "spec.services",
            format_args!(
                "`{name}` is not a service name; use up to 63 lower-case letters, digits and -"
            ),
        );
        service.probe.check(&format!("spec.services[{name}].probe"), problems);
        let same_port =
            settings.services.iter().take(64).filter(|other| other.port == service.port);
        problems.require(
            same_port.map(|other| &other.probe).all(|probe| {
                is_default(probe) || is_default(&service.probe) || *probe == service.probe
            }),
            format_args!("spec.services[{name}].probe"),
            "another service has the same port and another probe",
        );
        check_expose(&service.expose, &format!("spec.services[{name}].expose"), config, problems);
    }
}

fn check_backup(settings: &Settings, problems: &mut Problems) {
    for volume in settings.volumes.iter().filter(|volume| volume.restore.is_some()) {
        let field = format!("spec.volumes[{}].restore", volume.name);
        problems.require(settings.backup.is_some(), &field, "it needs spec.backup");
        let adopts = volume.on_foreign_data == OnForeignData::Adopt;
        problems.require(!adopts, &field, "give restore or onForeignData: Adopt, not both");
    }
    let Some(backup) = &settings.backup else { return };
    problems.require(
        !settings.volumes.is_empty(),
        "spec.backup",
        "only volumes are backed up, and there is none",
    );
    problems.at_most(backup.repository.len(), 1024, "spec.backup.repository");
    if let Err(why) = backup.repository.parse::<Repository>() {
        problems.add("spec.backup.repository", why);
    }
    let is_seldom = backup.every.is_none_or(|every| every.0.as_secs() >= 60);
    problems.require(is_seldom, "spec.backup.every", "the least is 1m");
    problems.require(backup.keep != Some(0), "spec.backup.keep", "the least is 1");
}

fn check_join(join: &JoinCluster, problems: &mut Problems) {
    let taints = join.taints.iter().map(|taint| (&taint.key, &taint.value));
    for (key, value) in join.labels.iter().chain(taints) {
        let message = format_args!("`{key}={value}` is not a valid label or taint");
        problems.require(is_label(key, value), "spec.joinCluster", message);
    }
}

fn check_expose(expose: &ExposureSpec, field: &str, config: &Key, problems: &mut Problems) {
    problems.require(expose.service_ref.is_empty(), field, "serviceRef cannot be set here");
    let foreign = expose.tls.cert_ref.split_once('/').is_some_and(|(n, _)| n != config.namespace);
    problems.require(!foreign, field, "certRef cannot name another namespace's Secret");
}
