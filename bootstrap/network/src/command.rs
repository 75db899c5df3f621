//! Runs the host's networking programs.

use std::{
    env,
    io::{ErrorKind, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, bail, ensure};

/// An ordinary user's PATH often lacks the folders that these programs are in.
pub fn command(program: &str) -> Command {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Gives its output.
pub fn run(program: &str, arguments: &[&str], input: &str) -> anyhow::Result<String> {
    let mut command = command(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let package = match program {
                "ip" | "bridge" => "iproute2",
                "nft" => "nftables",
                other => other,
            };
            bail!("this host has no {program}\nhint: install the package {package}")
        }
        child => child.with_context(|| format!("cannot run {program}"))?,
    };
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // One that ends early says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let hint = match complaint.contains("Operation not permitted") {
        true => "\nhint: the daemon must be root, with CAP_NET_ADMIN",
        false => "",
    };
    let first = complaint.lines().next().unwrap_or_default();
    ensure!(output.status.success(), "`{program} {}` failed: {first}{hint}", arguments.join(" "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
