//! What a NodeConfig's ControllerRevisions hold, and `rollout undo` puts back.

use serde_json::{Map, Value, json};

use crate::NodeConfig;

/// What replaces or restarts a VM. Disks are left out, as they cannot shrink, and so are services, so
/// that an undo takes no guard away.
const TOP_LEVEL: [&str; 4] = ["osImage", "initFile", "externalInitFile", "envVars"];
const UNDER_SPEC: [&str; 11] = [
    "initFrom",
    "initFormat",
    "firmware",
    "networks",
    "containers",
    "cpus",
    "cpuModel",
    "memory",
    "bake",
    "tpm",
    "devices",
];

impl NodeConfig {
    /// The `data` of a ControllerRevision.
    #[doc(hidden)]
    pub fn revision_data(&self) -> Value {
        let mut data = json!({});
        copy(&json!(self.spec), &mut data);
        data
    }

    /// Sets the fields of a NodeConfig's JSON to those of `data`, and leaves the others.
    #[doc(hidden)]
    pub fn roll_back(config: &mut Value, data: &Value) {
        copy(data, config);
    }
}

fn copy(from: &Value, to: &mut Value) {
    let each = |names: &[&str], from: &Value, to: &mut Map<_, _>| {
        for name in names {
            match from.get(name) {
                Some(value) => to.insert(name.to_string(), value.clone()),
                None => to.remove(*name),
            };
        }
    };
    let Some(top) = to.as_object_mut() else { return };
    each(&TOP_LEVEL, from, top);
    if let Some(spec) = top.entry("spec").or_insert(json!({})).as_object_mut() {
        each(&UNDER_SPEC, &from["spec"], spec);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_undo_changes_the_vm_and_neither_its_number_nor_its_disks() {
        let kept =
            json!({"replicas": 3, "disk": "20Gi", "volumes": [{"name": "v", "size": "1Gi"}]});
        let mut config =
            json!({"osImage": {"url": "/new"}, "envVars": [{"name": "A"}], "spec": kept});
        config["spec"]["cpus"] = 4.into();
        NodeConfig::roll_back(
            &mut config,
            &json!({"osImage": {"url": "/old"}, "spec": {"replicas": 1}}),
        );
        assert_eq!(config, json!({"osImage": {"url": "/old"}, "spec": kept}));
    }
}
