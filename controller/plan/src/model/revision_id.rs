//! Names the ControllerRevisions that are a NodeConfig's history.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use nodeboot_api::{CONFIG_LABEL, Key, Kind, OWNER_LABEL, digest_of, shortened};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RevisionId {
    pub config: Key,
    /// The NodeConfig's.
    pub uid: String,
    pub number: i64,
}

impl RevisionId {
    /// The annotation that has a digest of its data.
    pub const DIGEST: &str = "nodeboot.dev/content";

    /// One that has lost its owner is nobody's, and has the number 0.
    pub fn of(metadata: &ObjectMeta) -> Self {
        let own = Key::new(
            metadata.namespace.clone().unwrap_or_default(),
            metadata.name.clone().unwrap_or_default(),
        );
        let owned = || {
            let OwnerReference { name, uid, .. } = metadata.owner_references.as_ref()?.first()?;
            let number = own.name.rsplit('-').next()?.parse::<u32>().ok()?.into();
            Some(Self { config: own.sibling(name), uid: uid.clone(), number })
                .filter(|id| id.key() == own)
        };
        owned().unwrap_or_else(|| Self { config: own.clone(), uid: String::new(), number: 0 })
    }

    pub fn key(&self) -> Key {
        let Self { config, uid, number } = self;
        config.sibling(format!(
            "{}-{}-{number}",
            shortened(&config.name, 200),
            &digest_of([uid])[..8]
        ))
    }

    pub fn metadata(&self) -> ObjectMeta {
        let (Key { namespace, name }, resource) = (self.key(), Kind::NodeConfig.resource());
        let labels = [
            (CONFIG_LABEL.into(), shortened(&self.config.name, 63)),
            (OWNER_LABEL.into(), self.uid.clone()),
        ];
        let owner = OwnerReference {
            api_version: resource.api_version,
            kind: resource.kind,
            name: self.config.name.clone(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        ObjectMeta {
            namespace: Some(namespace),
            name: Some(name),
            labels: Some(labels.into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        }
    }
}
