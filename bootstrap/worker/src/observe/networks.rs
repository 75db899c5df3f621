//! Holds a VM back until its host has made a place for it on each of its NodeNetworks.

use nodeboot_api::{Cause, Reason, Vm};

use crate::{Driver, state::State};

pub fn observe(state: &mut State, driver: &impl Driver) {
    let (record, observed) = (&state.record, &mut state.observed);
    observed.disconnected =
        record.built.as_ref().and_then(|built| obstacle(driver, &built.vm, None));

    // The lease must name this very instance, or the planner may already have given it to another.
    let uid = record.owner().and_then(|instance| instance.metadata.uid.as_deref());
    let downloads = [&mut observed.download, &mut observed.next_download];
    let mut obstacles = record.to_fetch().into_iter().zip(downloads).map(|(vm, download)| {
        let download = download.as_mut().filter(|download| download.status.ready)?;
        let cause = obstacle(driver, vm?, uid)?;
        download.status.ready = false;
        if cause.reason != Reason::Starting {
            (download.status.failure, download.has_failed) = (Some(cause.clone()), true);
        }
        Some(cause)
    });
    [observed.awaited_network, _] = [obstacles.next().flatten(), obstacles.next().flatten()];
}

/// The reason is `Starting` where it only has to wait.
fn obstacle(driver: &impl Driver, vm: &Vm, for_uid: Option<&str>) -> Option<Cause> {
    vm.leases().find_map(|lease| match driver.port(lease) {
        Some(Ok(uid)) if for_uid.is_none_or(|own| own == uid) => None,
        Some(Err(cause)) => Some(cause),
        _ => {
            Some(Cause::new(Reason::Starting, format!("waiting for NodeNetwork {}", lease.network)))
        }
    })
}
