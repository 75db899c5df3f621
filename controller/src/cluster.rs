//! Single requests to the API server.

use k8s_openapi::{
    api::core::v1::Namespace,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::ObjectMeta,
};
use nodeboot_api::{Key, Kind};
use nodeboot_plan::Write;
use serde_json::json;

const FIELD_MANAGER: &str = "nodeboot-controller";

#[derive(Clone)]
pub struct Cluster(pub Client);

impl Cluster {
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
        let lookups = crate::watches::KINDS.map(|kind| async move {
            let resource = kind.resource();
            api.get_metadata_opt(&format!("{}.{}", resource.plural, resource.group)).await
        });
        let found = futures::future::try_join_all(lookups).await?;
        Ok(found.iter().any(|crd| crd.as_ref().is_none_or(|crd| is_going(&crd.metadata))))
    }

    /// Gives the object as it now is, or nothing if it is gone.
    pub async fn write(&self, write: &Write) -> kube::Result<Option<DynamicObject>> {
        let object = write.object();
        let (metadata, Key { namespace, name }) = (object.metadata(), object.key());
        let api = self.api(object.kind(), &namespace);
        let post = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let body = || {
            serde_json::to_value(object)
                .and_then(serde_json::from_value::<DynamicObject>)
                .map_err(kube::Error::SerdeError)
        };
        let written = match write {
            Write::Create(_) => api.create(&post, &body()?).await?,
            Write::Update(_) => api.replace(&name, &post, &body()?).await?,
            Write::Status(_) => api.replace_status(&name, &post, &body()?).await?,
            Write::Finalizers(_) => {
                let patch = json!({"metadata": {
                    "resourceVersion": metadata.resource_version,
                    "finalizers": metadata.finalizers,
                }});
                let params = PatchParams { field_manager: post.field_manager, ..<_>::default() };
                let patched = api.patch(&name, &params, &Patch::Merge(patch)).await?;
                if is_going(metadata) && metadata.finalizers.iter().flatten().count() == 0 {
                    return Ok(None);
                }
                patched
            }
            Write::Delete(_) => {
                let only_this = Preconditions { uid: metadata.uid.clone(), resource_version: None };
                let params = DeleteParams::background().preconditions(only_this);
                let remains = api.delete(&name, &params).await?.left();
                return Ok(remains.filter(|object| !object.finalizers().is_empty()));
            }
        };
        Ok(Some(written))
    }
}

pub fn is_going(metadata: &ObjectMeta) -> bool {
    metadata.deletion_timestamp.is_some()
}
