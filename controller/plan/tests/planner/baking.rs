use nodeboot_api::*;

use crate::{
    cluster::{LOSS, SILENCE},
    fleet::{Fleet, web},
};

fn baked(script: &str, spec: &str) -> String {
    web(&format!("spec: {{bake: {{script: {script}}}, {spec}}}"))
}

fn site() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    ["a", "b", "c"].iter().for_each(|host| fleet.status(host).features.push(Feature::Baking));
    fleet
}

impl Fleet {
    fn bake_vm(&self) -> Option<&NodeInstance> {
        self.snapshot.objects.instances.values().find(|one| one.spec.config != "web")
    }

    fn image(&self) -> Option<Digest> {
        self.snapshot.objects.configs[&Key::parse("web")]
            .status
            .as_ref()?
            .bakes
            .first()?
            .digest
            .clone()
    }

    fn images(&self) -> Vec<Option<Digest>> {
        self.each(|one| one.status.as_ref()?.image.as_ref()?.digest.clone())
    }

    fn holders(&self) -> Vec<&str> {
        let hosts = self.snapshot.objects.hosts.iter();
        hosts.filter(|(_, host)| !host.spec.prewarm.is_empty()).map(|(key, _)| &*key.name).collect()
    }
}

#[test]
fn one_vm_with_nothing_of_the_replicas_bakes_and_they_all_get_its_image() {
    let mut fleet = site();
    let networks = "networks: [{network: default, addresses: [10.0.0.2/24, 10.0.0.3/24], gateway: 10.0.0.1}, {network: default}]";
    let manifest = baked("make", &format!("replicas: 2, sshAuthorizedKeys: [key], {networks}"));
    fleet.declare(&format!("{manifest}envVars: [{{name: A, value: b}}]")).plan();
    assert_eq!((fleet.hosts(), fleet.reason()), (vec![String::new(); 2], Reason::Baking));
    let spec = &fleet.bake_vm().unwrap().spec;
    let vm = spec.vm.as_ref().unwrap();
    assert_eq!(vm.interfaces, [Interface { link: "default".into(), ..<_>::default() }]);
    assert!(vm.ssh_authorized_keys.is_empty());
    let bake = &fleet.snapshot.objects.configs[&Key::parse(&spec.config)].spec;
    assert_eq!((bake.init_file.as_deref(), bake.env_vars.len()), (Some("#!/bin/sh -e\nmake"), 0));

    assert_eq!((fleet.settle().reason(), fleet.bake_vm()), (Reason::Ready, None));
    assert!(fleet.image().is_some() && fleet.images() == vec![fleet.image(); 2]);
    assert_eq!(fleet.snapshot.objects.configs.len(), 1);
}

#[test]
fn only_the_image_and_the_script_bake_again_and_a_revert_does_not() {
    let mut fleet = site();
    let first = fleet.declare(&baked("one", "")).settle().image();
    fleet.declare(&(baked("one", "cpus: 2") + "initFile: echo new")).settle();
    assert_eq!((fleet.images(), fleet.incarnations()), (vec![first.clone()], vec![2]));

    fleet.declare(&baked("two", "")).plan();
    assert_eq!(
        (fleet.each(|one| one.spec.next.is_some()), fleet.incarnations()),
        (vec![false], vec![2])
    );
    assert_ne!(fleet.settle().images()[0], first);
    assert_eq!(fleet.declare(&baked("one", "")).plan().bake_vm(), None);
    assert_eq!(fleet.settle().images(), [first]);
}

#[test]
fn a_failed_bake_stops_nothing_and_deleting_its_node_config_tries_again() {
    let mut fleet = site();
    fleet.declare(&baked("one", "")).settle().declare(&baked("two", "")).plan();
    let spec = fleet.bake_vm().unwrap().spec.clone();
    fleet.broken = spec.vm.map(|vm| vm.revision);
    assert_eq!((fleet.settle().reason(), fleet.incarnations()), (Reason::BakeFailed, vec![1]));
    assert!(!fleet.conditions().holds(ConditionType::Progressing));
    fleet.broken = None;
    fleet.delete(Kind::NodeConfig, &spec.config).settle();
    assert_eq!((fleet.reason(), fleet.incarnations()), (Reason::Ready, vec![2]));
}

#[test]
fn another_host_takes_over_from_one_that_dies_baking() {
    let mut fleet = site();
    for host in ["a", "b", "c"] {
        fleet.status(host).features.push(Feature::NodeNetworks);
        fleet.room(host).bridges.push("br0".into());
    }
    let lan = "{apiVersion: nodeboot.dev/v1alpha1, kind: NodeNetwork, metadata: {name: lan}, spec: {bridge: br0, prefix: 10.5.0.0/24, range: 10.5.0.2-10.5.0.9}}";
    fleet.listen(SILENCE).declare(lan).declare(&baked("one", "networks: [{nodeNetwork: lan}]"));
    assert_eq!(fleet.plan().bake_vm().unwrap().spec.host, "a");
    assert_eq!(fleet.cut(&["a"]).pass(SILENCE + 20).reason(), Reason::HostSilent);
    assert_eq!((fleet.pass(LOSS + 20).reason(), fleet.holders()), (Reason::Ready, vec!["b"]));
}

#[test]
fn a_bake_that_is_no_longer_wanted_goes_although_its_host_is_dead() {
    let mut fleet = site();
    fleet.declare(&baked("one", "")).plan().cut(&["a"]).pass(SILENCE + 20);
    fleet.declare(&baked("two", "")).pass(LOSS + 20);
    assert_eq!((fleet.reason(), fleet.bake_vm()), (Reason::Ready, None));
}

#[test]
fn no_replica_is_given_up_while_there_is_no_image_for_the_next() {
    let mut fleet = site();
    fleet.declare(&baked("one", "replicas: 3, onHostLoss: Replace")).settle();
    fleet.declare(&baked("two", "replicas: 3, onHostLoss: Replace")).plan();
    let spec = fleet.bake_vm().unwrap().spec.clone();
    fleet.broken = spec.vm.map(|vm| vm.revision);
    let other = if spec.host == "c" { "b" } else { "c" };
    assert_eq!(fleet.cut(&[other]).pass(SILENCE + LOSS + 40).host(other).spec.tombstones, []);
}

#[test]
fn an_image_whose_only_host_is_away_is_said_to_be_and_is_taken_back_when_that_returns() {
    let mut fleet = site();
    let first = fleet.declare(&baked("one", "")).settle().image();
    let says = fleet.cut(&["a"]).pass(SILENCE + 20).says(ConditionType::Baked);
    assert!(says.contains("only on hosts that are silent, such as a"), "{says}");
    let namespaces = vec!["default".into()];
    fleet.status("a").images.push(CachedImage { digest: first.clone().unwrap(), namespaces });
    assert_eq!(fleet.limit(|quota| quota.cpus = Some(1)).pass(LOSS + 20).image(), None);
    assert_eq!(fleet.cut(&[]).pass(10).image(), first);
    assert_eq!((fleet.reason(), fleet.bake_vm()), (Reason::Ready, None));
}

#[test]
fn orphans_are_adopted_with_their_image_and_no_bake() {
    let mut fleet = site();
    let manifest = baked("one", "deletionPolicy: Orphan");
    let image = fleet.declare(&manifest).settle().image().unwrap();
    let revision = fleet.each(|one| one.built().unwrap().revision.clone()).remove(0);
    let status = fleet.delete(Kind::NodeConfig, "web").settle().status("a");
    status.orphans.push(Orphan { revision, ..crate::quotas::orphan("web-0") });
    status.orphan_images.insert("web-0".into(), image.clone());
    assert_eq!(fleet.declare(&manifest).plan().bake_vm(), None);
    assert_eq!((fleet.image(), fleet.hosts()), (Some(image), vec!["a".into()]));
}

#[test]
fn with_no_replica_only_prewarm_bakes_and_the_image_is_held_while_a_secret_is_missing() {
    let mut fleet = site();
    assert_eq!(fleet.declare(&baked("one", "replicas: 0")).settle().image(), None);
    assert_eq!(
        fleet.declare(&baked("one", "replicas: 0, prewarm: true")).plan().reason(),
        Reason::Baking
    );
    assert_eq!(fleet.settle().holders(), ["a", "b", "c"]);
    fleet.declare(&baked("one", "initFrom: {secretKeyRef: {name: absent, key: k}}")).settle();
    assert_eq!((fleet.reason(), fleet.holders()), (Reason::ReferenceMissing, vec!["a"]));
}

#[test]
fn an_image_is_baked_again_only_when_every_copy_is_lost_and_no_vm_is_replaced_for_that() {
    let mut fleet = site();
    let first = fleet.declare(&baked("one", "replicas: 2")).settle().image();
    let lose = |fleet: &mut Fleet, host| {
        let failure = Some(Reason::BakedImageMissing.into());
        fleet.status(host).prewarm[0].files = NextStatus { failure, ..<_>::default() };
        fleet.plan();
    };
    lose(&mut fleet, "a");
    let asks = &fleet.host("a").spec.prewarm[0].sources.as_ref().unwrap().peers;
    assert_eq!(Vec::from_iter(asks.iter().map(|peer| &*peer.host)), ["b"]);
    assert_eq!(fleet.image(), first);

    lose(&mut fleet, "b");
    assert!(fleet.says(ConditionType::Baked).starts_with("Baking: every copy of sha256:"));
    assert!(fleet.settle().says(ConditionType::Baked).starts_with("BakedAgain"));
    assert_eq!((fleet.reason(), fleet.incarnations()), (Reason::Ready, vec![1, 1]));
    fleet.declare(&baked("one", "replicas: 3")).settle();
    assert_eq!(fleet.images(), [first.clone(), first.clone(), fleet.image()]);
    assert_ne!(fleet.image(), first);
}

#[test]
fn a_replica_that_needs_the_bake_vms_room_is_not_called_unschedulable() {
    let mut fleet = site();
    fleet.limit(|quota| quota.cpus = Some(1)).declare(&baked("one", "")).plan().act().plan();
    assert!(fleet.conditions().holds(ConditionType::Progressing), "{}", fleet.cause());
    assert_eq!(fleet.settle().reason(), Reason::Ready);
    fleet.declare(&baked("two", "")).settle();
    assert_eq!(fleet.reason(), Reason::QuotaExceeded);
    fleet.delete(Kind::NodeConfig, "web").settle();
    assert!(fleet.snapshot.objects.configs.is_empty() && fleet.holders().is_empty());
}
