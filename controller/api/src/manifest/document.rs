//! Strict forms of the kinds that users write. The API's own types let unknown fields pass.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube::core::ObjectMeta;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};

use crate::{
    Application, ApplicationSpec, Artifact, BackupRef, EnvVar, Exposure, ExposureSpec, Key, Kind,
    MoveMode, MoveOptions, NoOptions, NodeConfig, NodeConfigFields, NodeNetwork, NodeNetworkSpec,
    NodeOperation, NodeOperationSpec, Object, RestoreOptions, Settings,
};

type Ignored = Option<IgnoredAny>;
type Strings = Option<BTreeMap<String, String>>;

/// Declares a document: the given fields, and those that every object has.
macro_rules! document {
    ($name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct $name {
            _api_version: Ignored,
            _kind: Ignored,
            _status: Ignored,
            metadata: Metadata,
            $($field: $type),*
        }
    };
}

document!(NodeConfigDocument {
    os_image: Option<Artifact>,
    init_file: Option<String>,
    external_init_file: Option<Artifact>,
    env_vars: Option<Vec<EnvVar>>,
    spec: Option<Settings>,
});
document!(ExposureDocument { spec: ExposureSpec });
document!(ApplicationDocument { spec: ApplicationSpec });
document!(NetworkDocument { spec: Option<NodeNetworkSpec> });
document!(OperationDocument { spec: OperationSpec });
document!(SecretDocument {
    data: Strings,
    string_data: Strings,
    _type: Ignored,
    _immutable: Ignored
});
document!(ConfigMapDocument { data: Strings, binary_data: Strings, _immutable: Ignored });

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperationSpec {
    instance: String,
    restart: Option<Empty>,
    stop: Option<Empty>,
    start: Option<Empty>,
    backup: Option<Empty>,
    restore: Option<RestoreSpec>,
    #[serde(rename = "move")]
    relocate: Option<MoveSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RestoreSpec {
    backup: Option<BackupRef>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MoveSpec {
    to: Option<String>,
    #[serde(default, deserialize_with = "MoveMode::deserialize_known")]
    mode: MoveMode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

/// What the API server adds is accepted and dropped, so that `kubectl get -o yaml` can be applied.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    labels: Strings,
    annotations: Strings,
    _creation_timestamp: Ignored,
    _deletion_grace_period_seconds: Ignored,
    _deletion_timestamp: Ignored,
    _finalizers: Ignored,
    _generate_name: Ignored,
    _generation: Ignored,
    _managed_fields: Ignored,
    _owner_references: Ignored,
    _resource_version: Ignored,
    _self_link: Ignored,
    _uid: Ignored,
}

impl Metadata {
    fn namespaced(self) -> ObjectMeta {
        let namespace = self.namespace.filter(|namespace| !namespace.is_empty());
        ObjectMeta {
            name: Some(self.name),
            namespace: Some(namespace.unwrap_or_else(|| Key::DEFAULT_NAMESPACE.to_owned())),
            labels: self.labels,
            annotations: self.annotations,
            ..ObjectMeta::default()
        }
    }
}

pub fn decode<'de, D: Deserializer<'de>>(kind: Kind, input: D) -> Result<Object, D::Error> {
    Ok(match kind {
        Kind::NodeConfig => {
            let document = NodeConfigDocument::deserialize(input)?;
            let spec = NodeConfigFields {
                os_image: document.os_image,
                init_file: document.init_file,
                external_init_file: document.external_init_file,
                env_vars: document.env_vars.unwrap_or_default(),
                settings: document.spec.unwrap_or_default(),
            };
            NodeConfig { metadata: document.metadata.namespaced(), spec, status: None }.into()
        }
        Kind::Exposure => {
            let ExposureDocument { metadata, spec, .. } = Deserialize::deserialize(input)?;
            let metadata = ObjectMeta { namespace: None, ..metadata.namespaced() };
            Exposure { metadata, spec, status: None }.into()
        }
        Kind::Application => {
            let ApplicationDocument { metadata, spec, .. } = Deserialize::deserialize(input)?;
            Application { metadata: metadata.namespaced(), spec, status: None }.into()
        }
        Kind::NodeNetwork => {
            let NetworkDocument { metadata, spec, .. } = Deserialize::deserialize(input)?;
            let (metadata, spec) = (metadata.namespaced(), spec.unwrap_or_default());
            NodeNetwork { metadata, spec, status: None }.into()
        }
        Kind::NodeOperation => {
            let OperationDocument { metadata, spec, .. } = Deserialize::deserialize(input)?;
            let [restart, stop, start, backup] = [spec.restart, spec.stop, spec.start, spec.backup]
                .map(|given| given.map(|_| NoOptions {}));
            let restore = spec.restore.map(|RestoreSpec { backup }| RestoreOptions { backup });
            let relocate = spec.relocate.map(|MoveSpec { to, mode }| MoveOptions { to, mode });
            let spec = NodeOperationSpec {
                instance: spec.instance,
                restart,
                stop,
                start,
                backup,
                restore,
                relocate,
            };
            NodeOperation { metadata: metadata.namespaced(), spec, status: None }.into()
        }
        Kind::Secret => {
            let SecretDocument { metadata, data, string_data, .. } =
                Deserialize::deserialize(input)?;
            let mut data = from_base64(data, "stringData").map_err(D::Error::custom)?;
            let plain = string_data.into_iter().flatten();
            data.extend(plain.map(|(key, value)| (key, ByteString(value.into_bytes()))));
            Secret { metadata: metadata.namespaced(), data: Some(data), ..Secret::default() }.into()
        }
        Kind::ConfigMap => {
            let ConfigMapDocument { metadata, data, binary_data, .. } =
                Deserialize::deserialize(input)?;
            let binary_data = Some(from_base64(binary_data, "data").map_err(D::Error::custom)?);
            ConfigMap { metadata: metadata.namespaced(), data, binary_data, immutable: None }.into()
        }
        other => return Err(D::Error::custom(format!("a {other} is not written by hand"))),
    })
}

fn from_base64(values: Strings, plain_field: &str) -> Result<BTreeMap<String, ByteString>, String> {
    let decode = |(key, value): (String, String)| match BASE64_STANDARD
        .decode(value.split_whitespace().collect::<String>())
    {
        Ok(bytes) => Ok((key, ByteString(bytes))),
        Err(_) => Err(format!(
            "the value of `{key}` is not base64; plain text goes under `{plain_field}`"
        )),
    };
    values.into_iter().flatten().map(decode).collect()
}

/// A mistyped selector would otherwise select every host.
pub fn strict_selector<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<LabelSelector>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Selector {
        match_labels: Strings,
        match_expressions: Option<Vec<LabelSelectorRequirement>>,
    }

    let selector = Option::<Selector>::deserialize(input)?;
    Ok(selector.map(|Selector { match_labels, match_expressions }| LabelSelector {
        match_labels,
        match_expressions,
    }))
}
