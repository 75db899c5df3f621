//! What an Exposure's spec must obey. One that does not is never served.

use std::net::IpAddr;

use crate::{ExposureSpec, Mode, Problem, is_dns_subdomain, validate::Problems};

/// Some forty certificates.
pub const LARGEST_PEM: usize = 64 << 10;
const MOST_DIDS: usize = 1024;
/// As many as public CAs put in one certificate.
const MOST_HOSTNAMES: usize = 100;
const LONGEST_PATH: usize = 1024;
/// Above any host name with a port, and any NAMESPACE/NAME/SERVICE.
const LONGEST_NAME: usize = 512;
/// Of all its DIDs together: twice what the most `did:key`s take.
const LARGEST_DID_LIST: usize = 128 << 10;

impl ExposureSpec {
    /// All that is wrong with it but for `serviceRef`. `field` is where it stands.
    pub fn problems(&self, field: &str) -> Vec<Problem> {
        let at = |name: &str| format!("{field}.{name}");
        // The other problems quote the fields.
        let mut problems = self.oversized(at);
        if !problems.0.is_empty() {
            return problems.0;
        }
        for (name, host) in [("hostname", &self.hostname), ("publicHost", &self.public_host)] {
            let is_valid = host.is_empty()
                || is_host(host)
                || name == "publicHost" && split_port(host).is_some();
            problems.require(is_valid, at(name), format_args!("`{host}` is not a host name"));
        }
        for name in &self.tls.hostnames {
            let is_valid = is_host(name.strip_prefix("*.").unwrap_or(name));
            problems.require(
                is_valid,
                at("tls.hostnames"),
                format_args!("`{name}` is not a host name"),
            );
        }
        let is_rooted = self.path.is_empty() || self.path.starts_with('/');
        problems.require(is_rooted, at("path"), "it must start with /");
        for (name, address) in
            [("ingressAddress", &self.ingress_address), ("ingressDial", &self.ingress_dial)]
        {
            let is_valid = address.is_empty() || split_port(address).is_some();
            problems.require(
                is_valid,
                at(name),
                format_args!("`{address}` is not HOST or HOST:PORT"),
            );
        }
        if let Some(address) = self.floating_address {
            let field = at("floatingAddress");
            let is_usable = !matches!(address.octets()[0], 0 | 127 | 224..);
            let message = format_args!("{address} is no address for a machine on a network");
            problems.require(is_usable, &field, message);
            problems.require(self.mode != Mode::Ingress, &field, "it needs mode: local");
        }
        match self.mode {
            Mode::Ingress => problems.require(
                !self.ingress_address.is_empty() || !self.ingress_ref.is_empty(),
                at("mode"),
                "ingress needs ingressAddress or ingressRef",
            ),
            Mode::Local => problems.require(
                self.tls.enabled || self.tls.cert_ref.is_empty() && self.tls.ca_bundle.is_empty(),
                at("tls"),
                "certRef and caBundle need enabled: true",
            ),
            Mode::Other(mode) => problems.add(
                at("mode"),
                format_args!("unknown variant `{}`, expected `local` or `ingress`", mode.as_str()),
            ),
        }
        problems.0
    }

    fn oversized(&self, at: impl Fn(&str) -> String) -> Problems {
        let (mut problems, Self { tls, auth, .. }) = (Problems::default(), self);
        let longest_hostname = tls.hostnames.iter().map(String::len).max().unwrap_or(0);
        for (name, size, limit) in [
            ("serviceRef", self.service_ref.len(), LONGEST_NAME),
            ("hostname", self.hostname.len(), LONGEST_NAME),
            ("path", self.path.len(), LONGEST_PATH),
            ("tls.certRef", tls.cert_ref.len(), LONGEST_NAME),
            ("tls.caBundle", tls.ca_bundle.len(), LARGEST_PEM),
            ("tls.hostnames", tls.hostnames.len(), MOST_HOSTNAMES),
            ("tls.hostnames[]", longest_hostname, LONGEST_NAME),
            ("auth.allowedDIDs", auth.allowed_dids.len(), MOST_DIDS),
            ("auth.allowedDIDs", auth.allowed_dids.iter().map(String::len).sum(), LARGEST_DID_LIST),
            ("ingressRef", self.ingress_ref.len(), LONGEST_NAME),
            ("ingressAddress", self.ingress_address.len(), LONGEST_NAME),
            ("ingressDial", self.ingress_dial.len(), LONGEST_NAME),
            ("publicHost", self.public_host.len(), LONGEST_NAME),
        ] {
            problems.at_most(size, limit, &at(name));
        }
        problems
    }
}

fn is_host(name: &str) -> bool {
    is_dns_subdomain(&name.trim_end_matches('.').to_ascii_lowercase())
        || name.parse::<IpAddr>().is_ok()
}

/// Reads `HOST[:PORT]`, where an IPv6 address stands in brackets.
pub fn split_port(address: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (address, None),
    };
    url::Host::parse(host).is_ok().then_some((host, port))
}
