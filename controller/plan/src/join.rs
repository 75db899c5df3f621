//! What a VM needs to become a Node: a name, a bootstrap token, and the way to the API server.

use nodeboot_api::{Join, Key, NodeConfig, Settings, Variable, digest_of, shortened};
use nodeboot_trust::SigningKey;

use crate::{Snapshot, builder::PlanBuilder};

/// A bootstrap token. It works only while the controller keeps a Secret for it.
#[derive(Clone, PartialEq)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}

impl Token {
    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// Derived, so that it can be sealed long before it is made to work and need not be stored.
    pub(crate) fn of(key: &SigningKey, join: &Join) -> Self {
        let bytes = key.derive(&digest_of(["bootstrap token", &join.node, &join.nonce]));
        let mut number = u128::from_be_bytes(std::array::from_fn(|index| bytes[index]));
        let mut digits = std::iter::from_fn(|| {
            let digit = char::from_digit((number % 36) as u32, 36);
            number /= 36;
            digit
        });
        Self { id: digits.by_ref().take(6).collect(), secret: digits.take(16).collect() }
    }
}

/// Why no VM can join, if none can.
pub(crate) fn impossibility(snapshot: &Snapshot) -> Option<&'static str> {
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
