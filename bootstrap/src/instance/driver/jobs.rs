//! The instance's jobs, each in a process of its own.

use nodeboot_api::{Attachment, BackupRef, Cause, Reason};
use nodeboot_backup::Destination;
use nodeboot_machine::MigrationSockets;
use nodeboot_worker::{Job, JobStatus, Jobs, Record};

use super::HostDriver;
use crate::{
    cause::cause_of,
    instance::Wake,
    job::{self, BackupTask, JobProcess, Marker, RepositoryAccess, SendTask, Task},
};

impl HostDriver {
    fn task(&self, job: &Job, record: &Record) -> Result<Task, Cause> {
        let (host, identity) = (&*self.host, &self.identity);
        Ok(match job {
            Job::Backup { operation, target, volumes, is_live } => {
                host.volumes.check(identity, volumes)?;
                let with_path = |volume: &Attachment| {
                    Ok((volume.name.clone(), host.volumes.path(identity, volume)?))
                };
                let volumes = volumes.iter().map(with_path).collect::<Result<Vec<_>, Cause>>()?;
                if volumes.is_empty() {
                    return Err(Cause::new(Reason::Invalid, "its VM has no volume yet"));
                }
                let repository = RepositoryAccess::of(host, identity, target)?;
                Task::Backup(BackupTask {
                    repository,
                    operation: operation.clone(),
                    keep: target.keep,
                    volumes,
                    is_live: *is_live,
                })
            }
            Job::Send { .. } => Task::Send(SendTask::of(host, identity, record)?.into()),
            Job::Restore { target, volumes, .. } => {
                let destination = |(volume, from): &(Attachment, BackupRef)| {
                    let path = host.volumes.restored_path(identity, volume)?;
                    Ok(Destination {
                        volume: volume.name.clone(),
                        from: from.clone(),
                        size: volume.size,
                        path,
                    })
                };
                let destinations = volumes.iter().map(destination).collect::<Result<_, Cause>>()?;
                Task::Restore(RepositoryAccess::of(host, identity, target)?, destinations)
            }
        })
    }
}

impl Jobs for HostDriver {
    fn start_job(&mut self, job: &Job, record: &Record) -> Result<(), Cause> {
        let inbox = self.inbox.clone();
        self.job = Some(match self.task(job, record) {
            Ok(task) => JobProcess::start(&self.host, &self.identity, task, move || {
                inbox.send(Wake::Changed)
            })?,
            // Trying again would not help.
            Err(cause) => {
                inbox.send(Wake::Changed);
                JobProcess::refused(cause)
            }
        });
        Ok(())
    }

    fn job_status(&self) -> JobStatus {
        self.job.as_ref().map_or(JobStatus::Killed, JobProcess::status)
    }

    fn stop_job(&mut self) {
        self.job = None;
    }

    fn clean_up_jobs(&mut self) -> Result<(), Cause> {
        let _alone = job::lock_instance(&self.dir)?;
        self.host
            .volumes
            .restored(&self.identity)
            .try_for_each(|(_, path)| std::fs::remove_file(path))?;
        self.host.hypervisor.end_export(&self.identity, &self.dir.vm()).map_err(cause_of)
    }

    fn settle_move(&mut self, id: &str) -> Result<bool, Cause> {
        let _alone = job::lock_instance(&self.dir)?;
        MigrationSockets::remove(&self.identity);
        let is_sent = Marker::of(&self.dir, id).is_sent()?;
        if !is_sent {
            self.host.hypervisor.abandon_migration(&self.identity).map_err(cause_of)?;
        }
        Ok(is_sent)
    }
}
