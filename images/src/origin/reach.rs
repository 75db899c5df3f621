//! Which addresses a tenant's URLs may lead to.
//!
//! A host's loopback has its own services, and link-local addresses have metadata servers.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use ipnet::IpNet;
use nodeboot_api::Cause;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::failure::failed;

const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// The exceptions that the host's operator has made.
#[derive(Clone)]
pub(crate) struct Reach(pub Vec<IpNet>);

impl Reach {
    pub fn admits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_the_hosts_own = match address {
            // Linux takes 0.0.0.0 for loopback.
            IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
            IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified(),
        };
        !is_the_hosts_own || self.0.iter().any(|allowed| allowed.contains(&address))
    }

    /// Comes before each request. A name that only a proxy can resolve is the proxy's to judge.
    pub fn check(&self, url: &Url) -> Result<(), Cause> {
        let addresses: Vec<IpAddr> = match url.host() {
            Some(Host::Ipv4(address)) => vec![address.into()],
            Some(Host::Ipv6(address)) => vec![address.into()],
            Some(Host::Domain(name)) => {
                look_up(name).unwrap_or_default().iter().map(SocketAddr::ip).collect()
            }
            None => Vec::new(),
        };
        match addresses.into_iter().find(|address| !self.admits(*address)) {
            Some(address) => Err(failed(format!(
                "it leads to {address}, which a cluster's URLs may not reach\nhint: start the host's daemon with --allow-address {}",
                IpNet::from(address.to_canonical())
            ))),
            None => Ok(()),
        }
    }
}

fn look_up(name: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok((name, 0).to_socket_addrs()?.collect())
}

fn is_a_proxy(name: &str) -> bool {
    let values = PROXY_VARIABLES.iter().filter_map(|variable| std::env::var(variable).ok());
    let hosts = values
        .filter_map(|value| Url::parse(&format!("http://{}", value.rsplit("://").next()?)).ok());
    hosts.into_iter().any(|proxy| proxy.host_str() == Some(name))
}

/// A name may give another address when it is connected to than when it was checked.
impl Resolve for Reach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.clone();
        let admitted = move || {
            let (mut found, is_exempt) = (look_up(name.as_str())?, is_a_proxy(name.as_str()));
            found.retain(|address| is_exempt || reach.admits(address.ip()));
            Ok(Box::new(found.into_iter()) as Addrs)
        };
        Box::pin(async move { tokio::task::spawn_blocking(admitted).await? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(allowed: &[&str], url: &str) -> bool {
        let reach = Reach(allowed.iter().map(|range| range.parse().unwrap()).collect());
        reach.check(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn every_spelling_of_loopback_and_link_local_is_refused() {
        let own = [
            "127.0.0.1",
            "127.9.9.9",
            "2130706433",
            "0x7f.1",
            "0.0.0.0",
            "0",
            "[::1]",
            "[::]",
            "[::ffff:127.0.0.1]",
            "169.254.1.1",
            "[::ffff:a9fe:101]",
            "[fe80::1]",
            "me@127.0.0.1",
        ];
        for host in own {
            assert!(!admits(&[], &format!("http://{host}/a")), "{host}");
        }
        for host in ["10.0.0.1", "192.0.2.1", "[fd00::1]", "[2001:db8::1]"] {
            assert!(admits(&[], &format!("https://{host}:8443/a")), "{host}");
        }
    }

    #[test]
    fn an_exception_opens_its_own_range_only() {
        let outcomes = ["127.0.0.2", "[::ffff:127.0.0.2]", "127.0.0.1", "169.254.1.1"]
            .map(|host| admits(&["127.0.0.2/32"], &format!("http://{host}")));
        assert_eq!(outcomes, [true, true, false, false]);
    }

    #[tokio::test]
    async fn a_name_is_checked_again_when_it_is_connected_to() {
        let count = async |allowed| {
            Reach(allowed).resolve("localhost".parse().unwrap()).await.unwrap().count()
        };
        assert_eq!(count(Vec::new()).await, 0);
        assert_eq!(count(vec!["127.0.0.1/32".parse().unwrap()]).await, 1);
    }
}
