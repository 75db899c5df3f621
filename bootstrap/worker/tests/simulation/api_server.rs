//! Objects with versions, and the Nodes, pods, tokens and Services that the controller acts on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodeboot_api::{Key, Kind, Object};
use nodeboot_plan::{
    ClusterAction, ClusterNode, Drain, EndpointsKind, KubernetesState, Objects, Stamp, Write,
};

pub struct Conflict;

#[derive(Default)]
pub struct ApiServer {
    pub objects: Objects,
    pub kubernetes: KubernetesState,
    /// The Nodes that run pods.
    pub pods: BTreeSet<String>,
    /// A disruption budget refuses every eviction.
    pub blocks_evictions: bool,
    /// What the controller's watches have yet to deliver.
    pub unwatched: BTreeMap<Kind, BTreeSet<Key>>,
    pub now: Timestamp,
    pub version: u64,
}

impl ApiServer {
    pub fn get(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        let object = self.objects.remove(kind, key)?;
        self.objects.insert(object.clone());
        Some(object)
    }

    pub fn write(&mut self, write: Write) -> Result<(), Conflict> {
        let (kind, key) = (write.object().kind(), write.object().key());
        let stored = self.objects.metadata(kind, &key).map(|one| &one.resource_version);
        let expected = &write.object().metadata().resource_version;
        if stored != (!matches!(write, Write::Create(_))).then_some(expected) {
            return Err(Conflict);
        }
        let is_delete = matches!(write, Write::Delete(_));
        self.change(kind, key, is_delete, |objects, stamp| objects.apply(write, stamp));
        Ok(())
    }

    pub fn declare(&mut self, object: Object) {
        self.change(object.kind(), object.key(), false, |objects, stamp| {
            objects.declare(object, stamp)
        });
    }

    /// Says whether it was there.
    pub fn delete(&mut self, kind: Kind, key: &Key) -> bool {
        self.get(kind, key).is_some_and(|object| self.write(Write::Delete(object)).is_ok())
    }

    fn change(
        &mut self,
        kind: Kind,
        key: Key,
        is_delete: bool,
        change: impl FnOnce(&mut Objects, &mut Stamp),
    ) {
        self.version += 1;
        let version = self.version.to_string();
        change(&mut self.objects, &mut Stamp { now: self.now, new_uid: &mut || version.clone() });
        if let Some(mut object) = self.objects.remove(kind, &key) {
            let metadata = object.metadata_mut();
            metadata.resource_version = Some(version);
            metadata.generation = metadata.generation.map(|number| number + i64::from(is_delete));
            self.objects.insert(object);
        }
        self.unwatched.entry(kind).or_default().insert(key);
    }

    pub fn carry_out(&mut self, action: &ClusterAction) -> Result<(), Conflict> {
        self.version += 1;
        let KubernetesState { nodes, tokens, endpoints, .. } = &mut self.kubernetes;
        match action {
            ClusterAction::Mint { token, expires, .. } => {
                _ = tokens.insert(token.secret_name(), *expires)
            }
            ClusterAction::Revoke { secret } => _ = tokens.remove(secret),
            ClusterAction::Label { node, .. } => {
                nodes.get_mut(node).ok_or(Conflict)?.is_labelled = true
            }
            ClusterAction::Uncordon { node } => nodes.get_mut(node).ok_or(Conflict)?.drain = None,
            ClusterAction::Drain { node, vm } => {
                let drain = &mut nodes.get_mut(node).ok_or(Conflict)?.drain;
                let is_cordoned = drain.as_ref().is_some_and(|drain| drain.vm == *vm);
                let waits = !is_cordoned || self.pods.contains(node);
                *drain =
                    Some(Drain { vm: vm.clone(), waits_for: waits.then(|| "its pods".into()) });
                if is_cordoned && !self.blocks_evictions {
                    self.pods.remove(node);
                }
            }
            ClusterAction::Remove { node, uid } => {
                nodes.get(node).filter(|one| one.uid == *uid).ok_or(Conflict)?;
                nodes.remove(node);
                self.pods.remove(node);
            }
            ClusterAction::Publish { kind, key, object } => {
                let content = object["metadata"]["annotations"][EndpointsKind::CONTENT].as_str();
                endpoints.entry(*kind).or_default().insert(key.clone(), content.map(Into::into));
            }
            ClusterAction::CreateRevision(_) | ClusterAction::DeleteRevision(_) => {
                unreachable!("it keeps no history")
            }
            ClusterAction::Withdraw { kind, key } => {
                _ = endpoints.entry(*kind).or_default().remove(key)
            }
        }
        Ok(())
    }

    /// A kubelet registers its Node, and pods are scheduled there unless it is cordoned.
    pub fn kubelet_runs(&mut self, name: &str) {
        let node = self.kubernetes.nodes.entry(name.into()).or_insert_with(|| {
            self.version += 1;
            ClusterNode { uid: self.version.to_string(), ..ClusterNode::default() }
        });
        node.ready_since.get_or_insert(self.now);
        if node.drain.is_none() {
            self.pods.insert(name.into());
        }
    }
}
