//! An object of any kind that nodeboot reads or writes.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{
    Application, Exposure, Key, NodeConfig, NodeHost, NodeInstance, NodeNetwork, NodeOperation,
    NodeVolume,
};

macro_rules! kinds {
    ($($kind:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind { $($kind),* }

        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Object { $($kind(Box<$kind>)),* }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind),* }
            }

            pub fn metadata(&self) -> &ObjectMeta {
                match self { $(Self::$kind(object) => &object.metadata),* }
            }

            pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
                match self { $(Self::$kind(object) => &mut object.metadata),* }
            }

            pub fn from_json(kind: Kind, json: serde_json::Value) -> serde_json::Result<Self> {
                match kind { $(Kind::$kind => serde_json::from_value(json).map(Self::$kind)),* }
            }
        }

        impl Kind {
            pub fn resource(self) -> kube::core::ApiResource {
                match self { $(Self::$kind => kube::core::ApiResource::erase::<$kind>(&())),* }
            }
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$kind(Box::new(object))
            }
        })*
    };
}

kinds!(
    NodeConfig,
    NodeInstance,
    NodeVolume,
    Exposure,
    NodeHost,
    Secret,
    ConfigMap,
    Application,
    NodeOperation,
    NodeNetwork
);

impl Kind {
    /// Those that users write.
    pub fn declared() -> impl Iterator<Item = Self> {
        use Kind::*;
        [NodeConfig, Application, Exposure, NodeOperation, NodeNetwork, Secret, ConfigMap]
            .into_iter()
    }
}

impl Object {
    /// Whether the planner made it from another object.
    pub fn is_generated(&self) -> bool {
        self.metadata().labels.iter().any(|labels| labels.contains_key(crate::OWNER_LABEL))
    }

    pub fn key(&self) -> Key {
        let ObjectMeta { namespace, name, .. } = self.metadata().clone();
        Key::new(namespace.unwrap_or_default(), name.unwrap_or_default())
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        let kind = Kind::deserialize(&json["kind"]).map_err(D::Error::custom)?;
        Self::from_json(kind, json).map_err(D::Error::custom)
    }
}
