//! The receiving side of moves, and the deletion of the copies that they leave.

mod receiver;

use std::{io, net::Shutdown, sync::Arc};

use anyhow::ensure;
use nodeboot_api::{MoveCopy, MoveTicket};
use nodeboot_machine::{Identity, MigrationSockets};
use nodeboot_worker::Command;
use rustls::StreamOwned;
use tokio::{net::UnixStream, task::spawn_blocking};

use self::receiver::Receiver;
use super::Host;
use crate::{
    sharing::{MoveConnection, MoveRequest, MoveStream, carry},
    status_store::Authority,
};

fn identity_of(MoveCopy { site, instance, .. }: &MoveCopy) -> Identity {
    Identity {
        site: site.clone(),
        namespace: instance.namespace.clone(),
        name: instance.name.clone(),
    }
}

pub fn start(host: &Arc<Host>) {
    let own = Arc::downgrade(host);
    host.context.images.peer_server.moves().receive_with(move |connection| {
        // The sender reports what goes wrong.
        own.upgrade().map(|host| tokio::spawn(serve(host, connection)));
    });
}

async fn serve(
    host: Arc<Host>,
    MoveConnection { stream, kind, admission }: MoveConnection,
) -> io::Result<()> {
    let revoked = admission.revoked.clone();
    let sockets = MigrationSockets::folder(&identity_of(&admission.ticket.copy), admission.secret);
    let local = match kind {
        MoveStream::Libvirt => host.context.hypervisor.socket(),
        MoveStream::Memory => sockets.join(MigrationSockets::MEMORY),
        MoveStream::Disks => sockets.join(MigrationSockets::DISKS),
        MoveStream::Control => {
            let (socket, tls) = stream.into_inner();
            let socket = socket.into_std()?;
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(MoveRequest::TIMEOUT))?;
            socket.set_write_timeout(Some(MoveRequest::TIMEOUT))?;
            let handle = socket.try_clone()?;
            let receive = spawn_blocking(move || {
                Receiver::new(host, admission).run(StreamOwned::new(tls, socket))
            });
            revoked.run_until_cancelled(receive).await;
            return handle.shutdown(Shutdown::Both);
        }
    };
    revoked
        .run_until_cancelled(carry(stream, UnixStream::connect(local).await?))
        .await
        .unwrap_or(Ok(()))
}

impl Host {
    pub fn admit_moves(&self, tickets: &[MoveTicket]) {
        let theirs = tickets
            .iter()
            .filter(|one| self.context.authority(&one.copy.site) == Authority::Cluster);
        let allows_live = self.context.settings.moves.live_moves;
        let allowed = theirs
            .map(|one| MoveTicket { may_be_live: one.may_be_live && allows_live, ..one.clone() });
        self.context.images.peer_server.moves().set(&Vec::from_iter(allowed));
    }

    /// Succeeds once the copy is gone.
    pub async fn drop_copy(&self, copy: &MoveCopy) -> anyhow::Result<()> {
        ensure!(
            !self.context.images.peer_server.moves().is_open(&copy.id),
            "its sender is still connected"
        );
        let identity = identity_of(copy);
        let has_a_worker = self.workers().contains_key(&identity);
        if has_a_worker && self.context.authority(&identity.site) == Authority::Cluster {
            self.command(&identity, Command::DropCopy(copy.id.clone())).await?;
            MigrationSockets::remove(&identity);
        }
        Ok(())
    }
}
