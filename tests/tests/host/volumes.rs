//! A volume's files, copied to another host.

use nodeboot_tests::{COUNT_ON_VOLUME, Site, serving};
use serde_json::json;

#[test]
fn a_copied_volume_is_adopted_or_passed_over_only_when_the_user_says_which() {
    let site = Site::default();
    let (first, second) = (site.host("a"), site.host("b"));
    let db = |on_foreign_data: Option<&str>| {
        let mut volume = json!({"name": "data", "size": "8Mi"});
        on_foreign_data.inspect(|choice| volume["onForeignData"] = json!(choice));
        let spec = json!({"volumes": [volume]});
        site.manifest("db", json!({"initFile": serving(COUNT_ON_VOLUME), "spec": spec}))
    };
    first.up(&db(None)).ok();
    first.nodeboot("down db").ok();
    let _daemon = second.daemon("");
    let copy = |files: &str| {
        let from = first.data_dir().join("volumes");
        second.sh(&format!("cp -a {}/{files} data/volumes", from.display())).ok()
    };

    copy("*.raw");
    second.up(&db(None)).fails(&["VolumeConflict", "may be its data"]);
    second.nodeboot("down db").ok();
    copy("*.json");
    second.up(&db(None)).fails(&["VolumeConflict", "onForeignData: Adopt", "Ignore"]);
    assert!(second.domains().is_empty());

    second.up(&db(Some("Ignore"))).ok();
    assert_eq!(second.page("db", "seen"), "x 16384");
    second.nodeboot("down db").ok();
    let refusal = second.nodeboot("purge db-0.data").fails(&["it could be any of"]).stderr;
    let own = refusal.split(" (this host's own)").next().unwrap().rsplit(' ').next().unwrap();
    second.nodeboot("get").says(&["db-0.data@"]).ok();
    second.nodeboot(&format!("purge {own}")).ok();

    second.up(&db(Some("Adopt"))).ok();
    assert_eq!(second.page("db", "seen"), "xx 16384");
    assert_eq!(second.sh("ls data/volumes").ok().lines().count(), 2);
}
