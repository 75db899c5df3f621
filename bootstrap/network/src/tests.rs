use nodeboot_api::{LeasedAddress, Reason};
use nodeboot_machine::Identity;
use serde_json::json;

use crate::{Layout, View, Views, VmLeases, dnsmasq, network_of, update_views};

/// As host `a` sees it. Each lease is its address's last number, its instance, its state and its host.
fn view(leases: &[(u8, &str, &str, &str)]) -> View {
    let leases = leases.iter().map(|(number, instance, state, host)| {
        let config = instance.rsplit_once('-').unwrap().0;
        json!({"address": format!("10.1.0.{number}"), "instance": instance, "config": config, "state": state, "host": host, "uid": "uid", "releaseId": instance})
    });
    let segment = json!({"prefix": "10.1.0.0/24", "range": "10.1.0.2-10.1.0.9"});
    let view =
        json!({"host": "a", "segment": segment, "hosts": {}, "leases": Vec::from_iter(leases)});
    serde_json::from_value(view).unwrap()
}

/// The VM web-0, which has 10.1.0.2.
fn web() -> (VmLeases, impl Fn(View) -> Views) {
    let identity = Identity { site: "s".into(), namespace: "n".into(), name: "web-0".into() };
    let address = "10.1.0.2/24".parse().unwrap();
    let lease = LeasedAddress { network: "inside".into(), address, bridge: None, vlan: None };
    let id = network_of(&identity, &lease);
    (VmLeases { identity, built: Some(vec![lease]), asked: Vec::new() }, move |view| {
        [(id.clone(), view)].into()
    })
}

#[test]
fn a_name_leads_to_the_replicas_that_serve_or_until_one_does_to_all() {
    let leases = [
        (2, "db-0", "Bound", "b"),
        (3, "db-1", "Bound", "a"),
        (4, "web-0", "Bound", "a"),
        (5, "web-1", "Serving", "b"),
        (6, "web-1", "Held", "c"),
        (7, "web-2", "Reserved", ""),
    ];
    let expected = "10.1.0.3 db\n10.1.0.2 db\n10.1.0.2 db-0\n10.1.0.3 db-1\n10.1.0.5 web\n10.1.0.4 web-0\n10.1.0.5 web-1\n";
    assert_eq!(dnsmasq::names(&view(&leases)), expected);
}

#[test]
fn an_orphan_keeps_the_names_that_no_instance_has() {
    let mut view =
        view(&[(2, "db-0", "Held", "b"), (3, "web-0", "Held", "a"), (4, "web-0", "Bound", "b")]);
    view.leases[..2].iter_mut().for_each(|lease| lease.config.clear());
    let expected = "10.1.0.2 db\n10.1.0.2 db-0\n10.1.0.4 web\n10.1.0.4 web-0\n";
    assert_eq!(dnsmasq::names(&view), expected);
}

#[test]
fn a_vm_is_cut_off_only_when_its_address_is_another_vms() {
    let (vm, views) = web();
    for (leases, is_connected) in [
        (&[(2, "web-0", "Bound", "a")][..], true),
        (&[], true),
        (&[(2, "db-0", "Reserved", "")], true),
        (&[(2, "db-0", "Bound", "a")], false),
        (&[(2, "web-0", "Bound", "b")], false),
    ] {
        let views = views(view(leases));
        let layout = Layout::of(&views, std::slice::from_ref(&vm));
        let reason = layout.ports.values().next().unwrap().as_ref().err().map(|cause| cause.reason);
        assert_eq!(reason, (!is_connected).then_some(Reason::AddressTaken), "{leases:?}");
        let sources = layout.networks.values().flat_map(|one| one.taps.values());
        assert_eq!(Vec::from_iter(sources.map(|all| all.len())), [usize::from(is_connected)]);
    }
}

#[test]
fn a_vm_whose_record_is_lost_keeps_its_network_and_its_address() {
    let (vm, views) = web();
    let mut views = views(view(&[
        (2, "web-0", "Held", "a"),
        (3, "gone-0", "Held", "a"),
        (4, "far-0", "Held", "b"),
    ]));
    let vms = [VmLeases { built: None, ..vm }];
    update_views(&mut views, Views::new(), &vms);
    assert_eq!(Layout::of(&views, &vms).released["s"], ["gone-0"]);
    update_views(&mut views, Views::new(), &[]);
    assert!(views.is_empty());
}
