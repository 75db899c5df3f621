use nodeboot_api::{Key, Kind, Object, Reason, State};
use nodeboot_plan::Write;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::fleet::{Fleet, web};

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
    let old = &fleet.world.instances[&Key::of(&**new)];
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
        prop_assert!(fleet.world.objects().all(|object| object.kind() == Kind::NodeHost));
    }
}
