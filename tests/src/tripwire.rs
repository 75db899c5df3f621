//! Stands between a daemon and the real libvirtd, and holds one call so that a test can strike there.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    thread,
};

use crate::Host;

/// By procedure numbers of libvirt's remote protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// The call never reaches libvirt.
    Before(u32),
    /// Libvirt has carried it out, and the daemon never learns so.
    After(u32),
}

impl Moment {
    pub const START: u32 = 9;
    pub const DEFINE: u32 = 11;
    pub const UNDEFINE: u32 = 231;
    pub const SHUTDOWN: u32 = 258;
}

pub struct Tripwire {
    /// For `--connect`.
    pub uri: String,
    armed: Arc<Mutex<Option<Moment>>>,
}

impl Tripwire {
    pub fn new(host: &Host) -> Self {
        let (path, real) = (host.folder.join("tripwire"), host.inside("/run/libvirt/libvirt-sock"));
        // One from before a power cut.
        let _ = std::fs::remove_file(&path);
        let (listener, armed) = (UnixListener::bind(&path).unwrap(), Arc::<Mutex<_>>::default());
        let shared = armed.clone();
        thread::spawn(move || {
            for daemon in listener.incoming().flatten() {
                let Ok(libvirt) = UnixStream::connect(&real) else { continue };
                let (daemon, libvirt) = (Arc::new(daemon), Arc::new(libvirt));
                let directions = [
                    (daemon.clone(), libvirt.clone(), Moment::Before as fn(_) -> _),
                    (libvirt, daemon, Moment::After),
                ];
                for (from, to, moment) in directions {
                    let armed = shared.clone();
                    thread::spawn(move || {
                        pass_on(&from, &to, moment, &armed).or_else(|_| to.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        Self { uri: format!("qemu+unix:///system?socket={}", path.display()), armed }
    }

    pub fn arm(&self, moment: Moment) {
        *self.armed.lock().unwrap() = Some(moment);
    }

    pub fn has_tripped(&self) -> bool {
        self.armed.lock().unwrap().is_none()
    }
}

/// A message is its length, a program, a version, a procedure, and the rest.
fn pass_on(
    mut from: &UnixStream,
    mut to: &UnixStream,
    moment: fn(u32) -> Moment,
    armed: &Mutex<Option<Moment>>,
) -> io::Result<()> {
    loop {
        let mut message = vec![0; 16];
        from.read_exact(&mut message)?;
        let word = |index: usize| u32::from_be_bytes(message[index * 4..][..4].try_into().unwrap());
        let (length, now) = (word(0), moment(word(3)));
        from.take(u64::from(length) - 16).read_to_end(&mut message)?;
        if armed.lock().unwrap().take_if(|armed| *armed == now).is_none() {
            to.write_all(&message)?;
        }
    }
}
