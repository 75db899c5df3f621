use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};

use crate::{
    Application, Exposure, NodeConfig, NodeHost, NodeInstance, NodeNetwork, NodeOperation,
    NodeVolume,
};

/// Removing the add-on must not take users' objects along.
const KEPT: [(&str, &str); 2] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
];

/// The definitions of all our kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        NodeConfig::crd(),
        NodeInstance::crd(),
        NodeVolume::crd(),
        Exposure::crd(),
        NodeHost::crd(),
        Application::crd(),
        NodeOperation::crd(),
        NodeNetwork::crd(),
    ];
    all.iter_mut().for_each(|crd| {
        crd.annotations_mut().extend(KEPT.map(|(name, value)| (name.into(), value.into())))
    });
    all
}
