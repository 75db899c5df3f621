//! The sender's end of a move's control stream.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Move, Reason};
use nodeboot_machine::{FolderFile, sha256_of};
use nodeboot_trust::SigningKey;
use rustix::{fs::SeekFrom, io::Errno};

use crate::{
    job::context::JobContext,
    sharing::{
        BlockingStream, MoveAnswer, MoveRequest, MovedFile, dial_control, read_message,
        write_message,
    },
};

/// For the target to hear from the controller, of the ticket or of the VM's networks.
const READY_WITHIN: Duration = Duration::from_secs(60);
const ASK_EVERY: Duration = Duration::from_millis(50);
/// Keeps the link busy while the target writes.
const WRITES_AHEAD: usize = 8;

pub struct Control<'a> {
    job: &'a JobContext,
    host: &'a str,
    stream: BlockingStream,
    unanswered: usize,
}

fn unreachable(host: &str, error: &io::Error) -> Cause {
    let why = match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "it does not answer".into(),
        io::ErrorKind::UnexpectedEof => "it has hung up".into(),
        _ => error.to_string(),
    };
    Cause::new(
        Reason::MoveFailed,
        format!("cannot reach {host}: {why}\nhint: run `nodeboot doctor` on both hosts"),
    )
}

/// Asks until there is an answer. `missing` is what the target would lack if none came.
pub fn when_ready<T>(
    job: &JobContext,
    missing: &str,
    mut ask: impl FnMut() -> Result<Option<T>, Cause>,
) -> Result<T, Cause> {
    let began = Instant::now();
    while began.elapsed() < READY_WITHIN {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
        job.progress.check()?;
        std::thread::sleep(ASK_EVERY.max(began.elapsed() / 10));
    }
    Err(Cause::new(
        Reason::MoveFailed,
        format!("the other host lacks {missing}\nhint: see its daemon's log"),
    ))
}

impl<'a> Control<'a> {
    pub fn dial(job: &'a JobContext, key: &SigningKey, order: &'a Move) -> Result<Self, Cause> {
        let host = &order.to.host;
        let dial =
            || dial_control(key, &order.to, &order.id).map_err(|error| unreachable(host, &error));
        Ok(Self {
            job,
            host,
            stream: when_ready(job, "the controller's ticket", dial)?,
            unanswered: 0,
        })
    }

    fn tell(&mut self, request: &MoveRequest, bytes: &[u8]) -> Result<(), Cause> {
        self.job.progress.check()?;
        self.unanswered += 1;
        write_message(self.stream.get_mut(), request, bytes)
            .map_err(|error| unreachable(self.host, &error))
    }

    /// Reads answers until only so many are outstanding, and gives the last.
    fn settle(&mut self, outstanding: usize) -> Result<MoveAnswer, Cause> {
        let mut last = MoveAnswer::Done;
        while self.unanswered > outstanding {
            self.unanswered -= 1;
            last = match read_message(&mut self.stream)
                .map_err(|error| unreachable(self.host, &error))?
            {
                MoveAnswer::Failed(cause) => return Err(cause.about(format!("on {}", self.host))),
                answer => answer,
            };
        }
        Ok(last)
    }

    pub fn ask(&mut self, request: &MoveRequest) -> Result<MoveAnswer, Cause> {
        self.tell(request, &[])?;
        self.settle(0)
    }

    /// Sends each but for its holes, unless the target has it cached.
    pub fn send_files(&mut self, files: &[(MovedFile, impl AsRef<Path>)]) -> Result<(), Cause> {
        let mut opened = Vec::new();
        for (name, path) in files {
            let path = path.as_ref();
            let file =
                File::open(path).map_err(|error| Cause::from(error).about(path.display()))?;
            let is_a_container = matches!(name, MovedFile::InFolder(FolderFile::Container(_)));
            let (length, sha256) =
                (file.metadata()?.len(), is_a_container.then(|| sha256_of(path)).transpose()?);
            let extents = extents(&file, length)?;
            opened.push((MoveRequest::Create { file: *name, length, sha256 }, file, extents));
        }
        let size =
            |extents: &[Range<u64>]| extents.iter().map(|one| one.end - one.start).sum::<u64>();
        self.job.progress.set(0, opened.iter().map(|(.., extents)| size(extents)).sum());
        let mut buffer = vec![0; MoveRequest::LARGEST_WRITE];
        for (create, file, extents) in opened {
            if matches!(self.ask(&create)?, MoveAnswer::Cached) {
                self.job.progress.add(size(&extents) as usize);
                continue;
            }
            for Range { start, end } in extents {
                for offset in (start..end).step_by(buffer.len()) {
                    let length = (end - offset).min(buffer.len() as u64) as usize;
                    file.read_exact_at(&mut buffer[..length], offset)?;
                    self.tell(&MoveRequest::Write { offset, length }, &buffer[..length])?;
                    self.settle(WRITES_AHEAD)?;
                    self.job.progress.add(length);
                }
            }
        }
        self.settle(0).map(drop)
    }
}

/// Those that are not holes. A log may grow past `length` meanwhile.
fn extents(file: &File, length: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut all, mut offset) = (Vec::new(), 0);
    while offset < length {
        let start = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?.min(length),
        };
        offset = rustix::fs::seek(file, SeekFrom::Hole(start))?.min(length);
        all.push(start..offset);
    }
    Ok(all)
}
