//! What a guest is given, so that it runs its init with its variables and reports back.

mod cloud_init;
mod containers;
mod data_file;
mod ignition;
mod init;
mod network;

pub(crate) use containers::peers_disk;
pub use containers::{Container, ContainerOptions, GuestTools, VolumeMount};
pub use init::Init;

use crate::{Error, Identity, Interface, seed::Content};

const STATE: &str = "/var/lib/nodeboot-init";
const RUNNER: &str = include_str!("runner.sh");

pub struct Provisioning<'a> {
    pub identity: &'a Identity,
    /// Differs for each VM of an identity.
    pub instance_id: String,
    pub init: Option<&'a Init>,
    pub variables: Vec<(&'a str, &'a str)>,
    pub interfaces: &'a [Interface],
    pub ssh_keys: Vec<&'a str>,
}

pub struct Seed {
    pub(crate) files: Vec<(&'static str, Vec<u8>)>,
    /// They go on the same disk.
    pub(crate) container_files: Vec<(String, Content)>,
    pub(crate) ignition: Option<Vec<u8>>,
    /// The account that has the SSH keys, if there are any.
    pub ssh_user: Option<&'static str>,
}

impl Seed {
    pub fn is_ignition(&self) -> bool {
        self.ignition.is_some()
    }
}

/// A file to put in the guest.
struct GuestFile {
    path: String,
    mode: u32,
    content: Vec<u8>,
}

impl GuestFile {
    fn of_ours(name: &str, mode: u32, content: impl Into<Vec<u8>>) -> Self {
        Self { path: format!("{STATE}/{name}"), mode, content: content.into() }
    }
}

impl Provisioning<'_> {
    pub fn seed(&self) -> Result<Seed, Error> {
        let Some(Init(init::Form::Ignition(config))) = self.init else {
            return self.cloud_init_seed(false);
        };
        let ssh_user = (!self.ssh_keys.is_empty()).then_some(ignition::USER);
        let ignition = Some(ignition::merge(self, config)?);
        Ok(Seed { files: Vec::new(), container_files: Vec::new(), ignition, ssh_user })
    }

    fn cloud_init_seed(&self, has_containers: bool) -> Result<Seed, Error> {
        let ssh_user = (!self.ssh_keys.is_empty()).then_some("root");
        let files = cloud_init::files(self, has_containers)?;
        Ok(Seed { files, container_files: Vec::new(), ignition: None, ssh_user })
    }

    /// What every form of init needs.
    fn common_files(&self) -> Vec<GuestFile> {
        let lines = self.variables.iter().map(|(name, value)| format!("{name}={}\n", quote(value)));
        let env = GuestFile {
            path: "/etc/nodeboot/env".into(),
            mode: 0o600,
            content: lines.collect::<String>().into(),
        };
        vec![env, GuestFile::of_ours("runner", 0o700, RUNNER)]
    }
}

/// The one way that text gets into a shell script.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_real_shell_reads_any_value_back_as_it_was(value in r#"([ '"$`#\\\n\r\t!*~;()a=é€😀]|\$\(exit 1\)){0,24}"#) {
            let script = format!("A={}\nprintf %s \"$A\"", quote(&value));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
        }
    }
}
