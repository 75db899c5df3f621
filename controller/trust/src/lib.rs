//! Keys, and what is done with them. Nothing here reads the clock, a file or the network.

mod allow_list;
mod authority;
mod did;
mod document;
mod key;
mod seal;
mod token;
mod validity;

pub use allow_list::AllowList;
pub use authority::{Authority, Certificate, CertificateError};
pub use did::{Did, DidError};
pub use document::{DocumentError, document_key};
pub use key::{Curve, DidKey, KeyError, PublicKey};
pub use seal::{HostKey, SealError, seal};
pub use token::{Claims, Token, TokenError};
pub use validity::Validity;
