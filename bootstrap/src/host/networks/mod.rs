//! Keeps the NodeNetworks that this host's VMs are on, and tells their workers.

mod netlink;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use nodeboot_api::{Cause, NetworkId, NodeNetworkStatus};
use nodeboot_network::{Layout, Networks, View, Views, VmLeases, network_of, update_views};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use self::{netlink::Changes, stored::StoredViews};
use super::Host;
use crate::{
    instance::Wake,
    status_store::{Authority, HostState, Ports},
};

/// For a change to a forwarding entry, which has no event worth listening to.
const VERIFY_EVERY: Duration = Duration::from_secs(60);
/// Events come in bursts, and a VM that is starting has the processor first.
const VERIFY_AFTER_EVENT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// The status of each network that an authority has for this host, or why it cannot be had.
pub type NetworkStatuses = BTreeMap<NetworkId, Result<NodeNetworkStatus, Cause>>;

#[derive(Clone, Default, PartialEq)]
struct Inputs {
    told: BTreeMap<Authority, NetworkStatuses>,
    vms: Vec<VmLeases>,
}

struct Reconciler {
    host: Arc<Host>,
    networks: Networks,
    stored: StoredViews,
    /// What has been logged of each network.
    faults: BTreeMap<NetworkId, Cause>,
}

/// To be called once every worker has reported, or a VM's network would be taken for unused.
pub fn start(host: &Arc<Host>) -> anyhow::Result<()> {
    let (identity, data_dir) = (&host.context.identity, &host.context.data_dir);
    let networks = Networks::new(&identity.site, identity.address, data_dir.join("networks"));
    let stored = StoredViews::read(data_dir)?;
    tokio::spawn(run(Reconciler { host: host.clone(), networks, stored, faults: BTreeMap::new() }));
    Ok(())
}

async fn run(mut reconciler: Reconciler) {
    let host = reconciler.host.clone();
    let (mut told, mut reports) = (host.networks.subscribe(), host.context.store.subscribe());
    let (mut last, mut events) = (Inputs::default(), Changes::default());
    let (mut verify_at, mut is_failing) = (Some(Instant::now()), false);
    loop {
        let inputs = Inputs {
            told: told.borrow_and_update().clone(),
            vms: vms(&reports.borrow_and_update()),
        };
        let verify = verify_at.is_some_and(|due| due <= Instant::now());
        if verify || inputs != last {
            let pass =
                spawn_blocking(move || (reconciler.pass(&inputs, verify), reconciler, inputs));
            let Ok(done) = pass.await else { return };
            (is_failing, reconciler, last) = done;
            // A host with no NodeNetwork runs none of the programs, and need not have them.
            let is_in_use = !reconciler.stored.is_absent();
            events.listen(is_in_use);
            let next = Instant::now() + if is_failing { RETRY } else { VERIFY_EVERY };
            let earlier = verify_at.filter(|_| !verify);
            verify_at = is_in_use.then(|| earlier.map_or(next, |due| due.min(next)));
        }
        tokio::select! {
            _ = told.changed() => {}
            _ = reports.changed() => {}
            () = sleep_until(verify_at.unwrap_or_else(Instant::now)), if verify_at.is_some() => {}
            // A try that fails makes events of its own.
            () = events.next(), if !is_failing => {
                verify_at = verify_at.min(Some(Instant::now() + VERIFY_AFTER_EVENT));
            }
        }
    }
}

fn vms(now: &HostState) -> Vec<VmLeases> {
    let on_a_network = now.reports.iter().filter(|(_, report)| {
        report.leases.as_ref().is_none_or(|leases| !leases.is_empty())
            || !report.asked_leases.is_empty()
    });
    let each = on_a_network.map(|(identity, report)| VmLeases {
        identity: identity.clone(),
        built: report.leases.clone(),
        asked: report.asked_leases.clone(),
    });
    each.collect()
}

impl Reconciler {
    /// Says whether anything failed.
    fn pass(&mut self, Inputs { told, vms }: &Inputs, verify: bool) -> bool {
        let context = &self.host.context;
        let (mut current, mut unavailable) = (Views::new(), BTreeMap::new());
        for (id, status) in told.values().flatten() {
            let id = id.clone();
            match status.clone() {
                Ok(NodeNetworkStatus { segment: Some(segment), hosts, leases, .. }) => {
                    current.insert(
                        id,
                        View { host: context.identity.name.clone(), segment, hosts, leases },
                    );
                }
                Ok(_) => {}
                Err(cause) => _ = unavailable.insert(id, cause),
            }
        }
        let mut views = self.stored.views().clone();
        update_views(&mut views, current, vms);
        let mut done = self.stored.write(&views);

        let mut layout = Layout::of(&views, vms);
        let faults = self.networks.apply(&layout, &context.hypervisor, verify);
        let mut ports = std::mem::take(&mut layout.ports);
        for vm in vms {
            for lease in vm.built.iter().flatten().chain(&vm.asked) {
                let (id, key) =
                    (network_of(&vm.identity, lease), (vm.identity.clone(), lease.clone()));
                let fault =
                    faults.get(&id).or(unavailable.get(&id).filter(|_| !ports.contains_key(&key)));
                ports.extend(fault.map(|cause| (key, Err(cause.clone()))));
            }
        }
        self.post(ports, std::mem::take(&mut layout.released));

        if !self.stored.is_absent() {
            done = done.and(self.networks.sweep(&layout, &context.hypervisor));
            done = done.and_then(|()| self.stored.remove_if_empty());
        }
        let new = faults.iter().filter(|(id, cause)| self.faults.get(id) != Some(cause));
        new.for_each(|(_, cause)| tracing::warn!("{}", cause.message));
        self.faults = faults;
        done.inspect_err(|error| tracing::warn!("NodeNetworks: {error:#}")).is_err()
            || !self.faults.is_empty()
    }

    fn post(&self, ports: Ports, released: BTreeMap<String, Vec<String>>) {
        let mut concerned = BTreeSet::new();
        self.host.context.store.change(|now| {
            let keys = now.ports.keys().chain(ports.keys());
            let changed = keys.filter(|key| now.ports.get(key) != ports.get(key));
            concerned.extend(changed.map(|(identity, _)| identity.clone()));
            let differs = !concerned.is_empty() || now.released_leases != released;
            (now.ports, now.released_leases) = (ports, released);
            differs
        });
        self.host.tell(|identity| concerned.contains(identity), || Wake::Changed);
    }
}
