//! Whether the host may be rebooted, or retired.

use nodeboot_api::{Availability, Cause, Key, Reason};

use crate::{
    context::HostContext,
    status_store::{Authority, HostState},
};

const MOST_NAMED: usize = 10;

fn names(keys: impl Iterator<Item = Key>) -> String {
    Vec::from_iter(keys.take(MOST_NAMED).map(|key| key.to_string())).join(", ")
}

/// Absent while it is in service.
pub fn safety(
    host: &HostContext,
    availability: Availability,
    now: &HostState,
) -> Option<(bool, Cause)> {
    let (done, under_way) = match availability {
        Availability::Active | Availability::Cordoned => return None,
        Availability::Other(value) => {
            let message = format!("its daemon does not know the availability {value:?}");
            return Some((false, Cause::new(Reason::Unsupported, message)));
        }
        Availability::Maintenance => (Reason::Maintenance, Reason::Maintenance),
        Availability::Drained => (Reason::Drained, Reason::Draining),
    };
    let is_drained = done == Reason::Drained;
    let is_the_clusters = |site: &str| host.authority(site) == Authority::Cluster;
    let (mut theirs, mut others) = (Vec::new(), 0);
    for (identity, report) in &now.reports {
        // A drain waits for a stopped VM's data too.
        let must_leave = report.is_live || is_drained && !report.attached.is_empty();
        match report.orphan.is_none() && is_the_clusters(&identity.site) {
            true => {
                theirs.extend(must_leave.then(|| Key::new(&identity.namespace, &identity.name)))
            }
            false => others += usize::from(report.is_live),
        }
    }
    if !theirs.is_empty() {
        let message = format!(
            "{} instances {}: {}",
            theirs.len(),
            if is_drained { "are still here" } else { "still run" },
            names(theirs.into_iter())
        );
        return Some((false, Cause::new(under_way, message)));
    }
    let mut message = match others {
        0 => "no VM runs".into(),
        count => format!("only {count} standalone or orphaned VMs run"),
    };
    let volumes =
        now.volumes.iter().filter(|volume| is_drained && is_the_clusters(&volume.id.site));
    let left = names(volumes.map(|volume| volume.id.key()));
    if !left.is_empty() {
        message += &format!("; these volumes have no VM to move with, and stay here: {left}");
    }
    Some((true, Cause::new(done, message)))
}
