//! Which hosts dial an Exposure's relay.
//!
//! Usually one does. While it cannot register, others join it one by one, and the first to register
//! stays alone. So a relay that no host can reach changes nothing once all have joined.

use std::time::Duration;

use nodeboot_api::{ConditionType, Exposure, Feature, NodeHost, SubscriberState, SubscriberStatus};

use super::{Replica, ResolvedExposure, own_route};
use crate::builder::PlanBuilder;

/// Outlasts a relay's restart. It also staggers the hosts' tries: two that register at once evict
/// each other.
const NEXT_HOST_AFTER: Duration = Duration::from_secs(20);

pub(super) fn choose<'r, 'a>(
    builder: &mut PlanBuilder,
    resolved: &ResolvedExposure,
    replicas: &'r [Replica<'a>],
) -> Vec<&'r Replica<'a>> {
    let exposure = resolved.exposure;
    let route = |replica: &Replica<'a>| {
        own_route(replica.host, exposure)
            .filter(|route| route.door.iter().all(|one| !one.peers_only))
    };
    let (mut dialling, idle): (Vec<_>, Vec<_>) =
        candidates(exposure, replicas).into_iter().partition(|one| {
            let route_config = route(one).and_then(|route| route.door.as_ref());
            route_config.is_some_and(|route_config| {
                route_config.relay == resolved.wanted.route_config.relay
            })
        });
    if dialling.is_empty() {
        return idle.into_iter().min_by_key(|one| route(one).is_none()).into_iter().collect();
    }
    // A relay keeps the latest registration.
    let registered = dialling.iter().filter_map(|one| {
        let status = subscriber(one.host, exposure)?;
        let since = status.registered_at.as_ref().map(|time| time.0);
        (status.state == SubscriberState::Registered).then_some((since, *one))
    });
    if let Some((_, winner)) = registered.max_by_key(|(since, _)| *since) {
        return vec![winner];
    }
    let all_failed = dialling.iter().all(|one| {
        let state = subscriber(one.host, exposure).map(|status| status.state);
        matches!(state, Some(SubscriberState::Waiting | SubscriberState::Reconnecting))
    });
    let unregistered = (exposure.status.as_ref())
        .and_then(|status| status.conditions.get(ConditionType::IngressRegistered))
        .filter(|condition| condition.status != "True");
    if let (true, Some(next), Some(condition)) = (all_failed, idle.first(), unregistered) {
        let wait = NEXT_HOST_AFTER * dialling.len() as u32;
        match condition.last_transition_time.0.checked_add(wait) {
            Ok(due) if due > builder.now => builder.wake_at(due),
            _ => dialling.push(*next),
        }
    }
    dialling
}

/// One replica of each host that could serve as well as any, in order of ordinal.
fn candidates<'r, 'a>(exposure: &Exposure, replicas: &'r [Replica<'a>]) -> Vec<&'r Replica<'a>> {
    let score = |Replica { instance, host, withheld }: &Replica| {
        let holds = |kind| instance.status.as_ref().is_some_and(|now| now.conditions.holds(kind));
        let is_published_unready =
            exposure.spec.publish_not_ready_addresses && host.has(Feature::NotReadyAddresses);
        (
            host.has(Feature::Doors),
            !host.is_silent(),
            withheld.is_none(),
            holds(ConditionType::Serving),
            holds(ConditionType::Ready),
            is_published_unready && holds(ConditionType::Running),
        )
    };
    let (best, mut seen) = (replicas.iter().map(score).max(), std::collections::BTreeSet::new());
    let equals = replicas.iter().filter(|one| Some(score(one)) == best);
    equals.filter(|one| seen.insert(&one.instance.spec.host)).collect()
}

fn subscriber<'a>(host: &'a NodeHost, exposure: &Exposure) -> Option<&'a SubscriberStatus> {
    let mut routes = host.status.as_ref()?.routes.iter();
    routes.find(|one| Some(&one.exposure) == exposure.metadata.name.as_ref())?.subscriber.as_ref()
}
