//! Every plan of these tests is also made incrementally, and must come out the same.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeboot_api::{Key, Kind};
use nodeboot_plan::{EndpointsKind, Plan, Planner, Snapshot};
use nodeboot_trust::Crypto;

use crate::fleet::{Fleet, web};

#[derive(Default)]
pub struct CrossCheck {
    planner: Planner,
    seen: Snapshot,
}

/// Brings `seen` up to date, and reports each key that differed.
fn sync<K: Ord + Clone, V: PartialEq + Clone>(
    seen: &mut BTreeMap<K, V>,
    now: &BTreeMap<K, V>,
    mut changed: impl FnMut(&K),
) {
    seen.extract_if(.., |key, _| !now.contains_key(key)).for_each(|(key, _)| changed(&key));
    for (key, value) in now {
        if seen.get(key) != Some(value) {
            seen.insert(key.clone(), value.clone());
            changed(key);
        }
    }
}

impl CrossCheck {
    pub fn check(&mut self, snapshot: &Snapshot, now: Timestamp, crypto: &dyn Crypto, full: &Plan) {
        let Self { planner, seen } = self;
        macro_rules! tables {
            ($($kind:ident $table:ident),*) => {$(
                sync(&mut seen.objects.$table, &snapshot.objects.$table, |key| {
                    planner.object_changed(Kind::$kind, key)
                });
            )*};
        }
        tables!(
            Application applications, NodeConfig configs, NodeInstance instances,
            NodeVolume volumes, Exposure exposures, NodeHost hosts, NodeOperation operations,
            NodeNetwork networks, Secret secrets, ConfigMap config_maps
        );
        let (old, new) = (&mut seen.kubernetes, &snapshot.kubernetes);
        sync(&mut old.nodes, &new.nodes, |name| planner.node_changed(name));
        for kind in [EndpointsKind::Service, EndpointsKind::EndpointSlice] {
            let (old, none) = (old.endpoints.entry(kind).or_default(), BTreeMap::new());
            sync(old, new.endpoints.get(&kind).unwrap_or(&none), |key| {
                planner.endpoints_changed(kind, key)
            });
        }
        let partial = planner.plan(snapshot, now, crypto);
        assert_eq!((&partial.writes, &partial.chores), (&full.writes, &full.chores));
        assert!(full.wake_at.is_none_or(|due| partial.wake_at.is_some_and(|own| own <= due)));
    }
}

#[test]
fn a_plan_reads_only_the_objects_that_were_reported_or_are_unsettled() {
    let named = |name: &str, fields| web(fields).replace("name: web", &format!("name: {name}"));
    let mut fleet = Fleet::of(&["a"]);
    fleet.declare(&named("one", "")).declare(&named("two", "")).settle();
    let mut planner = Planner::default();
    assert_eq!(planner.plan(&fleet.snapshot, fleet.now, &fleet.crypto).writes, []);

    fleet.declare(&named("one", "initFile: new")).declare(&named("two", "initFile: new"));
    planner.object_changed(Kind::NodeConfig, &Key::parse("two"));
    for _ in 0..2 {
        let writes = planner.plan(&fleet.snapshot, fleet.now, &fleet.crypto).writes;
        assert_eq!(
            Vec::from_iter(writes.iter().map(|one| one.object().key().name)),
            ["two-0", "two"]
        );
    }
}
