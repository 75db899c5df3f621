//! The instance's downloads, each on a thread of its own.

use std::time::Instant;

use nodeboot_api::{Cause, Digest, Sources, Vm};
use nodeboot_worker::{Download, Fetcher};

use super::HostDriver;
use crate::{
    fetch::Fetch,
    instance::{Wake, prepare::prepare},
};

impl Fetcher for HostDriver {
    fn fetch(&mut self, vms: &[&Vm], sources: Option<&Sources>) {
        self.fetches.retain(|(vm, _)| vms.contains(&vm));
        for vm in vms {
            if self.fetches.iter().all(|(of, _)| of != *vm) {
                self.fetches.push((Vm::clone(vm), Fetch::new()));
            }
        }
        let key = self.key();
        if self.sources.as_ref() != sources {
            self.sources = sources.cloned();
            // There are other hosts to ask, so no back-off is waited out.
            let waiting = self.fetches.iter_mut().flat_map(|(_, fetch)| &mut fetch.retry_at);
            waiting.for_each(|due| *due = Instant::now());
        }
        for (vm, fetch) in &mut self.fetches {
            if fetch.is_due(&key) {
                let (host, identity, inbox) =
                    (self.host.clone(), self.identity.clone(), self.inbox.clone());
                let (vm, sources) = (vm.clone(), sources.cloned());
                fetch.start(
                    self.host.authority(&identity.site),
                    move |progress| prepare(&host, &identity, &vm, sources.as_ref(), progress),
                    move || inbox.send(Wake::Changed),
                );
            }
        }
    }

    fn download(&self, vm: &Vm) -> Option<Download> {
        let (_, fetch) = self.fetches.iter().find(|(of, _)| of == vm)?;
        Some(Download {
            status: fetch.status(),
            has_failed: fetch.failure.is_some(),
            retry_at: fetch.retry_at,
        })
    }

    fn retry_failed(&mut self) {
        self.fetches.retain(|(_, fetch)| fetch.failure.is_none());
    }

    fn hold(&mut self, digests: Vec<Digest>) -> Result<(), Cause> {
        if self.held.as_ref() != Some(&digests) {
            self.host.images.cache.hold(&self.identity.domain(), &digests)?;
            self.held = Some(digests);
        }
        Ok(())
    }
}
