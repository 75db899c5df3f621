//! Exposures on a host with no cluster.

use std::net::TcpListener;

use nodeboot_api::{ConditionType, Exposure, ExposureStatus, Reason};
use nodeboot_tests::{CGI, Host, Site, eventually, eventually_some, exposure, serving};
use serde_json::{Value, json};

/// Declares an Exposure, and waits until it has this reason.
#[track_caller]
fn expose(site: &Site, host: &Host, name: &str, spec: Value, reason: Reason) -> ExposureStatus {
    host.up(&site.write("exposure.json", exposure(name, spec).to_string())).ok();
    status(host, name, reason)
}

#[track_caller]
fn status(host: &Host, name: &str, reason: Reason) -> ExposureStatus {
    eventually_some(&format!("{name} to be {reason}"), || {
        let Exposure { metadata, status, .. } = host.get(&format!("exposures {name}")).pop()?;
        let ready = status.as_ref()?.conditions.get(ConditionType::Ready)?.clone();
        status.filter(|_| {
            ready.reason == reason.to_string() && ready.observed_generation == metadata.generation
        })
    })
}

#[test]
fn ports_are_shared_guarded_and_changed_under_open_connections() {
    let site = Site::default();
    let host = site.host("a");
    let mut daemon = host.daemon("");
    host.up(&site.manifest("web", json!({"initFile": serving(CGI)}))).ok();
    let expose = |name, spec, reason| expose(&site, &host, name, spec, reason);
    let curl = |arguments: &str| {
        site.sh(&format!(
            "curl -sS -w ' %{{http_code}}' --connect-to a.test::{}: {arguments}",
            host.address()
        ))
        .stdout
        .replace('\n', "")
    };

    let squatter = host.on_network(|| TcpListener::bind("0.0.0.0:8080")).unwrap();
    expose("open", json!({"port": 8080, "hostname": "a.test"}), Reason::PortTaken);
    drop(squatter);
    assert_eq!(status(&host, "open", Reason::Ready).address, "http://a.test:8080");
    assert_eq!(
        [curl("a.test:8080"), curl("--http2-prior-knowledge a.test:8080")],
        ["hello 200"; 2]
    );
    assert!(curl("-H 'Host: b.test' a.test:8080").ends_with("404"));
    expose("late", json!({"port": 8080, "hostname": "a.test"}), Reason::PortTaken);
    expose("late", json!({"serviceRef": "web/none"}), Reason::ServiceMissing);
    let _held = site.spawn(
        "held",
        &format!("curl -fsSN -H 'Host: a.test' {}:8080/cgi-bin/wait", host.address()),
    );
    eventually("the response to begin", || site.log("held") == "begun\n");

    let did =
        site.sh("nodeboot did new --key caller; nodeboot did new --curve ed25519 >stranger").ok();
    assert_eq!(site.sh("stat -c %a caller").ok(), "600");
    site.sh("nodeboot did new --key caller").fails(&["exists"]);
    let own = host.on_network(|| TcpListener::bind("127.0.0.1:0")).unwrap().local_addr().unwrap();
    let on_the_host = format!("did:web:127.0.0.1%3A{}", own.port());
    let mut guarded = json!({"port": 8080, "hostname": "a.test", "path": "/cgi-bin/who", "auth": {"allowedDIDs": [did, on_the_host]}});
    let ExposureStatus { address, audience, .. } =
        expose("guarded", guarded.clone(), Reason::Ready);
    let with = |key: &str| {
        curl(&format!(
            "-H 'X-Nodeboot-Did: forged' --oauth2-bearer $(nodeboot did token --audience {audience} --key {key}) {address}"
        ))
    };
    assert_eq!(with("caller"), format!("{did},10.77.0.1,http 200"));
    assert!(with("stranger").ends_with("403") && curl(&address).ends_with("401"));
    assert!(curl("--path-as-is a.test:8080/cgi-bin/x/../who").ends_with("400"));
    assert!(with(&format!("caller --issuer {on_the_host}")).ends_with("401"));
    assert!(host.log("daemon").contains("its address is not allowed"));
    guarded["suspend"] = true.into();
    assert_eq!(expose("guarded", guarded, Reason::Suspended).address, "");
    assert!(with("caller").ends_with("503"));

    site.certificate("client", "DNS:client");
    let tls = json!({"enabled": true, "hostnames": ["a.test"], "caBundle": std::fs::read_to_string(site.path("ca.crt")).unwrap()});
    expose("secure", json!({"auth": {"required": true}}), Reason::Unenforceable);
    let ExposureStatus { address, ca, port, .. } =
        expose("secure", json!({"tls": tls, "auth": {"required": true}}), Reason::Ready);
    let trust = format!("--cacert {}", site.write("own-ca.crt", ca));
    let certified =
        format!("{trust} --cert client.crt --key client.key -w ' HTTP/%{{http_version}}'");
    assert_eq!(
        curl(&format!("{certified} https://a.test:{}/cgi-bin/who", port.unwrap())),
        ",10.77.0.1,https HTTP/2"
    );
    assert!(curl(&format!("{trust} {address}")).ends_with("401"));
    assert!(!host.nodeboot("get -o yaml").ok().contains("PRIVATE KEY"));

    host.sh(&format!("kill {}", daemon.pid)).ok();
    eventually("the port to close", || curl("a.test:8080").ends_with("000"));
    host.sh(&format!(
        "curl -fsS {}/cgi-bin/go",
        host.instance("web-0").status.unwrap().addresses[0]
    ))
    .ok();
    eventually("the daemon to end", || daemon.has_ended());
    eventually("the response to end", || site.log("held") == "begun\nended\n");

    let _daemon = host.daemon("");
    assert_eq!(status(&host, "guarded", Reason::Suspended).audience, audience);
    status(&host, "secure", Reason::Ready);
    assert_eq!(curl(&format!("{certified} {address}")), "hello HTTP/2");
}

#[test]
fn a_guest_whose_init_failed_is_reached_on_request_and_through_a_relay_without_tls() {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("");
    let services =
        json!([{"name": "http", "port": 80}, {"name": "raw", "port": 80, "protocol": "tcp"}]);
    let fields = json!({"initFile": serving("") + "exit 3", "spec": {"services": services}});
    host.up(&site.manifest("web", fields)).fails(&["InitFailed"]);
    let expose = |name, spec, reason| expose(&site, &host, name, spec, reason);
    assert_eq!(expose("local", json!({}), Reason::NoReadyReplica).address, "");
    let local = expose("local", json!({"publishNotReadyAddresses": true}), Reason::Ready);
    assert_eq!(site.curl(&local.address).ok(), "hello");

    let _relay = site
        .spawn("relay", "nodeboot-controller relay --listen 10.77.0.1:8088 --domain relay.test");
    let mut relayed = json!({
        "mode": "ingress", "ingressAddress": "relay.test:8088", "ingressDial": "10.77.0.1",
        "publishNotReadyAddresses": true,
    });
    let address = expose("page", relayed.clone(), Reason::Ready).address;
    assert_eq!(site.sh(&format!("curl -fsS --connect-to ::10.77.0.1: {address}")).ok(), "hello");

    let did = site.sh("nodeboot did new --key caller").ok();
    (relayed["serviceRef"], relayed["auth"]) = ("web/raw".into(), json!({"allowedDIDs": [did]}));
    let ExposureStatus { address, audience, .. } = expose("raw", relayed, Reason::Ready);
    let tunnel =
        format!(r"printf 'GET / HTTP/1.0\r\n\r\n' | nodeboot tunnel {address} --dial 10.77.0.1");
    site.sh(&tunnel).fails(&["401"]);
    assert!(
        site.sh(&format!("{tunnel} --key caller --audience {audience}")).ok().ends_with("hello")
    );
}
