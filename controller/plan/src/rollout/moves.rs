//! Begins a move, for a NodeOperation or for a drain.
//!
//! `movingTo` reserves room on the target and has it fetch the image. Then `move` and `operation`
//! set the source to work, and the planner's `moves` takes it from there.

use std::time::Duration;

use kube::ResourceExt;
use nodeboot_api::{
    Cause, ConditionType, Feature, Firmware, Key, Move, MoveMode, MoveOptions, NodeHost,
    NodeInstance, NodeOperation, NodeOperationSpec, OperationAction, OperationPhase,
    OperationRequest, PRIVILEGED_LABEL, Reason,
};

use super::ConfigPlanner;
use crate::{
    builder::PlanBuilder,
    images::{prewarm, sharing},
    operations,
};

/// A drain tries again this long after a move has failed.
const RETRY_AFTER: Duration = Duration::from_secs(60);
const HAS_A_DEVICE: &str = "it has a PCI device, whose state cannot be copied";

/// The instance's NodeOperations that are moves, oldest first.
pub(super) fn moves_of<'a>(
    builder: &PlanBuilder<'a>,
    instance: &NodeInstance,
) -> Vec<&'a NodeOperation> {
    builder.operations_of(&Key::of(instance)).filter(|one| one.spec.relocate.is_some()).collect()
}

fn has_devices(instance: &NodeInstance) -> bool {
    instance.built().is_some_and(|built| !built.shape.devices.is_empty())
}

/// Why its VM cannot move between these hosts while it runs, if it cannot.
fn why_not_live(instance: &NodeInstance, from: &NodeHost, to: &NodeHost) -> Option<&'static str> {
    let interfaces = instance.spec.vm.iter().flat_map(|vm| &vm.interfaces);
    let [one, other] = [from, to].map(|host| {
        host.status
            .as_ref()
            .map(|status| (&status.virt_type, status.room.as_ref().map(|room| &room.cpu)))
    });
    let has_a_model = instance.built().is_some_and(|built| built.shape.cpu_model.is_some());
    if interfaces.into_iter().any(|one| !one.node_network && !one.bridged) {
        Some("whose libvirt network would give it another address (use a NodeNetwork)")
    } else if !from.has(Feature::LiveMoves) || !to.has(Feature::LiveMoves) {
        Some("where live moves are off, there or on its own host")
    } else if one.map(|one| one.0) != other.map(|other| other.0) {
        Some("where only one of the two hosts has KVM")
    } else {
        (one != other && !has_a_model).then_some("with another CPU (set cpuModel)")
    }
}

impl<'a> ConfigPlanner<'_, 'a> {
    /// Takes the move that is the instance's current operation a step on. False if there is none.
    pub fn begin_move(&mut self, instance: &'a NodeInstance, changed: &mut NodeInstance) -> bool {
        let is_current = |one: &&NodeOperation| {
            one.phase() == OperationPhase::Running && operations::is_bound_to(one, instance)
        };
        let current = moves_of(self.builder, instance).into_iter().find(is_current);
        let Some((uid, options)) =
            current.and_then(|one| one.uid().zip(one.spec.relocate.as_ref()))
        else {
            return false;
        };
        let progress = match self.order(instance, &uid, options, changed) {
            Ok(doing) => (OperationPhase::Running, 0, Cause::new(Reason::Moving, doing)),
            Err(cause) => (OperationPhase::Failed, 0, cause),
        };
        self.builder.move_progress.insert(uid, progress);
        true
    }

    /// Says what is being done.
    fn order(
        &mut self,
        instance: &'a NodeInstance,
        uid: &str,
        options: &MoveOptions,
        changed: &mut NodeInstance,
    ) -> Result<String, Cause> {
        let (snapshot, namespace) = (self.builder.snapshot, Key::of(instance).namespace);
        if options.to.is_some() && !snapshot.is_privileged(&namespace) {
            let message =
                format!("`to` needs the label {PRIVILEGED_LABEL}=true on namespace {namespace}");
            return Err(Cause::new(Reason::NotPrivileged, message));
        }
        if instance.built().is_none() {
            return Err(Cause::new(Reason::MoveFailed, "it has no VM to move"));
        }
        if options.mode == MoveMode::Live && has_devices(instance) {
            let message = format!("{HAS_A_DEVICE}\nhint: move it with `mode: Cold`");
            return Err(Cause::new(Reason::NotLiveMovable, message));
        }
        let name = self.target(instance, options)?;
        (changed.spec.moving_to, changed.spec.next) = (Some(name.into()), None);
        let hosts = snapshot.host(&instance.spec.host).zip(snapshot.host(name));
        let (Some((from, to)), Some(peer)) = (hosts, sharing::peer(snapshot, name, false)) else {
            return Ok(format!("waiting for {name}"));
        };
        // Failing that, the source sends it.
        let files = prewarm::files_on(to, self.template);
        let is_current = instance
            .spec
            .vm
            .iter()
            .any(|vm| vm.revision == self.template.revision(instance.spec.ordinal));
        if is_current
            && !self.template.awaits_bake()
            && !files.is_some_and(|files| files.ready || files.failure.is_some())
        {
            return Ok(format!("waiting for {name} to fetch its image"));
        }
        let why_cold = (has_devices(instance).then(|| HAS_A_DEVICE.to_owned()))
            .or_else(|| Some(format!("it goes to a host {}", why_not_live(instance, from, to)?)))
            .filter(|_| options.mode == MoveMode::Auto);
        let current = Move {
            id: uid.into(),
            from: instance.spec.host.clone(),
            to: peer,
            recipient: snapshot.host_key(name).unwrap_or_default().into(),
            mode: if why_cold.is_some() { MoveMode::Cold } else { options.mode },
            why_cold: why_cold.unwrap_or_default(),
            is_reverted: false,
        };
        let request = OperationRequest {
            uid: uid.into(),
            action: OperationAction::Move,
            backup: <_>::default(),
        };
        let doing = format!("moving it to {name}{}", crate::moves::mode_suffix(&current));
        (changed.spec.current_move, changed.spec.operation) = (Some(current.into()), Some(request));
        Ok(doing)
    }

    /// Chooses a host and reserves room there, unless the one that it has reserved will do.
    fn target(
        &mut self,
        instance: &'a NodeInstance,
        options: &MoveOptions,
    ) -> Result<&'a str, Cause> {
        let snapshot = self.builder.snapshot;
        let from = snapshot.host(&instance.spec.host).filter(|host| host.has(Feature::Moves));
        let from = from.ok_or_else(|| {
            Cause::new(Reason::Unsupported, "its host's daemon is too old for moves")
        })?;
        // The NodeConfig may no longer ask for what this VM has.
        let has_hardware = has_devices(instance)
            || instance.spec.vm.iter().any(|vm| vm.tpm || vm.firmware == Firmware::UefiSecure);
        let refusal = |to: &NodeHost, must_be_live: bool| {
            let name = to.name_any();
            let when = |holds: bool, why| holds.then_some(why);
            when(name == instance.spec.host, "that has it already")
                .or(when(options.to.as_ref().is_some_and(|asked| *asked != name), "not asked for"))
                .or(when(!to.has(Feature::Moves), "with a daemon too old for moves"))
                .or(when(
                    has_hardware && !to.has(Feature::Hardware),
                    "with a daemon too old for its hardware",
                ))
                .or(when(
                    to.status
                        .iter()
                        .any(|now| now.peer.as_ref().is_none_or(|peer| peer.port.is_none())),
                    "with no peer port",
                ))
                .or(why_not_live(instance, from, to).filter(|_| must_be_live))
        };
        let is_fit = |name: &&str| {
            self.scheduler.is_open(name)
                && snapshot
                    .host(name)
                    .is_some_and(|to| refusal(to, options.mode == MoveMode::Live).is_none())
        };
        let reserved = instance.spec.moving_to.as_deref().filter(is_fit);
        let mut place = |must_be_live| {
            self.scheduler.place_moved(self.template, instance, &mut self.siblings, &|to| {
                refusal(to, must_be_live)
            })
        };
        let host = match (reserved, options.mode) {
            (Some(host), _) => Ok(host),
            (None, MoveMode::Live) => {
                place(true).map_err(|cause| Cause::new(Reason::NotLiveMovable, cause.message))
            }
            (None, MoveMode::Auto) => place(true).or_else(|_| place(false)),
            (None, _) => place(false),
        }?;
        self.destinations.insert(host);
        Ok(host)
    }

    /// Reserves a host for an instance on a drained one. Says whether its next move is due.
    pub fn prepare_drain(
        &mut self,
        instance: &'a NodeInstance,
        changed: &mut NodeInstance,
    ) -> Result<bool, String> {
        let earlier = moves_of(self.builder, instance);
        let status = earlier.last().and_then(|last| last.status.as_ref());
        if let Some(status) = status.filter(|status| {
            status.phase == OperationPhase::Failed && status.host == instance.spec.host
        }) && status
            .finished_at
            .as_ref()
            .is_some_and(|time| !self.builder.has_passed(time.0 + RETRY_AFTER))
        {
            let cause = status
                .conditions
                .cause(ConditionType::Complete)
                .unwrap_or(Reason::MoveFailed.into());
            return Err(format!("its move has failed, and is tried again: {}", cause.message));
        }
        let host = self.target(instance, &MoveOptions::default()).map_err(|cause| cause.message)?;
        (changed.spec.moving_to, changed.spec.next) = (Some(host.into()), None);
        Ok(earlier.iter().all(|one| one.phase().is_finished()))
    }

    pub fn create_move(&mut self, instance: &NodeInstance) {
        let last = moves_of(self.builder, instance).last().and_then(|last| last.uid());
        let parts = [
            instance.uid().unwrap_or_default(),
            instance.spec.host.clone(),
            last.unwrap_or_default(),
        ];
        let mut spec = NodeOperationSpec::default();
        spec.relocate = Some(MoveOptions::default());
        operations::create(
            self.builder,
            instance,
            &format!("move-{}", &nodeboot_api::digest_of(parts)[..8]),
            spec,
        );
    }
}
