//! What a write or a cluster action is aimed at, and on whose behalf it is made.

use std::fmt;

use kube::ResourceExt;
use nodeboot_api::{Key, Kind, Object};

use crate::{ClusterAction, EndpointsKind, Snapshot, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Ours(Kind),
    Endpoints(EndpointsKind),
    Node,
    Token,
    Revision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    Create,
    Update,
    UpdateStatus,
    Delete,
}

/// The object that a user wrote, where a write has one to show its failure on.
pub(crate) type Owner = Option<(Kind, Key)>;

/// Writes that tend to fail together, such as the creation of one NodeConfig's instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    pub owner: Owner,
    pub resource: Resource,
    pub verb: Verb,
}

impl Scope {
    pub fn of_instances(config: Key, verb: Verb) -> Self {
        let owner = Some((Kind::NodeConfig, config));
        Self { owner, resource: Resource::Ours(Kind::NodeInstance), verb }
    }

    pub fn queue(&self) -> Queue {
        Queue {
            namespace: self
                .owner
                .as_ref()
                .map(|(_, key)| key.namespace.clone())
                .unwrap_or_default(),
            resource: self.resource,
            is_status: self.verb == Verb::UpdateStatus,
        }
    }
}

/// Writes that wait for each other, and for no others: one namespace's, to one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    namespace: String,
    resource: Resource,
    is_status: bool,
}

impl Queue {
    /// Whether it is the one that hosts are marked silent, and told what to do, through.
    pub fn is_for_hosts(&self) -> bool {
        self.resource == Resource::Ours(Kind::NodeHost)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub(crate) scope: Scope,
    pub(crate) key: Key,
}

impl Target {
    pub fn of_write(snapshot: &Snapshot, write: &Write) -> Self {
        let (object, key) = (write.object(), write.object().key());
        let verb = match write {
            Write::Create(_) => Verb::Create,
            Write::Update(_) | Write::Finalizers(_) => Verb::Update,
            Write::Status(_) => Verb::UpdateStatus,
            Write::Delete(_) => Verb::Delete,
        };
        let owner = match (object, write) {
            (Object::NodeInstance(one), _) => {
                Some((Kind::NodeConfig, key.sibling(&one.spec.config)))
            }
            (Object::NodeVolume(one), _) => {
                Some((Kind::NodeConfig, snapshot.config_of_volume(one)))
            }
            (Object::Exposure(one), _) if object.is_generated() => {
                one.spec.service().map(|(config, _)| (Kind::NodeConfig, config))
            }
            (Object::NodeConfig(one), Write::Create(_) | Write::Update(_) | Write::Delete(_)) => {
                let kind = if one.is_a_bake() { Kind::NodeConfig } else { Kind::Application };
                one.owner_references().first().map(|owner| (kind, key.sibling(&owner.name)))
            }
            _ => None,
        };
        let owner = owner.or_else(|| Some((object.kind(), key.clone())));
        Self { scope: Scope { owner, resource: Resource::Ours(object.kind()), verb }, key }
    }

    /// A write to the status of an object that cannot be decoded.
    pub fn of_status(kind: Kind, key: Key) -> Self {
        let (owner, resource) = (Some((kind, key.clone())), Resource::Ours(kind));
        Self { scope: Scope { owner, resource, verb: Verb::UpdateStatus }, key }
    }

    pub fn of_action(snapshot: &Snapshot, action: &ClusterAction) -> Self {
        let config_of = |instance: &Key| {
            snapshot.objects.instances.get(instance).map(|one| instance.sibling(&one.spec.config))
        };
        let (config, resource, verb, key) = match action {
            ClusterAction::Mint { token, instance, .. } => (
                config_of(instance),
                Resource::Token,
                Verb::Update,
                Key::global(token.secret_name()),
            ),
            ClusterAction::Revoke { secret } => {
                (None, Resource::Token, Verb::Delete, Key::global(secret))
            }
            ClusterAction::Label { node, instance, .. } => {
                (config_of(instance), Resource::Node, Verb::Update, Key::global(node))
            }
            ClusterAction::Drain { node, .. } | ClusterAction::Uncordon { node } => {
                (None, Resource::Node, Verb::Update, Key::global(node))
            }
            ClusterAction::Remove { node, .. } => {
                (None, Resource::Node, Verb::Delete, Key::global(node))
            }
            ClusterAction::Publish { kind, key, object } => {
                let name = object["metadata"]["ownerReferences"][0]["name"].as_str();
                let exposure =
                    name.and_then(|name| snapshot.objects.exposures.get(&Key::global(name)));
                let config = exposure.and_then(|one| one.spec.service()).map(|(config, _)| config);
                (config, Resource::Endpoints(*kind), Verb::Update, key.clone())
            }
            ClusterAction::Withdraw { kind, key } => {
                // Its Exposure is gone, but the write is still its namespace's.
                (Some(key.sibling("")), Resource::Endpoints(*kind), Verb::Delete, key.clone())
            }
            // No VM depends on its history, so a failure is not the NodeConfig's.
            ClusterAction::CreateRevision(revision) => {
                let key = Key::of(&**revision);
                (Some(key.sibling("")), Resource::Revision, Verb::Create, key)
            }
            ClusterAction::DeleteRevision(id) => {
                (Some(id.config.sibling("")), Resource::Revision, Verb::Delete, id.key())
            }
        };
        let owner = config.map(|key| (Kind::NodeConfig, key));
        Self { scope: Scope { owner, resource, verb }, key }
    }

    /// The object that a user wrote, and that this write is for.
    pub fn owner(&self) -> Option<&(Kind, Key)> {
        self.scope.owner.as_ref()
    }

    pub fn queue(&self) -> Queue {
        self.scope.queue()
    }

    /// The object that is written, if it is of one of our kinds.
    pub fn own_object(&self) -> Option<(Kind, Key)> {
        if let Resource::Ours(kind) = self.scope.resource {
            Some((kind, self.key.clone()))
        } else {
            None
        }
    }

    pub(crate) fn object(&self) -> (Resource, Key) {
        (self.scope.resource, self.key.clone())
    }
}

/// As in "cannot create NodeInstance web-0".
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.scope.verb {
            Verb::Create => "create ",
            Verb::Update => "write ",
            Verb::UpdateStatus => "write the status of ",
            Verb::Delete => "delete ",
        })?;
        match self.scope.resource {
            Resource::Ours(kind) => write!(f, "{kind} {}", self.key),
            Resource::Endpoints(kind) => write!(f, "{kind:?} {}", self.key),
            Resource::Node => write!(f, "Node {}", self.key),
            Resource::Revision => write!(f, "ControllerRevision {}", self.key),
            Resource::Token => write!(f, "Secret {}", self.key),
        }
    }
}
