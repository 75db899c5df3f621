use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use crate::{Application, Exposure, NodeConfig, NodeHost, NodeInstance, NodeVolume};

/// The definitions of all our kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        NodeConfig::crd(),
        NodeInstance::crd(),
        NodeVolume::crd(),
        Exposure::crd(),
        NodeHost::crd(),
        Application::crd(),
    ]
}
