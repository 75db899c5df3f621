//! nodeboot's resource types, the rules they obey, and how they are read from files.

#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod application;
mod backup;
mod bake;
mod checksum;
mod condition;
mod container;
mod crds;
mod deprecated;
mod device;
mod expansion;
mod exposure;
mod exposure_rules;
mod history;
mod init_file;
mod join;
mod key;
mod limits;
pub mod manifest;
mod moves;
mod names;
mod network_rules;
mod node_config;
mod node_host;
mod node_instance;
mod node_network;
mod node_operation;
mod node_volume;
mod object;
mod open_enum;
mod payload;
mod probe;
mod quantity;
mod route;
mod settings;
mod sharing;
mod source;
mod text;
mod validate;

pub use application::*;
pub use backup::*;
pub use bake::{Bake, BakedImage};
pub use checksum::{Algorithm, Checksum, ChecksumError, Digest};
pub use condition::{Cause, Condition, ConditionType, Conditions, Reason};
pub use container::*;
pub use crds::crds;
#[allow(deprecated)]
pub use deprecated::*;
pub use device::{Device, HostDevice};
pub use exposure::*;
pub use exposure_rules::{LARGEST_PEM, split_port};
pub use init_file::decode_init_file;
pub use join::*;
pub use key::Key;
pub use moves::*;
pub use names::{EnvName, Mac, digest_of, is_dns_subdomain, shortened};
pub use node_config::*;
pub use node_host::*;
pub use node_instance::*;
pub use node_network::*;
pub use node_operation::*;
pub use node_volume::*;
pub use object::{Kind, Object};
pub use open_enum::UnknownValue;
pub use payload::{ContainerPayload, Credentials, Payload, Variable};
pub use probe::{PortProbe, Probe};
pub use quantity::{Size, Span};
pub use route::*;
pub use settings::*;
pub use sharing::*;
pub use source::{Source, SourceError};
pub use text::abbreviate;
pub use validate::Problem;

/// Keeps an object until the controller has dealt with what it stands for.
pub const FINALIZER: &str = "nodeboot.dev/cleanup";
/// On what is generated: the UID of the NodeConfig or Application that it comes from.
pub const OWNER_LABEL: &str = "nodeboot.dev/owner";
/// On instances and volumes: their NodeConfig's name, shortened to fit a label.
pub const CONFIG_LABEL: &str = "nodeboot.dev/config";
/// On a namespace, with the value `true`: its NodeConfigs may use what hosts share.
pub const PRIVILEGED_LABEL: &str = "nodeboot.dev/privileged";
/// On an instance: asks for the incarnation that the value names to be replaced.
pub const REPLACE_ANNOTATION: &str = "nodeboot.dev/replace";
/// On a NodeConfig: calls off the deletions of its volumes that were asked for up to this time.
pub const KEEP_ANNOTATION: &str = "nodeboot.dev/keep-volumes";
/// On a NodeConfig, as on a Deployment: what `rollout history` says of this revision.
pub const CHANGE_CAUSE_ANNOTATION: &str = "kubernetes.io/change-cause";
/// On an Exposure: each value gives it another key, and so another audience and public URL.
pub const KEY_ANNOTATION: &str = "nodeboot.dev/key";

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
