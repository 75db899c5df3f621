//! What a guest is given to run containers with.

use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::{GuestFile, STATE, quote};

/// As in containers.sh. It holds 64 names of 8 addresses each twice over.
const PEERS_DISK: usize = 256 << 10;
/// What Docker gives an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Container<'a> {
    /// One word.
    pub name: &'a str,
    pub command: &'a [String],
    /// Their names may be anything, so they are passed as arguments.
    pub image_variables: Vec<(&'a str, &'a str)>,
    /// They win over the image's, and may be secret. Any shell can set their names.
    pub variables: Vec<(&'a str, &'a str)>,
    pub working_folder: &'a str,
    pub user: u32,
    pub group: u32,
}

pub(super) fn files(containers: &[Container], shared: &[(&str, &str)]) -> Vec<GuestFile> {
    let call = |command| format!("#!/bin/sh\nexec /bin/sh {STATE}/containers {command}\n");
    let own = [
        GuestFile::of_ours("containers", 0o700, include_str!("containers.sh")),
        GuestFile::of_ours("init", 0o700, call("mount")),
        GuestFile {
            path: "/var/lib/cloud/scripts/per-boot/nodeboot-containers".into(),
            mode: 0o700,
            content: call("boot").into(),
        },
    ];
    let each = containers.iter().enumerate().map(|(index, one)| {
        GuestFile::of_ours(&format!("container.{index}"), 0o600, one.script(shared))
    });
    own.into_iter().chain(each).collect()
}

impl Container<'_> {
    /// `launch` takes the paths of env, nsenter, the container's root and its program.
    fn script(&self, shared: &[(&str, &str)]) -> String {
        let given: Vec<_> = shared.iter().chain(&self.variables).collect();
        let defaults = [("PATH", DEFAULT_PATH)];
        let inherited = defaults
            .iter()
            .chain(&self.image_variables)
            .filter(|(name, _)| given.iter().all(|(own, _)| own != name));
        let inherited: Vec<_> = inherited.collect();
        let search = inherited
            .iter()
            .chain(&given)
            .rfind(|(name, _)| *name == "PATH")
            .map_or("", |(_, value)| value);
        let pairs = |all: &[&(&str, &str)]| {
            all.iter()
                .map(|(name, value)| format!(" {}", quote(&format!("{name}={value}"))))
                .collect::<String>()
        };
        let (program, arguments) =
            self.command.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        let arguments: String = arguments.iter().map(|word| format!(" {}", quote(word))).collect();
        let Self { user, group, .. } = self;
        let [name, program, search, folder] =
            [self.name, program, search, self.working_folder].map(quote);
        format!(
            "name={name} program={program} search={search}\nlaunch() {{\nunset PWD OLDPWD\nexport{}\n\
 exec \"$1\" --{} \"$2\" -r\"$3\" -w\"$3\"{folder} -S {user} -G {group} -- \"$4\"{arguments}\n}}\n",
            pairs(&given),
            pairs(&inherited),
        )
    }
}

/// Lines for /etc/hosts, between two that tell this version from any other.
pub(crate) fn peers_disk<'a>(peers: impl IntoIterator<Item = (&'a str, IpAddr)>) -> Vec<u8> {
    let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic());
    // musl minds the case of a name, and browsers lower it.
    let line = |(name, address): (&str, IpAddr)| match name.to_ascii_lowercase() {
        lower if lower == name => format!("{address} {name}\n"),
        lower => format!("{address} {name} {lower}\n"),
    };
    let lines: String = peers.into_iter().filter(|(name, _)| is_word(name)).map(line).collect();
    let version = hex::encode(&Sha256::digest(&lines)[..8]);
    let mut disk = format!("# {version}\n{lines}# {version}\n").into_bytes();
    disk.resize(PEERS_DISK, 0);
    disk
}
