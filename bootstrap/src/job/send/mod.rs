//! Sends a VM to another host, live or cold. Nothing here changes or deletes its files.

mod control;
mod gate;
mod live;
mod marker;

use std::{
    fs, io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use marker::Marker;
use nodeboot_api::{Cause, Move, MoveMode, Reason, Sealed};
use nodeboot_machine::{FolderFile, Identity, MachinePaths, MigrationSockets, Power, tpm_state};
use nodeboot_trust::{HostKey, SigningKey};
use nodeboot_worker::{JobStatus, MoveState, Offer, Record};
use serde::{Deserialize, Serialize};

use self::{
    control::{Control, when_ready},
    live::Migration,
};
use super::context::JobContext;
use crate::{
    cause::cause_of,
    context::HostContext,
    options::MoveSettings,
    sharing::{MoveAnswer, MoveRequest, MovedFile},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct SendTask {
    order: Move,
    offer: Offer,
    volumes: Vec<PathBuf>,
    is_cold: bool,
    host_key: String,
    qemu_group: Option<u32>,
    settings: MoveSettings,
}

fn failed(why: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::MoveFailed, why)
}

impl SendTask {
    pub fn of(host: &HostContext, identity: &Identity, record: &Record) -> Result<Self, Cause> {
        let order = record.owner().and_then(|instance| instance.spec.outgoing_move());
        let (order, mut built) = order
            .cloned()
            .zip(record.built.clone())
            .ok_or_else(|| failed("it has no VM, or nowhere to go"))?;
        let sealed = &mut built.vm.sealed;
        let plain = host.identity.key.open(&sealed.ciphertext).map_err(failed)?;
        sealed.ciphertext = nodeboot_trust::seal(&order.recipient, &plain).map_err(failed)?;
        sealed.recipient = Sealed::recipient_of(&order.recipient);
        let volumes = &built.vm.shape.volumes;
        host.volumes.check(identity, volumes)?;
        let is_off = record.move_state() == Some(MoveState::Sending { is_cold: true });
        Ok(Self {
            is_cold: is_off || order.mode == MoveMode::Cold,
            volumes: volumes
                .iter()
                .map(|volume| host.volumes.path(identity, volume))
                .collect::<Result<_, _>>()?,
            order,
            offer: Offer {
                built,
                stopped: record.stopped,
                last_backup: record.last_backup.clone(),
            },
            host_key: host.identity.key.expose(),
            qemu_group: host.hypervisor.platform().map_err(cause_of)?.qemu_group,
            settings: host.settings.moves.clone(),
        })
    }

    pub(super) fn run(self, job: &Arc<JobContext>) -> Result<JobStatus, Cause> {
        let _slot = job.take_slot("move", self.settings.concurrent_moves)?;
        if job
            .hypervisor
            .power(&job.identity)
            .map_err(cause_of)?
            .is_some_and(|power| matches!(power, Power::Paused | Power::Stalled))
        {
            return Err(failed("it is paused\nhint: see its status"));
        }
        let key =
            self.host_key.parse::<HostKey>().map_err(failed)?.signing_key().map_err(failed)?;
        let marker = Marker::of(&job.dir(), &self.order.id);
        marker.open()?;
        job.say(format!("offering it to {}", self.order.to.host));
        let mut control = Control::dial(job, &key, &self.order)?;
        control.ask(&MoveRequest::Offer(self.offer.clone().into()))?;
        let built = &self.offer.built;
        control.send_files(&in_folder(
            job,
            job.dir().vm().read_only_files(built.base_format, built.vm.containers.len()),
        ))?;
        match self.is_cold {
            true => self.send_cold(job, &mut control, &marker)?,
            false => self.send_live(job, &mut control, &key, marker)?,
        }
        Ok(JobStatus::Done { message: String::new(), backup: None })
    }

    fn send_cold(
        &self,
        job: &JobContext,
        control: &mut Control,
        marker: &Marker,
    ) -> Result<(), Cause> {
        let is_off = || {
            let is_off =
                job.hypervisor.power(&job.identity)?.is_none_or(|power| power == Power::Off);
            Ok(is_off && !job.hypervisor.is_saved(&job.identity)?)
        };
        job.await_shutdown();
        while !is_off().map_err(cause_of)? {
            control.ask(&MoveRequest::Ping)?;
            std::thread::sleep(LOOK_EVERY);
        }
        job.say(format!("sending its disks to {}", self.order.to.host));
        let volumes = self
            .volumes
            .iter()
            .enumerate()
            .map(|(index, path)| (MovedFile::Volume(index), path.clone()));
        let files = [
            logs_and_firmware_state(job)?,
            in_folder(job, vec![FolderFile::Root]),
            volumes.collect(),
        ]
        .concat();
        // virtlogd may write a guest's last lines after libvirt says that it is off.
        let times = || {
            files
                .iter()
                .filter(|(file, _)| !matches!(file, MovedFile::InFolder(FolderFile::Log(..))))
                .map(|(_, path)| fs::metadata(path)?.modified())
                .collect::<io::Result<Vec<SystemTime>>>()
        };
        let before = times()?;
        control.send_files(&files)?;
        control.ask(&MoveRequest::Finish)?;
        // As when somebody starts the VM with virsh.
        if times()? != before || !is_off().map_err(cause_of)? {
            return Err(failed("its disks were written to meanwhile"));
        }
        Ok(marker.commit()?)
    }

    fn send_live(
        &self,
        job: &Arc<JobContext>,
        control: &mut Control,
        key: &SigningKey,
        marker: Marker,
    ) -> Result<(), Cause> {
        if !self.settings.live_moves {
            return Err(Cause::new(
                Reason::NotLiveMovable,
                "its host's daemon has --live-moves=false",
            ));
        }
        control.send_files(&logs_and_firmware_state(job)?)?;
        for (index, path) in self.volumes.iter().enumerate() {
            control.ask(&MoveRequest::Create {
                file: MovedFile::Volume(index),
                length: fs::metadata(path)?.len(),
                sha256: None,
            })?;
        }
        let (to, secret) = when_ready(job, "a place for it on its networks", || {
            Ok(match control.ask(&MoveRequest::Listen)? {
                MoveAnswer::Listening { paths, secret } => Some((paths, secret)),
                _ => None,
            })
        })?;
        let Self { order, qemu_group, settings, .. } = self;
        let sockets = MigrationSockets::create(&job.identity, secret, *qemu_group, false)
            .map_err(cause_of)?;
        let from = MachinePaths { folder: job.dir().vm().0, volumes: self.volumes.clone() };
        Migration {
            job,
            key,
            order,
            sockets,
            qemu_group: *qemu_group,
            timeout: settings.live_move_timeout,
        }
        .run(control, marker, [from, to])
    }
}

fn in_folder(job: &JobContext, files: Vec<FolderFile>) -> Vec<(MovedFile, PathBuf)> {
    let folder = job.dir().vm();
    files.into_iter().map(|file| (MovedFile::InFolder(file), folder.path_of(file))).collect()
}

fn logs_and_firmware_state(job: &JobContext) -> Result<Vec<(MovedFile, PathBuf)>, Cause> {
    let folder = job.dir().vm();
    let nvram = job.hypervisor.nvram(&job.identity, &folder).map_err(cause_of)?;
    let mut files = in_folder(job, folder.log_files());
    files.extend(nvram.map(|path| (MovedFile::InFolder(FolderFile::Nvram), path)));
    let tpm = tpm_state(&job.identity);
    files.extend(tpm.try_exists()?.then_some((MovedFile::InFolder(FolderFile::Tpm), tpm)));
    Ok(files)
}
