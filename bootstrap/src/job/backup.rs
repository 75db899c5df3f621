//! Backs up the volumes of a VM, whether it runs or not.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use nodeboot_api::{Cause, Reason, Size};
use nodeboot_backup::{Origin, VolumeSource};
use nodeboot_machine::Volume;
use nodeboot_worker::JobStatus;
use serde::{Deserialize, Serialize};

use super::{
    RepositoryAccess,
    context::JobContext,
    nbd::{self, NbdClient},
};
use crate::cause::cause_of;

/// A guest's write fails if its old data cannot go to the scratch file, so the backup gives up first.
const LEAST_FREE: Size = Size::mib(256);
const CHECK_ROOM_EVERY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct BackupTask {
    pub repository: RepositoryAccess,
    pub operation: String,
    pub keep: Option<u32>,
    pub volumes: Vec<(String, PathBuf)>,
    pub is_live: bool,
}

impl BackupTask {
    pub(super) fn run(self, job: &JobContext) -> Result<JobStatus, Cause> {
        // For each namespace, so that one's slow repository holds up no other's.
        let _slot = job.take_slot(&format!("backup.{}", job.identity.namespace), 2)?;
        job.say("opening the repository");
        let repository = self.repository.open_or_create(&job.progress)?;
        let origin = Origin {
            site: job.identity.site.clone(),
            instance: job.key(),
            operation: self.operation.clone(),
        };
        let capture = || {
            job.say("uploading");
            if self.is_live { self.export(job) } else { Ok((self.open_files()?, true)) }
        };
        let backup = match self.is_live {
            true => while_there_is_room(job, || repository.back_up(&origin, capture))?,
            false => repository.back_up(&origin, capture)?,
        };

        let mut message = format!("made backup {}", backup.info.id);
        if !backup.is_clean {
            message += ", with file systems as a power cut would leave them, since no guest agent froze them";
        }
        job.say("removing old backups");
        if let Some(Err(cause)) = self.keep.map(|keep| repository.retain(&backup, keep)) {
            message += &format!("; old ones could not be removed: {}", cause.message);
        }
        Ok(JobStatus::Done { message, backup: Some(backup.info) })
    }

    fn export(&self, job: &JobContext) -> Result<(Vec<VolumeSource>, bool), Cause> {
        job.progress.check()?;
        let volumes =
            Vec::from_iter(self.volumes.iter().cloned().map(|(name, path)| Volume { name, path }));
        let export = job
            .hypervisor
            .begin_export(&job.identity, &job.dir().vm(), &volumes)
            .map_err(cause_of)?;
        let source = |(Volume { name, .. }, exported): (Volume, &String)| {
            let extents = nbd::extents_of_export(&export.socket, exported)?;
            let mut client = NbdClient::connect(&export.socket, exported)?;
            let size = client.size;
            Ok(VolumeSource {
                name,
                size,
                extents,
                read_at: Box::new(move |offset, buffer| client.read_at(offset, buffer)),
            })
        };
        let sources = volumes.into_iter().zip(&export.names).map(source).collect::<io::Result<_>>();
        Ok((
            sources
                .map_err(|error| Cause::from(error).about("cannot read its volumes from QEMU"))?,
            export.was_frozen,
        ))
    }

    fn open_files(&self) -> Result<Vec<VolumeSource>, Cause> {
        let source = |(name, path): &(String, PathBuf)| {
            open_file(name, path)
                .map_err(|error| Cause::from(error).about(format!("cannot read volume {name}")))
        };
        self.volumes.iter().map(source).collect()
    }
}

fn open_file(name: &str, path: &Path) -> io::Result<VolumeSource> {
    let file = File::open(path)?;
    let before = file.metadata()?;
    let (size, modified) = (before.len(), before.modified()?);
    let read_at = move |offset, buffer: &mut [u8]| {
        file.read_exact_at(buffer, offset)?;
        // As when somebody starts the VM with virsh.
        (file.metadata()?.modified()? == modified)
            .then_some(())
            .ok_or_else(|| io::Error::other("it was written to meanwhile"))
    };
    Ok(VolumeSource {
        name: name.into(),
        size,
        extents: nbd::extents_of_file(path)?,
        read_at: Box::new(read_at),
    })
}

/// Ends the export after `work`, or as soon as the disk under its scratch files is nearly full.
fn while_there_is_room<T>(
    job: &JobContext,
    work: impl FnOnce() -> Result<T, Cause>,
) -> Result<T, Cause> {
    let folder = job.dir().vm();
    let is_short = || {
        rustix::fs::statvfs(&folder.0)
            .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE.0)
    };
    let full = || {
        let hint = "hint: make room for as much as the guest overwrites during a backup";
        Cause::new(
            Reason::DiskFull,
            format!(
                "less than {LEAST_FREE} is free for scratch files in {}\n{hint}",
                folder.0.display()
            ),
        )
    };
    let end_export = || job.hypervisor.end_export(&job.identity, &folder);
    if is_short() {
        return Err(full());
    }
    let (working, has_ended) = mpsc::channel::<()>();
    let (result, ran_short) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let has_ended = { has_ended };
            while has_ended.recv_timeout(CHECK_ROOM_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                let is_short = is_short();
                // The upload may hang for a while yet.
                if (is_short || job.progress.check().is_err()) && job.progress.get().1 > 0 {
                    let _ = end_export();
                    return is_short;
                }
            }
            false
        });
        let result = work();
        drop(working);
        (result, watcher.join().unwrap_or_default())
    });
    // The daemon tries again if this fails.
    let _ = end_export();
    result.map_err(|cause| if ran_short { full() } else { cause })
}
