//! Keys, and what is done with them.

mod pinned;
mod seal;
mod signing;

pub use pinned::{key_of_peer, pinned_client, pinned_server};
pub use seal::{HostKey, SealError, seal};
pub use signing::{BadKey, SigningKey, is_signed_by};
