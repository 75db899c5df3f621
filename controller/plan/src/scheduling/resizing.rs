//! Reserves room for a VM whose shape changes.

use nodeboot_api::{Cause, Key, Reason, Shape};

use super::{Scheduler, load::Load};

impl Scheduler<'_> {
    /// Reserves resources for a VM to change shape where it is.
    pub fn resize(
        &mut self,
        host: &str,
        instance: &Key,
        from: &Shape,
        to: &Shape,
    ) -> Result<(), Cause> {
        if from == to {
            return Ok(());
        }
        self.within_quota(instance, to, |own| own.grow(host, instance, from, to))
    }

    fn grow(&mut self, host: &str, instance: &Key, from: &Shape, to: &Shape) -> Result<(), Cause> {
        self.load_bookings();
        let Some(candidate) = self.hosts.get_mut(host) else { return Ok(()) };
        let more = Load::of_vm(self.snapshot, instance, to).beyond(&Load::of_vm(
            self.snapshot,
            instance,
            from,
        ));
        if let Some((why, name)) = more.shortage(candidate.status, &candidate.booked) {
            let message = format!("it cannot grow on {host}, a host {why}{name}");
            return Err(Cause::new(Reason::Unschedulable, message));
        }
        candidate.booked += &more;
        Ok(())
    }

    /// Books a moving VM's new shape in place of its old one, which its new host may never have had room for.
    pub fn rebook(&mut self, host: &str, instance: &Key, from: &Shape, to: &Shape) -> bool {
        self.load_bookings();
        let Some(candidate) = self.hosts.get_mut(host) else { return false };
        let (old, new) =
            (Load::of_vm(self.snapshot, instance, from), Load::of_vm(self.snapshot, instance, to));
        let fits = new.shortage(candidate.status, &candidate.booked.clone().beyond(&old)).is_none();
        candidate.booked += &new.beyond(&old);
        fits
    }
}
