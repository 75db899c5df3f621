//! Starts a daemon for `up`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use clap::{ArgMatches, Args, parser::ValueSource};

use super::client::Client;
use crate::{daemon::ALREADY_RUNS, durable, options::HostOptions};

/// For a daemon that another `up` started in the same moment.
const RIVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The host's options that were given as flags or variables, as the variables that a daemon takes.
/// Variables, because a command line can be read by every user and a mirror may have a password.
pub fn given_options(matches: &ArgMatches) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
    let command = HostOptions::augment_args(clap::Command::new("daemon"));
    let given = command.get_arguments().filter_map(|argument| {
        let id = argument.get_id().as_str();
        matches.value_source(id).filter(|source| *source != ValueSource::DefaultValue)?;
        Some((
            argument.get_env()?.to_owned(),
            matches.get_raw(id)?.collect::<Vec<_>>().join(",".as_ref()),
        ))
    });
    given.collect()
}

pub fn launch(data_dir: &Path, matches: &ArgMatches) -> anyhow::Result<Client> {
    let path = data_dir.join("daemon.log");
    let open = || {
        if !data_dir.exists() {
            durable::create_dir_all(data_dir)?;
            fs::set_permissions(data_dir, fs::Permissions::from_mode(0o755))?;
        }
        File::options().append(true).create(true).mode(0o600).open(&path)
    };
    let log = open().with_context(|| {
        format!(
            "no daemon runs, and one cannot write to {} (use sudo, or --data-dir)",
            data_dir.display()
        )
    })?;
    let start = log.metadata()?.len() as usize;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["daemon", "--detach", "--data-dir"]).arg(data_dir).envs(given_options(matches));
    let mut daemon = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
    if BufReader::new(daemon.stdout.take().context("no pipe")?).read_line(&mut String::new())? > 0 {
        eprintln!("Started the daemon, process {}. It logs to {}.", daemon.id(), path.display());
        return Client::connect(data_dir)?.context("the daemon has gone away");
    }
    daemon.wait()?;
    let said =
        String::from_utf8_lossy(fs::read(&path)?.get(start..).unwrap_or_default()).into_owned();
    let began = Instant::now();
    while said.contains(ALREADY_RUNS) && began.elapsed() < RIVAL_TIMEOUT {
        match Client::connect(data_dir)? {
            Some(client) => return Ok(client),
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    bail!("the daemon did not start: {}", said.rsplit("error: ").next().unwrap_or_default().trim())
}
