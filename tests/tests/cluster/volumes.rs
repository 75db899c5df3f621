//! A NodeVolume that is deleted while a VM has it.

use nodeboot_api::{ConditionType, NodeConfig};
use nodeboot_tests::{COUNT_ON_VOLUME, Cluster, Site, eventually, serving};
use serde_json::json;

use crate::spine::address;

#[test]
fn a_pending_deletion_shows_and_can_be_called_off() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}]});
    let fields = json!({"initFile": serving(COUNT_ON_VOLUME), "spec": spec});
    cluster.apply(&site.config("db", fields)).ok();
    let seen = |expected: &str| {
        let page = || site.curl(&format!("{}/seen", address(&cluster))).stdout;
        eventually(expected, || page().trim() == expected);
    };
    seen("x 16384");

    cluster.kubectl("delete nodevolume db-0.data --wait=false").ok();
    cluster.wait_for("condition=VolumeDeletionPending", "nodeconfig/db");
    cluster.wait_to_see("get nodevolumes", &["Terminating"]);
    cluster.wait_to_see("get events", &["VolumeDeleted", "nodevolume/db-0.data", "nodeconfig/db"]);

    let status = cluster.list::<NodeConfig>("nodeconfigs").remove(0).status.unwrap();
    let warning = status.conditions.cause(ConditionType::VolumeDeletionPending).unwrap().message;
    site.sh(warning.split('`').nth(1).unwrap()).ok();
    cluster.wait_to_see("get nodevolumes", &["InUse"]);
    cluster.kubectl("delete nodeinstance db-0").ok();
    seen("xx 16384");
}
