//! The peer port: hosts send each other cached files, Exposures' callers and VMs, over mutual TLS.
//!
//! A connection carries one line of JSON each way, and then the bytes. The client knows the
//! server by the key that the controller named. For a file, the server wants the controller's ticket
//! for the key that the client has proved; for a caller, that key must be among its route's peers;
//! for a move, the server's own NodeHost must name it; for a user's session, it must be the controller's.

mod callers;
mod client;
mod dial;
mod move_control;
mod moves;
pub mod reachability;
mod server;

pub use callers::{PeerRoute, remote};
pub use client::{BlockingStream, PeerClient};
pub use move_control::{
    MoveAnswer, MoveRequest, MovedFile, dial_control, read_message, write_message,
};
pub use moves::{Admission, MoveConnection, MoveStream, carry, dial_move};
use nodeboot_access::SessionTicket;
use nodeboot_api::{Digest, Ticket, Transfer};
use nodeboot_images::Content;
use serde::{Deserialize, Serialize};
pub use server::{PeerServer, serve};

/// Many times the length of any request or answer.
const LONGEST_LINE: u64 = 8 << 10;

/// A variant never changes, so that hosts of different releases understand each other.
#[derive(Serialize, Deserialize)]
enum Request {
    #[serde(rename = "V1")]
    File(FileRequest),
    /// For a connection to one of the host's replicas.
    Connect { exposure: String },
    /// For packets that end in this number, on the protocols that hosts use between them.
    Probe { nonce: u64 },
    /// For one of the streams of the move with this id.
    Move { id: String, stream: MoveStream },
    /// Only from the controller. A session's frames follow the answer.
    Session(SessionTicket),
}

#[derive(Serialize, Deserialize)]
struct FileRequest {
    namespace: String,
    content: Content,
    digest: Digest,
    ticket: Ticket,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Answer {
    Here {
        length: u64,
        public: bool,
    },
    /// It is being fetched from its origin.
    Coming(Transfer),
    Busy,
    /// Also where it is cached and the namespace has not proved access.
    NotHere,
    Refused(String),
    /// It is connected, or the probes are sent.
    Done,
}

fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

#[cfg(test)]
mod tests;
