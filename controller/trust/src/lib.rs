//! Keys, and what is done with them.

mod allow_list;
mod authority;
mod crypto;
mod did;
mod document;
mod key;
mod pinned;
mod seal;
mod signing;
mod token;
mod validity;

pub use allow_list::AllowList;
pub use authority::{Authority, Certificate, CertificateError};
pub use crypto::{Crypto, SystemCrypto};
pub use did::{Did, DidError};
pub use document::{DocumentError, document_key};
pub use key::{Curve, DidKey, KeyError, PublicKey};
pub use pinned::{key_of_peer, pinned_client, pinned_server};
pub use seal::{HostKey, SealError, seal};
pub use signing::{BadKey, SigningKey, is_signed_by};
pub use token::{Claims, Token, TokenError};
pub use validity::Validity;
