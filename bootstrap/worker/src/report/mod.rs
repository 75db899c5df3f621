//! Says how an instance is, from what its worker knows.

mod phase;

use jiff::Timestamp;
use nodeboot_api::{
    self as api, ConditionType, Conditions, Key, NodeInstanceStatus, Orphan, Phase, Reason,
    Resources, Vm, VmStatus,
};

use crate::{
    Report, StoredVm, moves, operation,
    record::{DesiredState, Drift},
    state::State,
};

/// `previous` has the times since which its conditions have held.
pub fn report(state: &State, previous: &Conditions, now: Timestamp) -> Report {
    let (record, desired) = (&state.record, state.desired());
    let wanted = record
        .owner()
        .filter(|one| one.spec.state == api::State::Present)
        .and_then(|one| one.spec.vm.as_ref());
    let vms = || record.built.iter().map(|built| &built.vm).chain(wanted);
    let resources = vms()
        .next()
        .map(|vm| Resources { cpus: vm.shape.cpus, memory: vm.shape.memory })
        .unwrap_or_default();
    let is_unowned = state.unrecorded || record.built.is_some() && record.owner().is_none();
    let is_orphan = is_unowned && !record.is_a_spare_copy();
    let orphan = is_orphan.then(|| Orphan {
        site: record.identity.site.clone(),
        instance: Key::new(&record.identity.namespace, &record.identity.name),
        domain: record.identity.domain(),
        revision: record.built.as_ref().map(|built| built.vm.revision.clone()).unwrap_or_default(),
        values: record
            .built
            .as_ref()
            .map(|built| built.vm.sealed.values.clone())
            .unwrap_or_default(),
        resources,
        superseded: [desired, record.desired()].contains(&DesiredState::Superseded),
    });
    let built = record.built.as_ref().filter(|_| !is_unowned);
    // A tombstone needs an owner to name, even where the record that had it is lost.
    let stand_in = || state.unrecorded.then(|| record.identity.domain());
    let owner = record.built.as_ref().map(|built| built.owner.clone()).or_else(stand_in);
    let is_on = state.is_on() && state.stopping_since.is_none() && desired == DesiredState::Running;
    let is_moving = record.instance.iter().any(|one| one.spec.current_move.is_some())
        || desired == DesiredState::Receiving;
    let is_live = desired == DesiredState::Running || !state.is_off() || is_moving;
    // A superseded VM is never started again, so its address may be given to another.
    let holder = record.built.iter().filter(|_| is_live || desired != DesiredState::Superseded);
    // A move's spare copy does not run, and the address is the other host's to keep.
    let holder = holder.filter(|_| !record.is_a_spare_copy() || record.is_sending());
    let leases = holder.flat_map(|built| built.vm.leases()).cloned().collect();
    let arriving =
        record.built.iter().filter(|_| desired == DesiredState::Receiving).map(|built| &built.vm);
    Report {
        leases: (!state.unrecorded).then_some(leases),
        asked_leases: record
            .to_fetch()
            .into_iter()
            .flatten()
            .chain(arriving)
            .flat_map(Vm::leases)
            .cloned()
            .collect(),
        instance: record.instance.clone(),
        status: status(state, previous, built, orphan.as_ref(), is_on, now),
        orphan,
        owner,
        resources,
        root_disk: vms().next().and_then(|vm| vm.shape.disk).unwrap_or_default(),
        baked_image: record.built.as_ref().and_then(|built| built.vm.image.baked_digest()).cloned(),
        is_live,
        attached: vms()
            .flat_map(|vm| &vm.shape.volumes)
            .map(|volume| volume.name.clone())
            .collect(),
        arrival: moves::arrival(state),
        takes_callers: is_on && built.is_some_and(StoredVm::init_is_done),
        answering: state
            .guest
            .probes
            .iter()
            .filter_map(|(port, at)| Some((*port, *at.as_ref().ok()?)))
            .collect(),
    }
}

fn status(
    state: &State,
    previous: &Conditions,
    built: Option<&StoredVm>,
    orphan: Option<&Orphan>,
    is_on: bool,
    now: Timestamp,
) -> NodeInstanceStatus {
    let Some(instance) = &state.record.instance else { return NodeInstanceStatus::default() };
    let is_absent = instance.spec.state == api::State::Absent;
    // An orphan was never this instance's, so it has nothing to destroy.
    let is_destroyed = is_absent && (orphan.is_some() || state.is_erased());
    let (phase, cause) = match orphan {
        _ if is_destroyed => (Phase::Terminating, Reason::Destroyed.into()),

        Some(orphan) if !orphan.superseded || instance.metadata.uid != state.record.superseded => {
            (Phase::Failed, orphan.conflict())
        }
        _ => phase::of(state, built),
    };

    let mut conditions = previous.clone();
    let is_running = is_on && state.record.drift() == Some(Drift::InSync) && orphan.is_none();
    let faults = instance.spec.ports.iter().filter_map(|port| state.guest.fault(*port));
    let not_serving = match phase {
        // After the daemon's own start, a VM that runs has its network before that has been looked at.
        Phase::Ready => (state.observed.disconnected.clone())
            .filter(|cause| cause.reason != Reason::Starting)
            .or_else(|| faults.min_by_key(|cause| cause.reason != Reason::ProbeFailed)),
        _ => Some(cause.reason.into()),
    };
    conditions.set(
        ConditionType::Running,
        is_running,
        if is_running { Reason::Ready } else { cause.reason },
        now,
    );
    conditions.set(
        ConditionType::Serving,
        not_serving.is_none(),
        not_serving.unwrap_or(Reason::Ready.into()),
        now,
    );
    conditions.set(ConditionType::Ready, phase == Phase::Ready, cause, now);
    conditions.remove(ConditionType::Destroyed);
    if is_destroyed {
        let since = previous.true_since(ConditionType::Destroyed).unwrap_or(now);
        conditions.set(ConditionType::Destroyed, true, Reason::Destroyed, since);
    }
    conditions.observe(instance.metadata.generation);

    let (image, init_file, containers) = match (built, state.observed.download.as_ref()) {
        (Some(built), _) => {
            (Some(built.image.clone()), built.init_file.clone(), built.containers.clone())
        }
        (None, fetch) => fetch
            .map(|fetch| fetch.status.clone())
            .map(|files| (files.image, files.init_file, files.containers))
            .unwrap_or_default(),
    };
    let next = state.observed.next_download.as_ref().map(|fetch| Box::new(fetch.status.clone()));
    NodeInstanceStatus {
        observed_generation: instance.metadata.generation,
        phase,
        vm: built.map(|built| VmStatus {
            domain: state.record.identity.domain(),
            incarnation: built.incarnation,
            revision: built.vm.revision.clone(),
            values: built.vm.sealed.values.clone(),
            shape: built.vm.shape.clone(),
            ssh_user: built.ssh_user.clone(),
            leases: built.vm.leases().cloned().collect(),
            ssh_keys: Some(VmStatus::digest_of_keys(&built.vm.ssh_authorized_keys)),
        }),
        addresses: built.map(|_| state.guest.addresses.clone()).unwrap_or_default(),
        image,
        init_file,
        containers,
        init: built.and_then(|built| built.result.clone()),
        baked: built.and_then(StoredVm::baked).cloned(),
        next,
        operation: operation::report(state).map(Box::new),
        current_move: moves::report(state),
        last_backup: state.record.last_backup.clone(),
        restart_count: built.map_or(0, |built| built.restarts),
        conditions,
    }
}
