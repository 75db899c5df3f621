//! What every job works with.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use nodeboot_api::{Cause, Key};
use nodeboot_backup::Progress;
use nodeboot_machine::{Hypervisor, Identity};
use nodeboot_worker::JobStatus;

use crate::context::InstanceDir;

const TRY_EVERY: Duration = Duration::from_millis(200);

pub struct JobContext {
    pub data_dir: PathBuf,
    pub identity: Identity,
    pub hypervisor: Hypervisor,
    pub progress: Arc<Progress>,
    /// Absent while it waits for the VM to be off.
    pub doing: Mutex<Option<String>>,
}

impl JobContext {
    pub fn key(&self) -> Key {
        Key::new(&self.identity.namespace, &self.identity.name)
    }

    pub fn dir(&self) -> InstanceDir {
        InstanceDir::of(&self.data_dir, &self.identity)
    }

    pub fn say(&self, doing: impl Into<String>) {
        *self.doing.lock().unwrap_or_else(PoisonError::into_inner) = Some(doing.into());
    }

    /// Told at once, as the worker has to act on it.
    pub fn await_shutdown(&self) {
        *self.doing.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let _ = tell(&JobStatus::AwaitsShutdown);
    }

    pub fn status(&self) -> JobStatus {
        let (done, total) = self.progress.get();
        let percent = (done.min(total) * 100).checked_div(total).unwrap_or(0) as u8;
        let doing = self.doing.lock().unwrap_or_else(PoisonError::into_inner).clone();
        doing.map_or(JobStatus::AwaitsShutdown, |message| JobStatus::Running { percent, message })
    }

    /// Waits until fewer than `most` of the host's jobs hold a slot of this name, and takes one.
    pub fn take_slot(&self, name: &str, most: u8) -> Result<File, Cause> {
        let folder = self.data_dir.join("slots");
        fs::create_dir_all(&folder)?;
        loop {
            for number in 0..most {
                let path = folder.join(format!("{name}.{number}"));
                let slot = File::options().append(true).create(true).mode(0o600).open(path)?;
                if slot.try_lock().is_ok() {
                    return Ok(slot);
                }
            }
            self.say("waiting for its turn on the host");
            self.progress.check()?;
            std::thread::sleep(TRY_EVERY);
        }
    }
}

pub fn tell(status: &JobStatus) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(status)?)
}
