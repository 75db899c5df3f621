//! The job's own side: it reads its task, does it, and tells how far it is.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use nodeboot_api::Cause;
use nodeboot_backup::Destination;
use nodeboot_machine::{Hypervisor, Identity};
use nodeboot_worker::JobStatus;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::{interval, timeout},
};

use super::{
    BackupTask, RepositoryAccess, SendTask,
    context::{JobContext, tell},
    lock_instance,
};

/// Longer than a guest's agent has to freeze and then to thaw.
const TIME_TO_END: Duration = Duration::from_secs(70);

#[derive(Serialize, Deserialize)]
pub enum Task {
    Backup(BackupTask),
    Send(Box<SendTask>),
    Restore(RepositoryAccess, Vec<Destination>),
    /// Gives the namespace's backups, as JSON in its message.
    List(RepositoryAccess),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub daemon_pid: u32,
    pub data_dir: PathBuf,
    pub libvirt_uri: String,
    pub identity: Identity,
    pub report_every: Duration,
    pub task: Task,
}

/// `nodeboot job`
pub fn run() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(supervise());
    runtime.shutdown_background();
    outcome
}

async fn supervise() -> anyhow::Result<()> {
    // Caught, so that no guest stays frozen when systemd stops the service.
    let mut terminate = signal(SignalKind::terminate())?;
    let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), Vec::new());
    input.read_until(b'\n', &mut line).await?;
    // The parser's own message could quote a password.
    let Ok(Order { daemon_pid, data_dir, libvirt_uri, identity, report_every, task }) =
        serde_json::from_slice(&line)
    else {
        anyhow::bail!("only the daemon starts jobs")
    };
    let (hypervisor, progress, doing) =
        (Hypervisor::new(&libvirt_uri, None), <_>::default(), Some("starting".into()).into());
    let job = Arc::new(JobContext { data_dir, identity, hypervisor, progress, doing });
    let _alone = if matches!(task, Task::List(_)) { None } else { lock_instance(&job.dir())? };
    // If the daemon died before we took the lock, the next one may have assumed that this job had ended.
    anyhow::ensure!(std::os::unix::process::parent_id() == daemon_pid, "the daemon has ended");

    let own = job.clone();
    let (mut work, mut ticks) = (spawn_blocking(move || task.run(&own)), interval(report_every));
    ticks.tick().await;
    let mut told = None;
    loop {
        tokio::select! {
            done = &mut work => return Ok(tell(&done?.unwrap_or_else(JobStatus::Failed))?),
            _ = ticks.tick() => {
                if told.replace(job.status()) != told {
                    told.iter().for_each(|status| _ = tell(status));
                }
            }
            _ = input.read_u8() => break,
            _ = terminate.recv() => break,
        }
    }
    job.progress.cancel();
    let _ = timeout(TIME_TO_END, work).await;
    Ok(())
}

impl Task {
    fn run(self, job: &Arc<JobContext>) -> Result<JobStatus, Cause> {
        match self {
            Self::Backup(task) => task.run(job),
            Self::Send(task) => task.run(job),
            Self::Restore(access, destinations) => {
                let _slot = job.take_slot(&format!("restore.{}", job.identity.namespace), 2)?;
                job.say("downloading and verifying");
                let backup = access.open(&job.progress)?.restore(&job.key(), &destinations)?.pop();
                Ok(JobStatus::Done { message: String::new(), backup: backup.map(|one| one.info) })
            }
            Self::List(access) => {
                let backups = access.open(&job.progress)?.backups(&job.identity.namespace)?;
                let message = serde_json::to_string(&backups).map_err(io::Error::from)?;
                Ok(JobStatus::Done { message, backup: None })
            }
        }
    }
}
