//! Names of earlier releases.

#[deprecated = "use the crate `nodeboot-proxy`"]
pub mod transport {
    pub use nodeboot_proxy::*;

    pub type Watched = IdleTimeoutStream;
}
