//! Migrates a running VM, with libvirt's three streams carried over the peer port.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Move, Reason, Span};
use nodeboot_machine::{MachinePaths, MigrationSockets};
use nodeboot_trust::SigningKey;
use tokio::{net::UnixListener, task::JoinSet};

use super::{
    Marker,
    control::Control,
    gate::{self, Passed},
};
use crate::{
    cause::cause_of,
    job::context::JobContext,
    sharing::{MoveRequest, MoveStream, carry, dial_move},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const ABORT_WITHIN: Duration = Duration::from_secs(10);

/// A move aims at the first. A guest that is too busy for it gets the second, which is QEMU's default.
const SHORT_PAUSE: Duration = Duration::from_millis(20);
const LONG_PAUSE: Duration = Duration::from_millis(300);

pub struct Migration<'a> {
    pub job: &'a Arc<JobContext>,
    pub key: &'a SigningKey,
    pub order: &'a Move,
    pub sockets: MigrationSockets,
    pub qemu_group: Option<u32>,
    /// For the memory, which comes after the disks.
    pub timeout: Span,
}

enum Outcome {
    Passed(Passed),
    /// Libvirt has given up, and the VM runs on.
    Failed(Cause),
}

impl Migration<'_> {
    /// After a failure the VM may be left paused, for its worker to settle by the marker.
    pub fn run(
        self,
        control: &mut Control,
        marker: Marker,
        paths: [MachinePaths; 2],
    ) -> Result<(), Cause> {
        let (outcome, ended) = mpsc::channel();
        let _streams = self.carry_streams(marker, outcome.clone())?;
        self.job.hypervisor.limit_downtime(&self.job.identity, SHORT_PAUSE).map_err(cause_of)?;
        let (job, sockets) = (self.job.clone(), self.sockets);
        // Never joined: past the gate, the call does not return.
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = job.hypervisor.migrate(&job.identity, &sockets, paths.each_ref()) {
                let _ = outcome.send(Outcome::Failed(explain(cause_of(error))));
            }
        })?;
        let (job, host, mut memory_began) = (self.job, &self.order.to.host, None);
        job.say(format!("copying its disks to {host} while it runs"));
        let passed = loop {
            match ended.recv_timeout(LOOK_EVERY) {
                Ok(Outcome::Passed(passed)) => break passed,
                Ok(Outcome::Failed(cause)) => return Err(cause),
                Err(_) => {}
            }
            if let Err(cancelled) = job.progress.check() {
                break abort(job, &ended).ok_or(cancelled)?;
            }
            control.ask(&MoveRequest::Ping)?;
            let progress = job.hypervisor.migration_progress(&job.identity).unwrap_or_default();
            job.progress.set(progress.done, progress.total);
            if progress.has_sent_memory_over {
                let _ = job.hypervisor.limit_downtime(&job.identity, LONG_PAUSE);
            }
            if progress.is_copying_memory {
                job.say(format!("copying its memory to {host}"));
                if memory_began.get_or_insert_with(Instant::now).elapsed() > self.timeout.0 {
                    let hint = "hint: move it with `mode: Cold`, or raise the daemon's --live-move-timeout";
                    let message = format!(
                        "its memory was not copied within {}, and it runs on where it was\n{hint}",
                        self.timeout
                    );
                    break abort(job, &ended).ok_or(Cause::new(Reason::MoveFailed, message))?;
                }
            }
        };
        match passed {
            Passed::Unrecorded(why) => return Err(Cause::new(Reason::HostError, why)),
            Passed::InDoubt => eprintln!(
                "{}: {host} has its disks, and starts it anew unless it runs there",
                job.key()
            ),
            Passed::Running => {}
        }
        // Its tap takes the frames that are meant for it, until it is gone.
        job.hypervisor.cut_power(&job.identity).map_err(cause_of)
    }

    /// Dropping the result cuts them.
    fn carry_streams(
        &self,
        marker: Marker,
        outcome: mpsc::Sender<Outcome>,
    ) -> io::Result<JoinSet<io::Result<()>>> {
        let (mut tasks, target) =
            (JoinSet::new(), Arc::new((self.key.clone(), self.order.clone())));
        let dial = move |kind| {
            let target = target.clone();
            async move { dial_move(&target.0, &target.1.to, &target.1.id, kind).await }
        };
        let listen = |name| UnixListener::bind(self.sockets.path(name));
        for (name, kind) in [
            (MigrationSockets::MEMORY, MoveStream::Memory),
            (MigrationSockets::DISKS, MoveStream::Disks),
        ] {
            let (listener, dial) = (listen(name)?, dial.clone());
            tasks.spawn(async move {
                // Each disk has a connection of its own.
                let mut connections = JoinSet::new();
                loop {
                    let (local, remote) = (listener.accept().await?.0, dial(kind));
                    connections.spawn(async move { carry(local, remote.await?).await });
                }
            });
        }
        let (libvirt, disks) =
            (listen(MigrationSockets::LIBVIRT)?, self.sockets.path(MigrationSockets::DISKS));
        std::os::unix::fs::chown(&disks, None, self.qemu_group)?;
        fs::set_permissions(&disks, fs::Permissions::from_mode(0o660))?;
        tasks.spawn(async move {
            let client = libvirt.accept().await?.0;
            let passed =
                gate::pass(client, dial(MoveStream::Libvirt).await?, move || marker.commit())
                    .await?;
            let _ = outcome.send(Outcome::Passed(passed));
            Ok(())
        });
        Ok(tasks)
    }
}

/// Has libvirt end the migration while its streams still work, so that QEMU meets no I/O error in it.
/// Gives the outcome of one that was too far along for that.
fn abort(job: &Arc<JobContext>, ended: &mpsc::Receiver<Outcome>) -> Option<Passed> {
    let job = job.clone();
    // The call waits for QEMU, which may itself be waiting for a stream.
    std::thread::Builder::new()
        .spawn(move || job.hypervisor.abort_migration(&job.identity))
        .ok()?;
    match ended.recv_timeout(ABORT_WITHIN).ok()? {
        Outcome::Passed(passed) => Some(passed),
        Outcome::Failed(_) => None,
    }
}

fn explain(Cause { reason, message }: Cause) -> Cause {
    let hint = match message.contains("Permission denied") {
        true => "let QEMU use /run/nodeboot/moves under AppArmor or SELinux, as the manual shows",
        false => "`mode: Cold` needs less of the two hosts",
    };
    Cause::new(
        if reason == Reason::DiskFull { reason } else { Reason::MoveFailed },
        format!("{message}\nhint: {hint}"),
    )
}
