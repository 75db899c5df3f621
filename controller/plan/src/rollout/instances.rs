//! The making and the removing of NodeInstances.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt, core::ObjectMeta};
use nodeboot_api::{
    CONFIG_LABEL, Cause, ConditionType, FINALIZER, Key, NodeConfig, NodeInstance, NodeInstanceSpec,
    NodeInstanceStatus, OWNER_LABEL, Phase, PortProbe, Probe, REPLACE_ANNOTATION, Reason, State,
    shortened,
};

use crate::{
    Write,
    builder::{PlanBuilder, has_finalizer},
    liveness,
    model::target::Verb,
    nodes, storage,
};

pub(crate) fn labels(config: &NodeConfig) -> BTreeMap<String, String> {
    BTreeMap::from([
        (CONFIG_LABEL.to_owned(), shortened(&config.name_any(), 63)),
        (OWNER_LABEL.to_owned(), config.uid().unwrap_or_default()),
    ])
}

/// An instance that is not yet placed.
pub(crate) fn unbound(site: &str, config: &NodeConfig, ordinal: u32) -> NodeInstance {
    let key = config.instance_key(ordinal);
    let mut instance = NodeInstance {
        metadata: ObjectMeta {
            name: Some(key.name),
            namespace: Some(key.namespace),

            ..ObjectMeta::default()
        },
        spec: NodeInstanceSpec {
            site: site.to_owned(),
            config: config.name_any(),
            ordinal,
            incarnation: 1,
            ..NodeInstanceSpec::default()
        },
        status: None,
    };
    follow(&mut instance, config);
    instance
}

/// Brings over what applies at once and costs the VM nothing.
pub(crate) fn follow(instance: &mut NodeInstance, config: &NodeConfig) {
    let settings = config.settings();
    if !has_finalizer(&instance.metadata) {
        instance.finalizers_mut().push(FINALIZER.into());
    }
    instance.labels_mut().extend(labels(config));
    instance.metadata.owner_references = config.controller_owner_ref(&()).map(|owner| vec![owner]);
    let (name, value) = NodeConfig::replace_annotation(instance);
    if config.annotations().get(&name) == Some(&value) {
        let incarnation = instance.spec.incarnation.to_string();
        instance.annotations_mut().insert(REPLACE_ANNOTATION.into(), incarnation);
    }
    instance.spec.init_timeout = settings.init_timeout();
    instance.spec.stop_timeout = settings.stop_timeout();
    instance.spec.ports = settings.services.iter().map(|service| service.port.get()).collect();
    let with_a_probe = settings.services.iter().filter(|service| service.probe != Probe::default());
    instance.spec.probes = with_a_probe
        .map(|service| PortProbe { port: service.port.get(), probe: service.probe.clone() })
        .collect();
}

/// Says why an instance has no host. No daemon speaks for such an instance.
pub(crate) fn report_unplaced(builder: &mut PlanBuilder, instance: &NodeInstance, cause: Cause) {
    let mut status = NodeInstanceStatus {
        observed_generation: instance.metadata.generation,
        phase: if cause.reason == Reason::VolumeLost { Phase::Failed } else { Phase::Pending },
        conditions: instance.status.iter().next().map(|s| s.conditions.clone()).unwrap_or_default(),
        ..NodeInstanceStatus::default()
    };
    status.conditions.set(ConditionType::Ready, false, cause, builder.now);
    if instance.status.as_ref() != Some(&status) {
        builder
            .push(Write::Status(NodeInstance { status: Some(status), ..instance.clone() }.into()));
    }
}

/// Whether its VM has been destroyed, or is out of reach for good.
fn has_no_vm(builder: &mut PlanBuilder, instance: &NodeInstance) -> bool {
    instance.spec.current_move.is_none()
        && (instance.holds(ConditionType::Destroyed)
            || liveness::is_gone(builder, &instance.spec.host)
            || builder.snapshot.is_superseded(instance))
}

/// Destroys a replica that is not to come back. Until its VM is gone the user may still take that
/// back, so its volumes are reclaimed only then.
pub(crate) fn retire<'a>(
    builder: &mut PlanBuilder<'a>,
    config: &NodeConfig,
    instance: &'a NodeInstance,
) {
    if !has_no_vm(builder, instance) || storage::reclaim(builder, config, instance) {
        destroy(builder, instance);
    }
}

/// Has the host destroy the VM, and lets the instance go once it has.
pub(crate) fn destroy<'a>(builder: &mut PlanBuilder<'a>, instance: &'a NodeInstance) {
    if builder.snapshot.kubernetes.uninstalling {
        abandon(builder, instance);
    } else if instance.spec.current_move.is_some() {
        // Until that is over, it is not known which host has the VM.
    } else if has_no_vm(builder, instance) {
        remove_node_and_abandon(builder, instance);
    } else if instance.spec.state != State::Absent
        && nodes::ensure_drained(builder, instance)
        && builder.has_room_for(instance, Verb::Update)
    {
        let mut absent = instance.clone();
        (absent.spec.state, absent.spec.next, absent.spec.moving_to) = (State::Absent, None, None);
        builder.push(Write::Update(absent.into()));
    }
}

/// Lets an instance go whose VM is no more, or is out of reach for good. Its Node goes first.
pub(crate) fn remove_node_and_abandon<'a>(
    builder: &mut PlanBuilder<'a>,
    instance: &'a NodeInstance,
) {
    if nodes::ensure_removed(builder, instance) {
        abandon(builder, instance);
    }
}

/// Lets the instance go, and leaves whatever its host still has.
fn abandon(builder: &mut PlanBuilder, instance: &NodeInstance) {
    if storage::lacks_a_record(builder.snapshot, instance) {
        return;
    }
    // The finalizer goes first, or a later plan could take our own delete for a user's.
    if has_finalizer(&instance.metadata) {
        builder.remove_finalizer(instance);
    } else {
        builder.delete(instance);
    }
}

/// Abandons it once its host's spec says so, as the host itself may be slow to report the orphan.
pub(crate) fn orphan(builder: &mut PlanBuilder, instance: &NodeInstance) {
    if instance.spec.current_move.is_some() && !builder.snapshot.kubernetes.uninstalling {
        return;
    }
    let key = Key::of(instance);
    let host = builder.snapshot.host(&instance.spec.host).filter(|_| instance.spec.vm.is_some());
    let is_noted = host.is_none_or(|host| host.spec.left_behind.contains(&key));
    builder.host_spec(&instance.spec.host).left_behind.push(key);
    builder.plan_again();
    if is_noted || builder.snapshot.kubernetes.uninstalling {
        abandon(builder, instance);
    }
}

/// With its NodeConfig gone, a deletion may be the garbage collector's after an uninstall.
pub(crate) fn without_config<'a>(builder: &mut PlanBuilder<'a>, instance: &'a NodeInstance) {
    if instance.spec.state == State::Absent {
        destroy(builder, instance);
    } else if instance.metadata.deletion_timestamp.is_some() {
        orphan(builder, instance);
    }
}
