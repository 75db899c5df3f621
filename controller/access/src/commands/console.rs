//! Joins the terminal to a serial console.

use std::{
    io::{self, IsTerminal, Read, Write},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::Context;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

/// Ctrl-], as in telnet and virsh.
const LEAVE: u8 = 0x1d;

/// Returns when either side ends.
pub fn attach<C: Send + Sync + 'static>(name: &str, console: Arc<C>) -> anyhow::Result<()>
where
    for<'a> &'a C: Read + Write,
{
    eprintln!("Connected to {name}. Ctrl-] leaves.");
    let cooked = io::stdin().is_terminal().then(|| tcgetattr(io::stdin())).transpose()?;
    if let Some(mut raw) = cooked.clone() {
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    }
    let (shown, end) = mpsc::channel();
    let (typed, input) = (shown.clone(), console.clone());
    thread::spawn(move || shown.send(show(&*console)));
    thread::spawn(move || typed.send(type_in(&*input)));
    let outcome = end.recv()?;
    if let Some(cooked) = cooked {
        tcsetattr(io::stdin(), OptionalActions::Now, &cooked)?;
    }
    outcome.context("the console has closed")
}

fn show(mut console: impl Read) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let count @ 1.. = console.read(&mut buffer)? {
        io::stdout().write_all(&buffer[..count])?;
        io::stdout().flush()?;
    }
    Ok(())
}

fn type_in(mut console: impl Write) -> io::Result<()> {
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
