//! The manual's tutorial: web replicas on three hosts, which find their database by name and are
//! called at one address.

use std::collections::BTreeSet;

use nodeboot_api::{Exposure, Phase};
use nodeboot_tests::{
    Cluster, SITE_ADDRESS, Site, eventually, eventually_some, node_network, on_network, serving,
};
use serde_json::json;

use crate::fleet::{join_all, three};

const ADDRESS: &str = "10.77.0.200";

/// As a real server does, it finishes its requests before it shuts down.
const WEB: &str = r#"mkdir /srv/cgi-bin; cat >/srv/cgi-bin/page <<'END'
#!/bin/sh
db=$(timeout 20 wget -qO - http://db) || db=failed
printf 'Content-Type: text/plain\r\n\r\n%s\n' "$(hostname) $(cat /srv/index.html) $db $HTTP_X_FORWARDED_FOR"
END
chmod +x /srv/cgi-bin/page
sed -i '1a while [ "$(pidof httpd | wc -w)" -gt 1 ]; do sleep 0.1; done' /etc/acpi/PWRF/00000080"#;

#[test]
fn callers_of_one_address_see_no_failure_through_a_roll_out_and_its_holders_maintenance() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller();
    let mut daemons = join_all(&cluster, &hosts, [""; 3]).map(Some);
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    cluster.apply(&site.config("db", on_network("default", "inside", 1))).ok();
    let did = site.sh("nodeboot did new --key caller.pem").ok();
    let web = |version: &str| {
        let guarded =
            json!({"port": 81, "floatingAddress": ADDRESS, "auth": {"allowedDIDs": [did]}});
        let services = json!([
            {"name": "http", "port": 80, "expose": {"port": 80, "floatingAddress": ADDRESS}},
            {"name": "guarded", "port": 80, "expose": guarded},
        ]);
        let spec =
            json!({"replicas": 3, "networks": [{"nodeNetwork": "inside"}], "services": services});
        let variables = json!([{"name": "GREETING", "value": version}]);
        cluster
            .apply(&site.config(
                "web",
                json!({"initFile": serving(WEB), "envVars": variables, "spec": spec}),
            ))
            .ok();
        cluster.wait_until_ready("nodeconfig/web");
    };
    web("v1");
    let db_host = cluster.wait_for_phases("db", &[Phase::Ready]).remove(0);
    assert_eq!(BTreeSet::from_iter(cluster.wait_for_phases("web", &[Phase::Ready; 3])).len(), 3);

    let status = |port| {
        cluster
            .list::<Exposure>("exposures")
            .into_iter()
            .filter_map(|one| one.status)
            .find(|one| one.port == Some(port))
    };
    let all_answer = |curl: &str, version: &str| {
        let expected = BTreeSet::from_iter(
            (0..3).map(|ordinal| format!("web-{ordinal} {version} db-0 {SITE_ADDRESS}")),
        );
        eventually("every replica to answer", || {
            let pages = site.sh(&format!(
                "for _ in 1 2 3 4 5 6; do curl -fsS --max-time 30 {curl}/cgi-bin/page; done"
            ));
            BTreeSet::from_iter(pages.stdout.lines().map(String::from)) == expected
        });
    };
    all_answer(ADDRESS, "v1");
    assert_eq!(status(80).unwrap().address, "http://10.77.0.200:80");
    let token = site
        .sh(&format!(
            "nodeboot did token --key caller.pem --audience {}",
            status(81).unwrap().audience
        ))
        .ok();
    all_answer(&format!("--oauth2-bearer {token} {ADDRESS}:81"), "v1");
    site.curl(&format!("{ADDRESS}:81")).says(&["401"]);

    // The holder is to go into maintenance, and the database must stay up.
    let find_holder = || {
        eventually_some("one holder", || {
            let named = status(80)?.holder;
            hosts.iter().position(|host| host.name == named && host.holds(ADDRESS))
        })
    };
    let first = find_holder();
    if hosts[first].name == db_host {
        daemons[first] = None;
        eventually("another holder", || {
            hosts.iter().any(|one| one.name != db_host && one.holds(ADDRESS))
        });
        daemons[first] = Some(cluster.join(&hosts[first], ""));
        all_answer(ADDRESS, "v1");
    }
    let holder = &hosts[find_holder()];

    let curl = format!("curl -fsS --max-time 60 {ADDRESS}/cgi-bin/page || echo failed");
    let stream = site.spawn("stream", &format!("sh -c 'while sleep 0.2; do {curl}; done'"));
    web("v2");
    all_answer(ADDRESS, "v2");
    assert!(holder.holds(ADDRESS), "a roll-out does not move it");
    let set = |to| {
        cluster
            .kubectl(&format!(
                "patch nodehost {} --type merge -p '{}'",
                holder.name,
                json!({"spec": {"availability": to}})
            ))
            .ok()
    };
    set("Maintenance");
    cluster.wait_for("condition=SafeToReboot", &format!("nodehost/{}", holder.name));
    eventually("it to be handed over", || !holder.holds(ADDRESS));
    holder.set_cable(false);
    let answered = site.log("stream").lines().count();
    eventually("more answers", || site.log("stream").lines().count() > answered + 10);
    holder.set_cable(true);
    set("Active");
    all_answer(ADDRESS, "v2");
    drop(stream);

    let log = site.log("stream");
    let failures = Vec::from_iter(
        log.lines().filter(|line| !line.ends_with(&format!(" db-0 {SITE_ADDRESS}"))),
    );
    assert!(failures.is_empty() && log.contains(" v1 ") && log.contains(" v2 "), "{failures:?}");
}
