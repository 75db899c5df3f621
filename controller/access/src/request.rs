//! What a session is for: as a URL to the API server, and as the controller's ticket to a host.

use clap::builder::FalseyValueParser;
use nodeboot_api::{Key, is_dns_subdomain};
use serde::{Deserialize, Serialize};
use url::form_urlencoded;

pub const API_GROUP: &str = "access.nodeboot.dev";
pub const API_VERSION: &str = "v1alpha1";
/// As JSON. A ticket must fit in one request to the peer port.
const LONGEST_COMMAND: usize = 6 << 10;

#[derive(clap::Args, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogOptions {
    /// Keep printing as it grows
    #[arg(short, long, env = "NODEBOOT_FOLLOW", value_parser = FalseyValueParser::new())]
    pub follow: bool,
    /// Print its serial console instead
    #[arg(long, env = "NODEBOOT_CONSOLE", value_parser = FalseyValueParser::new())]
    pub console: bool,
    /// Print that of the VM which it last replaced
    #[arg(long, env = "NODEBOOT_PREVIOUS", value_parser = FalseyValueParser::new())]
    pub previous: bool,
}

/// A variant never changes, so that different releases understand each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SessionRequest {
    Log(LogOptions),
    Exec(Vec<String>),
    Console,
    PortForward(u16),
    Usage,
    /// The instance's own, or those of all its NodeConfig's replicas.
    Backups {
        all_replicas: bool,
    },
}

/// All that a host serves on the connection that brings it.
#[derive(Debug, Serialize, Deserialize)]
pub struct SessionTicket {
    pub site: String,
    pub instance: Key,
    /// The NodeInstance's.
    pub uid: String,
    pub request: SessionRequest,
}

/// Of `nodeinstances`, with the verb that RBAC must grant.
pub struct Subresource {
    pub name: &'static str,
    pub verb: &'static str,
}

impl Subresource {
    /// The first four have the names of a pod's, as the API server lets only those run for long. A
    /// WebSocket is always a GET, so those that can change a VM need `create` too.
    pub const ALL: [Self; 6] = [
        Self { name: "log", verb: "get" },
        Self { name: "exec", verb: "create" },
        Self { name: "attach", verb: "create" },
        Self { name: "portforward", verb: "create" },
        Self { name: "usage", verb: "get" },
        Self { name: "backups", verb: "get" },
    ];

    /// The instance and the subresource that a path names.
    pub fn of_path(path: &str) -> Option<(Key, Self)> {
        let [
            "",
            "apis",
            API_GROUP,
            API_VERSION,
            "namespaces",
            namespace,
            "nodeinstances",
            name,
            subresource,
        ] = Vec::from_iter(path.split('/'))[..]
        else {
            return None;
        };
        let found = Self::ALL.into_iter().find(|one| one.name == subresource)?;
        (is_dns_subdomain(namespace) && is_dns_subdomain(name))
            .then(|| (Key::new(namespace, name), found))
    }

    pub fn request(&self, query: &str) -> Result<SessionRequest, &'static str> {
        let values = |name: &'static str| {
            form_urlencoded::parse(query.as_bytes())
                .filter(move |(its, _)| its == name)
                .map(|(_, value)| value.into_owned())
        };
        let flag = |name| values(name).any(|value| value == "true");
        Ok(match self.name {
            "log" => SessionRequest::Log(LogOptions {
                follow: flag("follow"),
                console: flag("console"),
                previous: flag("previous"),
            }),
            "exec" => match Vec::from_iter(values("command")) {
                command if command.is_empty() => return Err("give a command"),
                command if serde_json::json!(command).to_string().len() > LONGEST_COMMAND => {
                    return Err("the command is over the limit of 6 KiB");
                }
                command => SessionRequest::Exec(command),
            },
            "attach" => SessionRequest::Console,
            "portforward" => {
                let port = values("port").next().and_then(|port| port.parse().ok());
                SessionRequest::PortForward(
                    port.filter(|port| *port > 0).ok_or("give a port from 1 to 65535")?,
                )
            }
            "usage" => SessionRequest::Usage,
            _ => SessionRequest::Backups { all_replicas: flag("allReplicas") },
        })
    }
}

impl SessionRequest {
    /// Its path and query.
    pub fn url(&self, Key { namespace, name }: &Key) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let flags = |flags: &[(&'static str, bool)]| {
            Vec::from_iter(flags.iter().filter(|one| one.1).map(|one| (one.0, "true".to_owned())))
        };
        let (subresource, pairs) = match self {
            &Self::Log(LogOptions { follow, console, previous }) => {
                ("log", flags(&[("follow", follow), ("console", console), ("previous", previous)]))
            }
            Self::Exec(command) => {
                ("exec", command.iter().map(|word| ("command", word.clone())).collect())
            }
            Self::Console => ("attach", Vec::new()),
            Self::PortForward(port) => ("portforward", vec![("port", port.to_string())]),
            Self::Usage => ("usage", Vec::new()),
            Self::Backups { all_replicas } => ("backups", flags(&[("allReplicas", *all_replicas)])),
        };
        let query = query.extend_pairs(pairs).finish();
        format!(
            "/apis/{API_GROUP}/{API_VERSION}/namespaces/{namespace}/nodeinstances/{name}/{subresource}?{query}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_read_back_from_its_url() {
        let (key, words) = (Key::parse("team/db-0"), ["sh", "", "a b&command=c\n%20+é?"]);
        for request in [
            SessionRequest::Log(LogOptions { follow: true, console: false, previous: true }),
            SessionRequest::Exec(words.map(String::from).into()),
            SessionRequest::Console,
            SessionRequest::PortForward(22),
            SessionRequest::Usage,
            SessionRequest::Backups { all_replicas: true },
        ] {
            let url = request.url(&key);
            let (path, query) = url.split_once('?').unwrap();
            let (named, subresource) = Subresource::of_path(path).unwrap();
            assert_eq!((&named, subresource.request(query)), (&key, Ok(request)));
            assert!(Subresource::of_path(&path.replace("db-0", "..%2Fother")).is_none());
        }
    }
}
