//! Whom a NodeNetwork's change concerns, besides its own users.

use std::collections::BTreeMap;

use nodeboot_api::{ConditionType, Key, Kind, NodeNetwork, Segment};

use crate::{Snapshot, builder::selection::Subject};

/// What of each network the others have to keep clear of.
#[derive(Default)]
pub(super) struct Footprints(BTreeMap<Key, Footprint>);

#[derive(PartialEq)]
struct Footprint {
    generation: Option<i64>,
    segment: Segment,
    is_unused: bool,
}

impl Footprints {
    /// Takes in a network's change or removal. Says whether the others may be concerned.
    pub fn update(&mut self, snapshot: &Snapshot, key: &Key) -> bool {
        let new = snapshot.objects.networks.get(key).and_then(|network| {
            let (generation, is_unused) =
                (network.metadata.generation, network.leases().is_empty());
            Some(Footprint { generation, segment: network.segment()?.clone(), is_unused })
        });
        let differs = self.0.remove(key) != new;
        self.0.extend(new.map(|new| (key.clone(), new)));
        differs
    }
}

/// Those that may have to give way to another network, or get what it has had.
pub(super) fn unsettled(snapshot: &Snapshot) -> impl Iterator<Item = Subject> {
    let is_settled = |network: &NodeNetwork| {
        let is_ready = network.status.iter().any(|now| now.conditions.holds(ConditionType::Ready));
        is_ready && !network.leases().is_empty()
    };
    let networks = snapshot.objects.networks.iter().filter(move |(_, one)| !is_settled(one));
    networks.map(|(key, _)| Subject::Object(Kind::NodeNetwork, key.clone()))
}
