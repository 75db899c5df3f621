//! Floating addresses. For each, a keepalived takes part in electing its holder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    process::Child,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use ipnet::Ipv4Net;
use nix::ifaddrs::getifaddrs;
use nodeboot_api::{Cause, Reason};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    command::{command, run},
    firewall,
};

/// In seconds. A holder is given up after about 3.5 of these.
const ADVERTISE_EVERY: f32 = 0.6;
const ELECTION_TAKES: Duration = Duration::from_secs(3);
const RESTART_AFTER: Duration = Duration::from_secs(5);
/// New callers wait meanwhile, and their third try comes after three seconds.
const LONGEST_HANDOVER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    Electing,
    Holder,
    Backup,
}

pub struct FloatingAddresses {
    folder: PathBuf,
    /// Gives hosts different priorities, so that two seldom take over at once.
    priority: u8,
    members: BTreeMap<Ipv4Addr, Member>,
}

struct Member {
    since: Instant,
    state: State,
}

enum State {
    Running(Child),
    /// It takes no new connections, and lets those that it has end.
    Draining(Child),
    Stopping(Child),
    Failed(Cause),
}

impl FloatingAddresses {
    /// Removes what a daemon that was killed with its keepalived has left. The keepaliveds that it
    /// starts end with the calling thread.
    pub fn new(folder: PathBuf, seed: u8) -> Self {
        let priority = 100 + (u16::from(seed) * 37 % 150) as u8;
        let addresses = Self { folder, priority, members: BTreeMap::new() };
        for entry in fs::read_dir(&addresses.folder).into_iter().flatten().flatten() {
            let address = entry.file_name().to_str().and_then(|name| name.parse().ok());
            address.into_iter().for_each(|address| addresses.clean_up(address));
        }
        addresses
    }

    /// How soon to call [`Self::hold`] again. Absent while there is no address.
    pub fn next_check(&self) -> Option<Duration> {
        let wait = |member: &Member| match member.state {
            State::Draining(_) | State::Stopping(_) => Duration::from_millis(50),
            State::Running(_) | State::Failed(_) => Duration::from_secs(1),
        };
        self.members.values().map(wait).min()
    }

    /// Begins to hand all others over. After this, their ports can be closed with no caller refused.
    pub fn retain(&mut self, wanted: &BTreeSet<Ipv4Addr>) {
        for (address, Member { since, state }) in std::mem::take(&mut self.members) {
            let changed = |state| Some(Member { since: Instant::now(), state });
            let next = match state {
                State::Running(child) if !wanted.contains(&address) => {
                    let rule = format!("ip daddr {address} tcp flags syn / syn,ack drop");
                    let chain = format!(
                        "chain input {{ type filter hook input priority filter; {rule}; }};"
                    );
                    if let Err(error) =
                        firewall::apply(&format!("table ip {} {{ {chain} }}", table(address)))
                    {
                        tracing::warn!("callers of {address} may be refused for a moment: {error}");
                    }
                    changed(State::Draining(child))
                }
                State::Draining(child)
                    if since.elapsed() > LONGEST_HANDOVER || !has_callers(address) =>
                {
                    let _ = kill_process(Pid::from_child(&child), Signal::TERM);
                    changed(State::Stopping(child))
                }
                State::Stopping(mut child) => match child.try_wait() {
                    Ok(None) => Some(Member { since, state: State::Stopping(child) }),
                    _ => None,
                },
                State::Failed(_)
                    if !wanted.contains(&address) || since.elapsed() > RESTART_AFTER =>
                {
                    None
                }
                State::Running(mut child) => match child.try_wait() {
                    Ok(Some(status)) => {
                        self.clean_up(address);
                        let message =
                            format!("keepalived ended with {status}\nhint: see the daemon's log");
                        changed(State::Failed(Cause::new(Reason::NetworkUnavailable, message)))
                    }
                    _ => Some(Member { since, state: State::Running(child) }),
                },
                state => Some(Member { since, state }),
            };
            match next {
                Some(member) => _ = self.members.insert(address, member),
                None => self.clean_up(address),
            }
        }
    }

    /// Stands for these addresses and no others, and says how each fares.
    pub fn hold(
        &mut self,
        wanted: &BTreeSet<Ipv4Addr>,
    ) -> BTreeMap<Ipv4Addr, Result<Holding, Cause>> {
        self.retain(wanted);
        let own = if wanted.is_empty() { Vec::new() } else { own_addresses() };
        let mut outcomes = BTreeMap::new();
        for address in wanted.iter().copied() {
            if !self.members.contains_key(&address) {
                let failed = |error| {
                    State::Failed(Cause::new(Reason::NetworkUnavailable, format!("{error:#}")))
                };
                let state = self.start(address, &own).map_or_else(failed, State::Running);
                self.members.insert(address, Member { since: Instant::now(), state });
            }
            let Member { since, state } = &self.members[&address];
            let outcome = match state {
                State::Failed(cause) => Err(cause.clone()),
                State::Running(_) if own.iter().any(|(_, one)| one.addr() == address) => {
                    Ok(Holding::Holder)
                }
                State::Running(_) if since.elapsed() > ELECTION_TAKES => Ok(Holding::Backup),
                _ => Ok(Holding::Electing),
            };
            outcomes.insert(address, outcome);
        }
        outcomes
    }

    fn start(&self, address: Ipv4Addr, own: &[(String, Ipv4Net)]) -> anyhow::Result<Child> {
        let hint = "hint: give an unused address on the hosts' network";
        if let Some((link, _)) = own.iter().find(|(_, one)| one.addr() == address) {
            bail!("{address} is this host's own, on {link}\n{hint}");
        }
        let near = own
            .iter()
            .filter(|(_, one)| one.contains(&address))
            .max_by_key(|(_, one)| one.prefix_len());
        let (link, _) = near.with_context(|| {
            format!("no link of this host is on the network of {address}\n{hint}")
        })?;
        let is_plain =
            link.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        ensure!(is_plain, "keepalived cannot be given the link name {link:?}");
        run("keepalived", &["--version"], "")?;

        let folder = self.folder.join(address.to_string());
        fs::create_dir_all(&folder)
            .and_then(|()| {
                fs::write(
                    folder.join("keepalived.conf"),
                    configuration(address, link, self.priority),
                )
            })
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        // The signal has it give the address up, however the daemon ends.
        let mut keepalived = command("setpriv");
        keepalived.args([
            "--pdeathsig",
            "TERM",
            "keepalived",
            "--dont-fork",
            "--vrrp",
            "--log-console",
            "--no-syslog",
        ]);
        for (option, file) in
            [("--use-file", "keepalived.conf"), ("--pid", "pid"), ("--vrrp_pid", "vrrp.pid")]
        {
            keepalived.arg(option).arg(folder.join(file));
        }
        keepalived
            .env_remove("NOTIFY_SOCKET")
            .stdout(std::io::stderr())
            .spawn()
            .context("cannot run setpriv")
    }

    /// Its folder shows that it was we who added the address.
    fn clean_up(&self, address: Ipv4Addr) {
        let folder = self.folder.join(address.to_string());
        if !folder.exists() {
            return;
        }
        for (link, _) in own_addresses().iter().filter(|(_, one)| *one == Ipv4Net::from(address)) {
            let _ = run("ip", &["address", "delete", &format!("{address}/32"), "dev", link], "");
        }
        let _ = firewall::apply(&format!("delete table ip {}", table(address)));
        let _ = fs::remove_dir_all(folder).and_then(|()| fs::remove_dir(&self.folder));
    }
}

fn table(address: Ipv4Addr) -> String {
    format!("nodeboot_handover_{:08x}", u32::from(address))
}

/// Hosts that know nothing of each other get the same group and router id from the address. The
/// group is an unassigned one, so the site's own VRRP routers are not disturbed.
fn configuration(address: Ipv4Addr, link: &str, priority: u8) -> String {
    let [.., third, fourth] = address.octets();
    let (group, id) = (151 + third % 100, fourth.max(1));
    format!(
        "global_defs {{
    vrrp_version 3
    vrrp_mcast_group4 224.0.0.{group}
}}
vrrp_instance floating_{address} {{
    state BACKUP
    nopreempt
    interface {link}
    virtual_router_id {id}
    priority {priority}
    advert_int {ADVERTISE_EVERY}
    virtual_ipaddress {{
        {address}/32
    }}
}}
"
    )
}

fn own_addresses() -> Vec<(String, Ipv4Net)> {
    let read = |one: nix::ifaddrs::InterfaceAddress| {
        let [address, mask] = [one.address, one.netmask].map(|it| Some(it?.as_sockaddr_in()?.ip()));
        // An alias such as eth0:1 is no link.
        let link = one.interface_name.split(':').next()?.to_owned();
        Some((link, Ipv4Net::with_netmask(address?, mask?).ok()?))
    };
    getifaddrs().into_iter().flatten().filter_map(read).collect()
}

fn has_callers(address: Ipv4Addr) -> bool {
    let listed = run(
        "ss",
        &["-Htn", "state", "established", "state", "syn-recv", "src", &address.to_string()],
        "",
    );
    listed.map_or(true, |connections| !connections.is_empty())
}
