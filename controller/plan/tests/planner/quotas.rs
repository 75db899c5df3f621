use nodeboot_api::*;
use nodeboot_plan::Quota;

use crate::fleet::{Fleet, web};

impl Fleet {
    pub fn limit(&mut self, set: impl FnOnce(&mut Quota)) -> &mut Self {
        set(self.snapshot.kubernetes.quotas.entry(Key::parse("team")).or_default());
        self
    }

    fn host_status(&mut self) -> &mut NodeHostStatus {
        self.snapshot.objects.hosts.values_mut().flat_map(|host| &mut host.status).next().unwrap()
    }

    pub fn cpus(&self) -> Vec<u32> {
        self.each(|one| one.spec.vm.as_ref().map_or(0, |vm| vm.shape.cpus))
    }
}

pub fn orphan(name: &str) -> Orphan {
    Orphan {
        site: "site".into(),
        instance: Key::parse(name),
        domain: name.into(),
        revision: String::new(),
        values: String::new(),
        resources: Resources { cpus: 1, memory: Size::gib(2) },
        superseded: false,
    }
}

#[test]
fn what_does_not_fit_waits_and_lowering_a_quota_stops_nothing() {
    let mut fleet = Fleet::of(&["a", "b"]);
    fleet
        .limit(|quota| quota.cpus = Some(5))
        .declare(&web("spec: {replicas: 3, cpus: 2}"))
        .settle();
    assert_eq!(fleet.cpus(), [2, 2, 0]);
    let says = fleet.says(ConditionType::Ready);
    assert!(
        says.starts_with(
            "QuotaExceeded: web-2: it needs 2 more cpus, and ResourceQuota team has 4 of 5 used"
        ),
        "{says}"
    );
    assert_eq!(fleet.limit(|quota| quota.cpus = Some(7)).settle().reason(), Reason::Ready);

    fleet.declare(&web("spec: {replicas: 3, cpus: 3}")).settle();
    assert_eq!((fleet.cpus(), fleet.reason()), (vec![2, 2, 3], Reason::QuotaExceeded));

    fleet.limit(|quota| quota.cpus = Some(1));
    fleet.declare(&web("initFile: echo new\nspec: {replicas: 3, cpus: 2}")).settle();
    assert_eq!(
        (fleet.cpus(), fleet.incarnations(), fleet.reason()),
        (vec![2; 3], vec![2; 3], Reason::Ready)
    );
}

#[test]
fn storage_is_root_disks_and_volumes_even_those_that_no_vm_has() {
    let mut fleet = Fleet::of(&["a"]);
    let config = |replicas, disk| {
        web(&format!(
            "spec: {{replicas: {replicas}, disk: {disk}, volumes: [{{name: v, size: 5Gi}}]}}"
        ))
    };
    fleet.limit(|quota| quota.storage = Some(14 << 30)).declare(&config(2, "2Gi")).settle();
    assert_eq!(fleet.declare(&config(1, "4Gi")).settle().reason(), Reason::Ready);
    let says = fleet.declare(&config(1, "5Gi")).settle().says(ConditionType::Ready);
    assert!(
        says.contains("it needs 1Gi more storage, and ResourceQuota team has 14Gi of 14Gi used"),
        "{says}"
    );
}

#[test]
fn orphans_count_and_other_namespaces_do_not() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.host_status().orphans.extend(["old-0", "other/old-0"].map(orphan));
    fleet.limit(|quota| quota.memory = Some(3 << 30)).declare(&web("spec: {replicas: 2}")).plan();
    assert_eq!(fleet.cpus(), [1, 0]);
}

#[test]
fn under_a_quota_on_storage_no_image_decides_the_disks_size() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.declare(&web("")).settle().limit(|quota| quota.storage = Some(50 << 30));
    fleet.declare(&web("spec: {replicas: 2}")).plan();
    assert_eq!(fleet.each(|one| one.spec.vm.as_ref().unwrap().shape.disk)[1], Some(Size::gib(10)));
    assert_eq!(fleet.settle().incarnations(), [1, 1]);
}

#[test]
fn data_that_has_lost_its_node_volume_counts() {
    let mut fleet = Fleet::of(&["a"]);
    let id = VolumeId { site: "site".into(), instance: Key::parse("old-0"), name: "v".into() };
    fleet.host_status().volumes.push(StoredVolume { id, size: Size::gib(5), claimed: false });
    fleet.limit(|quota| quota.storage = Some(12 << 30)).declare(&web("")).plan();
    assert!(fleet.says(ConditionType::Ready).contains("5Gi of 12Gi used"));
}

#[test]
fn a_vm_that_was_let_go_holds_others_back_only_until_its_host_has_counted_it() {
    let mut fleet = Fleet::of(&["a"]);
    fleet
        .snapshot
        .objects
        .hosts
        .values_mut()
        .for_each(|host| host.spec.left_behind.push(Key::parse("old-0")));
    fleet.host_status().allocated.memory = Size::gib(1);
    assert_eq!(fleet.limit(|quota| quota.cpus = Some(1)).declare(&web("")).plan().cpus(), [0]);
    // It had never been made.
    fleet.host_status().allocated.memory = Size(0);
    assert_eq!(fleet.plan().cpus(), [1]);
}

#[test]
fn a_vm_that_was_given_up_brings_no_quota_back_with_its_host() {
    let mut fleet = Fleet::of(&["a"]);
    let instance = Key::parse("web-1");
    fleet.limit(|quota| quota.cpus = Some(1)).declare(&web("")).settle();
    fleet.host_status().orphans.push(orphan("web-1"));
    for host in fleet.snapshot.objects.hosts.values_mut() {
        let (site, instance, uid) = ("site".into(), instance.clone(), "gone".into());
        host.spec.tombstones.push(Tombstone { site, instance, uid });
    }
    fleet.declare(&web("spec: {replicas: 2}")).plan();
    assert_eq!((fleet.cpus(), fleet.reason()), (vec![1, 0], Reason::QuotaExceeded));
}
