//! What one caller, and all of them, may take.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A request's line and headers together: twice what nginx takes by default.
pub const LONGEST_HEAD: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// On one port. An HTTP/2 request in flight counts as one more.
    pub connections: usize,
    /// From one IPv4 address or IPv6 /64.
    pub connections_per_address: usize,
    /// For a TLS handshake, and for a request's head, counted from the previous response.
    pub head: Duration,
    /// With no byte in either direction.
    pub idle: Duration,
    /// For open connections to finish after a stop.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4096,
            // A quarter: an office behind one address fits, and cannot fill the port.
            connections_per_address: 1024,
            head: Duration::from_secs(30),
            // Long enough for a forgotten shell.
            idle: Duration::from_secs(60 * 60),
            // Within the 30 s that Kubernetes gives a stopping process.
            drain: Duration::from_secs(25),
        }
    }
}

/// Each proxied connection takes two descriptors, and a process starts with room for 1024.
pub fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}
