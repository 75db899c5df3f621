//! Names of earlier releases.

/// Use [`crate::PeerSource`]. A trait has no alias that warns.
#[doc(hidden)]
pub use crate::PeerSource as Neighbours;

#[deprecated = "use `PeerDownload`"]
pub type Loan<R> = crate::PeerDownload<R>;

#[deprecated = "use `PeerDownloads`"]
pub type Offers<'a> = crate::PeerDownloads<'a>;
