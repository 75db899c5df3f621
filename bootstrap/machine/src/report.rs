//! What a guest has told the host. It is untrusted, so only a bounded part is read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    net::IpAddr,
};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Folder, Log};

const READ: u64 = 64 << 10;
/// As in guest/runner.sh.
const OUTPUT: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct GuestReport {
    pub started: bool,
    /// The guest has reported before, and not since it last booted.
    pub is_booting: bool,
    pub result: Option<InitResult>,
    /// By MAC, the latest that is routable; IPv4 where there is one.
    pub addresses: BTreeMap<String, IpAddr>,
    /// By name.
    pub containers: BTreeMap<String, ContainerState>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerState {
    Starting,
    /// It has run for long enough to be trusted.
    Up,
    /// With its last exit code, this many times in a row. It is started again.
    Exited(i32, u32),
}

#[derive(Debug, PartialEq)]
pub struct InitResult {
    /// Absent when the VM went down before the init finished.
    pub exit_code: Option<i32>,
    /// The end of its output, in whole lines, so that no secret is cut where masking misses it.
    pub output: Vec<u8>,
}

impl GuestReport {
    pub fn read(folder: &Folder) -> Self {
        Self::parse(&folder.log_tail(Log::Report, READ))
    }

    /// Marks in the report that what it says so far is of an earlier boot, or that this one is done.
    pub fn set_booting(folder: &Folder, is_booting: bool) -> io::Result<()> {
        // The newline first ends any line that a power cut left open.
        let line = if is_booting { "\nbooting\n" } else { "\nbooted\n" };
        File::options().append(true).open(folder.log(Log::Report))?.write_all(line.as_bytes())
    }

    fn parse(bytes: &[u8]) -> Self {
        let mut report = Self::default();
        let text = String::from_utf8_lossy(bytes);
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            match line.split_ascii_whitespace().take(5).collect::<Vec<_>>()[..] {
                ["started"] => report.started = true,
                ["booting"] => {
                    (report.started, report.is_booting) = (true, true);
                    report.containers.clear();
                }
                ["booted"] => report.is_booting = false,
                ["finished", code, ref output @ ..] => {
                    report.is_booting = false;
                    let finished = code.parse().ok().and_then(|code| result(Some(code), output));
                    report.result = finished.or(report.result);
                }
                ["interrupted", ref output @ ..] => {
                    report.result = result(None, output).or(report.result)
                }
                ["container", name, ref state @ ..] => {
                    let state = match state {
                        ["starting"] => Some(ContainerState::Starting),
                        ["up"] => Some(ContainerState::Up),
                        ["exited", code, count] => code
                            .parse()
                            .ok()
                            .zip(count.parse().ok())
                            .map(|(code, count)| ContainerState::Exited(code, count)),
                        _ => None,
                    };
                    report.containers.extend(state.map(|state| (name.to_owned(), state)));
                }
                ["address", mac, address] => report.add_address(mac, address),
                _ => {}
            }
        }
        report
    }

    fn add_address(&mut self, mac: &str, address: &str) {
        let Some(address) = address.parse().ok().filter(is_routable) else { return };
        let known = self.addresses.entry(mac.to_owned()).or_insert(address);
        if address.is_ipv4() || known.is_ipv6() {
            *known = address;
        }
    }
}

pub(crate) fn is_routable(address: &IpAddr) -> bool {
    let address = address.to_canonical();
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

fn result(exit_code: Option<i32>, output: &[&str]) -> Option<InitResult> {
    let mut output = BASE64_STANDARD.decode(output.first().unwrap_or(&"")).ok()?;
    if output.len() >= OUTPUT {
        output.drain(..output.len() - OUTPUT);
        let first_line =
            output.iter().position(|byte| *byte == b'\n').map_or(OUTPUT, |end| end + 1);
        output.drain(..first_line);
    }
    Some(InitResult { exit_code, output })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_only_once_it_is_whole() {
        assert_eq!(GuestReport::parse(b"started\nfinished 1").result, None);
        let expected = InitResult { exit_code: Some(13), output: b"hi\n".into() };
        assert_eq!(GuestReport::parse(b"started\nfinished 13 aGkK\n").result, Some(expected));
    }

    #[test]
    fn what_was_said_on_an_earlier_boot_is_not_taken_for_this_one() {
        let rebooted = "started\nfinished 0\ncontainer a up\n\nbooting\n";
        let report = GuestReport::parse(rebooted.as_bytes());
        assert!(report.is_booting && report.containers.is_empty() && report.result.is_some());
        assert!(!GuestReport::parse(format!("{rebooted}finished 0\n").as_bytes()).is_booting);
    }

    #[test]
    fn noise_is_passed_over_and_output_is_bounded() {
        let long = BASE64_STANDARD.encode("0123456\n".repeat(2000));
        let text = format!("finished 0 {long}\nfinished x\nfinished 1 !!\n\u{0}\u{1b}[2J\n");
        let result = GuestReport::parse(text.as_bytes()).result.unwrap();
        assert_eq!((result.exit_code, result.output.len()), (Some(0), OUTPUT - 8));
    }

    #[test]
    fn an_address_that_leads_nowhere_or_to_the_host_is_not_believed() {
        let claims =
            ["fe80::1", "169.254.1.1", "10.0.0.2", "127.0.0.1", "::ffff:127.0.0.1", "fd00::2"];
        let text = claims.map(|address| format!("address m {address}\n")).concat();
        assert_eq!(GuestReport::parse(text.as_bytes()).addresses["m"].to_string(), "10.0.0.2");
    }
}
