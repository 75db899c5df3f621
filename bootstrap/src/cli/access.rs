//! `exec` and `console`. The daemon says which domain is meant, and libvirt does the rest.

use std::{
    io::{self, IsTerminal, Read, Write},
    path::Path,
    process::ExitCode,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, bail};
use nodeboot_machine::{Console, Hypervisor, Identity};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use super::client::Client;
use crate::protocol::{Reply, Request};

/// Ctrl-], as in telnet and virsh.
const LEAVE: u8 = 0x1d;

fn locate(data_dir: &Path, instance: String) -> anyhow::Result<(Hypervisor, Identity)> {
    match Client::ask(data_dir, &Request::Locate { instance })?.next()? {
        Reply::Located { identity, uri } => Ok((Hypervisor::new(&uri, None), identity)),
        _ => bail!("the daemon named no domain"),
    }
}

pub fn exec(data_dir: &Path, instance: String, command: &[String]) -> anyhow::Result<ExitCode> {
    let (hypervisor, identity) = locate(data_dir, instance)?;
    let (program, arguments) = command.split_first().context("give a command")?;
    let executed = hypervisor.execute(&identity, program, arguments)?;
    let _ = io::stdout().write_all(&executed.stdout);
    let _ = io::stderr().write_all(&executed.stderr);
    if executed.truncated {
        eprintln!("note: the guest agent cut the output short");
    }
    Ok(executed.exit_code.into())
}

pub fn console(data_dir: &Path, instance: String) -> anyhow::Result<()> {
    let (hypervisor, identity) = locate(data_dir, instance)?;
    let console = Arc::new(hypervisor.console(&identity)?);
    eprintln!("Connected to {}. Ctrl-] leaves.", identity.name);
    let cooked = io::stdin().is_terminal().then(|| tcgetattr(io::stdin())).transpose()?;
    if let Some(mut raw) = cooked.clone() {
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    }
    let (ended, end) = mpsc::channel();
    for direction in [show, type_in] {
        let (console, ended) = (console.clone(), ended.clone());
        thread::spawn(move || ended.send(direction(&console)));
    }
    let outcome = end.recv()?;
    if let Some(cooked) = cooked {
        tcsetattr(io::stdin(), OptionalActions::Now, &cooked)?;
    }
    outcome.context("the console has closed")
}

fn show(mut console: &Console) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let count @ 1.. = console.read(&mut buffer)? {
        io::stdout().write_all(&buffer[..count])?;
        io::stdout().flush()?;
    }
    Ok(())
}

fn type_in(mut console: &Console) -> io::Result<()> {
    let mut buffer = [0; 256];
    while let count @ 1.. = io::stdin().read(&mut buffer)? {
        let leave = buffer[..count].iter().position(|byte| *byte == LEAVE);
        console.write_all(&buffer[..leave.unwrap_or(count)])?;
        if leave.is_some() {
            break;
        }
    }
    Ok(())
}
