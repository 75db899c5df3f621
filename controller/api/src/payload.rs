//! What a host finds when it opens an instance's `sealed`.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Deserialize, Serialize};

use crate::{EnvName, is_default};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    /// Whom it was sealed for, so that a copy in another namespace's instance opens nothing.
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<ByteString>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_file_is_secret: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<Variable>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_credentials: Credentials,
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_file_credentials: Credentials,
    /// In the order of the VM's containers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerPayload>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerPayload {
    pub command: Vec<String>,
    pub variables: Vec<Variable>,
    pub credentials: Credentials,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: EnvName,
    pub value: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: bool,
}

/// The keys and values of a `secretRef`'s Secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Credentials(pub BTreeMap<String, String>);

impl Credentials {
    pub fn of(secret: &Secret) -> Self {
        let text = |(key, value): (&String, &ByteString)| {
            (key.clone(), String::from_utf8_lossy(&value.0).into_owned())
        };
        Self(secret.data.iter().flatten().map(text).collect())
    }

    /// The value of the first of `keys` that is set, without the newline that files end in.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        let value = keys.iter().find_map(|key| self.0.get(*key))?;
        Some(value.trim_end_matches(['\r', '\n']))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
