//! What can be seen of a guest from outside: its init's result, its addresses and its services.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodeboot_api::{Cause, InitStatus, Phase, Reason};
use nodeboot_machine::{GuestReport, Interface, Link, Log};

use super::{
    Mask, containers,
    machine::interfaces,
    probe::{Prober, Targets},
    record::StoredVm,
    step::DesiredState,
    worker::Worker,
};
use crate::{excerpt::last_lines, fetch::open_payload};

/// A guest whose cloud-init has been turned off reports no more. After this long, its services
/// speak for it.
const REPORT_EXPECTED_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Guest {
    pub up_since: Option<Instant>,
    /// It has said that its init began.
    pub started: bool,
    pub timed_out: Option<Cause>,
    /// Its init is done, and it has not reported on this boot.
    pub booting: Option<(Phase, Cause)>,
    /// What keeps its containers from being up.
    pub containers: Option<(Phase, Cause)>,
    pub addresses: Vec<IpAddr>,
    pub prober: Prober,
}

impl Worker {
    pub(super) fn mask(&self) -> Result<Mask, Cause> {
        let payload = self.record.built.as_ref().map(|built| {
            open_payload(&self.host, &self.record.identity.namespace, &built.vm.sealed)
        });
        Ok(payload.transpose()?.map(|payload| Mask::of(&payload)).unwrap_or_default())
    }

    /// Output that cannot be masked is not shown.
    fn shown(&self, output: &[u8]) -> String {
        self.mask().map(|mask| mask.apply(output)).unwrap_or_default()
    }

    pub(super) fn look_at_guest(&mut self, is_up: bool) {
        if self.record.built.is_none() || self.desired() == DesiredState::Orphaned {
            return;
        }
        let folder = self.dir.vm();
        if is_up {
            // Before the read, so that nothing is written unheard in between.
            self.host.reports.tell_once(&folder.log(Log::Report), &self.inbox);
        }
        let report = GuestReport::read(&folder);
        self.guest.started |= report.started;
        if let Some(result) = report.result.as_ref().filter(|_| self.awaits_init()) {
            let result =
                InitStatus { exit_code: result.exit_code, log_tail: self.shown(&result.output) };
            self.record.built.iter_mut().for_each(|built| built.result = Some(result.clone()));
        }
        self.watch_the_clock();
        if !is_up {
            // A saved guest carries on where it was, and does not report again.
            return self.forget_this_boot(!report.is_booting && !self.is_saved);
        }
        let up_for = self.guest.up_since.get_or_insert_with(Instant::now).elapsed();
        let Some(built) = &self.record.built else { return };
        let links = interfaces(&self.record.identity, &built.vm);
        let found = links.iter().filter_map(|link| self.address_of(link, built, &report));
        self.guest.addresses = found.collect();
        self.guest.containers =
            containers::obstacle(&built.vm, &report).map(|(phase, mut cause)| {
                if phase == Phase::Failed {
                    cause.message += &format!("; {}", self.ending(Log::Init));
                }
                (phase, cause)
            });
        // Libvirt has no event for a new lease.
        if self.guest.addresses.len() < links.len() {
            self.wake_in((up_for / 8).max(Duration::from_secs(1)));
        }
        self.probe_services();
        self.guest.booting = if report.is_booting { self.wait_for_boot(up_for) } else { None };
    }

    /// With `expect_a_report`, the guest is not Ready again until it has reported.
    pub(super) fn forget_this_boot(&mut self, expect_a_report: bool) {
        let Guest { started, timed_out, .. } = std::mem::take(&mut self.guest);
        self.guest = Guest { started, timed_out, ..Guest::default() };
        let has_reported = started || self.record.built.iter().any(|built| built.result.is_some());
        if expect_a_report && has_reported {
            self.set_booting(true);
        }
    }

    fn set_booting(&self, is_booting: bool) {
        if let Err(error) = GuestReport::set_booting(&self.dir.vm(), is_booting) {
            self.log(&format_args!("cannot note its boot: {error}"));
        }
    }

    fn wait_for_boot(&mut self, up_for: Duration) -> Option<(Phase, Cause)> {
        let spec = &self.record.owner()?.spec;
        let serves = !spec.ports.is_empty()
            && spec.ports.iter().all(|port| self.guest.prober.fault(*port).is_none());
        let timeout = spec.init_timeout;
        if serves && up_for >= REPORT_EXPECTED_WITHIN {
            self.set_booting(false);
            return None;
        }
        for deadline in [REPORT_EXPECTED_WITHIN, timeout.0] {
            deadline.checked_sub(up_for).inspect(|left| self.wake_in(*left));
        }
        if up_for < timeout.0 {
            return Some((Phase::Starting, Cause::new(Reason::Starting, "booting")));
        }
        // The console goes on, and each change of the message would be a write.
        let earlier = self.guest.booting.take().filter(|(phase, _)| *phase == Phase::Failed);
        earlier.or_else(|| {
            let end = self.ending(Log::Console);
            let message =
                format!("the guest has not reported within {timeout} of booting again; {end}");
            Some((Phase::Failed, Cause::new(Reason::InitTimeout, message)))
        })
    }

    fn awaits_init(&self) -> bool {
        self.record.built.as_ref().is_some_and(StoredVm::awaits_init)
    }

    fn watch_the_clock(&mut self) {
        let timeout = self
            .record
            .owner()
            .map(|instance| instance.spec.init_timeout)
            .filter(|_| self.awaits_init());
        let built = self.record.built.as_mut().filter(|built| built.meant_to_run);
        let Some((timeout, built)) = timeout.zip(built) else { return self.guest.timed_out = None };
        let waited = Timestamp::now()
            .duration_since(*built.waiting_since.get_or_insert_with(Timestamp::now));
        if let Some(left) = timeout.0.checked_sub(waited.try_into().unwrap_or_default()) {
            self.guest.timed_out = None;
            return self.wake_in(left);
        }
        if self.guest.timed_out.is_some() {
            return;
        }
        let (what, log, hint) = match self.guest.started {
            true => (
                "its init has not finished",
                Log::Init,
                "raise spec.initTimeout if it needs longer",
            ),
            false => (
                "the guest has not reported",
                Log::Console,
                "the image must boot with this firmware, and have cloud-init with NoCloud, or Ignition",
            ),
        };
        let end = self.ending(log);
        self.guest.timed_out = Some(Cause::new(
            Reason::InitTimeout,
            format!("{what} within {timeout}; {end}\nhint: {hint}"),
        ));
    }

    fn ending(&self, log: Log) -> String {
        // The first line may be cut, and with it a secret that would then not be masked.
        const READ: u64 = 4096;
        let tail = self.dir.vm().log_tail(log, READ);
        let text = self.shown(&tail);
        let whole = text.lines().skip(usize::from(tail.len() as u64 == READ));
        let name = if log == Log::Init { "output" } else { "console" };
        match last_lines(whole) {
            end if end.is_empty() => format!("its {name} is empty"),
            end => format!("its {name} ends:{end}"),
        }
    }

    fn address_of(
        &self,
        link: &Interface,
        built: &StoredVm,
        report: &GuestReport,
    ) -> Option<IpAddr> {
        if let Some(fixed) = link.address {
            return Some(fixed.addr());
        }
        // A guest's word is taken only on a bridge, which its namespace needs privilege for.
        if let (Link::Bridge(_), Some(said)) = (&link.link, report.addresses.get(&link.mac_text()))
        {
            return Some(*said);
        }
        let hypervisor = &self.host.hypervisor;
        // A VM whose network has been removed must still be looked after.
        let leases = hypervisor.leases(link).unwrap_or_default();
        if leases.is_empty() {
            // The VM may have gone down since it was looked at.
            return hypervisor.neighbour(&self.record.identity, link).unwrap_or_default();
        }
        // A guest that has its address from a lease of the same second confirms it.
        let is_its_own = |lease: &&nodeboot_machine::Lease| {
            lease.expires > built.stale_leases
                || lease.expires == 0
                || report.addresses.get(&link.mac_text()) == Some(&lease.address)
        };
        let newest = leases
            .iter()
            .filter(is_its_own)
            .max_by_key(|lease| (lease.address.is_ipv4(), lease.expires));
        newest.map(|lease| lease.address)
    }

    fn probe_services(&mut self) {
        let init_is_done = self.record.built.as_ref().is_some_and(StoredVm::init_is_done);
        let instance = self.record.owner().filter(|_| self.stopping_since.is_none());
        let targets =
            instance.map(|one| Targets::of(&one.spec, &self.guest.addresses, init_is_done));
        self.guest.prober.follow(targets.unwrap_or_default(), &self.inbox);
    }
}
