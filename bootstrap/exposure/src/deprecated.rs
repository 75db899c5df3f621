//! Names of earlier releases.

#[deprecated = "use `Frontend`"]
pub type Door = crate::Frontend;

#[deprecated = "use `Bind`"]
pub type Entrance = crate::Bind;
