//! Which bytes each replica gets, and from where.

pub(crate) mod baked;
pub(crate) mod pins;
pub(crate) mod prewarm;
pub(crate) mod sharing;
