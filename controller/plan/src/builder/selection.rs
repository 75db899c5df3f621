//! The part of a snapshot that a plan covers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use jiff::Timestamp;
use nodeboot_api::{Key, Kind};

use crate::EndpointsKind;

/// An object, or something that objects share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Object(Kind, Key),
    Endpoints(EndpointsKind, Key),
    Node(String),
    PlacementGroup(Key),
    Port(u16),
    FloatingAddress(Ipv4Addr),
}

pub(crate) enum Selection {
    All,
    /// With each object it has all that it is planned together with.
    Only(BTreeSet<Subject>),
}

impl Selection {
    pub fn has(&self, kind: Kind, key: &Key) -> bool {
        match self {
            Self::All => true,
            Self::Only(subjects) => subjects.contains(&Subject::Object(kind, key.clone())),
        }
    }

    /// The selected entries of a kind's table, in its order.
    pub fn of<'a, T>(&self, kind: Kind, table: &'a BTreeMap<Key, T>) -> Vec<(&'a Key, &'a T)> {
        self.filter(table, |key| Subject::Object(kind, key))
    }

    pub fn filter<'a, T>(
        &self,
        table: &'a BTreeMap<Key, T>,
        subject: impl Fn(Key) -> Subject,
    ) -> Vec<(&'a Key, &'a T)> {
        let Self::Only(subjects) = self else { return table.iter().collect() };
        let alike = subjects.range(subject(Key::global(""))..).map_while(|one| match one {
            Subject::Object(_, key) | Subject::Endpoints(_, key) => {
                (subject(key.clone()) == *one).then_some(key)
            }
            _ => None,
        });
        alike.filter_map(|key| table.get_key_value(key)).collect()
    }
}

/// What the next plan must cover even if no object changes.
#[derive(Default)]
pub(crate) struct Requeue {
    pub subjects: BTreeSet<Subject>,
    pub timers: BTreeMap<Subject, Timestamp>,
    /// Unrelated objects compete for a limit, so they cannot be planned apart.
    pub everything: bool,
}
