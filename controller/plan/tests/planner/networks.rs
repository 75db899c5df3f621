use std::{collections::BTreeSet, net::Ipv4Addr};

use nodeboot_api::*;

use crate::{
    cluster::{LOSS, SILENCE},
    fleet::{Fleet, HASH, web},
};

const TWO_ADDRESSES: &str = "prefix: 10.1.0.0/24, range: 10.1.0.10-10.1.0.11";

fn network(name: &str, spec: &str) -> String {
    let Key { namespace, name } = Key::parse(name);
    format!(
        "{{apiVersion: nodeboot.dev/v1alpha1, kind: NodeNetwork, metadata: {{name: {name}, namespace: {namespace}}}, spec: {{{spec}}}}}"
    )
}

fn web_inside(settings: &str) -> String {
    web(&format!("spec: {{networks: [{{nodeNetwork: inside}}], {settings}}}"))
}

fn fleet(spec: &str) -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    fleet.snapshot.settings.overlay_pool = "10.200.0.0/21".parse().ok();
    for host in ["a", "b", "c"] {
        fleet.status(host).features.push(Feature::NodeNetworks);
    }
    fleet.listen(5).pass(SILENCE).declare(&network("inside", spec));
    fleet
}

impl Fleet {
    fn network(&self, name: &str) -> NodeNetworkStatus {
        self.snapshot.objects.networks[&Key::parse(name)].status.clone().unwrap()
    }

    fn network_says(&self, name: &str) -> String {
        self.network(name).conditions.cause(ConditionType::Ready).unwrap().to_string()
    }

    fn addresses(&self) -> Vec<Option<Ipv4Addr>> {
        self.each(|one| Some(one.spec.vm.as_ref()?.leases().next()?.address.addr()))
    }

    /// As a host reports a VM that no instance asks for.
    fn add_orphan(&mut self, host: &str, instance: &NodeInstance) {
        let (key, vm) = (Key::of(instance), instance.spec.vm.as_ref().unwrap());
        let (site, domain, revision) = ("site".into(), key.name.clone(), vm.revision.clone());
        let status = self.status(host);
        status.orphan_leases.insert(domain.clone(), vm.leases().cloned().collect());
        let (values, resources) = <_>::default();
        status.orphans.push(Orphan {
            site,
            instance: key,
            domain,
            revision,
            values,
            resources,
            superseded: false,
        });
    }
}

#[test]
fn an_address_stays_through_a_replacement_a_deleted_instance_and_a_drain() {
    let mut fleet = fleet("");
    let first = fleet.declare(&web_inside("replicas: 2")).settle().addresses();
    let NodeNetworkStatus { segment, hosts, leases, .. } = fleet.network("inside");
    let segment = segment.unwrap();
    assert_eq!((segment.prefix.prefix_len(), segment.vni.is_some()), (22, true));
    assert!(first[0] != first[1] && first.iter().all(|one| segment.prefix.contains(&one.unwrap())));
    assert_eq!(Vec::from_iter(hosts.into_keys()), ["a", "b"]);
    assert!(leases.iter().all(|lease| lease.state == LeaseState::Serving));

    fleet.declare(&(web_inside("replicas: 2") + "initFile: new")).settle();
    assert_eq!((fleet.incarnations(), fleet.addresses()), (vec![2, 2], first.clone()));
    assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").settle().addresses(), first);
    assert_eq!(fleet.set("b", Availability::Drained).settle().addresses(), first);
    assert_eq!(Vec::from_iter(fleet.network("inside").hosts.into_keys()), ["a", "c"]);
    assert_eq!(["a", "b", "c"].map(|host| fleet.host(host).spec.networks.len()), [1, 0, 1]);
}

#[test]
fn a_vm_on_a_silent_host_keeps_its_address_and_its_successor_gets_another() {
    let mut fleet = fleet(TWO_ADDRESSES);
    let old = fleet.declare(&web_inside("onHostLoss: Replace")).settle().addresses()[0];
    fleet.cut(&["a"]).pass(SILENCE + LOSS + 30);
    assert_eq!(fleet.hosts(), ["b"]);
    assert_ne!(fleet.addresses()[0], old);

    fleet.declare(&web_inside("onHostLoss: Replace, replicas: 2")).settle();
    assert!(fleet.cause().starts_with("PoolExhausted: web-1: NodeNetwork inside: every address of 10.1.0.10-10.1.0.11 is taken\nhint:"));
    assert!(!fleet.conditions().holds(ConditionType::Progressing));
    assert!(fleet.network_says("inside").starts_with("PoolExhausted"));
    assert_eq!(fleet.cut(&[]).pass(10).addresses()[1], old);
    assert_eq!(fleet.network_says("inside"), "Ready: ");
}

#[test]
fn after_a_restore_no_address_is_leased_until_hosts_have_had_time_to_report_theirs() {
    let mut fleet = fleet("prefix: 10.1.0.0/24, range: 10.1.0.10-10.1.0.10");
    let backup = fleet.settle().snapshot.objects.clone();
    let lost = fleet.declare(&web_inside("")).settle().each(NodeInstance::clone).remove(0);

    fleet.snapshot.objects = backup;
    fleet.now += std::time::Duration::from_secs(60);
    let other = web_inside("").replace("name: web", "name: other");
    assert_eq!(fleet.listen(5).declare(&other).settle().network("inside").leases, []);
    fleet.add_orphan("a", &lost);
    assert_eq!(fleet.pass(SILENCE).addresses(), [None]);

    fleet.delete(Kind::NodeConfig, "other").declare(&web_inside("")).settle();
    assert_eq!(
        (fleet.hosts(), fleet.addresses()),
        (vec!["a".into()], vec![Some([10, 1, 0, 10].into())])
    );
}

#[test]
fn of_two_vms_with_one_address_the_one_on_record_keeps_it() {
    let mut fleet = fleet("");
    let mut stale = fleet.declare(&web_inside("")).settle().each(NodeInstance::clone).remove(0);
    let before = fleet.network("inside").leases;
    stale.metadata.name = Some("old-0".into());
    fleet.add_orphan("c", &stale);
    assert_eq!(fleet.settle().network("inside").leases, before);
    assert!(
        fleet.network_says("inside").starts_with("AddressTaken: the VM of old-0 on c is cut off")
    );
    assert_eq!(fleet.host("c").spec.networks.len(), 1, "its host is not told");
    assert!(!fleet.network("inside").hosts.contains_key("c"));
}

#[test]
fn no_two_overlays_overlap_even_if_they_are_planned_at_once() {
    let mut fleet = fleet("");
    fleet.declare(&network("team/inside", "")).declare(&network("third", "")).settle();
    let all = ["inside", "team/inside", "third"];
    let prefixes =
        BTreeSet::from_iter(all.map(|name| Some(fleet.network(name).segment?.prefix.to_string())));
    assert_eq!(prefixes, [None, Some("10.200.0.0/22".into()), Some("10.200.4.0/22".into())].into());
    let refused = all.into_iter().find(|name| fleet.network(name).segment.is_none()).unwrap();
    assert!(
        fleet.network_says(refused).contains("hint: remove a NodeNetwork, or widen --overlay-pool")
    );
}

#[test]
fn one_namespace_cannot_take_the_whole_pool() {
    let mut fleet = fleet("");
    fleet.snapshot.settings.overlay_pool = "10.200.0.0/14".parse().ok();
    (0..40).for_each(|number| _ = fleet.declare(&network(&format!("greedy/n{number}"), "")));
    let networks = fleet.settle().snapshot.objects.networks.values();
    assert_eq!(networks.filter_map(NodeNetwork::segment).count(), 32 + 1);
}

#[test]
fn a_network_that_cannot_work_says_why() {
    let lan = "bridge: br0, prefix: 10.0.0.0/24, range: 10.0.0.100-10.0.0.149";
    for (spec, says) in [
        (
            "prefix: 10.1.0.128/25",
            "PrefixOverlap: it overlaps 10.1.0.0/24 of NodeNetwork inside\nhint:",
        ),
        ("prefix: 10.0.0.0/29", "PrefixOverlap: it overlaps 10.0.0.0/24 of NodeNetwork lan"),
        (
            &lan.replace(".100", ".149"),
            "PrefixOverlap: it overlaps 10.0.0.100-10.0.0.149 of NodeNetwork lan",
        ),
        (&lan.replace(".100-10.0.0.149", ".150-10.0.0.160"), "Ready"),
    ] {
        let mut fleet = fleet(TWO_ADDRESSES);
        fleet.declare(&network("lan", lan)).settle().declare(&network("later", spec)).settle();
        assert!(fleet.network_says("later").starts_with(says), "{}", fleet.network_says("later"));
        assert_eq!([fleet.network_says("inside"), fleet.network_says("lan")], ["Ready: "; 2]);
    }

    let mut fleet = fleet("prefix: 10.0.0.0/24");
    assert!(fleet.settle().network_says("inside").contains("the address 10.0.0.1 of host a"));
    fleet.snapshot.kubernetes.privileged = Some([].into());
    assert!(
        fleet
            .declare(&web_inside(""))
            .settle()
            .cause()
            .starts_with("NotPrivileged: NodeNetwork inside: a prefix needs")
    );
    assert_eq!(fleet.declare(&network("inside", "")).settle().reason(), Reason::Ready);

    for (spec, says) in [
        (
            "prefix: 10.0.0.0/24, range: 10.0.1.1-10.0.1.9",
            "10.0.1.1-10.0.1.9 is not within 10.0.0.0/24",
        ),
        ("prefix: 10.0.0.0/24, range: 10.0.0.9-10.0.0.2", "lower address first"),
        ("prefix: 10.0.0.0/24, range: 10.0.0.9", "is not a range"),
        ("prefix: 10.0.0.0/8", "from /20 to /29"),
        ("prefix: 127.0.0.0/24", "is not for machines"),
        ("bridge: br0", "a bridge needs prefix and range"),
        ("vlan: 3", "need a bridge"),
        ("prefixes: 1", "prefix"),
    ] {
        let error = manifest::parse("test", &network("bad", spec)).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn a_network_in_use_outlasts_a_change_of_prefix_and_its_deletion() {
    let mut fleet = fleet(TWO_ADDRESSES);
    let before = fleet.declare(&web_inside("")).settle().network("inside");
    let is_unchanged = |fleet: &Fleet| {
        let now = fleet.network("inside");
        (&now.segment, &now.leases, fleet.reason())
            == (&before.segment, &before.leases, Reason::Ready)
    };
    assert!(is_unchanged(fleet.declare(&network("inside", "prefix: 10.2.0.0/24")).settle()));
    assert!(
        fleet
            .network_says("inside")
            .starts_with("NetworkInUse: prefix, bridge and vlan cannot change")
    );
    assert!(is_unchanged(fleet.delete(Kind::NodeNetwork, "inside").settle()));
    assert!(fleet.network_says("inside").contains("stays for 1 instances: web-0\nhint:"));
    assert!(fleet.declare(&web("")).settle().snapshot.objects.networks.is_empty());
    assert!(
        fleet
            .declare(&web_inside(""))
            .settle()
            .cause()
            .starts_with("ReferenceMissing: there is no NodeNetwork inside")
    );
}

#[test]
fn a_bridges_vms_get_static_settings_on_the_hosts_that_have_it() {
    let mut fleet = fleet(
        "bridge: br0, prefix: 10.0.0.0/24, range: 10.0.0.1-10.0.0.5, gateway: 10.0.0.4, vlan: 20",
    );
    fleet.room("b").bridges = vec!["br0".into()];
    fleet.declare(&web_inside("")).settle();
    let interface = fleet.each(|one| one.spec.vm.as_ref().unwrap().interfaces[0].clone()).remove(0);
    // The others are the hosts' and the gateway's.
    assert_eq!(
        (interface.address, interface.gateway),
        ("10.0.0.5/24".parse().ok(), "10.0.0.4".parse().ok())
    );
    assert_eq!((fleet.hosts(), interface.lease.unwrap().vlan), (vec!["b".into()], Some(20)));
}

#[test]
fn fixed_addresses_are_leased_too() {
    let mut fleet = fleet(TWO_ADDRESSES);
    let fixed = |address| {
        web(&format!("spec: {{networks: [{{nodeNetwork: inside, addresses: [{address}]}}]}}"))
    };
    assert_eq!(
        fleet.declare(&fixed("10.1.0.50/24")).settle().addresses(),
        [Some([10, 1, 0, 50].into())]
    );
    assert_eq!(
        fleet.declare(&fixed("10.1.0.51/24")).settle().addresses(),
        [Some([10, 1, 0, 51].into())]
    );
    assert_eq!(fleet.network("inside").leases.len(), 1);
    fleet.declare(&fixed("10.1.0.52/24").replace("name: web", "name: other")).settle();
    for (address, says) in [
        ("10.1.0.52/24", "is leased to other-0"),
        ("10.1.0.1/24", "the gateway's"),
        ("10.9.0.1/24", "not within"),
    ] {
        assert!(
            fleet.declare(&fixed(address)).settle().cause().contains(says),
            "{}",
            fleet.cause()
        );
    }
}

#[test]
fn a_host_of_an_earlier_release_gets_no_vm_on_one() {
    let mut fleet = fleet("");
    ["a", "b", "c"].into_iter().for_each(|host| fleet.status(host).features.clear());
    assert!(
        fleet
            .declare(&web_inside(""))
            .settle()
            .cause()
            .contains("3 with a daemon too old for NodeNetworks")
    );
}

#[test]
fn an_applications_services_spread_over_one_and_find_each_other() {
    let mut fleet = fleet("");
    let service = |name| {
        format!("{{name: {name}, networks: [inside], codePackages: [{{name: c, image: nginx}}]}}")
    };
    let spec = format!(
        "osImage: {{url: /a, hash: '{HASH}'}}, services: [{}, {}]",
        service("back"),
        service("front")
    );
    fleet.declare(&format!("{{apiVersion: sfmesh.k8s.io/v1alpha1, kind: Application, metadata: {{name: shop}}, spec: {{{spec}}}}}")).settle();
    let instances = Vec::from_iter(fleet.snapshot.objects.instances.values());
    assert_ne!(instances[0].spec.host, instances[1].spec.host);
    assert!(instances.iter().all(|one| one.peers().len() == 2));
}

fn on_a_lan(range: &str) -> String {
    format!("bridge: br0, prefix: 10.0.0.0/24, range: 10.0.0.{}", range.replace('-', "-10.0.0."))
}

#[test]
fn networks_on_one_lan_never_share_an_address() {
    let other = |entry: &str, replicas| {
        web(&format!("spec: {{replicas: {replicas}, networks: [{{nodeNetwork: next, {entry}}}]}}"))
            .replace("name: web", "name: other")
    };
    let distinct = |fleet: &Fleet| {
        let vms = fleet.snapshot.objects.instances.values().flat_map(|one| &one.spec.vm);
        let leased = Vec::from_iter(vms.flat_map(|vm| vm.leases()).map(|lease| lease.address));
        assert_eq!(leased.len(), BTreeSet::from_iter(&leased).len(), "{leased:?}");
        leased.len()
    };
    let with_range = |range| {
        let mut fleet = fleet(&on_a_lan(range));
        ["a", "b", "c"].into_iter().for_each(|host| fleet.room(host).bridges = vec!["br0".into()]);
        fleet
    };
    let mut fleet = with_range("100-100");
    fleet.declare(&web_inside("")).settle();

    // Its range moves away from its VM, and another network takes the old one.
    fleet.declare(&network("inside", &on_a_lan("110-110"))).settle();
    fleet.declare(&network("next", &on_a_lan("100-101"))).declare(&other("", 2)).settle();
    assert_eq!(distinct(&fleet), 2);

    // Both widen into the same addresses at once.
    fleet.declare(&network("inside", &on_a_lan("105-110"))).declare(&web_inside("replicas: 6"));
    fleet.declare(&network("next", &on_a_lan("100-109"))).declare(&other("", 6)).settle();
    assert!(distinct(&fleet) >= 10, "{:?}", fleet.each(NodeInstance::cause));

    let mut fleet = with_range("100-109");
    fleet.declare(&network("next", &on_a_lan("110-119"))).settle();
    let refused = fleet.declare(&other("addresses: [10.0.0.105/24]", 1)).settle();
    assert!(refused.each(NodeInstance::cause)[0].message.contains("another NodeNetwork's range"));
}

#[test]
fn a_network_that_is_taken_away_by_force_keeps_its_prefix_while_its_vms_run() {
    let mut fleet = fleet("");
    fleet.snapshot.settings.overlay_pool = "10.200.0.0/22".parse().ok();
    let before = fleet.declare(&web_inside("")).settle().addresses();
    fleet.snapshot.objects.networks.clear();
    fleet.declare(&network("team/other", "")).settle();
    assert!(fleet.network_says("team/other").starts_with("PoolExhausted"));
    fleet.declare(&network("inside", "")).settle();
    assert_eq!((fleet.reason(), fleet.addresses()), (Reason::Ready, before));
}
