//! Our kinds in the form in which kcp exports them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::ResourceExt;
use nodeboot_api::digest_of;
use serde_json::{Value, json};

pub fn schema(crd: &CustomResourceDefinition) -> Value {
    let version = |version: &CustomResourceDefinitionVersion| {
        let mut converted = json!(version);
        converted["schema"] = converted["schema"]["openAPIV3Schema"].take();
        converted
    };
    let versions: Vec<Value> = crd.spec.versions.iter().map(version).collect();
    let mut spec = json!({"group": crd.spec.group, "names": crd.spec.names, "scope": crd.spec.scope, "versions": versions});
    spec["names"]["listKind"] = format!("{}List", crd.spec.names.kind).into();
    // An APIResourceSchema cannot be changed, so each content has a name of its own.
    let name = format!("v1alpha1-{}.{}", &digest_of([spec.to_string()])[..8], crd.name_any());
    let mut annotations = crd.annotations().clone();
    annotations.retain(|name, _| name == "api-approved.kubernetes.io");
    json!({
        "apiVersion": "apis.kcp.io/v1alpha1",
        "kind": "APIResourceSchema",
        "metadata": {"name": name, "annotations": annotations},
        "spec": spec,
    })
}
