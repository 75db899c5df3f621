//! The manual's commands, run as they are written.

mod in_a_cluster;
mod on_a_host;
mod tasks;

use nodeboot_tests::{Machine, Ran};

/// What the manual calls a backup.
const BACKUP_ID: &str = "5c1f0a9e";

/// The id of the one backup in what `backups` has printed.
fn backup_id(listing: &str) -> &str {
    let is_an_id = |word: &&str| word.len() == 8 && u32::from_str_radix(word, 16).is_ok();
    listing.split_whitespace().find(is_an_id).unwrap()
}

/// Runs commands on a terminal, and answers their questions with yes.
fn confirming(machine: &Machine, commands: &str) -> Ran {
    machine.sh(&format!(
        "cat >commands <<'END'\n{commands}END\nscript -qec 'bash -eu commands' /dev/null <<<$'y\\ny'"
    ))
}
