//! Data goes only when a user still wants that, whichever writes fail.

use nodeboot_api::*;
use nodeboot_plan::{Write, events_for};

use crate::fleet::{Fleet, web};

fn db(replicas: u32, volume: &str) -> String {
    web(&format!("spec: {{replicas: {replicas}, volumes: [{{name: data, size: 1Gi, {volume}}}]}}"))
}

fn running(replicas: u32, volume: &str) -> Fleet {
    let mut fleet = Fleet::cluster(&["a"]);
    fleet.declare(&db(replicas, volume)).settle();
    fleet
}

impl Fleet {
    /// Settles, and gives the volumes that a host was told to erase on the way.
    pub fn erased(&mut self, is_refused: impl Fn(&Write) -> bool) -> Vec<String> {
        let mut erased = std::collections::BTreeSet::new();
        for _ in 0..30 {
            self.writes()
                .into_iter()
                .filter(|write| !is_refused(write))
                .for_each(|write| self.write(write));
            let orders = self.snapshot.objects.hosts.values().flat_map(|host| &host.spec.discards);
            erased.extend(orders.map(|order| order.volume.key().name));
            self.act();
        }
        erased.into_iter().collect()
    }

    fn volume(&self) -> NodeVolumeStatus {
        self.snapshot.objects.volumes[&Key::parse("web-0.data")].status.clone().unwrap()
    }
}

const NONE: [&str; 0] = [];

#[test]
fn a_scale_down_or_a_delete_erases_what_is_declared_so() {
    let mut fleet = running(2, "reclaim: Delete");
    assert_eq!(fleet.declare(&db(1, "reclaim: Delete")).erased(|_| false), ["web-1.data"]);
    assert_eq!(fleet.delete(Kind::NodeConfig, "web").erased(|_| false), ["web-0.data"]);
    assert!(fleet.snapshot.objects.volumes.is_empty() && fleet.snapshot.objects.configs.is_empty());
}

#[test]
fn retain_holds_though_the_node_volume_cannot_be_told() {
    let is_the_update = |write: &Write| matches!(write, Write::Update(Object::NodeVolume(_)));
    let ends: [fn(&mut Fleet); 4] = [
        |fleet| _ = fleet.declare(&db(0, "reclaim: Retain")),
        |fleet| _ = fleet.declare(&web("spec: {replicas: 0}")),
        |fleet| _ = fleet.declare(&db(1, "reclaim: Retain")).delete(Kind::NodeConfig, "web"),
        |fleet| {
            fleet
                .declare(&db(1, "reclaim: Retain"))
                .snapshot
                .kubernetes
                .terminating
                .insert("default".into());
            fleet.delete(Kind::NodeVolume, "web-0.data").delete(Kind::NodeConfig, "web");
        },
    ];
    for end in ends {
        let mut fleet = running(1, "reclaim: Delete");
        end(&mut fleet);
        assert_eq!(fleet.erased(is_the_update), NONE);
        assert_eq!(fleet.erased(|_| false), NONE);
        assert!(fleet.snapshot.objects.instances.is_empty());
    }
}

#[test]
fn a_scale_down_that_is_undone_before_the_vm_is_gone_keeps_the_data() {
    let is_the_order = |write: &Write| matches!(write, Write::Update(Object::NodeInstance(_)));
    let mut blocked = running(1, "reclaim: Delete");
    assert_eq!(blocked.declare(&db(0, "reclaim: Delete")).erased(is_the_order), NONE);
    let mut slow = running(1, "reclaim: Delete");
    assert_eq!(
        slow.declare(&db(0, "reclaim: Delete")).plan().each(|one| one.spec.state),
        [State::Absent]
    );
    for mut fleet in [blocked, slow] {
        assert_eq!(fleet.declare(&db(1, "reclaim: Delete")).erased(|_| false), NONE);
        assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").erased(|_| false), NONE);
        assert_eq!((fleet.reason(), fleet.volume().phase), (Reason::Ready, VolumePhase::InUse));
    }
}

#[test]
fn deleting_a_volume_in_use_shows_and_can_be_called_off_once() {
    let mut fleet = running(1, "");
    fleet.delete(Kind::NodeVolume, "web-0.data");
    let told = fleet.writes().into_iter().flat_map(|write| events_for(&fleet.snapshot, &write));
    let warnings: Vec<_> = told.map(|notice| (notice.is_warning, notice.cause.reason)).collect();
    assert_eq!(warnings, [(true, Reason::VolumeDeleted); 2]);
    assert_eq!(fleet.settle().volume().phase, VolumePhase::Terminating);

    let message = fleet.says(ConditionType::VolumeDeletionPending);
    let (name, value) =
        message.rsplit(' ').next().unwrap().trim_end_matches('`').split_once('=').unwrap();
    let config = fleet.snapshot.objects.configs.get_mut(&Key::parse("web")).unwrap();
    config.metadata.annotations = Some([(name.into(), value.into())].into());
    assert_eq!(fleet.erased(|_| false), NONE);
    assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").erased(|_| false), NONE);
    assert_eq!(
        fleet.volume(),
        NodeVolumeStatus { phase: VolumePhase::InUse, message: String::new() }
    );
    assert_eq!(fleet.says(ConditionType::VolumeDeletionPending), "");

    fleet.listen(5).delete(Kind::NodeVolume, "web-0.data").delete(Kind::NodeInstance, "web-0");
    assert_eq!(fleet.erased(|_| false), ["web-0.data"]);
}

#[test]
fn no_volume_is_made_while_a_host_still_has_the_order_to_erase_one_of_its_name() {
    let mut fleet = running(1, "");
    fleet.delete(Kind::NodeVolume, "web-0.data").delete(Kind::NodeInstance, "web-0");
    fleet.erased(
        |write| matches!(write.object(), Object::NodeHost(host) if host.spec.discards.is_empty()),
    );
    assert_eq!(fleet.hosts(), [""]);
    assert_eq!(fleet.settle().hosts(), ["a"]);
}

#[test]
fn a_volume_that_is_deleted_before_its_host_is_given_up_is_made_anew_elsewhere() {
    let mut fleet = Fleet::cluster(&["a", "b"]);
    assert_eq!(fleet.declare(&db(1, "")).settle().hosts(), ["a"]);
    fleet.cut(&["a"]).delete(Kind::NodeHost, "a").delete(Kind::NodeVolume, "web-0.data").pass(60);
    assert_eq!((fleet.reason(), fleet.hosts()), (Reason::Ready, vec!["b".into()]));
}

#[test]
fn data_from_another_site_is_adopted_or_passed_over_only_when_the_user_says_so() {
    let with_copies = |copies: &[(&str, &str, bool)]| {
        let mut fleet = Fleet::cluster(&["a", "b"]);
        for (host, site, claimed) in copies {
            let id = VolumeId {
                site: site.to_string(),
                instance: Key::parse("web-0"),
                name: "data".into(),
            };
            let status = fleet.status(host);
            status.volumes.push(StoredVolume { id, size: Size::gib(1), claimed: *claimed });
            status.features.push(Feature::VolumeAdoption);
        }
        fleet
    };
    let source = |one: &NodeInstance| {
        (one.spec.host.clone(), one.spec.vm.as_ref().unwrap().shape.volumes[0].adopt_from.clone())
    };
    let mut fleet = with_copies(&[("b", "old", false)]);
    assert!(fleet.declare(&db(1, "")).settle().cause().contains("b has web-0.data@old"));
    assert_eq!(
        (fleet.reason(), fleet.snapshot.objects.instances.len()),
        (Reason::VolumeConflict, 0)
    );
    let adopt = db(1, "onForeignData: Adopt");
    fleet.snapshot.kubernetes.privileged = Some([].into());
    assert_eq!(fleet.declare(&adopt).plan().reason(), Reason::NotPrivileged);
    fleet.snapshot.kubernetes.privileged = None;
    assert_eq!(fleet.plan().each(source), [("b".into(), Some("old".into()))]);

    let mut fleet = with_copies(&[("b", "old", false), ("a", "older", false)]);
    assert!(
        fleet.declare(&adopt).settle().cause().contains("@older on a, or from web-0.data@old on b")
    );
    assert_eq!(
        fleet.declare(&db(1, "onForeignData: Ignore")).settle().each(source),
        [("a".into(), None)]
    );
    assert_eq!(fleet.declare(&db(1, "")).settle().reason(), Reason::Ready);
    assert_eq!(
        with_copies(&[("b", "live", true)]).declare(&db(1, "")).settle().reason(),
        Reason::Ready
    );
}
