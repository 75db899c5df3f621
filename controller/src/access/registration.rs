//! Tells the API server which certificate to expect. The chart makes the APIService, and removes it.

use futures::StreamExt;
use k8s_openapi::{ByteString, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nodeboot_access::{API_GROUP, API_VERSION};
use serde_json::json;

use crate::{
    cluster::{Cluster, with_timeout},
    leader::RETRY,
};

pub async fn keep_ca_bundle(cluster: Cluster, pem: String) {
    let (api, name) = (Api::<APIService>::all(cluster.0), format!("{API_VERSION}.{API_GROUP}"));
    let wanted = Some(ByteString(pem.into()));
    let patch = Patch::Merge(json!({"spec": {"caBundle": wanted}}));
    let mut changes = watch_object(api.clone(), &name).default_backoff().boxed();
    while let Some(change) = changes.next().await {
        match change {
            Ok(Some(APIService { spec: Some(spec), .. })) if spec.ca_bundle != wanted => {
                while let Err(error) =
                    with_timeout(api.patch(&name, &PatchParams::default(), &patch)).await
                {
                    tracing::warn!("cannot write APIService {name}: {error}");
                    tokio::time::sleep(RETRY * 5).await;
                }
                // Or replicas that have different keys would undo each other's write without a pause.
                tokio::time::sleep(RETRY).await;
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("cannot watch APIService {name}: {error}"),
        }
    }
}
