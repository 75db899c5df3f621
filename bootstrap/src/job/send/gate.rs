//! Stands between our libvirt client and the target's libvirt, to put the point of no return on disk.
//!
//! Once all is copied and the VM is paused, the client calls Finish on the target, which runs the VM.
//! If that call seems to fail, the client has the source run it again, though the target may be
//! running it too. So the marker is written before Finish goes out, and the client hears nothing more.

use std::{io, time::Duration};

use nodeboot_proxy::Io;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

/// Of libvirt's remote protocol. A message starts with six words: length, program, version,
/// procedure, type and serial. The seventh is its status.
const REMOTE_PROGRAM: u32 = 0x2000_8086;
const MIGRATE_FINISH3_PARAMS: u32 = 306;
const HEADER: usize = 28;
const LARGEST_MESSAGE: usize = 32 << 20;

const FINISH_WITHIN: Duration = Duration::from_secs(30);

struct Message(Vec<u8>);

impl Message {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let length = from.read_u32().await?;
        let mut bytes = length.to_be_bytes().to_vec();
        if !(HEADER..=LARGEST_MESSAGE).contains(&(length as usize)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        bytes.resize(length as usize, 0);
        from.read_exact(&mut bytes[4..]).await.map(|_| Self(bytes))
    }

    fn has_word(&self, index: usize, value: u32) -> bool {
        self.0[4 * index..].starts_with(&value.to_be_bytes())
    }

    fn is_finish(&self) -> bool {
        self.has_word(1, REMOTE_PROGRAM) && self.has_word(3, MIGRATE_FINISH3_PARAMS)
    }

    /// The call's last argument says whether the migration was cancelled.
    fn starts_the_vm(&self) -> bool {
        self.is_finish() && self.0.ends_with(&[0; 4])
    }
}

#[derive(Debug, PartialEq)]
pub enum Passed {
    Running,
    /// The target has all its disks, and may have failed to take its memory.
    InDoubt,
    /// Only the marker says which host has it now.
    Unrecorded(String),
}

/// Fails if either side hangs up before the point of no return.
pub async fn pass(
    mut client: impl Io,
    mut target: impl Io,
    commit: impl FnOnce() -> io::Result<()>,
) -> io::Result<Passed> {
    let finish = {
        let (mut from_client, mut to_client) = tokio::io::split(&mut client);
        let (mut from_target, mut to_target) = tokio::io::split(&mut target);
        let calls = async {
            loop {
                let call = Message::read(&mut from_client).await?;
                if call.starts_the_vm() {
                    return io::Result::Ok(call);
                }
                to_target.write_all(&call.0).await?;
                to_target.flush().await?;
            }
        };
        tokio::select! {
            finish = calls => finish?,
            _ = tokio::io::copy(&mut from_target, &mut to_client) => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    };
    // Closing it would be an answer too. It ends with the process.
    std::mem::forget(client);
    if let Err(error) = commit() {
        return Ok(Passed::Unrecorded(error.to_string()));
    }
    let call = async {
        target.write_all(&finish.0).await?;
        target.flush().await?;
        loop {
            let reply = Message::read(&mut target).await?;
            if reply.is_finish() {
                return io::Result::Ok(reply.has_word(6, 0));
            }
        }
    };
    Ok(if matches!(timeout(FINISH_WITHIN, call).await, Ok(Ok(true))) {
        Passed::Running
    } else {
        Passed::InDoubt
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::duplex;

    use super::*;

    fn finish(last_word: u32) -> Vec<u8> {
        [32, REMOTE_PROGRAM, 1, MIGRATE_FINISH3_PARAMS, 0, 1, 0, last_word]
            .map(u32::to_be_bytes)
            .concat()
    }

    #[tokio::test]
    async fn the_target_runs_the_vm_only_after_the_marker_and_the_client_never_hears_of_it() {
        for is_written in [true, false] {
            let ((mut client, near), (far, mut target)) = (duplex(256), duplex(256));
            let (cancelled, mut heard) = (finish(1), Vec::new());
            client.write_all(&[&cancelled[..], &finish(0)].concat()).await.unwrap();
            let commit = || {
                target.read_buf(&mut heard).now_or_never();
                target.shutdown().now_or_never();
                if is_written { Ok(()) } else { Err(io::Error::other("full")) }
            };
            let passed = pass(near, far, commit).await.unwrap();
            assert_eq!(std::mem::take(&mut heard), cancelled);
            target.read_to_end(&mut heard).await.unwrap();
            let expected = if is_written {
                (Passed::InDoubt, finish(0))
            } else {
                (Passed::Unrecorded("full".into()), Vec::new())
            };
            assert_eq!((passed, heard), expected);
            assert!(client.read_u8().now_or_never().is_none());
        }
    }
}
