//! Single requests to the API server.

use std::{fmt::Debug, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    api::core::v1::{Namespace, ObjectReference, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::ObjectMeta,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use nodeboot_api::{Key, Kind, NodeInstance, Object};
use nodeboot_plan::{PlannedEvent, Write, elision};
use nodeboot_trust::SigningKey;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::watches::{KINDS, is_essential};

pub const FIELD_MANAGER: &str = "nodeboot-controller";
/// Enough to hide the round trip.
pub const PARALLEL_READS: usize = 16;
const KEY_SECRET: &str = "nodeboot-controller";
/// Without it, a request on a dead connection would wait for ever.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The API server takes no longer note for an Event.
const LONGEST_NOTE: usize = 1024;

#[derive(Clone)]
pub struct Cluster(pub Client);

impl Cluster {
    pub async fn connect() -> anyhow::Result<(Self, Config)> {
        let mut config = Config::infer().await.context("cannot find the cluster")?;
        // The next plan is the retry. An eviction that a budget refuses must not hold it up.
        config.default_retry = false;
        Ok((Self(config.clone().try_into()?), config))
    }

    /// The cluster's id.
    pub async fn site(&self) -> anyhow::Result<String> {
        let system = with_timeout(self.namespace("kube-system"))
            .await
            .context("cannot reach the cluster")?;
        system
            .and_then(|namespace| namespace.uid)
            .context("the cluster has no kube-system namespace")
    }

    pub async fn provide_namespace(&self, name: &str) -> anyhow::Result<()> {
        let provide = async {
            if self.namespace(name).await?.is_none() {
                let namespace = json!({"metadata": {"name": name}});
                self.apply::<Namespace>(&Api::all(self.0.clone()), namespace).await?;
            }
            Ok(())
        };
        with_timeout(provide).await.with_context(|| format!("cannot use namespace {name}"))
    }

    /// The key that all controllers of the cluster share. The first makes it.
    pub async fn provide_key(&self, namespace: &str) -> anyhow::Result<SigningKey> {
        let secrets = Api::<Secret>::namespaced(self.0.clone(), namespace);
        let provide = async {
            let secret = match with_timeout(secrets.get_opt(KEY_SECRET)).await? {
                Some(secret) => secret,
                None => {
                    let string_data =
                        Some([("key".into(), SigningKey::generate()?.expose())].into());
                    let secret =
                        Secret { metadata: named(KEY_SECRET), string_data, ..<_>::default() };
                    with_timeout(secrets.create(&PostParams::default(), &secret)).await?
                }
            };
            let stored = secret.data.unwrap_or_default().remove("key").unwrap_or_default();
            anyhow::Ok(String::from_utf8_lossy(&stored.0).parse()?)
        };
        provide.await.with_context(|| format!("cannot use Secret {namespace}/{KEY_SECRET}"))
    }

    /// Creates or updates an object of which nobody else writes these fields.
    pub async fn apply<K>(&self, api: &Api<K>, mut object: Value) -> kube::Result<K>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&object)).await
    }

    pub fn recorder(&self) -> Recorder {
        Recorder::new(self.0.clone(), Reporter { controller: FIELD_MANAGER.into(), instance: None })
    }

    /// Untyped, so that one object that does not fit its type never stops a list or a watch.
    pub fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.0.clone(), &kind.resource()),
            _ => Api::namespaced_with(self.0.clone(), namespace, &kind.resource()),
        }
    }

    pub async fn get(&self, kind: Kind, key: &Key) -> kube::Result<Option<DynamicObject>> {
        self.api(kind, &key.namespace).get_opt(&key.name).await
    }

    pub async fn namespace(&self, name: &str) -> kube::Result<Option<ObjectMeta>> {
        let found = Api::<Namespace>::all(self.0.clone()).get_metadata_opt(name).await?;
        Ok(found.map(|namespace| namespace.metadata))
    }

    /// Whether one of our definitions is being deleted, or is gone.
    pub async fn is_uninstalling(&self) -> kube::Result<bool> {
        let api = &Api::<CustomResourceDefinition>::all(self.0.clone());
        let lookups = KINDS.into_iter().filter(|kind| is_essential(*kind)).map(|kind| async move {
            let resource = kind.resource();
            api.get_metadata_opt(&format!("{}.{}", resource.plural, resource.group)).await
        });
        let found = futures::future::try_join_all(lookups).await?;
        Ok(found.iter().any(|crd| crd.as_ref().is_none_or(|crd| is_deleting(&crd.metadata))))
    }

    /// Gives the object as it now is, or nothing if it is gone.
    pub async fn write(&self, write: &Write) -> kube::Result<Option<DynamicObject>> {
        let object = write.object();
        let (metadata, Key { namespace, name }) = (object.metadata(), object.key());
        let api = self.api(object.kind(), &namespace);
        let post = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let body = || untyped(object);
        let written = match write {
            Write::Create(_) => api.create(&post, &body()?).await?,
            Write::Update(Object::NodeInstance(planned)) if elision::is_elided(planned) => {
                let api = Api::<NodeInstance>::namespaced(self.0.clone(), &namespace);
                let (mut whole, stored) = (planned.clone(), api.get(&name).await?);
                // Where a value is missing the object has changed, and so its version is refused.
                elision::restore(&mut whole, stored);
                self.api(object.kind(), &namespace).replace(&name, &post, &untyped(&whole)?).await?
            }
            Write::Update(_) => api.replace(&name, &post, &body()?).await?,
            Write::Status(_) => api.replace_status(&name, &post, &body()?).await?,
            Write::Finalizers(_) => {
                let patch = json!({"metadata": {
                    "resourceVersion": metadata.resource_version,
                    "finalizers": metadata.finalizers,
                }});
                let params = PatchParams { field_manager: post.field_manager, ..<_>::default() };
                let patched = api.patch(&name, &params, &Patch::Merge(patch)).await?;
                if is_deleting(metadata) && metadata.finalizers.iter().flatten().count() == 0 {
                    return Ok(None);
                }
                patched
            }
            Write::Delete(_) => {
                let ObjectMeta { uid, resource_version, .. } = metadata.clone();
                let as_planned = Preconditions { uid, resource_version };
                let params = DeleteParams::background().preconditions(as_planned);
                let remains = api.delete(&name, &params).await?.left();
                return Ok(remains.filter(|object| !object.finalizers().is_empty()));
            }
        };
        Ok(Some(written))
    }
}

fn untyped(object: &impl Serialize) -> kube::Result<DynamicObject> {
    serde_json::to_value(object).and_then(serde_json::from_value).map_err(kube::Error::SerdeError)
}

pub fn is_deleting(metadata: &ObjectMeta) -> bool {
    metadata.deletion_timestamp.is_some()
}

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|late| kube::Error::Service(late.into()))?
}

/// Nothing waits for an Event, and one that is lost costs nothing else.
pub fn record_event(recorder: &Recorder, kind: Kind, metadata: &ObjectMeta, event: PlannedEvent) {
    let (PlannedEvent { is_warning, cause }, resource) = (event, kind.resource());
    let reference = ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        name: metadata.name.clone(),
        namespace: metadata.namespace.clone(),
        uid: metadata.uid.clone(),
        ..ObjectReference::default()
    };
    let note = &nodeboot_api::abbreviate(&cause.message, LONGEST_NOTE);
    let event = Event {
        type_: if is_warning { EventType::Warning } else { EventType::Normal },
        reason: cause.reason.to_string(),
        note: Some(note.to_owned()),
        // Events that differ only in their note would be counted as one.
        action: format!("Plan-{}", &nodeboot_api::digest_of([note])[..8]),
        secondary: None,
    };
    let ObjectMeta { namespace, name, .. } = metadata.clone();
    let key = Key::new(namespace.unwrap_or_default(), name.unwrap_or_default());
    tracing::info!("{kind} {key}: {cause}");
    let recorder = recorder.clone();
    tokio::spawn(async move {
        if let Err(error) = with_timeout(recorder.publish(&event, &reference)).await {
            tracing::warn!("cannot record an Event: {error}");
        }
    });
}
