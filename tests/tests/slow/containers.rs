//! Real container images, on both Debians.
