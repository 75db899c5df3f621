//! Ways into a running guest: its serial console and its agent.

use std::{
    io::{self, Read, Write},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use virt::{stream::Stream, sys};

use super::{Connection, Hypervisor, domains, ffi};
use crate::{Error, Identity, error::Explain};

const AGENT_TIMEOUT_SECONDS: i32 = 30;
/// The agent has no way to say that a command has ended, so it is asked.
const ASK_EVERY: Duration = Duration::from_millis(100);

pub struct Executed {
    /// As a shell gives it: 128 and the signal, for a command that one killed.
    pub exit_code: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The agent keeps only so much output.
    pub truncated: bool,
}

impl Executed {
    /// Says so if the output is not whole.
    #[doc(hidden)]
    pub fn stderr_with_note(&self) -> Vec<u8> {
        let note = if self.truncated { "note: the guest agent cut the output short\n" } else { "" };
        [&self.stderr, note.as_bytes()].concat()
    }
}

pub struct Console {
    stream: Stream,
    _connection: Connection,
}

impl Drop for Console {
    fn drop(&mut self) {
        ffi::abort(&self.stream);
    }
}

impl Read for &Console {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        ffi::receive(&self.stream, buffer)
            .map_err(io::Error::other)?
            .ok_or(io::ErrorKind::WouldBlock.into())
    }
}

impl Write for &Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.send(bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Hypervisor {
    pub fn console(&self, identity: &Identity) -> Result<Console, Error> {
        self.open_console(identity, 0)
    }

    /// A read that would wait fails with `WouldBlock`. Libvirt keeps all that is not read.
    #[doc(hidden)]
    pub fn nonblocking_console(&self, identity: &Identity) -> Result<Console, Error> {
        self.open_console(identity, sys::VIR_STREAM_NONBLOCK)
    }

    fn open_console(&self, identity: &Identity, flags: u32) -> Result<Console, Error> {
        const DOING: &str = "cannot open the console";
        let connection = self.connect()?;
        let domain = domains::find(&connection.0, identity)?;
        let domain = domain.ok_or_else(|| Error::Host(format!("{DOING}: there is no VM")))?;
        let stream = Stream::new(&connection.0, flags).explain(DOING)?;
        domain.open_console(None, &stream, 0).explain(DOING)?;
        Ok(Console { stream, _connection: connection })
    }

    pub fn execute(
        &self,
        identity: &Identity,
        program: &str,
        arguments: &[String],
    ) -> Result<Executed, Error> {
        self.execute_while(identity, program, arguments, || true)
    }

    /// The command runs on in the guest when it is no longer waited for.
    #[doc(hidden)]
    pub fn execute_while(
        &self,
        identity: &Identity,
        program: &str,
        arguments: &[String],
        is_awaited: impl Fn() -> bool,
    ) -> Result<Executed, Error> {
        #[derive(Deserialize)]
        struct Started {
            pid: i64,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "kebab-case")]
        struct Status {
            exited: bool,
            exitcode: Option<u8>,
            signal: u8,
            out_data: String,
            err_data: String,
            out_truncated: bool,
            err_truncated: bool,
        }
        let command = json!({"path": program, "arg": arguments, "capture-output": true});
        let Started { pid } = self.ask_agent(identity, "guest-exec", command)?;
        while is_awaited() {
            let status: Status =
                self.ask_agent(identity, "guest-exec-status", json!({"pid": pid}))?;
            if status.exited {
                let decode = |data| BASE64_STANDARD.decode(data).map_err(malformed);
                return Ok(Executed {
                    exit_code: status.exitcode.unwrap_or(status.signal.saturating_add(128)),
                    truncated: status.out_truncated || status.err_truncated,
                    stdout: decode(status.out_data)?,
                    stderr: decode(status.err_data)?,
                });
            }
            std::thread::sleep(ASK_EVERY);
        }
        Err(Error::Host("nobody waits for the command any more".into()))
    }

    pub(super) fn ask_agent<T: DeserializeOwned>(
        &self,
        identity: &Identity,
        command: &str,
        arguments: Value,
    ) -> Result<T, Error> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let answer = self.on_domain(identity, "run it", |domain| {
            domain.qemu_agent_command(&request, AGENT_TIMEOUT_SECONDS, 0)
        });
        let answer = answer.map_err(|error| match error {
            Error::Host(why) if why.contains("not connected") => Error::Host(format!(
                "{why}\nhint: the guest needs qemu-guest-agent, with guest-exec allowed (on Red Hat systems, in /etc/sysconfig/qemu-ga); try `console` or ssh"
            )),
            other => other,
        })?;
        let mut answer: Value = serde_json::from_str(&answer).map_err(malformed)?;
        serde_json::from_value(answer.get_mut("return").map(Value::take).unwrap_or_default())
            .map_err(malformed)
    }
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::Host(format!("the guest agent's answer makes no sense: {error}"))
}
