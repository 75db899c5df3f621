//! Holds all replicas of a revision to the same bytes, where the user gave no digest.

use nodeboot_api::{ArtifactStatus, NextStatus, NodeInstance, NodeInstanceStatus, Pin, Pinned, Vm};

use crate::{Snapshot, liveness, template::Template};

/// The current revision's pin and the one before it, for a revert.
const KEPT: usize = 2;

/// Decides who may be given a revision whose URLs are not resolved yet.
pub(crate) struct PinResolver {
    pub pin: Option<Pin>,
    needs_pin: bool,
    /// No VM of the revision can be made yet, so nobody can resolve them.
    awaits_bake: bool,
    /// The ordinal that is resolving them.
    resolver: Option<u32>,
}

impl PinResolver {
    pub fn new(snapshot: &Snapshot, template: &Template, instances: &[&NodeInstance]) -> Self {
        let recorded = recorded(template).iter().find(|pin| pin.template == template.id).cloned();
        let (needs_pin, awaits_bake) = (template.needs_pin(), template.awaits_bake());
        let has_revision = |instance: &&&NodeInstance| {
            let revision = template.revision(instance.spec.ordinal);
            let mut vms = instance.spec.vm.iter().chain(instance.spec.next.as_deref());
            !instance.is_leaving() && vms.any(|vm| vm.revision == revision)
        };
        if recorded.is_some() || !needs_pin || awaits_bake {
            return Self { pin: recorded, needs_pin, awaits_bake, resolver: None };
        }
        // One whose host is away would keep all the others waiting.
        let can_answer =
            |one: &&&NodeInstance| !snapshot.host(&one.spec.host).is_some_and(liveness::is_frozen);
        Self {
            pin: instances.iter().filter(has_revision).find_map(|i| learned_from(template, i)),
            needs_pin,
            awaits_bake,
            resolver: instances
                .iter()
                .filter(has_revision)
                .find(can_answer)
                .map(|one| one.spec.ordinal),
        }
    }

    pub fn is_resolved(&self) -> bool {
        !self.awaits_bake && (!self.needs_pin || self.pin.is_some())
    }

    /// Whether a host that only pre-warms may resolve them, as no instance is doing so.
    pub fn is_open_to_a_host(&self) -> bool {
        !self.is_resolved() && !self.awaits_bake && self.resolver.is_none()
    }

    /// Takes the pin from the files that such a host has fetched.
    pub fn learn(&mut self, template: &Template, fetched: Option<&NextStatus>) {
        let ((image, init_file), containers) = (template.files(None), template.containers(None));
        self.pin =
            resolve(template, &Vm { image, init_file, containers, ..Vm::default() }, fetched);
    }

    /// Whether this ordinal may have the revision now. Without a pin, only the first to ask may.
    pub fn admits(&mut self, ordinal: u32) -> bool {
        self.is_resolved() || !self.awaits_bake && *self.resolver.get_or_insert(ordinal) == ordinal
    }

    /// Lets another ordinal ask, after this one found no host.
    pub fn withdraw(&mut self, ordinal: u32) {
        self.resolver.take_if(|resolver| *resolver == ordinal);
    }

    /// The pins to record, newest first.
    pub fn history(&self, template: &Template) -> Vec<Pin> {
        let earlier = recorded(template).iter().filter(|pin| Some(*pin) != self.pin.as_ref());
        self.pin.iter().chain(earlier).take(KEPT).cloned().collect()
    }
}

fn recorded<'a>(template: &'a Template) -> &'a [Pin] {
    template.config.status.as_ref().map(|status| status.pins.as_slice()).unwrap_or_default()
}

fn learned_from(template: &Template, instance: &NodeInstance) -> Option<Pin> {
    let (revision, status) = (template.revision(instance.spec.ordinal), instance.fresh_status());
    if let Some(next) = instance.spec.next.as_deref().filter(|next| next.revision == revision) {
        return resolve(template, next, status.and_then(|status| status.next.as_deref()));
    }
    // Until the old VM is gone, the status speaks of the old VM's files.
    let status = status
        .filter(|status| status.vm.as_ref().is_none_or(|vm| vm.revision == revision))
        .cloned();
    let fetched = status.map(|NodeInstanceStatus { image, init_file, containers, .. }| {
        NextStatus { image, init_file, containers, ..<_>::default() }
    });
    resolve(template, instance.spec.vm.as_ref()?, fetched.as_ref())
}

/// What a VM's files were pinned to, or else what a host found them to be.
fn resolve(template: &Template, vm: &Vm, fetched: Option<&NextStatus>) -> Option<Pin> {
    let digest = |pinned: &Pinned, status: Option<&ArtifactStatus>| {
        pinned.known_digest().or_else(|| status?.digest.clone())
    };
    let containers = vm.containers.iter().enumerate();
    let containers = containers.map(|(index, one)| {
        digest(&one.image, fetched.and_then(|files| files.containers.get(index)))
    });
    Some(Pin {
        template: template.id.clone(),
        image: digest(&vm.image, fetched.and_then(|files| files.image.as_ref()))?,
        init_file: match &vm.init_file {
            Some(pinned) => {
                Some(digest(pinned, fetched.and_then(|files| files.init_file.as_ref()))?)
            }
            None => None,
        },
        containers: containers.collect::<Option<_>>()?,
    })
}
