//! Admits a move's connections to the peer port, for as long as the controller's ticket stands.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use nodeboot_api::{MoveTicket, Peer};
use nodeboot_proxy::{Io, lock};
use nodeboot_trust::{SigningKey, pinned_client};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{Answer, Request, dial, line};

const BUFFER: usize = 256 << 10;
/// Libvirt's stream is silent for as long as the disks take. The control stream finds a dead link.
const NEVER_IDLE: Duration = Duration::from_secs(30 * 86_400);

/// All but the first are for a live move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MoveStream {
    Control,
    Libvirt,
    Memory,
    Disks,
}

pub struct Admission {
    pub ticket: MoveTicket,
    pub revoked: CancellationToken,
    /// Names the folder of the migration's sockets.
    pub secret: u64,
}

pub struct MoveConnection {
    pub stream: TlsStream<TcpStream>,
    pub kind: MoveStream,
    pub admission: Arc<Admission>,
}

#[derive(Default)]
pub struct MoveTickets {
    /// By id. A revoked one stays until its connections have ended.
    admitted: Mutex<BTreeMap<String, Arc<Admission>>>,
    receiver: OnceLock<Box<dyn Fn(MoveConnection) + Send + Sync>>,
}

impl MoveTickets {
    pub fn receive_with(&self, receiver: impl Fn(MoveConnection) + Send + Sync + 'static) {
        let _ = self.receiver.set(Box::new(receiver));
    }

    pub fn set(&self, tickets: &[MoveTicket]) {
        let mut admitted = lock(&self.admitted);
        admitted
            .values()
            .filter(|one| !tickets.contains(&one.ticket))
            .for_each(|one| one.revoked.cancel());
        admitted.retain(|_, one| !one.revoked.is_cancelled() || Arc::strong_count(one) > 1);
        for ticket in tickets {
            admitted.entry(ticket.copy.id.clone()).or_insert_with(|| {
                let secret = uuid::Uuid::new_v4().as_u64_pair().1;
                Arc::new(Admission {
                    ticket: ticket.clone(),
                    revoked: CancellationToken::new(),
                    secret,
                })
            });
        }
    }

    /// Whether anything may still be written for this move, as of the last [`Self::set`].
    pub fn is_open(&self, id: &str) -> bool {
        lock(&self.admitted).contains_key(id)
    }

    fn admit(&self, bearer: &str, id: &str, kind: MoveStream) -> Option<Arc<Admission>> {
        let admission = lock(&self.admitted).get(id).cloned()?;
        let MoveTicket { sender, may_be_live, .. } = &admission.ticket;
        let is_allowed = sender == bearer && (*may_be_live || kind == MoveStream::Control);
        (is_allowed && !admission.revoked.is_cancelled()).then_some(admission)
    }

    pub(super) async fn connect(
        &self,
        mut stream: TlsStream<TcpStream>,
        bearer: &str,
        id: &str,
        kind: MoveStream,
    ) -> io::Result<()> {
        let Some((admission, receiver)) = self.admit(bearer, id, kind).zip(self.receiver.get())
        else {
            stream.write_all(&line(&Answer::NotHere)?).await?;
            return stream.shutdown().await;
        };
        stream.write_all(&line(&Answer::Done)?).await?;
        stream.flush().await?;
        receiver(MoveConnection { stream, kind, admission });
        Ok(())
    }
}

pub async fn dial_move(
    own: &SigningKey,
    peer: &Peer,
    id: &str,
    stream: MoveStream,
) -> io::Result<impl Io + use<>> {
    let tls = Arc::new(pinned_client(own, &peer.key).map_err(io::Error::other)?);
    dial::request_with(peer.address, tls, &Request::Move { id: id.into(), stream }, NEVER_IDLE)
        .await
}

pub async fn carry(mut one: impl Io, mut other: impl Io) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER, BUFFER).await.map(drop)
}

#[cfg(test)]
mod tests {
    use nodeboot_api::{Key, MoveCopy};

    use super::*;

    #[test]
    fn a_ticket_admits_one_host_for_one_move_until_it_is_revoked() {
        let copy = MoveCopy { id: "1".into(), site: "s".into(), instance: Key::parse("db-0") };
        let tickets = MoveTickets::default();
        tickets.set(&[MoveTicket { copy, sender: "a".into(), may_be_live: false }]);
        for (bearer, id, kind) in [
            ("b", "1", MoveStream::Control),
            ("a", "2", MoveStream::Control),
            ("a", "1", MoveStream::Libvirt),
        ] {
            assert!(tickets.admit(bearer, id, kind).is_none(), "{bearer} {id} {kind:?}");
        }
        let connection = tickets.admit("a", "1", MoveStream::Control).unwrap();
        tickets.set(&[]);
        assert!(connection.revoked.is_cancelled() && tickets.is_open("1"));
        assert!(tickets.admit("a", "1", MoveStream::Control).is_none());
        drop(connection);
        tickets.set(&[]);
        assert!(!tickets.is_open("1"));
    }
}
