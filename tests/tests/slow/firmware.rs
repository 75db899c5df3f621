//! Secure Boot and TPMs.

use nodeboot_api::NodeOperation;
use nodeboot_tests::{
    Cluster, Guest, Site, eventually, eventually_some, node_network, on_network, operation,
};
use serde_json::json;

/// TPM2_ReadPublic of the endorsement key, which no two TPMs share.
const ENDORSEMENT_KEY: &str = r"exec 3<>/dev/tpm0; printf '\200\1\0\0\0\16\0\0\1\163\201\1\0\1' >&3
dd bs=4096 count=1 <&3 2>/dev/null >/tmp/key; [ $(wc -c </tmp/key) -gt 256 ]; sha256sum </tmp/key";

#[test]
fn secure_boot_refuses_an_unsigned_boot_loader() {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("");
    let spec = json!({"firmware": "uefi-secure", "memory": "384Mi"});
    host.up(&format!("{} --wait running", site.manifest("web", json!({"spec": spec})))).ok();
    eventually("the firmware to refuse it", || {
        host.nodeboot("logs --console web").stdout.contains("Access Denied")
    });
    assert_eq!(host.instance("web-0").status.unwrap().init, None);
}

#[test]
fn a_signed_guest_boots_securely_and_keeps_its_tpm_through_moves_until_it_is_replaced() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), ["a", "b"].map(|name| site.host(name)));
    let _running = (cluster.controller(), hosts.each_ref().map(|host| cluster.join(host, "")));
    cluster.wait_for_hosts(2);
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let mut fields = on_network("default", "inside", 1);
    fields["osImage"] =
        site.artifact("signed.qcow2", std::fs::read(Guest::Signed.image()).unwrap());
    let spec = &mut fields["spec"];
    (spec["firmware"], spec["tpm"], spec["memory"]) =
        ("uefi-secure".into(), true.into(), "384Mi".into());
    cluster.apply(&site.config("web", fields)).ok();
    let in_guest = |script| {
        cluster.wait_for("condition=Serving", "nodeconfig/web");
        eventually_some("the guest to answer", || {
            let instance = cluster.instances("web").pop()?;
            let host = hosts.iter().find(|host| host.name == instance.spec.host)?;
            let ran = host.in_guest(&instance.status?.addresses.first()?.to_string(), script);
            ran.succeeded().then_some(ran.stdout)
        })
    };
    let tpms = || {
        hosts.each_ref().map(|host| {
            host.sh("find /var/lib/libvirt -name '*.permall' -o -name tpm.state")
                .ok()
                .lines()
                .count()
        })
    };
    let key = in_guest(ENDORSEMENT_KEY);

    for mode in ["Cold", "Live"] {
        let (name, before) = (mode.to_lowercase(), tpms());
        cluster.apply(&operation(&name, json!({"instance": "web-0", "move": {"mode": mode}}))).ok();
        let status = eventually_some("the move", || {
            cluster
                .list::<NodeOperation>("nodeoperations")
                .pop()?
                .status
                .filter(|now| now.phase.is_finished())
        });
        assert!(status.phase == nodeboot_api::OperationPhase::Succeeded, "{}", status.message);
        assert_eq!(in_guest(ENDORSEMENT_KEY), key, "{mode}");
        assert!(in_guest("dmesg").contains("Secure boot enabled"));
        eventually("the old copy to go", || tpms() == [before[1], before[0]]);
    }

    cluster.kubectl("delete nodeinstance web-0").ok();
    assert_ne!(in_guest(ENDORSEMENT_KEY), key);
    cluster.kubectl("delete nodeconfig web").ok();
    assert_eq!(tpms(), [0, 0]);
    hosts.iter().for_each(|host| host.assert_empty());
}
