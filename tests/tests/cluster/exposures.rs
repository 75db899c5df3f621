//! Exposures across hosts: TLS from a Secret, Services, and a relay.

use nodeboot_api::{ConditionType, Exposure, ExposureStatus, NodeHost, Phase, SubscriberState};
use nodeboot_tests::{CGI, Cluster, Host, Site, eventually, eventually_some, exposure, serving};
use serde_json::{Value, json};

use crate::fleet::{IMPATIENT, let_the_leader_renew, three};

#[track_caller]
fn status(
    cluster: &Cluster,
    name: &str,
    holds: impl Fn(&ExposureStatus) -> bool,
) -> ExposureStatus {
    eventually_some(name, || {
        let found = cluster
            .list::<Exposure>(&format!("exposures --field-selector metadata.name={name}"))
            .pop();
        found?.status.filter(&holds)
    })
}

fn serve_tls_from_a_secret_to_pods(site: &Site, cluster: &Cluster, [a, b]: [String; 2]) {
    cluster
        .apply(&exposure(
            "shop",
            json!({"hostname": "shop.test", "tls": {"enabled": true, "certRef": "shop"}}),
        ))
        .ok();
    cluster.wait_to_see("get exposure shop -o yaml", &["ReferenceMissing", "Secret shop"]);
    let rotate = |names| {
        site.certificate("shop", names);
        site.sh("kubectl create secret tls shop --cert shop.crt --key shop.key --dry-run=client -o yaml | kubectl apply -f -").ok()
    };
    rotate("DNS:shop.test");
    let ExposureStatus { service, port, .. } = status(cluster, "shop", |now| now.ready);
    assert_eq!(service, "shop.default.svc:443");
    let slices = "get endpointslices -l kubernetes.io/service-name=shop -o jsonpath='{..addresses[0]} {..port}'";
    let port = port.unwrap();
    cluster.wait_to_see(slices, &[&format!("{a} {b} {port}")]);
    assert_eq!(cluster.kubectl("get service shop -o jsonpath={..port}").ok(), "443");
    // The lab has no kube-proxy, so curl does what that would.
    let call = |name: &str| {
        site.sh(&format!("curl -fsS --cacert ca.crt --connect-to ::{b}:{port} https://{name}"))
    };
    eventually("the second host", || call("shop.test").stdout == "hello\n");
    assert!(!call("shop.default.svc").succeeded());
    rotate("DNS:shop.default.svc");
    eventually("the new certificate", || call("shop.default.svc").stdout == "hello\n");
    assert!(!cluster.kubectl("get nodeboot -o yaml").ok().contains("PRIVATE KEY"));

    cluster
        .apply(&exposure("shop", json!({"hostname": "shop.test", "tls": {"enabled": true}})))
        .ok();
    site.write("own-ca.crt", status(cluster, "shop", |now| !now.ca.is_empty()).ca);
    eventually("a certificate from our CA", || {
        call("shop.default.svc --cacert own-ca.crt").stdout == "hello\n"
    });
    cluster.kubectl("delete exposure shop").ok();
    eventually("the Service to go", || {
        cluster
            .list::<Value>("services,endpointslices")
            .iter()
            .all(|one| !one.to_string().contains("shop"))
    });
}

fn reach_a_guest_whose_init_failed(site: &Site, cluster: &Cluster) {
    let service = json!({"name": "http", "port": 80, "expose": {"publishNotReadyAddresses": true}});
    let fields = json!({"initFile": serving("") + "exit 3", "spec": {"services": [service]}});
    cluster.apply(&site.config("broken", fields)).ok();
    cluster.wait_for_phases("broken", &[Phase::Failed]);
    let address = eventually_some("its Exposure", || {
        let mut all = cluster.list::<Exposure>("exposures").into_iter();
        let status = all.find(|one| one.spec.service_ref.contains("broken"))?.status?;
        status.ready.then_some(status.address)
    });
    assert_eq!(site.curl(&address).ok(), "hello");
    cluster.kubectl("delete nodeconfig broken").ok();
}

#[test]
fn a_host_that_takes_no_connection_serves_through_a_relay_and_another_takes_over() {
    let site = Site::default();
    let (cluster, [a, b, caller]) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller_with(&format!("{IMPATIENT} --relay edge=relay.test"));
    let (ca, hosts) = (site.path("ca.crt").display().to_string(), [&a, &b]);
    let _daemons = hosts.map(|host| cluster.join(host, &format!("--ca-file {ca}")));
    cluster.wait_for_hosts(2);
    cluster
        .apply(&site.config("web", json!({"initFile": serving(&format!("{CGI}\nhostname >/srv/name")), "spec": {"replicas": 2}})))
        .ok();
    cluster.wait_for_phases("web", &[Phase::Ready; 2]);
    serve_tls_from_a_secret_to_pods(&site, &cluster, hosts.map(Host::address));
    reach_a_guest_whose_init_failed(&site, &cluster);

    let leased = cluster.kubectl("get exposures -o jsonpath={..status.address}").ok();
    for host in hosts {
        host.sh("iptables -I INPUT -i uplink -p tcp --syn -j REJECT --reject-with tcp-reset").ok();
    }
    assert_eq!(caller.sh(&format!("curl -fsS {leased}")).code, Some(7));
    cluster
        .apply(&exposure(
            "public",
            json!({"mode": "ingress", "ingressRef": "edge", "ingressDial": "10.77.0.1"}),
        ))
        .ok();
    let in_state = |state| {
        status(&cluster, "public", |now| {
            now.subscriber.as_ref().is_some_and(|one| one.state == state)
        })
    };
    let waiting = in_state(SubscriberState::Waiting);
    assert!(waiting.subscriber.unwrap().last_error.contains("refused") && !waiting.ready);

    site.certificate("relay", "DNS:relay.test,DNS:*.relay.test");
    let (did, url) = (waiting.ingress.unwrap().did, waiting.address);
    let start_relay = || {
        let tls = "--tls-cert relay.crt --tls-key relay.key";
        site.spawn("relay", &format!("nodeboot-controller relay --listen 10.77.0.1:443 --domain relay.test {tls} --allow {did}"))
    };
    let relay = start_relay();
    let registered = in_state(SubscriberState::Registered);
    let subscriber = registered.subscriber.unwrap();
    assert!(
        registered.conditions.holds(ConditionType::IngressRegistered)
            && subscriber.last_error.is_empty()
    );
    assert_eq!(subscriber.relay_version, concat!("nodeboot ", env!("CARGO_PKG_VERSION")));
    let curl = format!("curl -fsS --cacert {ca} --connect-to ::10.77.0.1: {url}");
    let who = || {
        caller.sh(&format!("{curl}/cgi-bin/who --max-time 5")).stdout
            == format!(",{},https\n", caller.address())
    };
    eventually("the guest", who);
    caller
        .sh(&format!(
            "{curl}/busybox -o one; {curl}/cgi-bin/bulk -o all; (($(wc -c <all) > 100000000))
for _ in {{1..53}}; do cat one; done | cmp - all"
        ))
        .ok();
    site.certificate("relay", "DNS:relay.test,DNS:*.relay.test,DNS:new.test");
    eventually("the relay's new certificate", || {
        caller
            .sh(&format!("curl -sS --cacert {ca} --connect-to ::10.77.0.1: https://new.test"))
            .succeeded()
    });

    drop(relay);
    let lost = in_state(SubscriberState::Waiting);
    assert_eq!(lost.subscriber.unwrap().close_code, Some(1006));
    assert!(!lost.conditions.holds(ConditionType::IngressRegistered));
    cluster.wait_to_see("get exposure public -o yaml", &["refused"]);
    let writes = cluster.writes_to(&["exposures"]);
    let_the_leader_renew(&cluster, 2);
    assert_eq!(cluster.writes_to(&["exposures"]), writes, "further tries are no news");
    let _relay = start_relay();
    eventually("the guest again", who);

    hosts
        .iter()
        .for_each(|host| _ = host.sh("iptables -I INPUT -p tcp --dport 19443 -j ACCEPT").ok());
    let mut names = std::collections::BTreeSet::new();
    eventually("both hosts' replicas", || {
        names.insert(caller.sh(&format!("{curl}/name")).ok());
        names.len() == 2
    });

    let dials = |host: &NodeHost| {
        host.spec.routes.iter().flat_map(|route| &route.door).any(|one| one.relay.is_some())
    };
    let dialling = || cluster.list::<NodeHost>("nodehosts").iter().map(dials).collect::<Vec<_>>();
    let first = eventually_some("one host to dial", || match dialling()[..] {
        [a, b] if a != b => Some(usize::from(b)),
        _ => None,
    });
    let block = "OUTPUT -p tcp -d 10.77.0.1 --dport 443 -j REJECT --reject-with tcp-reset";
    hosts[first].sh(&format!("iptables -I {block}")).ok();
    eventually("the host that reaches the relay", || dialling() == [first == 1, first == 0]);
    eventually("the guest through that host", who);
    hosts[first].sh(&format!("iptables -D {block}")).ok();

    hosts[1 - first].set_cable(false);
    eventually("the other host", who);
    assert_eq!(status(&cluster, "public", |now| now.ready).address, url);
}
