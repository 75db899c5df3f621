//! The limits on the lengths of a NodeConfig's fields, which each of its instances carries a copy of.

use crate::{Artifact, NodeConfig, validate::Problems};

/// That of a Kubernetes object's name, or a Secret's key.
const NAME: usize = 253;
const URL: usize = 4096;
const PATH: usize = 1024;
/// Twice the longest RSA key that OpenSSH takes, with room for options.
const SSH_KEY: usize = 16 << 10;
const REPLICAS: usize = 10_000;

pub(crate) fn check(config: &NodeConfig, problems: &mut Problems) {
    let (fields, settings) = (&config.spec, config.settings());
    for (field, artifact) in
        [("osImage", &fields.os_image), ("externalInitFile", &fields.external_init_file)]
    {
        artifact.iter().for_each(|artifact| check_artifact(artifact, field, problems));
    }
    problems.at_most(settings.ssh_authorized_keys.len(), 1024, "spec.sshAuthorizedKeys");
    problems.no_longer(&settings.ssh_authorized_keys, SSH_KEY, "spec.sshAuthorizedKeys");
    problems.no_longer([&settings.placement_group], NAME, "spec.placementGroup");
    problems.no_longer(
        settings.volumes.iter().flat_map(|one| &one.pool),
        NAME,
        "spec.volumes.pool",
    );
    problems.no_longer(settings.peers.iter().map(|one| &one.node_config), NAME, "spec.peers");
    for network in settings.networks.iter().flatten() {
        problems.at_most(network.addresses.len(), REPLICAS, "spec.networks.addresses");
        problems.at_most(network.macs.len(), REPLICAS, "spec.networks.macs");
        problems.at_most(network.nameservers.len(), 8, "spec.networks.nameservers");
        problems.at_most(network.search_domains.len(), 32, "spec.networks.searchDomains");
    }
    for container in &settings.containers {
        problems.no_longer([&container.image], PATH, "spec.containers.image");
        problems.at_most(container.command.len(), 1024, "spec.containers.command");
    }
    let variables =
        fields.env_vars.iter().chain(settings.containers.iter().flat_map(|one| &one.env));
    let sources = variables.flat_map(|variable| &variable.value_from);
    let references =
        sources.flat_map(|from| from.secret_key_ref.iter().chain(&from.config_map_key_ref));
    problems.no_longer(references.map(|reference| &reference.key), NAME, "valueFrom.key");
    if let Some(selector) = &settings.host_selector {
        let expressions = selector.match_expressions.iter().flatten();
        let values = expressions.map(|one| one.values.as_ref().map_or(1, Vec::len)).sum::<usize>();
        let labels = selector.match_labels.iter().flatten().count();
        problems.at_most(labels + values, 1024, "spec.hostSelector");
    }
    if let Some(join) = &settings.join_cluster {
        problems.at_most(join.labels.len(), 256, "spec.joinCluster.labels");
        problems.at_most(join.taints.len(), 32, "spec.joinCluster.taints");
    }
}

fn check_artifact(artifact: &Artifact, field: &str, problems: &mut Problems) {
    problems.no_longer([&artifact.url], URL, &format!("{field}.url"));
    problems.no_longer(&artifact.hash, URL, &format!("{field}.hash"));
    problems.no_longer(&artifact.member, PATH, &format!("{field}.member"));
    let signature = artifact.signature.iter().flat_map(|signature| &signature.url);
    problems.no_longer(signature, URL, &format!("{field}.signature.url"));
}

impl Problems {
    fn no_longer<'a>(
        &mut self,
        texts: impl IntoIterator<Item = &'a String>,
        limit: usize,
        field: &str,
    ) {
        if let Some(length) = texts.into_iter().map(String::len).find(|length| *length > limit) {
            self.add(field, format_args!("{length} bytes are over the limit of {limit}"));
        }
    }
}
