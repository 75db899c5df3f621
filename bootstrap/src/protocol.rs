//! What the commands and the daemon say to each other: one JSON request, then lines of replies.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nodeboot_access::Usage;
use nodeboot_api::Backup;
use nodeboot_api::{Digest, Key, Kind, NodeOperationSpec, Object};
use nodeboot_machine::Identity;
use nodeboot_plan::Change;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Replies with `Planned`, then with `Objects` at each change until the caller hangs up.
    Apply {
        objects: Vec<Object>,
        may_replace: bool,
    },
    Check {
        objects: Vec<Object>,
    },
    /// Replies with `Deleted`, then with `Objects` at each change.
    Delete {
        objects: Vec<(Kind, Key)>,
    },
    Get,
    /// Replies with `Cluster`.
    Cluster,
    /// Replies with `Blocked`.
    OtherHosts,
    Locate {
        instance: String,
    },
    Logs {
        instance: String,
        console: bool,
        previous: bool,
        follow: bool,
    },
    Stop {
        instance: String,
    },
    Start {
        instance: String,
    },
    Restart {
        instance: String,
    },
    Replace {
        instance: String,
    },
    /// Replies with `Text`, the key of the NodeOperation that it has made, then with `Objects` at each change.
    Operate(NodeOperationSpec),
    /// Replies with `Backups`.
    Backups {
        name: String,
    },
    /// Replies with `File`.
    BakedImage {
        config: Key,
    },
    /// Replies with `Usage`.
    Usage,
    Purge {
        name: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Planned {
        changes: Vec<Change>,
        applied: bool,
        options: String,
        note: Option<String>,
    },
    Deleted(Vec<(Kind, Key)>),
    Objects(Vec<Object>),
    Located {
        identity: Identity,
        uri: String,
    },
    Cluster(ClusterLink),
    /// For each other host of the cluster, what does not get through.
    Blocked(Vec<(String, Vec<String>)>),
    Backups(Vec<Backup>),
    Usage(Vec<Usage>),
    /// So many bytes follow the line.
    File {
        digest: Digest,
        length: u64,
    },
    Text(String),
    Done,
    Failed(String),
}

/// How the daemon's last request to its cluster went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ClusterLink {
    /// It has no kubeconfig.
    #[default]
    Standalone,
    Connected,
    Unreachable(String),
    /// The cluster does not take the host's credentials, as after `unenroll`.
    Refused(String),
}

/// The daemon's socket, by a path that fits a socket address however long the folder's name is.
pub struct SocketPath(File);

impl SocketPath {
    pub fn of(data_dir: &Path) -> io::Result<Self> {
        File::open(data_dir).map(Self)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/daemon.sock", self.0.as_raw_fd()).into()
    }
}
