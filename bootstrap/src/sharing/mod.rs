//! Hosts send each other cached files, over mutual TLS.
//!
//! A connection carries one line of JSON each way, and then the bytes. The client knows the
//! server by the key that the controller named. The server knows nobody: it wants the controller's
//! ticket for the key that the client has proved.

mod client;
mod server;

pub use client::PeerClient;
use nodeboot_api::{Digest, Ticket, Transfer};
use nodeboot_images::Content;
use serde::{Deserialize, Serialize};
pub use server::{PeerServer, serve};

/// Many times the length of any request or answer.
const LONGEST_LINE: u64 = 8 << 10;

/// The variant is the protocol's version.
#[derive(Serialize, Deserialize)]
enum Request {
    V1 { namespace: String, content: Content, digest: Digest, ticket: Ticket },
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
}

fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

#[cfg(test)]
mod tests;
