use nodeboot_api::*;
use nodeboot_plan::Write;

use crate::fleet::{Fleet, HASH, web};

const CODE: &str = "codePackages: [{name: c, image: 'nginx:1.27'}]";

/// Each service is the inside of a YAML map.
fn shop(services: &[&str]) -> String {
    let services: Vec<_> =
        services.iter().map(|fields| format!("{{{}}}", fields.replace("CODE", CODE))).collect();
    format!(
        "apiVersion: sfmesh.k8s.io/v1alpha1\nkind: Application\nmetadata: {{name: shop}}\nspec: {{location: east, services: [{}]}}",
        services.join(", ")
    )
}

fn fleet() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    fleet.snapshot.settings.application_image =
        Some(Artifact { url: "/os".into(), hash: Some(HASH.into()), ..<_>::default() });
    ["a", "b", "c"].into_iter().for_each(|host| fleet.room(host).bridges = vec!["br0".into()]);
    fleet
}

impl Fleet {
    /// By name.
    fn all<T>(&self, of: impl Fn(&NodeInstance) -> T) -> Vec<T> {
        self.snapshot.objects.instances.values().map(of).collect()
    }

    fn placed(&self) -> String {
        self.all(|one| one.spec.host.clone()).concat()
    }

    fn shop(&self) -> ApplicationStatus {
        self.snapshot.objects.applications[&Key::parse("shop")].status.clone().unwrap()
    }

    fn shop_cause(&self) -> String {
        self.shop().conditions.cause(ConditionType::Ready).unwrap().to_string()
    }
}

#[test]
fn a_host_local_network_keeps_its_services_together_and_a_bridge_lets_them_spread() {
    let own = |name| {
        format!("{{metadata: {{name: {name}}}, spec: {{networkAddressPrefix: 10.0.0.4/22}}}}")
    };
    let (x, y) = (own("x"), own("z"));
    let chain = [
        format!("name: p, networks: [{x}]"),
        format!("name: q, networks: [{y}]"),
        format!("name: r, networks: [{x}, {y}]"),
    ];
    assert_eq!(
        fleet().declare(&shop(&["name: p, replicaCount: 2", "name: q"])).settle().placed(),
        "aaa"
    );
    assert_eq!(
        fleet().declare(&shop(&chain.each_ref().map(String::as_str))).settle().placed(),
        "aaa"
    );
    assert!(
        ["ab", "ba"]
            .contains(&fleet().declare(&shop(&[&chain[0], &chain[1]])).settle().placed().as_str())
    );
    assert_eq!(
        fleet().declare(&shop(&["name: p, replicaCount: 3, networks: [br0]"])).settle().placed(),
        "abc"
    );

    let mut tenant = fleet();
    tenant.snapshot.kubernetes.privileged = Some([].into());
    assert!(
        tenant
            .declare(&shop(&[&chain[0]]))
            .settle()
            .shop_cause()
            .contains("creating a network needs the label")
    );
}

#[test]
fn a_group_starts_where_all_of_it_fits_and_a_drain_moves_it_to_one_host() {
    let mut fleet = fleet();
    fleet.status("a").taken.memory = Size::gib(6);
    fleet.status("a").images =
        vec![CachedImage { digest: HASH.parse().unwrap(), namespaces: vec![] }];
    assert_eq!(
        fleet.declare(&shop(&["name: p, replicaCount: 2", "name: q"])).settle().placed(),
        "bbb"
    );
    assert_eq!(fleet.set("b", Availability::Drained).pass(60).placed(), "ccc");
}

#[test]
fn a_name_leads_only_to_replicas_in_reach_and_is_no_part_of_a_revision() {
    let mut fleet = fleet();
    let peers = |fleet: &Fleet| {
        fleet
            .all(|one| {
                one.peers()
                    .iter()
                    .map(|peer| format!("{} {:?}", peer.name, peer.addresses))
                    .collect::<Vec<_>>()
            })
            .remove(0)
    };
    fleet.declare(&shop(&["name: p, CODE"])).settle();
    fleet
        .declare(&shop(&["name: p, CODE", "name: Q, replicaCount: 2", "name: r, networks: [br0]"]))
        .settle();
    assert_eq!(peers(&fleet), ["p [192.168.1.0]", "Q [192.168.0.0, 192.168.0.1]"]);
    fleet.snapshot.objects.instances.get_mut(&Key::parse("shop-q-0")).unwrap().spec.host =
        "c".into();
    assert_eq!(peers(fleet.plan())[1], "Q [192.168.0.1]");
    assert_eq!(fleet.all(|one| one.spec.incarnation), [1; 4]);
}

#[test]
fn a_change_rolls_one_service_and_a_tag_is_pinned_for_its_revision() {
    let mut fleet = fleet();
    let digests = |fleet: &Fleet| {
        fleet.all(|one| one.status.as_ref().unwrap().containers[0].digest.clone().unwrap())
    };
    let first = fleet.declare(&shop(&["name: p, CODE", "name: q, CODE"])).settle().latest.clone();
    // A revision must be the same in every release.
    assert_eq!(
        fleet.all(|one| one.spec.vm.clone().unwrap().revision)[0],
        "v1-cb54857a457839d02052"
    );
    fleet.latest = Digest::new(Algorithm::Sha256, &[2; 32]);
    let changed = format!("name: q, {}", CODE.replace("name: c", "name: c, command: [x]"));
    fleet.declare(&shop(&["name: p, replicaCount: 2, CODE", &changed])).pass(30);
    assert_eq!(
        (fleet.all(|one| one.spec.incarnation), digests(&fleet)),
        (vec![1, 1, 2], vec![first.clone(), first, fleet.latest.clone()])
    );
}

#[test]
fn a_new_default_image_replaces_no_vm_and_comes_with_the_next_change() {
    let mut fleet = fleet();
    let state = |fleet: &Fleet| {
        fleet
            .all(|one| (one.spec.incarnation, one.spec.vm.clone().unwrap().image.from.url))
            .remove(0)
    };
    fleet.declare(&shop(&["name: p"])).settle().snapshot.settings.application_image =
        Some(Artifact { url: "/new".into(), ..<_>::default() });
    assert_eq!(state(fleet.declare(&shop(&["name: p, cpus: 2"])).pass(20)), (1, "/os".into()));
    assert_eq!(state(fleet.declare(&shop(&["name: p, CODE"])).pass(20)), (2, "/new".into()));
}

#[test]
fn a_service_that_joins_a_network_of_another_host_says_so_and_moves_when_told() {
    let mut fleet = fleet();
    let on = |service, network| {
        format!(
            "name: {service}, networks: [{{name: {network}, spec: {{networkAddressPrefix: 10.0.0.0/24}}}}]"
        )
    };
    fleet
        .declare(&shop(&[&on("p", "one"), &on("q", "two")]))
        .settle()
        .declare(&shop(&[&on("p", "one"), &on("q", "one")]))
        .pass(20);
    assert!(fleet.shop_cause().contains("delete the NodeInstance"));
    assert!(
        ["aa", "bb"]
            .contains(&fleet.delete(Kind::NodeInstance, "shop-q-0").pass(20).placed().as_str())
    );
}

#[test]
fn names_follow_replicas_even_while_a_secret_is_missing() {
    let mut fleet = fleet();
    let private =
        format!("name: p, {}", CODE.replace("name: c", "name: c, secretRef: {name: gone}"));
    fleet
        .declare(&shop(&["name: p, CODE"]))
        .settle()
        .declare(&shop(&[&private, "name: q"]))
        .settle();
    assert!(
        fleet.shop_cause().starts_with("ReferenceMissing")
            && fleet.all(|one| one.peers().len())[0] == 2
    );
}

#[test]
fn a_service_that_cannot_be_run_keeps_its_vm_and_holds_up_no_other() {
    let mut fleet = fleet();
    fleet
        .declare(&shop(&["name: p"]))
        .settle()
        .declare(&shop(&[
            "name: p, osType: Windows",
            "name: q, osType: lInUx",
            "name: r, replicaCount: 0",
        ]))
        .settle();
    assert_eq!((fleet.shop().ready_services.as_str(), fleet.placed().len()), ("2/3", 2));
    assert_eq!(
        fleet.shop_cause(),
        "Unsupported: service p: osType is Windows, and only Linux containers can be run"
    );
    fleet.snapshot.settings.application_image = None;
    assert!(
        fleet
            .declare(&shop(&["name: q, CODE"]))
            .settle()
            .shop_cause()
            .contains("--application-image")
    );
    assert_eq!(fleet.all(|one| one.spec.config.clone()), ["shop-q"]);
}

#[test]
fn nothing_of_somebody_elses_is_taken_over_or_removed() {
    let mut fleet = fleet();
    fleet
        .declare(&web("").replace("name: web", "name: shop-p"))
        .declare(&shop(&["name: p, CODE", "name: q"]))
        .settle();
    assert_eq!(fleet.shop_cause(), "NameTaken: service p: NodeConfig shop-p is somebody else's");
    fleet.delete(Kind::Application, "shop").settle();
    assert_eq!(
        (
            fleet.snapshot.objects.applications.len(),
            fleet.all(|one| one.spec.vm.clone().unwrap().containers.len())
        ),
        (0, vec![0])
    );

    let endpoint =
        shop(&["name: q, codePackages: [{name: c, image: i, endPoints: [{name: e, port: 1}]}]"]);
    fleet
        .declare(&endpoint)
        .settle()
        .snapshot
        .objects
        .exposures
        .values_mut()
        .for_each(|one| one.metadata.labels = None);
    assert!(fleet.settle().shop_cause().starts_with("NameTaken: service q: Exposure shop-q-e-"));
}

#[test]
fn an_uninstall_destroys_no_vm_of_an_application() {
    let mut fleet = fleet();
    fleet
        .declare(&shop(&["name: p"]))
        .settle()
        .delete(Kind::Application, "shop")
        .snapshot
        .kubernetes
        .uninstalling = true;
    assert_eq!(
        (fleet.settle().all(|one| one.spec.state), fleet.snapshot.objects.applications.len()),
        (vec![State::Present], 0)
    );
}

#[test]
fn a_location_counts_once_a_host_has_a_region_and_an_old_daemon_gets_no_containers() {
    let mut fleet = fleet();
    fleet.host("c").metadata.labels =
        Some([("topology.kubernetes.io/region".into(), "east".into())].into());
    fleet.status("c").features.clear();
    fleet.declare(&shop(&["name: p, CODE"])).settle();
    assert!(
        fleet
            .shop_cause()
            .ends_with("2 not matching hostSelector, 1 with a daemon too old for containers")
    );
}

const SERVES: &str = "codePackages: [{name: c, image: i, endPoints: [{name: e, port: 1}]}]";

impl Fleet {
    /// The hosts that serve the Exposure of service `p`.
    fn serving_p(&self) -> String {
        let serves =
            |host: &NodeHost| host.spec.routes.iter().any(|one| one.config.name == "shop-p");
        self.snapshot
            .objects
            .hosts
            .iter()
            .filter(|(_, host)| serves(host))
            .map(|(key, _)| &*key.name)
            .collect()
    }

    /// Passes time while the status of one instance stays as it is.
    fn pass_without(&mut self, name: &str) -> &mut Self {
        let key = Key::parse(name);
        let status = self.snapshot.objects.instances[&key].status.clone();
        for _ in 0..20 {
            self.listen(5).plan().act().snapshot.objects.instances.get_mut(&key).unwrap().status =
                status.clone();
        }
        self.plan()
    }
}

#[test]
fn a_service_that_a_drain_parts_from_its_peer_takes_no_traffic_until_that_serves_beside_it() {
    let mut fleet = fleet();
    fleet.declare(&shop(&[&format!("name: p, {SERVES}"), "name: q, CODE"])).pass(20);
    assert_eq!([fleet.placed(), fleet.serving_p()], ["aa", "a"]);

    fleet.set("a", Availability::Drained).set("c", Availability::Cordoned).pass_without("shop-q-0");
    assert_eq!([fleet.placed(), fleet.serving_p()], ["ba", ""]);
    let why = "shop-p-0 cannot reach `q`, which is moving from a to b";
    assert!(fleet.shop_cause().contains(why), "{}", fleet.shop_cause());
    let exposure =
        fleet.snapshot.objects.exposures.values().next().unwrap().status.clone().unwrap();
    let cause = exposure.conditions.cause(ConditionType::Ready).unwrap();
    assert!(cause.reason == Reason::PeerUnreachable && cause.message.contains(why));
    let config = fleet.snapshot.objects.configs[&Key::parse("shop-p")].status.clone().unwrap();
    assert_eq!(config.conditions.cause(ConditionType::Serving).unwrap().reason, cause.reason);

    for _ in 0..10 {
        if fleet.placed() != "bb" {
            fleet.listen(5).act().plan();
        }
    }
    assert_eq!([fleet.pass_without("shop-q-0").placed(), fleet.serving_p()], ["bb", ""]);
    assert_eq!(fleet.pass(20).serving_p(), "b");
    assert!(fleet.shop().conditions.holds(ConditionType::Ready));
}

#[test]
fn a_peer_that_is_starting_or_on_a_bridge_holds_no_traffic_back() {
    let p = format!("name: p, {SERVES}");
    let mut local = fleet();
    assert_eq!(local.declare(&shop(&[&p, "name: q"])).plan().serving_p(), "a");
    local.pass(20).declare(&shop(&[&p, "name: q, CODE"])).pass(20);
    let q = local.snapshot.objects.instances.get_mut(&Key::parse("shop-q-0")).unwrap();
    assert_eq!((q.spec.incarnation, q.status.take().is_some()), (2, true));
    assert_eq!(local.plan().serving_p(), "a");

    let mut bridged = fleet();
    let services = [&format!("{p}, replicaCount: 3, networks: [br0]"), "name: q, networks: [br0]"];
    assert_eq!(bridged.declare(&shop(&services)).pass(20).serving_p().len(), 3);
}

#[test]
fn a_drain_moves_no_service_away_from_one_that_has_volumes() {
    let mut fleet = fleet();
    let services = [&format!("name: p, {SERVES}"), "name: q, volumes: [{name: data, size: 1Gi}]"];
    fleet.declare(&shop(&services)).pass(20).set("a", Availability::Drained).pass(60);
    assert_eq!([fleet.placed(), fleet.serving_p()], ["aa", "a"]);
    let status = fleet.snapshot.objects.configs[&Key::parse("shop-p")].status.clone().unwrap();
    let cause = status.conditions.cause(ConditionType::Moving).unwrap().to_string();
    assert!(cause.starts_with("DrainBlocked") && cause.contains("shop-q-0"), "{cause}");
}

#[test]
fn a_name_still_leads_to_a_service_whose_node_config_is_unreadable() {
    let mut fleet = fleet();
    let before =
        fleet.declare(&shop(&["name: p, CODE", "name: q"])).pass(20).all(NodeInstance::peers);
    let key = Key::parse("shop-q");
    fleet.snapshot.objects.remove(Kind::NodeConfig, &key);
    fleet.snapshot.objects.unreadable.insert((Kind::NodeConfig, key));
    assert_eq!((before[0].len(), fleet.pass(20).all(NodeInstance::peers)), (2, before));
    assert!(fleet.shop_cause().starts_with("Unreadable: service q"));
}

#[test]
fn retain_holds_though_a_services_node_config_cannot_be_told() {
    let with = |reclaim| {
        shop(&[&format!("name: p, CODE, volumes: [{{name: data, size: 1Gi, reclaim: {reclaim}}}]")])
    };
    let is_the_update = |write: &Write| matches!(write, Write::Update(Object::NodeConfig(_)));
    for (reclaim, erased) in [("Retain", 0), ("Delete", 1)] {
        let mut fleet = fleet();
        fleet.declare(&with("Delete")).settle().declare(&with(reclaim));
        assert_eq!(fleet.delete(Kind::Application, "shop").erased(is_the_update).len(), erased);
        assert!(fleet.snapshot.objects.applications.is_empty());
    }
}

#[test]
fn a_removed_service_keeps_its_data_unless_delete_was_the_last_word() {
    let with = |reclaim| {
        let volume = format!("{{name: data, size: 1Gi, reclaim: {reclaim}}}");
        shop(&[&format!("name: p, CODE, volumes: [{volume}]"), "name: q, CODE"])
    };
    let removed = shop(&["name: q, CODE"]);

    let mut unseen = fleet();
    unseen.declare(&with("Delete")).settle().declare(&with("Retain")).declare(&removed);
    assert_eq!(unseen.erased(|_| false), [""; 0]);
    assert_eq!(unseen.snapshot.objects.configs.len(), 1);

    let mut seen = fleet();
    let other_change = with("Delete").replace("name: q,", "name: q, cpus: 2,");
    seen.declare(&with("Delete")).settle().declare(&other_change).settle().declare(&removed);
    assert_eq!(seen.erased(|_| false), ["shop-p-0.data"]);
}

#[test]
fn a_service_keeps_its_data_while_its_application_cannot_be_read() {
    let mut fleet = fleet();
    let service = "name: p, CODE, volumes: [{name: data, size: 1Gi, reclaim: Delete}]";
    fleet.declare(&shop(&[service])).settle();
    fleet.snapshot.objects.applications.clear();
    fleet.snapshot.objects.unreadable.insert((Kind::Application, Key::parse("shop")));
    assert_eq!(fleet.delete(Kind::NodeConfig, "shop-p").erased(|_| false), [""; 0]);
    assert!(fleet.snapshot.objects.configs.is_empty());
}

#[test]
fn a_refused_node_config_shows_on_its_application() {
    let mut fleet = fleet();
    let is_its_config = |write: &Write| write.object().kind() == Kind::NodeConfig;
    fleet.declare(&shop(&["name: p, CODE"])).refusing(10, is_its_config);
    assert!(fleet.shop_cause().starts_with("WriteRefused: cannot create NodeConfig shop-p"));
}
