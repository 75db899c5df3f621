//! Which hosts are silent, and which of those are lost.
//!
//! Every time here is by the controller's own clock, so a host's clock may be wrong.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{
    Availability, Cause, ConditionType, Kind, NodeHost, NodeInstance, Phase, Reason,
};

use crate::{
    Write,
    builder::PlanBuilder,
    model::{
        heartbeats::{WATCH_STALE_AFTER, has_heartbeat},
        target::Verb,
    },
};

/// True once the host has sent no heartbeat for `wait`, counted from `from` at the earliest.
fn has_been_silent(
    builder: &mut PlanBuilder,
    host: &str,
    from: Option<Timestamp>,
    wait: Duration,
) -> bool {
    // Heartbeats are no objects, so no change would tell of them.
    builder.plan_again();
    let (heartbeats, now) = (&builder.snapshot.heartbeats, builder.now);
    let Some(listening) = heartbeats.listening_since(now) else {
        builder.wake_at(now + WATCH_STALE_AFTER);
        return false;
    };
    let heard = heartbeats.last.get(host).copied();
    let due = heard.into_iter().chain(from).fold(listening, Timestamp::max) + wait;
    if due > now {
        builder.wake_at(due);
    }
    due <= now
}

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    let Some(cluster) = &snapshot.settings.cluster else { return };
    for host in snapshot.objects.hosts.values().filter(|host| has_heartbeat(host)) {
        if has_been_silent(builder, &host.name_any(), None, cluster.silence) {
            let mut host = host.clone();
            let cause = Cause::new(Reason::HostSilent, "its heartbeat has stopped");
            let conditions = &mut host.status.get_or_insert_default().conditions;
            conditions.set_unknown(ConditionType::Ready, cause, builder.now);
            builder.push(Write::Status(host.into()));
        }
    }
    for (key, instance) in builder.selection.of(Kind::NodeInstance, &snapshot.objects.instances) {
        if snapshot.host(&instance.spec.host).is_some_and(NodeHost::is_silent) {
            builder.focus_on(Kind::NodeInstance, key);
            report_unknown(builder, instance);
        }
    }
}

/// Its daemon writes the truth back when it returns.
fn report_unknown(builder: &mut PlanBuilder, instance: &NodeInstance) {
    let mut status = instance.status.clone().unwrap_or_default();
    (status.phase, status.next) = (Phase::Unknown, None);
    status.observed_generation = instance.metadata.generation;
    let cause =
        Cause::new(Reason::HostSilent, format!("its host {} is silent", instance.spec.host));
    for kind in [ConditionType::Running, ConditionType::Serving, ConditionType::Ready] {
        status.conditions.set_unknown(kind, cause.clone(), builder.now);
    }
    // It may be about an earlier VM on another host, and must not pass for this generation's.
    if status.conditions.holds(ConditionType::Destroyed)
        && !instance.holds(ConditionType::Destroyed)
    {
        status.conditions.set_unknown(ConditionType::Destroyed, cause, builder.now);
    }
    status.conditions.observe(instance.metadata.generation);
    if instance.status.as_ref() != Some(&status)
        && builder.has_room_for(instance, Verb::UpdateStatus)
    {
        builder
            .push(Write::Status(NodeInstance { status: Some(status), ..instance.clone() }.into()));
    }
}

/// Whether a host's NodeHost is deleted and the host itself is silent. One that is alive registers
/// again, and still runs its VMs.
pub(crate) fn is_gone(builder: &mut PlanBuilder, host: &str) -> bool {
    let snapshot = builder.snapshot;
    let silence =
        snapshot.settings.cluster.as_ref().filter(|_| !host.is_empty()).map(|one| one.silence);
    !snapshot.has_host(host)
        && silence.is_none_or(|silence| has_been_silent(builder, host, None, silence))
}

/// True once the host has been silent for `--host-loss` and at most half the hosts are unhealthy.
pub(crate) fn is_lost(builder: &mut PlanBuilder, host: &NodeHost) -> bool {
    let (snapshot, now) = (builder.snapshot, builder.now);
    let Some(cluster) = &snapshot.settings.cluster else { return false };
    if !host.is_silent() || host.spec.availability == Availability::Maintenance {
        return false;
    }

    // When most go silent together the fault is the network's, and they come back one by one.
    let (mut in_service, mut unhealthy) = (0, 0);
    for other in snapshot.objects.hosts.values() {
        if matches!(other.spec.availability, Availability::Active | Availability::Cordoned) {
            let returned = snapshot.heartbeats.returned.get(&other.name_any());
            let trusted_at = returned.map(|time| *time + cluster.loss).filter(|time| *time > now);
            trusted_at.inspect(|time| builder.wake_at(*time));
            in_service += 1;
            unhealthy += usize::from(other.is_silent() || trusted_at.is_some());
        }
    }
    let ready = host.status.as_ref().and_then(|status| status.conditions.get(ConditionType::Ready));
    let since = ready.map(|ready| ready.last_transition_time.0);
    2 * unhealthy <= in_service && has_been_silent(builder, &host.name_any(), since, cluster.loss)
}

/// Nothing on such a host is replaced or restarted: its VMs are not known to be down for good.
pub(crate) fn is_frozen(host: &NodeHost) -> bool {
    host.is_silent() || host.spec.availability == Availability::Maintenance
}
