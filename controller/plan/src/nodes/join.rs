//! What a VM needs to become a Node: a name, a bootstrap token, and the way to the API server.

use nodeboot_api::{Join, Key, NodeConfig, Settings, Variable, digest_of, shortened};

use crate::{Snapshot, Token, builder::PlanBuilder};

/// Why no VM can join, if none can.
pub(crate) fn why_cannot_join(snapshot: &Snapshot) -> Option<&'static str> {
    match &snapshot.settings.cluster {
        None => Some("joinCluster works only for a NodeConfig that is applied to a cluster"),
        Some(cluster) if cluster.join.is_none() => {
            Some("joinCluster needs the controller to be run with --join-endpoint")
        }
        Some(_) => None,
    }
}

/// For a new VM. The hash in its Node's name keeps us from ever draining somebody else's.
pub(crate) fn begin(builder: &PlanBuilder, config: &NodeConfig, ordinal: u32) -> Option<Join> {
    config.settings().join_cluster.as_ref()?;
    let Key { namespace, name } = config.instance_key(ordinal);
    let identity = digest_of([&builder.snapshot.settings.site, &namespace, &name]);
    Some(Join {
        node: format!("{}-{}", shortened(&name.replace('.', "-"), 54), &identity[..8]),
        nonce: digest_of([identity, builder.now.to_string()])[..16].to_owned(),
    })
}

pub(crate) fn variables(snapshot: &Snapshot, settings: &Settings, join: &Join) -> Vec<Variable> {
    let cluster = snapshot.settings.cluster.as_ref();
    let Some((key, point)) = cluster.and_then(|one| Some((&one.key, one.join.as_ref()?))) else {
        return Vec::new();
    };
    let Token { id, secret } = Token::of(key, join);
    let taints = settings.join_cluster.iter().flat_map(|join| &join.taints);
    let all = [
        ("NODEBOOT_JOIN_TOKEN", format!("{id}.{secret}")),
        ("NODEBOOT_JOIN_URL", point.url.clone()),
        ("NODEBOOT_JOIN_ENDPOINT", point.endpoint.clone()),
        ("NODEBOOT_JOIN_CA", point.ca.clone()),
        ("NODEBOOT_JOIN_CA_HASH", point.ca_hashes.join(",")),
        ("NODEBOOT_NODE_NAME", join.node.clone()),
        ("NODEBOOT_NODE_TAINTS", taints.map(ToString::to_string).collect::<Vec<_>>().join(",")),
    ];
    let variable = |(name, value): (&str, String)| {
        Some(Variable { name: name.parse().ok()?, value, secret: name.ends_with("TOKEN") })
    };
    all.into_iter().filter_map(variable).collect()
}
