//! Moving a VM, with its disks, to another host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, NodeInstanceSpec, Peer, is_default, open_enum::open_enum};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MoveOptions {
    /// A NodeHost. It needs a privileged namespace. Default: the scheduler's choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub to: Option<String>,
    /// Live: it runs throughout. Cold: it is shut down meanwhile. Default: Auto, live where it can be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: MoveMode,
}

open_enum! {
    #[derive(Default)]
    pub enum MoveMode {
        #[default]
        Auto = "Auto",
        Live = "Live",
        Cold = "Cold",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnDrain {
    Move,
    Replace,
}

/// A move that is under way. The instance has been handed over once its host is `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// The UID of its NodeOperation.
    pub id: String,
    pub from: String,
    pub to: Peer,
    /// What the VM's secrets are to be sealed to.
    pub recipient: String,
    pub mode: MoveMode,
    /// Why it cannot be live, though that was allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub why_cold: String,
    /// The VM was sent, and will never be started there. The source is to run it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_reverted: bool,
}

impl NodeInstanceSpec {
    /// The move that has brought it to its host.
    pub fn incoming_move(&self) -> Option<&Move> {
        self.current_move.as_deref().filter(|one| one.to.host == self.host)
    }

    /// The move that is to take it off its host.
    pub fn outgoing_move(&self) -> Option<&Move> {
        self.current_move.as_deref().filter(|one| one.to.host != self.host)
    }
}

/// What an instance's host has on disk of a move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MoveReport {
    pub id: String,
    pub outcome: MoveOutcome,
}

open_enum! {
    pub enum MoveOutcome {
        Failed = "Failed",
        SentCold = "SentCold",
        SentLive = "SentLive",
        Arrived = "Arrived",
        Missing = "Missing",
    }
}

/// Lets one other host send one VM, for as long as it is in the target's spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveTicket {
    pub copy: MoveCopy,
    /// The public key that the sender must prove.
    pub sender: String,
    pub may_be_live: bool,
}

/// One move's copy of a VM and its volumes, on the host that sends it or on the one that gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MoveCopy {
    /// The move's.
    pub id: String,
    pub site: String,
    pub instance: Key,
}

/// A whole copy that a host has been sent, and whose instance it has not been handed yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Arrival {
    /// The move's.
    pub id: String,
    pub has_run: bool,
}
