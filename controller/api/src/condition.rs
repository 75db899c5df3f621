//! Conditions, and the reasons they give.

use std::{fmt, io};

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::abbreviate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    /// A NodeConfig's instances are being created, updated or removed.
    Progressing,
    /// Some instances were made before a change that reaches only new VMs.
    Stale,
    /// The VM that the spec asks for is running.
    Running,
    /// Every service of an instance, or of all a NodeConfig's instances, passes its probe.
    Serving,
    /// The host has carried out `state: Absent`.
    Destroyed,
    /// Some of a NodeConfig's instances are on a host that is `Drained`.
    Moving,
    /// No VM of the cluster runs on a host that is in `Maintenance` or `Drained`.
    SafeToReboot,
    /// An Exposure's subscriber is registered with its relay.
    IngressRegistered,
    /// False while a NodeConfig's replicas share a host, and another host could take one.
    Spread,
    /// The data of one of a NodeConfig's volumes is deleted as soon as no VM has it.
    VolumeDeletionPending,
    /// The API server refuses, or does not answer, a write that the object needs.
    WriteFailure,
    /// A NodeOperation has succeeded.
    Complete,
    /// False while an instance's last backup has failed, or its next is overdue.
    BackedUp,
    /// The image that a NodeConfig's `bake` gives is on a host.
    Baked,
}

/// Every reason that a condition can give. docs/operating.md has their remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Ready,
    Complete,
    Pending,
    Fetching,
    Starting,
    Initializing,
    RollingOut,
    Replacing,
    Restarting,
    Terminating,
    Destroyed,
    Stopped,
    Paused,
    ValuesChanged,
    SettingsChanged,
    NotSpread,
    VolumeDeleted,

    Invalid,
    NotPrivileged,
    ReferenceMissing,
    ShrinkRefused,
    Unschedulable,
    QuotaExceeded,
    Unreadable,
    WriteRefused,
    VolumeConflict,
    PrefixOverlap,
    PoolExhausted,
    AddressTaken,
    NetworkInUse,
    NetworkUnavailable,

    OriginUnreachable,
    FetchFailed,
    HashMismatch,
    SignatureInvalid,
    ImageRefused,
    DiskTooSmall,
    DiskFull,
    InitInvalid,
    InitFailed,
    InitInterrupted,
    InitTimeout,
    HostError,
    DeviceUnavailable,
    NameTaken,
    OrphanConflict,
    VolumeLost,

    Baking,
    BakeFailed,
    BakedImageMissing,
    BakedAgain,

    BackingUp,
    Restoring,
    BackupMissing,
    BackupDamaged,
    BackupFailed,
    BackupOverdue,
    WrongPassword,
    RepositoryUnavailable,
    RepositoryFull,
    VolumeTooSmall,
    Moving,
    MoveFailed,
    NotLiveMovable,

    ServiceMissing,
    NoReadyReplica,
    ServiceNotAnswering,
    ProbeFailed,
    PeerUnreachable,
    PortTaken,
    Suspended,
    Unsupported,
    HostSilent,
    Maintenance,
    Draining,
    DrainBlocked,
    Drained,
    NodeNotReady,
    BadCertificate,
    Unenforceable,
    NotRegistered,
    ContainerExited,
    ContainerCrashing,
    Connecting,
    Registered,
    Reconnecting,
    Waiting,
    Closed,
    Stopping,
    Interrupted,
    /// A reason written by a later release.
    #[serde(other)]
    Other,
}

impl Reason {
    fn of(condition: &Condition) -> Self {
        serde_json::from_value(condition.reason.as_str().into()).unwrap_or(Self::Other)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Why something is as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Cause {
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
}

impl Cause {
    /// Room for the end of a console and a hint.
    const LONGEST_MESSAGE: usize = 6 << 10;

    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self { reason, message: abbreviate(&message.to_string(), Self::LONGEST_MESSAGE) }
    }

    /// The same cause, told of `subject`.
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        Self::new(self.reason, format!("{subject}: {}", self.message))
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::new(reason, "")
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        let is_full =
            matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        Self::new(if is_full { Reason::DiskFull } else { Reason::HostError }, error)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: ConditionType) -> Option<&Condition> {
        let name = format!("{kind:?}");
        self.0.iter().find(|condition| condition.type_ == name)
    }

    /// Since when the condition has been true, if it is.
    pub fn true_since(&self, kind: ConditionType) -> Option<Timestamp> {
        self.get(kind).filter(|c| c.status == "True").map(|c| c.last_transition_time.0)
    }

    pub fn holds(&self, kind: ConditionType) -> bool {
        self.true_since(kind).is_some()
    }

    pub fn cause(&self, kind: ConditionType) -> Option<Cause> {
        self.get(kind).map(|condition| Cause::new(Reason::of(condition), &condition.message))
    }

    /// Sets a condition. Its time moves only when its truth does.
    pub fn set(
        &mut self,
        kind: ConditionType,
        holds: bool,
        cause: impl Into<Cause>,
        now: Timestamp,
    ) {
        self.put(kind, if holds { "True" } else { "False" }, cause.into(), now);
    }

    pub fn set_unknown(&mut self, kind: ConditionType, cause: Cause, now: Timestamp) {
        self.put(kind, "Unknown", cause, now);
    }

    fn put(&mut self, kind: ConditionType, status: &str, cause: Cause, now: Timestamp) {
        let Cause { reason, message } = cause;
        let since = match self.get(kind) {
            Some(old) if old.status == status => old.last_transition_time.clone(),
            // The API server keeps whole seconds, and what comes back must compare equal.
            _ => Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        };
        let condition = Condition {
            type_: format!("{kind:?}"),
            status: status.to_owned(),
            reason: reason.to_string(),
            message,
            last_transition_time: since,
            observed_generation: None,
        };
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, kind: ConditionType) {
        let name = format!("{kind:?}");
        self.0.retain(|condition| condition.type_ != name);
    }

    /// Says which generation the conditions describe, so that `kubectl wait` ignores older ones.
    pub fn observe(&mut self, generation: Option<i64>) {
        for condition in &mut self.0 {
            condition.observed_generation = generation;
        }
    }
}
