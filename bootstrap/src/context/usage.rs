//! What the host's VMs use. Libvirt is asked only when somebody wants to know.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use nodeboot_access::Usage;
use nodeboot_api::Key;
use nodeboot_machine::{Error, Identity};

use super::HostContext;

/// However many ask, libvirt is asked at most this often. `top` waits longer between its samples.
const KEPT_FOR: Duration = Duration::from_millis(500);

type Sample = Arc<[(Identity, Usage)]>;

#[derive(Default)]
pub struct UsageCache(Mutex<Option<(Instant, Sample)>>);

impl HostContext {
    /// Of the VMs that run. Blocks.
    pub fn usage(&self) -> Result<Sample, Error> {
        let mut last = nodeboot_proxy::lock(&self.usage.0);
        if let Some((_, sample)) = last.as_ref().filter(|(time, _)| time.elapsed() < KEPT_FOR) {
            return Ok(sample.clone());
        }
        let (all, time) =
            (self.hypervisor.statistics()?, jiff::Timestamp::now().as_duration().as_secs_f64());
        let usage = |identity: &Identity| {
            let its = all.get(&identity.domain())?;
            let usage = Usage {
                instance: Key::new(&identity.namespace, &identity.name),
                time,
                cpu_seconds: its.total("cpu", "time").map(|nanoseconds| nanoseconds / 1e9),
                memory_bytes: its.total("balloon", "rss").map(|kibibytes| kibibytes * 1024.0),
                disk_bytes: its.total("block", "physical"),
                read_bytes: its.total("block", "rd.bytes"),
                written_bytes: its.total("block", "wr.bytes"),
                received_bytes: its.total("net", "rx.bytes"),
                sent_bytes: its.total("net", "tx.bytes"),
            };
            Some((identity.clone(), usage))
        };
        let sample: Sample = self.store.read(|now| now.reports.keys().filter_map(usage).collect());
        *last = Some((Instant::now(), sample.clone()));
        Ok(sample)
    }
}
