//! Checks of the daemon, and of its link to a cluster.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rustix::fs::{Access, access};

use super::Finding::{self, Fine, Poor, Unfit};
use crate::{
    cli::{
        client::Client,
        systemd::{SERVICE, service_is_starting},
    },
    protocol::{ClusterLink, Reply, Request},
};

/// A daemon that is ready answers at once.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// `existing` is the nearest folder to `data_dir` that exists.
pub fn check(data_dir: &Path, existing: &Path) -> Vec<(&'static str, Finding)> {
    let daemon = match Client::connect_now(data_dir) {
        Ok(_) if service_is_starting(data_dir) => {
            Poor(format!("{SERVICE} has not started yet"), format!("see `journalctl -u {SERVICE}`"))
        }
        Ok(Some(client)) => return ask(client, data_dir),
        Ok(None) if access(existing, Access::WRITE_OK).is_ok() => {
            Fine("none runs; `nodeboot up` will start one".into())
        }
        Ok(None) => Unfit(
            format!("none runs, and you cannot write to {}", existing.display()),
            "use sudo".into(),
        ),
        Err(_) => {
            Unfit("you may not talk to it".into(), "use sudo, or join the libvirt group".into())
        }
    };
    vec![("daemon", daemon)]
}

fn ask(client: Client, data_dir: &Path) -> Vec<(&'static str, Finding)> {
    let deadline = Some(Instant::now() + ANSWER_TIMEOUT);
    let daemon = match client.send(&Request::Cluster).and_then(|mut it| it.next_by(deadline)) {
        Ok(Some(Reply::Cluster(link))) => {
            let hosts = (link == ClusterLink::Connected).then(|| other_hosts(data_dir));
            let hosts = hosts.into_iter().flatten().map(|finding| ("hosts", finding));
            let cluster = cluster(link).map(|finding| ("cluster", finding));
            return [("daemon", Fine("it runs".into()))]
                .into_iter()
                .chain(cluster)
                .chain(hosts)
                .collect();
        }
        Ok(None) => Poor("it runs and does not answer yet".into(), "see its log".into()),
        _ => Poor(
            "it runs and does not understand this command".into(),
            "restart it, if nodeboot was upgraded".into(),
        ),
    };
    vec![("daemon", daemon)]
}

fn cluster(link: ClusterLink) -> Option<Finding> {
    Some(match link {
        ClusterLink::Standalone => return None,
        ClusterLink::Connected => Fine("it takes this host's credentials".into()),
        ClusterLink::Unreachable(why) => Poor(
            format!("it is out of reach, and its VMs run on: {why}"),
            "check the network, and the server that the kubeconfig names".into(),
        ),
        ClusterLink::Refused(why) => Unfit(
            format!("it refuses this host's credentials: {why}"),
            "enroll the host again; or remove NODEBOOT_KUBECONFIG, restart the daemon, and `nodeboot purge` each of the cluster's VMs".into(),
        ),
    })
}

fn other_hosts(data_dir: &Path) -> Vec<Finding> {
    let hosts = match Client::ask(data_dir, &Request::OtherHosts).and_then(|mut it| it.next()) {
        Ok(Reply::Blocked(hosts)) => hosts,
        other => {
            let why = other.err().map(|error| format!(": {error}")).unwrap_or_default();
            let remedy = "if nodeboot was upgraded, restart the daemon and enroll the host again";
            return vec![Poor(format!("they cannot be checked{why}"), remedy.into())];
        }
    };
    let remedy = "open these between the hosts, in their firewalls and in the network";
    let faults = hosts.iter().filter(|(_, blocked)| !blocked.is_empty()).map(|(host, blocked)| {
        Poor(format!("with {host}, nothing gets through to {}", blocked.join("; ")), remedy.into())
    });
    match Vec::from_iter(faults) {
        none if none.is_empty() => vec![Fine(format!("{} others are in reach", hosts.len()))],
        faults => faults,
    }
}
