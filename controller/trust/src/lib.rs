//! Keys, and what is done with them.

mod seal;

pub use seal::{HostKey, SealError, seal};
