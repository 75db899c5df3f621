//! Writes the files of a VM that another host sends. Its worker has it on record before the first.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    sync::{Arc, mpsc},
};

use nodeboot_api::{Cause, Reason};
use nodeboot_backup::write_sparsely;
use nodeboot_images::Content;
use nodeboot_machine::{Folder, FolderFile, Identity, MachinePaths, MigrationSockets, sha256_of};
use nodeboot_worker::{Command, Message, Offer, StoredVm};

use super::identity_of;
use crate::{
    cause::cause_of,
    context::InstanceDir,
    host::Host,
    instance,
    sharing::{Admission, MoveAnswer, MoveRequest, MovedFile, read_message, write_message},
};

/// So that no sync takes longer than the sender waits.
const SYNC_EVERY: usize = 128 << 20;

pub struct Receiver {
    host: Arc<Host>,
    admission: Arc<Admission>,
    identity: Identity,
    folder: Folder,
    /// Present once its worker has taken the offer.
    built: Option<StoredVm>,
    /// The last one created, and how much of it is not synced.
    file: Option<(File, usize)>,
    sockets: Option<MigrationSockets>,
}

fn failed(why: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::MoveFailed, why)
}

fn out_of_order() -> Cause {
    failed("its requests are out of order")
}

impl Receiver {
    pub fn new(host: Arc<Host>, admission: Arc<Admission>) -> Self {
        let identity = identity_of(&admission.ticket.copy);
        let folder = InstanceDir::of(&host.context.data_dir, &identity).vm();
        Self { host, admission, identity, folder, built: None, file: None, sockets: None }
    }

    pub fn run(mut self, stream: impl Read + Write) -> io::Result<()> {
        let (mut stream, mut buffer) =
            (BufReader::new(stream), vec![0; MoveRequest::LARGEST_WRITE]);
        loop {
            let request = read_message(&mut stream)?;
            let length = if let MoveRequest::Write { length, .. } = request { length } else { 0 };
            let bytes = buffer.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
            stream.read_exact(bytes)?;
            let answer = self.answer(request, bytes).unwrap_or_else(MoveAnswer::Failed);
            write_message(stream.get_mut(), &answer, &[])?;
        }
    }

    fn answer(&mut self, request: MoveRequest, bytes: &[u8]) -> Result<MoveAnswer, Cause> {
        match request {
            MoveRequest::Ping => {}
            MoveRequest::Offer(offer) => self.take(offer)?,
            MoveRequest::Create { file, length, sha256 } => {
                return self.create(file, length, sha256);
            }
            MoveRequest::Write { offset, .. } => {
                let (file, unsynced) = self.file.as_mut().ok_or_else(out_of_order)?;
                write_sparsely(file, bytes, offset)?;
                *unsynced += bytes.len();
                if *unsynced >= SYNC_EVERY {
                    *unsynced = 0;
                    file.sync_data()?;
                }
            }
            MoveRequest::Listen => return self.listen(),
            MoveRequest::Finish => {
                self.folder.check_root().map_err(cause_of)?;
                self.define()?;
                self.command(Command::MarkReceived(self.admission.ticket.copy.id.clone()))?;
                self.built = None;
            }
        }
        Ok(MoveAnswer::Done)
    }

    fn built(&self) -> Result<&StoredVm, Cause> {
        self.built.as_ref().ok_or_else(out_of_order)
    }

    fn qemu_group(&self) -> Result<Option<u32>, Cause> {
        Ok(self.host.context.hypervisor.platform().map_err(cause_of)?.qemu_group)
    }

    fn command(&self, command: Command) -> Result<(), Cause> {
        let (answer, answered) = mpsc::channel();
        let first = Message::Command(command, Box::new(move |result| _ = answer.send(result)));
        let mut workers = self.host.workers();
        if !workers.contains_key(&self.identity) {
            self.host.spawn_worker(&mut workers, self.identity.clone(), None, None);
        }
        // Under the lock, as a worker that has nothing to do ends.
        workers[&self.identity].inbox.send(first);
        drop(workers);
        answered.recv().map_err(|_| failed("its daemon is stopping"))?.map_err(failed)
    }

    fn take(&mut self, offer: Box<Offer>) -> Result<(), Cause> {
        let built = offer.built.clone();
        self.command(Command::Receive(self.admission.ticket.copy.id.clone(), offer))?;
        self.folder.create_empty(self.qemu_group()?)?;
        self.built = Some(built);
        Ok(())
    }

    fn create(
        &mut self,
        file: MovedFile,
        length: u64,
        sha256: Option<String>,
    ) -> Result<MoveAnswer, Cause> {
        self.close()?;
        let volumes = &self.built()?.vm.shape.volumes;
        let created = match file {
            MovedFile::InFolder(file) if self.link(file, sha256)? => return Ok(MoveAnswer::Cached),
            MovedFile::InFolder(file) => self.folder.create_file(file)?,
            MovedFile::Volume(index) => self
                .host
                .context
                .volumes
                .create(&self.identity, volumes.get(index).ok_or_else(out_of_order)?)?,
        };
        created.set_len(length)?;
        self.file = Some((created, 0));
        Ok(MoveAnswer::Done)
    }

    fn close(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |(file, _)| file.sync_all())
    }

    /// Says whether the cache had it.
    fn link(&self, file: FolderFile, sha256: Option<String>) -> Result<bool, Cause> {
        let built = self.built()?;
        let (content, status, member) = match file {
            FolderFile::Base(_) => {
                (Content::Image, Some(&built.image), built.vm.image.from.member.as_deref())
            }
            FolderFile::Container(index) => (Content::Container, built.containers.get(index), None),
            _ => return Ok(false),
        };
        let (cache, digest) =
            (&self.host.context.images.cache, status.and_then(|status| status.digest.as_ref()));
        let Some(entry) =
            digest.and_then(|digest| cache.find(content, digest, member, &self.identity.namespace))
        else {
            return Ok(false);
        };
        let is_same = match file {
            FolderFile::Base(format) => {
                entry.disk().is_some_and(|disk| instance::format_of(disk) == format)
            }
            // Another release may lay the same layers out differently, and the guest has it mounted.
            _ => Some(sha256_of(&entry.path())?) == sha256,
        };
        if is_same {
            self.folder.link_file(file, &entry.path())?;
        }
        Ok(is_same)
    }

    fn define(&mut self) -> Result<MachinePaths, Cause> {
        self.close()?;
        self.folder.sync()?;
        let host = &self.host.context;
        host.volumes.publish(&host.store);
        let machine = instance::define(host, &self.identity, self.built()?)?;
        // Only now, so that it goes with the domain if the move fails.
        self.folder.install_tpm_state(&self.identity)?;
        Ok(MachinePaths {
            folder: machine.folder.0,
            volumes: machine.volumes.into_iter().map(|volume| volume.path).collect(),
        })
    }

    fn listen(&mut self) -> Result<MoveAnswer, Cause> {
        let built = self.built()?;
        for lease in built.vm.leases() {
            let key = (self.identity.clone(), lease.clone());
            // A lease that does not name this host yet is a fault that passes.
            if !self.host.context.store.read(|now| now.ports.get(&key).is_some_and(Result::is_ok)) {
                return Ok(MoveAnswer::NotYet);
            }
        }
        let size = built.vm.shape.disk.unwrap_or_default();
        self.folder.create_root(built.base_format, size.0).map_err(cause_of)?;
        let (paths, secret) = (self.define()?, self.admission.secret);
        self.sockets = Some(
            MigrationSockets::create(&self.identity, secret, self.qemu_group()?, true)
                .map_err(cause_of)?,
        );
        self.built = None;
        Ok(MoveAnswer::Listening { paths, secret })
    }
}
