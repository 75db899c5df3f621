use std::{cmp::Ordering, fmt};

use kube::{Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An object's namespace and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub const DEFAULT_NAMESPACE: &str = "default";

    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn of(object: &impl Resource) -> Self {
        Self::new(object.namespace().unwrap_or_default(), object.name_any())
    }

    /// Reads `namespace/name`, or a bare name in the default namespace.
    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or((Self::DEFAULT_NAMESPACE, text));
        Self::new(namespace, name)
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }
}

/// By namespace, then by name.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        // With AVX-512, glibc's memcmp is dozens of times slower on an empty String's dangling pointer.
        let namespaces = if self.namespace.is_empty() || other.namespace.is_empty() {
            self.namespace.len().cmp(&other.namespace.len())
        } else {
            self.namespace.cmp(&other.namespace)
        };
        namespaces.then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" | Self::DEFAULT_NAMESPACE => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_ordered_as_their_two_parts_are() {
        let parts = [("", ""), ("", "z"), ("a", "z"), ("ab", ""), ("b", "a"), ("b", "b")];
        for (one, other) in parts.iter().flat_map(|one| parts.map(|other| (*one, other))) {
            assert_eq!(Key::new(one.0, one.1).cmp(&Key::new(other.0, other.1)), one.cmp(&other));
        }
    }
}
