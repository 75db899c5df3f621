//! `shutdown-guests`, which runs when the host shuts down, after the daemon has stopped.
//!
//! It changes no record, so after the next boot the daemon starts the VMs that were running.

use std::time::{Duration, Instant};

use anyhow::ensure;
use nodeboot_machine::{Error, Found, Hypervisor, Identity, Power};
use nodeboot_worker::Record;

use crate::{context::InstanceDir, durable};

/// A guest that is still booting does not hear the first press of its power button.
const PRESS_EVERY: Duration = Duration::from_secs(2);
/// For an orphan, which has no spec to say.
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct ShutdownGuests {
    /// The libvirt URI
    #[arg(long, env = "NODEBOOT_CONNECT", value_name = "URI", default_value = "qemu:///system")]
    connect: String,
}

impl ShutdownGuests {
    pub fn run(self) -> anyhow::Result<()> {
        let hypervisor = Hypervisor::new(&self.connect, None);
        let mut guests: Vec<_> = hypervisor.domains()?.into_iter().map(Guest::from).collect();
        let (began, mut unclean) = (Instant::now(), 0);
        loop {
            guests.retain(|guest| {
                let Identity { namespace, name, .. } = &guest.identity;
                let problem = match guest.shut_down(&hypervisor, began.elapsed()) {
                    Ok(Progress::Off) => return false,
                    Ok(Progress::ShuttingDown) => return true,
                    // The guest may have gone down between two calls.
                    Err(_) if began.elapsed() < guest.stop_timeout => return true,
                    Ok(Progress::CutOff) => "cut off, as its stopTimeout has passed".into(),
                    Err(error) => error.to_string(),
                };
                eprintln!("{namespace}/{name}: {problem}");
                unclean += 1;
                false
            });
            if guests.is_empty() {
                ensure!(unclean == 0, "{unclean} of the VMs did not shut down cleanly");
                return Ok(());
            }
            std::thread::sleep(PRESS_EVERY);
        }
    }
}

struct Guest {
    identity: Identity,
    stop_timeout: Duration,
}

enum Progress {
    ShuttingDown,
    Off,
    CutOff,
}

impl From<Found> for Guest {
    fn from(Found { identity, folder }: Found) -> Self {
        let of_its_spec = || {
            let record: Record =
                durable::read(&InstanceDir(folder.parent()?.into()).record()).ok()??;
            Some(record.owner()?.spec.stop_timeout.0)
        };
        Self { identity, stop_timeout: of_its_spec().unwrap_or(DEFAULT_STOP_TIMEOUT) }
    }
}

impl Guest {
    /// Takes the next step, and does not wait for the guest, so that all shut down in parallel.
    fn shut_down(&self, hypervisor: &Hypervisor, waited: Duration) -> Result<Progress, Error> {
        match hypervisor.power(&self.identity)? {
            None | Some(Power::Off) => return Ok(Progress::Off),
            Some(_) if waited >= self.stop_timeout => {
                return hypervisor.cut_power(&self.identity).map(|()| Progress::CutOff);
            }
            Some(Power::Paused | Power::Stalled) => hypervisor.resume(&self.identity)?,
            Some(Power::On) => hypervisor.press_power_button(&self.identity)?,
        }
        Ok(Progress::ShuttingDown)
    }
}
