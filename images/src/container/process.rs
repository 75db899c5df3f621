//! An image's stop signal and supplementary groups.
//!
//! Release 0.1.0 cached images without them. So they are in a file of their own, which can be added
//! to an entry from the image's configuration and the cached disk, with no layer fetched again.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use super::{
    launch::{Config, LARGEST_TABLE, row},
    reader::Reader,
};
use crate::Entry;

const FILE_NAME: &str = "process.json";
/// Linux's names for the signals from 1 on, the same on x86-64 and arm64.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
/// As glibc and Docker count them.
const RTMIN: u8 = 34;
const RTMAX: u8 = 64;
/// Linux's NGROUPS_MAX, less one for the primary group.
const MOST_GROUPS: usize = 65535;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProcessSettings {
    /// Absent if the image names none, or none that Linux has.
    pub stop_signal: Option<u8>,
    /// Those that list the user as a member.
    pub groups: Vec<u32>,
}

impl Entry {
    /// Absent for a container that release 0.1.0 cached, until its registry has been reached again.
    pub fn process_settings(&self) -> Option<ProcessSettings> {
        serde_json::from_slice(&fs::read(settings_path(self)).ok()?).ok()
    }
}

fn settings_path(entry: &Entry) -> PathBuf {
    entry.path().with_file_name(FILE_NAME)
}

pub(super) fn record(entry: &Entry, config: &Config) -> io::Result<()> {
    let disk = Reader::open(&entry.path())?;
    let table = |path| -> io::Result<String> {
        Ok(String::from_utf8_lossy(&disk.read(path, LARGEST_TABLE)?.unwrap_or_default()).into())
    };
    let user = config.user.as_deref().unwrap_or_default();
    let settings = ProcessSettings {
        stop_signal: config.stop_signal.as_deref().and_then(signal_number),
        groups: supplementary_groups(user, &table("etc/passwd")?, &table("etc/group")?),
    };
    let path = settings_path(entry);
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(&serde_json::to_vec(&settings)?)?;
    file.as_file().set_permissions(Permissions::from_mode(0o444))?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn signal_number(text: &str) -> Option<u8> {
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let offset = |rest: &str| if rest.is_empty() { Some(0) } else { rest.parse::<i8>().ok() };
    let number = if let Some(rest) = name.strip_prefix("RTMIN") {
        RTMIN.checked_add_signed(offset(rest)?)
    } else if let Some(rest) = name.strip_prefix("RTMAX") {
        RTMAX.checked_add_signed(offset(rest)?)
    } else {
        let named = SIGNALS.split(' ').zip(1..).find(|(known, _)| *known == name);
        named.map(|(_, number)| number).or_else(|| name.parse().ok())
    };
    number.filter(|number| (1..=RTMAX).contains(number))
}

/// As under Docker, `USER:GROUP` has that one group alone.
fn supplementary_groups(asked: &str, users: &str, groups: &str) -> Vec<u32> {
    let (user, group) = asked.split_once(':').unwrap_or((asked, ""));
    let own = row(users, if user.is_empty() { "0" } else { user });
    let Some(name) = own.first().filter(|name| group.is_empty() && !name.is_empty()) else {
        return Vec::new();
    };
    let joined = groups.lines().filter_map(|line| {
        let mut columns = line.split(':').skip(2);
        let (id, members) = (columns.next()?.parse().ok()?, columns.next()?);
        members.split(',').any(|member| member.trim() == *name).then_some(id)
    });
    joined.collect::<BTreeSet<u32>>().into_iter().take(MOST_GROUPS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_goes_by_any_name_that_docker_takes() {
        let known = ["SIGINT", "quit", "9", "SIGWINCH", "SYS", "SIGRTMIN+3", "RTMAX-1", "RTMIN"];
        assert_eq!(known.map(signal_number), [2, 3, 9, 28, 31, 37, 63, 34].map(Some));
        assert_eq!(["", "0", "65", "SIGNONE", "RTMAX+1", "-9"].map(signal_number), [None; 6]);
    }

    #[test]
    fn a_user_joins_the_groups_that_list_it_unless_a_group_is_named() {
        let users = "root:x:0:0::/root:\napp:x:10:20::/:\n";
        let groups = "wheel:x:1:root\nssl:x:30:other,app\napps:x:31:application\nbad:x:y:app\n";
        let of = |asked| supplementary_groups(asked, users, groups);
        let expected: [&[u32]; 5] = [&[1], &[30], &[30], &[], &[]];
        assert_eq!(["", "app", "10", "app:20", "99"].map(of), expected);
    }
}
