//! The daemon's health and metrics.

use nodeboot_access::Usage;
use nodeboot_machine::Identity;
use nodeboot_metrics::{Metric, Subject};

use crate::{host::Host, status_store::Authority};

impl Subject for Host {
    fn unreadiness(&self) -> Option<String> {
        let away = self.context.store.read(|now| Vec::from_iter(now.out_of_reach.clone()));
        (!away.is_empty()).then(|| format!("out of reach: {}", away.join(", ")))
    }

    fn metrics(&self) -> Vec<Metric> {
        let host = &self.context;
        let mut metrics = host.store.read(|now| {
            let declared = || now.reports.iter().filter(|(_, report)| report.orphan.is_none());
            let phases = declared().map(|(identity, report)| {
                let authority = format!("{:?}", host.authority(&identity.site)).to_lowercase();
                ([authority, format!("{:?}", report.status.phase)], 1.0)
            });
            let restarts = declared().map(|(identity, report)| {
                (
                    [identity.namespace.clone(), identity.name.clone()],
                    report.status.restart_count.into(),
                )
            });
            let last_backups = declared().filter_map(|(identity, report)| {
                let time = report.status.last_backup.as_ref()?.time.0;
                Some(([identity.namespace.clone(), identity.name.clone()], time.as_second() as f64))
            });
            let promised =
                now.reports.values().map(|report| report.resources.memory.0 as f64).sum();
            let capacity = host.status(Authority::Standalone, now).capacity.memory.0 as f64;
            let orphans = (now.reports.len() - declared().count()) as f64;
            vec![
                Metric::labelled(
                    "nodeboot_host_instances",
                    "Instances on this host.",
                    &["authority", "phase"],
                    phases,
                ),
                Metric::labelled(
                    "nodeboot_host_restarts_total",
                    "Times that a VM went down by itself.",
                    &["namespace", "name"],
                    restarts,
                ),
                Metric::labelled(
                    "nodeboot_host_last_backup_timestamp_seconds",
                    "When an instance was last backed up.",
                    &["namespace", "name"],
                    last_backups,
                ),
                Metric::single("nodeboot_host_orphans", "VMs that no object asks for.", orphans),
                Metric::single(
                    "nodeboot_host_memory_promised_bytes",
                    "Memory given to VMs.",
                    promised,
                ),
                Metric::single(
                    "nodeboot_host_memory_capacity_bytes",
                    "Memory that VMs may be given.",
                    capacity,
                ),
            ]
        });
        metrics.extend([
            Metric::single(
                "nodeboot_host_cache_bytes",
                "The image cache's size on disk.",
                host.images.cache.bytes_on_disk().0 as f64,
            ),
            Metric::single(
                "nodeboot_host_lent_bytes_total",
                "Sent to other hosts.",
                host.images.peer_server.bytes_sent() as f64,
            ),
        ]);
        // Where libvirt is away, /readyz says so.
        metrics.extend(of_vms(&host.usage().unwrap_or_default()));
        metrics
    }
}

fn of_vms(all: &[(Identity, Usage)]) -> [Metric; 7] {
    let metric = |name, help, figure: fn(&Usage) -> Option<f64>| {
        let samples = all.iter().filter_map(|(of, usage)| {
            Some(([of.namespace.clone(), of.name.clone()], figure(usage)?))
        });
        Metric::labelled(name, help, &["namespace", "name"], samples)
    };
    [
        metric("nodeboot_vm_cpu_seconds_total", "Processor time of its QEMU.", |one| {
            one.cpu_seconds
        }),
        metric("nodeboot_vm_memory_bytes", "What its QEMU has resident.", |one| one.memory_bytes),
        metric("nodeboot_vm_disk_bytes", "What its disks take of the host's.", |one| {
            one.disk_bytes
        }),
        metric("nodeboot_vm_disk_read_bytes_total", "Read from its disks.", |one| one.read_bytes),
        metric("nodeboot_vm_disk_written_bytes_total", "Written to its disks.", |one| {
            one.written_bytes
        }),
        metric("nodeboot_vm_network_receive_bytes_total", "Received by the guest.", |one| {
            one.received_bytes
        }),
        metric("nodeboot_vm_network_transmit_bytes_total", "Sent by the guest.", |one| {
            one.sent_bytes
        }),
    ]
}
