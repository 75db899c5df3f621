use nodeboot_api::{Availability, ConditionType, Key, Kind, NodeInstance, Object, Reason, State};
use nodeboot_plan::Write;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    cluster::LOSS,
    fleet::{Fleet, web},
};

#[derive(Clone, Debug)]
enum Happening {
    Declare {
        init: u8,
        cpus: u32,
        replicas: u32,
    },
    DeleteInstance(u32),
    /// Of the planned writes, those whose bit is set arrive.
    Write(u8),
    HostsAct,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        2 => (0..3_u8, 1..3_u32, 0..4_u32).prop_map(|(init, cpus, replicas)| Happening::Declare { init, cpus, replicas }),
        1 => (0..3_u32).prop_map(Happening::DeleteInstance),
        8 => any::<u8>().prop_map(|bits| Happening::Write(bits | bits >> 1)),
        4 => Just(Happening::HostsAct),
    ]
}

fn check(fleet: &Fleet, write: &Write, replicas: u32) {
    let Write::Update(Object::NodeInstance(new)) = write else { return };
    let old = &fleet.snapshot.objects.instances[&Key::of(&**new)];
    if new.spec.state == State::Absent {
        assert!(old.spec.ordinal >= replicas || old.is_leaving(), "destroyed unasked");
    }
    if new.spec.incarnation > old.spec.incarnation && old.built().is_some() {
        let is_fetched = old
            .fresh_status()
            .and_then(|status| status.next.as_ref())
            .is_some_and(|next| next.ready);
        assert!(
            is_fetched && old.spec.next.as_deref() == new.spec.vm.as_ref(),
            "replaced too soon"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn any_changes_and_lost_writes_end_in_what_is_declared(history in prop::collection::vec(happening(), 0..50)) {
        let mut fleet = Fleet::of(&["a", "b"]);
        let mut declared = (1, 1);
        fleet.declare(&web(""));
        for happening in history {
            match happening {
                Happening::Declare { init, cpus, replicas } => {
                    fleet.declare(&web(&format!("initFile: echo {init}\nspec: {{cpus: {cpus}, replicas: {replicas}}}")));
                    declared = (cpus, replicas);
                }
                Happening::DeleteInstance(ordinal) => _ = fleet.delete(Kind::NodeInstance, &format!("web-{ordinal}")),
                Happening::HostsAct => _ = fleet.act(),
                Happening::Write(bits) => {
                    let writes = fleet.writes();
                    writes.iter().for_each(|write| check(&fleet, write, declared.1));
                    let arrived = writes.into_iter().enumerate().filter(|(index, _)| bits >> (index % 8) & 1 == 1);
                    arrived.for_each(|(_, write)| fleet.write(write));
                }
            }
        }
        prop_assert_eq!(fleet.settle().reason(), Reason::Ready);
        prop_assert_eq!(fleet.each(|one| one.built().unwrap().shape.cpus), vec![declared.0; declared.1 as usize]);
        prop_assert!(fleet.each(|one| one.built().unwrap().revision.clone()).windows(2).all(|pair| pair[0] == pair[1]));
        prop_assert_eq!(fleet.writes(), []);
        fleet.delete(Kind::NodeConfig, "web").settle();
        prop_assert!(fleet.snapshot.objects.all().all(|object| object.kind() == Kind::NodeHost));
    }
}

const HOSTS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Debug)]
enum InACluster {
    Declare { init: u8, cpus: u32, replicas: u32 },
    Set(&'static str, Availability),
    CutOff(Vec<&'static str>),
    Listen(u64),
    Write(u8),
    HostsAct,
}

fn in_a_cluster() -> impl Strategy<Value = InACluster> {
    use Availability::{Active, Cordoned, Drained, Maintenance};
    use prop::sample::{select, subsequence};
    prop_oneof![
        2 => (0..3_u8, 1..5_u32, 2..9_u32).prop_map(|(init, cpus, replicas)| InACluster::Declare { init, cpus, replicas }),
        2 => (select(&HOSTS[..]), select(&[Active, Cordoned, Maintenance, Drained, Drained][..])).prop_map(|(host, to)| InACluster::Set(host, to)),
        1 => subsequence(&HOSTS[..], 0..4).prop_map(InACluster::CutOff),
        3 => select(&[10, LOSS, LOSS][..]).prop_map(InACluster::Listen),
        12 => any::<u8>().prop_map(|bits| InACluster::Write(bits | bits >> 1 | bits >> 2)),
        5 => Just(InACluster::HostsAct),
    ]
}

/// What no write may do, whichever others arrive with it.
fn check_in_a_cluster(fleet: &Fleet, writes: &[Write], replicas: u32, on_loss: &str) {
    let snapshot = &fleet.snapshot;
    let is_up = |one: &&NodeInstance| {
        one.spec.ordinal < replicas && !one.is_leaving() && one.holds(ConditionType::Ready)
    };
    let mut taken_down = 0;
    for write in writes {
        let Object::NodeInstance(new) = write.object() else { continue };
        let Some(old) =
            snapshot.objects.instances.get(&Key::of(&**new)).filter(|old| old.spec.vm.is_some())
        else {
            continue;
        };
        let host = &snapshot.objects.hosts[&Key::global(&old.spec.host)];
        if matches!(write, Write::Finalizers(_) | Write::Delete(_))
            || new.spec.host != old.spec.host
        {
            let is_buried = host
                .spec
                .tombstones
                .iter()
                .any(|stone| Some(&stone.uid) == old.metadata.uid.as_ref());
            let was_released = old.metadata.finalizers.iter().flatten().count() == 0;
            assert!(
                old.holds(ConditionType::Destroyed)
                    || was_released
                    || is_buried && on_loss == "Replace",
                "a second copy"
            );
        }
        let shape = |one: &NodeInstance| one.spec.vm.as_ref().map(|vm| vm.shape.cpus);
        let goes_down = new.spec.incarnation > old.spec.incarnation
            || shape(new) != shape(old)
            || new.spec.state != old.spec.state;
        taken_down += u32::from(goes_down && is_up(&old));
    }
    let down = replicas - snapshot.objects.instances.values().filter(is_up).count() as u32;
    assert!(taken_down == 0 || down + taken_down <= 2, "over the budget");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn no_history_of_a_cluster_overbooks_doubles_or_overspends(
        on_loss in prop::sample::select(&["Wait", "Replace"][..]),
        history in prop::collection::vec(in_a_cluster(), 20..80),
    ) {
        let config = |init, cpus, replicas| {
            web(&format!("initFile: echo {init}\nspec: {{cpus: {cpus}, replicas: {replicas}, onHostLoss: {on_loss}, update: {{maxUnavailable: 2}}}}"))
        };
        let (mut fleet, mut declared) = (Fleet::cluster(&HOSTS), 6);
        fleet.declare(&config(0, 3, declared)).settle();
        for happening in history {
            match happening {
                InACluster::Declare { init, cpus, replicas } => {
                    fleet.declare(&config(init, cpus, replicas));
                    declared = replicas;
                }
                InACluster::Set(host, to) => _ = fleet.set(host, to),
                InACluster::CutOff(hosts) => _ = fleet.cut(&hosts),
                InACluster::Listen(seconds) => _ = fleet.listen(seconds),
                InACluster::HostsAct => _ = fleet.act(),
                InACluster::Write(bits) => {
                    let writes = fleet.writes();
                    check_in_a_cluster(&fleet, &writes, declared, on_loss);
                    let arrived = writes.into_iter().enumerate().filter(|(index, _)| bits >> (index % 8) & 1 == 1);
                    arrived.for_each(|(_, write)| fleet.write(write));
                }
            }
            for host in HOSTS {
                let here = fleet.snapshot.objects.instances.values().filter(|one| one.spec.host == host);
                prop_assert!(here.flat_map(|one| &one.spec.vm).map(|vm| vm.shape.cpus).sum::<u32>() <= 8, "overbooked");
            }
        }
        HOSTS.iter().for_each(|host| _ = fleet.set(host, Availability::Active));
        prop_assert_eq!(fleet.cut(&[]).declare(&config(9, 1, declared)).pass(10).reason(), Reason::Ready);
        prop_assert_eq!((fleet.snapshot.objects.instances.len(), fleet.writes()), (declared as usize, vec![]));
    }
}
