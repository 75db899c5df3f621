//! Completes commands, flags and names, as kubectl asks of `kubectl_complete-nodeboot`.

use clap::{Command, FromArgMatches};
use kube::{ResourceExt, api::ListParams};
use nodeboot_api::{NodeConfig, NodeInstance};
use nodeboot_terminal::print;

use crate::cluster::{Cluster, Connection};

/// Tells the shell not to offer files.
const NO_FILES: &str = ":4";

pub fn run(unbuilt: Command, words: &[String]) -> anyhow::Result<()> {
    // That gives each command the global flags.
    let mut program = unbuilt.clone();
    program.build();
    let (last, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before
        .iter()
        .fold(&program, |command, word| command.find_subcommand(word).unwrap_or(command));
    let mut all = Vec::new();
    if last.starts_with('-') {
        all.extend(
            command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?))),
        );
    } else if command.has_subcommands() {
        all.extend(
            command
                .get_subcommands()
                .filter(|one| !one.is_hide_set())
                .map(|one| one.get_name().to_owned()),
        );
    } else if let Some(first) = command.get_positionals().next() {
        all.extend(names(unbuilt, before, first.get_id() == "instance").unwrap_or_default());
    }
    all.retain(|word| word.starts_with(last));
    all.push(NO_FILES.into());
    print(&all.join("\n"))
}

fn names(program: Command, before: &[String], of_instances: bool) -> anyhow::Result<Vec<String>> {
    let given = program.ignore_errors(true).no_binary_name(true).try_get_matches_from(before)?;
    let (cluster, all) =
        (Cluster::connect(Connection::from_arg_matches(&given)?)?, ListParams::default());
    cluster.runtime.block_on(async {
        Ok(match of_instances {
            true => cluster
                .api::<NodeInstance>()
                .list_metadata(&all)
                .await?
                .iter()
                .map(|one| one.name_any())
                .collect(),
            false => cluster
                .api::<NodeConfig>()
                .list_metadata(&all)
                .await?
                .iter()
                .map(|one| one.name_any())
                .collect(),
        })
    })
}
